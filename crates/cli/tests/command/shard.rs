//! `watch --shard`.

use crate::harness::World;

#[tokio::test]
async fn shards_print_each_object_once_and_a_state_file_belongs_to_one() {
    let world = World::new().await;
    let mut all = Vec::new();
    for number in 10..50 {
        world.put(&format!("m{number}"), "1").await;
        all.push(format!("configmaps default/m{number}  exists"));
    }
    for cuts in [false, true] {
        world.server.set_server_side_sharding(cuts).await.unwrap();
        let mut printed = Vec::new();
        for shard in ["0/3", "1/3", "2/3"] {
            let ended =
                world.run(&format!("watch cm -o brief --until-synced --shard {shard}")).await.success();
            assert_eq!(ended.err.contains("does not cut shards"), !cuts, "{}", ended.err);
            printed.extend(ended.brief().into_iter().map(str::to_owned));
        }
        printed.sort();
        assert_eq!(printed, all);
    }

    let run = async |flags: &str| world.run(&format!("watch cm --state s --until-synced {flags}")).await;
    run("--shard 0/3").await.success();
    assert_eq!(run("--shard 0/3").await.success().out, "");
    run("--shard 0/4").await.fails(1, "another shard: 0/3 by uid, not 0/4 by uid");
    run("").await.fails(1, "another shard");
    for (wrong, words) in [("3/3", "no shard 3"), ("1", "such as 0/4"), ("0/2 --children", "--children")] {
        run(&format!("--shard {wrong}")).await.fails(2, words);
    }
}
