use kube_informer_testkit::Server;

use crate::support::*;

on_both_servers!(
    a_restart_expires_watches_but_not_continue_tokens,
    compaction_expires_watches_and_continue_tokens,
    a_restore_turns_resource_versions_back,
    a_frozen_server_is_silent_until_it_thaws,
);

async fn a_restart_expires_watches_but_not_continue_tokens(server: &Server) {
    let (http, maps) = scene(server).await;
    http.post(&maps, named("a")).await.ok();
    let last = http.post(&maps, named("b")).await.ok();
    let page = http.get(&format!("{maps}?limit=1")).await.ok();
    let mut watch = http.watch_from(&maps, &last).await;
    http.post(&maps.replace("configmaps", "secrets"), named("of-another-type")).await.ok();

    server.stop().await.unwrap();
    assert!(watch.try_next().await.is_err(), "the body is cut short");
    assert!(server.client().apiserver_version().await.is_err());
    server.restart().await.unwrap();
    assert_eq!(http.watch_from(&maps, &last).await.expect_error(410).await["reason"], "Expired");
    assert_eq!(names(&http.get(&format!("{maps}?continue={}", token(&page))).await.ok()), ["b"]);
}

async fn compaction_expires_watches_and_continue_tokens(server: &Server) {
    let (http, maps) = scene(server).await;
    http.post(&maps, named("a")).await.ok();
    let last = http.post(&maps, named("b")).await.ok();
    let page = http.get(&format!("{maps}?limit=1")).await.ok();
    http.post(&maps, named("c")).await.ok();
    server.compact().await.unwrap();
    http.watch_from(&maps, &last).await.expect_error(410).await;
    http.get(&format!("{maps}?continue={}", token(&page))).await.fails(410, "Expired");
    http.get(&format!("{maps}?limit=1&resourceVersion={}", version(&last))).await.fails(410, "Expired");
    assert_eq!(
        names(&http.get(&format!("{maps}?resourceVersion={}", version(&last))).await.ok()),
        ["a", "b", "c"]
    );
}

async fn a_restore_turns_resource_versions_back(server: &Server) {
    let (http, maps) = scene(server).await;
    let mut last = http.post(&maps, named("kept")).await.ok();
    let backup = server.backup().await.unwrap();
    for number in 0..50 {
        last = http.post(&maps, named(&format!("lost-{number}"))).await.ok();
    }
    server.restore(&backup).await.unwrap();
    let list = http.get(&maps).await.ok();
    assert_eq!(names(&list), ["kept"]);
    assert!(version(&list).parse::<u64>().unwrap() < version(&last).parse().unwrap());
    let mut watch = http.watch_from(&maps, &last).await;
    http.post(&maps, named("unseen")).await.ok();
    watch.expect_silence().await;
}

async fn a_frozen_server_is_silent_until_it_thaws(server: &Server) {
    let (http, maps) = scene(server).await;
    let mut watch = http.watch_from(&maps, &http.get(&maps).await.ok()).await;
    server.freeze().unwrap();
    watch.expect_silence().await;
    let write = tokio::spawn(async move { http.post(&maps, named("a")).await.ok() });
    watch.expect_silence().await;
    assert!(!write.is_finished());
    server.thaw().unwrap();
    assert_eq!(watch.expect("ADDED", "a").await, write.await.unwrap());
}
