//! A packed object that decoded when it arrived, and no longer does.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use kube::core::Selector;
use kube::{Api, ResourceExt};
use kube_informer::{Informer, Lookup};
use kube_informer_testkit::Server;

use crate::hook::{Hook, Hooked};
use crate::support::{Maps, cluster, names, next_events, soon, until};

/// The objects `fine` and `spoils`. While the flag is set, a version labelled `dated` does not decode.
async fn scene() -> (Server, Informer<Hooked>, Arc<AtomicBool>) {
    let (server, (hook, expired)) = (Server::embedded().await.unwrap(), Hook::expiring());
    server.load(&hook.map("fine", "1")).unwrap();
    server.load(&hook.map("spoils", "dated")).unwrap();
    let informer = cluster(&server).informer().packed_keeping(0).start();
    soon(informer.synced()).await.unwrap();
    (server, informer, expired)
}

fn maps(server: &Server) -> Maps {
    Maps(Api::default_namespaced(server.client()))
}

#[tokio::test]
async fn it_is_left_out_of_every_read_and_set_aside_until_a_good_version_comes() {
    let (server, informer, expired) = scene().await;
    let all = informer.index("all", |_| Some(()));
    expired.store(true, SeqCst);

    assert!(informer.get("default/spoils").is_none());
    until(|| informer.status().set_aside().len() == 1).await;
    let error = informer.status().set_aside().next().unwrap().clone();
    assert_eq!(error.key().unwrap().as_str(), "default/spoils");
    assert!(error.to_string().contains("the Rust type refuses the value"), "{error}");
    assert!(matches!(informer.lookup("default/spoils"), Lookup::Unreadable { .. }));
    for objects in [
        informer.list(),
        informer.snapshot().list(),
        informer.in_namespace("default"),
        informer.matching(&Selector::default()),
        all.get(&()),
        informer.index("late", |_| Some(())).get(&()),
    ] {
        assert_eq!(names(objects), ["fine"]);
    }

    soon(informer.reached(&maps(&server).set("spoils", "2").await)).await.unwrap();
    assert_eq!(informer.get("default/spoils").unwrap().labels()["v"], "2");
    assert_eq!(names(all.get(&())), ["fine", "spoils"]);
    until(|| informer.status().set_aside().len() == 0).await;
    assert!(informer.status().is_live());
}

#[tokio::test]
async fn it_leaves_the_status_when_it_is_deleted() {
    let (server, informer, expired) = scene().await;
    expired.store(true, SeqCst);
    assert_eq!(names(informer.list()), ["fine"]);
    until(|| informer.status().set_aside().len() == 1).await;
    maps(&server).delete("spoils").await;
    until(|| informer.status().set_aside().len() == 0).await;
    until(|| matches!(informer.lookup("default/spoils"), Lookup::Absent)).await;
}

#[tokio::test]
async fn subscriptions_go_on_and_hear_of_the_next_good_version() {
    let (server, informer, expired) = scene().await;
    let mut early = informer.subscribe();
    assert_eq!(next_events(&mut early, 3).await[2], "synced");
    expired.store(true, SeqCst);
    let mut late = informer.subscribe();
    assert_eq!(next_events(&mut late, 2).await, ["add default/fine=1", "synced"]);

    maps(&server).set("spoils", "2").await;
    maps(&server).set("fine", "2").await;
    for events in [&mut early, &mut late] {
        let events = next_events(events, 2).await;
        // There is no old state to give, so this may be an add.
        assert!(events[0].contains("default/spoils=") && events[0].ends_with('2'), "{events:?}");
        assert_eq!(events[1], "update default/fine=1>2");
    }
}
