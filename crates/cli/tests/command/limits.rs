use serde_json::json;

use crate::harness::World;

#[tokio::test]
async fn an_oversized_object_is_named_and_never_taken_for_deleted() {
    let world = World::new().await;
    world.put("big", &"x".repeat(100_000)).await;
    world.put("small", "1").await;
    assert_eq!(world.run("watch cm --until-synced --state s").await.success().pops().len(), 2);

    world.put("small", "2").await;
    let running = world.watch("cm --state s --max-object-bytes 50k --resync 20ms").await;
    running.until_out("types=[Sync]").await;
    world.delete("big").await;
    running.until_out("tombstone").await;
    let ended = running.stop().await;
    assert!(ended.err.contains("default/big") && ended.err.contains("--max-object-bytes"), "{}", ended.err);
    let about_big: Vec<_> = ended.pops().into_iter().filter(|pop| pop.contains("big")).collect();
    assert!(matches!(about_big[..], ["n=1  key=default/big  types=[Deleted]"]), "{about_big:?}");
}

#[tokio::test]
async fn a_recorded_object_10000_deep_is_set_aside_or_shown_as_the_limit_says() {
    let world = World::new().await;
    let resource =
        json!({"group": "a.io", "version": "v1", "kind": "W", "plural": "ws", "namespaced": false});
    let mut recording = format!(
        "{{\"format\":\"kubectl-deltas-recording\",\"version\":1}}\n{}\n",
        json!({"run": [resource]})
    );
    for (kind, leaf) in [("Added", "1"), ("Updated", "\"changed\"")] {
        let spec = format!("{}{leaf}{}", "{\"a\":[".repeat(5000), "]}".repeat(5000));
        let delta = json!({"type": kind, "object": {"metadata": {"name": "deep"}, "spec": "SPEC"}});
        let pop = json!({"time": "2026-01-05T10:00:04Z", "resource": 0, "key": "deep", "initial": false, "deltas": [delta]});
        recording += &format!("{}\n", json!({"pop": pop})).replace("\"SPEC\"", &spec);
    }
    std::fs::write(world.folder.path().join("r"), recording).unwrap();
    for format in ["json", "diff"] {
        let aside = world.run(&format!("replay r -o {format}")).await.success();
        assert!(aside.out.is_empty() && aside.err.contains("deep is nested deeper than 128"), "{aside:?}");
        let shown = world.run(&format!("replay r -o {format} --max-depth 10010")).await.success();
        assert!(shown.out.contains("changed") && shown.out.len() < 200_000);
    }
}
