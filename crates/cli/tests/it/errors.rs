use kube_informer_testkit::Fault;
use tokio::net::TcpListener;

use crate::harness::World;

#[tokio::test]
async fn a_wrong_call_is_exit_2() {
    let world = World::new().await;
    for line in
        ["", "watch", "watch cm -o yaml", "watch cm --for 5", "watch cm/a b", "watch cm --focus a", "lab x"]
    {
        assert_eq!(world.run(line).await.fails(2, "").out, "", "{line}");
    }
}

#[tokio::test]
async fn what_waiting_will_not_mend_is_exit_1_and_named() {
    let world = World::new().await;
    world.run("watch confgimaps").await.fails(1, "\"confgimaps\"; did you mean configmaps?");
    world.run("watch cm --field-selector no.such=1").await.fails(1, "no.such");
    world.run("watch cm --context nowhere").await.fails(1, "no context \"nowhere\"");
    world.run("watch cm --kubeconfig absent").await.fails(1, "kubeconfig absent");
    for code in [401, 403] {
        world.server.inject(Fault::status(code).resource("secrets")).unwrap();
        world.put("a", "1").await;
        let ended = world.run("watch cm,secrets --state s").await.fails(1, &code.to_string());
        assert!(ended.out.is_empty() && !world.folder.path().join("s").exists());
        world.server.clear_faults();
    }
    world.server.stop().await.unwrap();
    world.run("watch cm").await.fails(1, world.server.url());
}

#[tokio::test]
async fn a_busy_server_is_waited_for() {
    let world = World::new().await;
    world.put("a", "1").await;
    world.server.inject(Fault::status(429).resource("configmaps").times(2)).unwrap();
    assert_eq!(world.run("watch cm --until-synced").await.success().pops().len(), 1);
}

#[tokio::test]
async fn a_server_that_accepts_and_stays_silent_is_a_failure_even_with_for() {
    let world = World::new().await;
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", silent.local_addr().unwrap());
    let kubeconfig =
        std::fs::read_to_string(world.server.kubeconfig()).unwrap().replace(world.server.url(), &url);
    std::fs::write(world.folder.path().join("k"), kubeconfig).unwrap();
    world.run("watch cm --kubeconfig k --for 1s --state s").await.fails(1, "no answer").fails(1, &url);
}
