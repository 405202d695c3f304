//! An index function may be slow, and may call the library.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::channel;
use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kube_informer::{Index, Informer, NamespaceSet};
use kube_informer_testkit::Server;
use parking_lot::Mutex;
use serde_json::{from_value, json};
use tokio::sync::oneshot;

use crate::support::{Maps, cluster, names, next_events, soon, until, without_deadlock};

fn value(map: &ConfigMap) -> Option<String> {
    map.labels().get("v").cloned()
}

#[test]
fn the_watch_goes_on_while_an_index_is_built_and_the_index_misses_nothing() {
    without_deadlock(async || {
        let server = Server::embedded().await.unwrap();
        let maps = Maps::in_new_namespace(&server, "lab").await;
        for name in ["changed", "deleted", "kept"] {
            maps.create(name, "old").await;
        }
        // Until `hurry` is set, these make a build last a minute.
        for n in 0..3000 {
            let metadata = json!({ "namespace": "lab", "name": format!("filler-{n}") });
            server.load(&from_value::<ConfigMap>(json!({ "metadata": metadata })).unwrap()).unwrap();
        }
        let builder = || cluster(&server).informer::<ConfigMap>();
        let informers = [builder().start(), builder().packed_keeping(0).start()];
        let (hurry, mut builds) = (Arc::new(AtomicBool::new(false)), Vec::new());
        for informer in informers.clone() {
            soon(informer.synced()).await.unwrap();
            let (enter, entered) = oneshot::channel();
            let (enter, hurry) = (Mutex::new(Some(enter)), hurry.clone());
            builds.push(tokio::task::spawn_blocking(move || {
                informer.index("v", move |map| {
                    enter.lock().take().map(|enter| enter.send(()));
                    std::thread::sleep(Duration::from_millis(if hurry.load(SeqCst) { 0 } else { 20 }));
                    value(map)
                })
            }));
            soon(entered).await.unwrap();
        }

        maps.set("changed", "new").await;
        maps.delete("deleted").await;
        let last = maps.create("added", "new").await;
        for (informer, build) in informers.iter().zip(&builds) {
            soon(informer.reached(&last)).await.unwrap();
            assert_eq!(next_events(&mut informer.subscribe(), 1).await, ["add lab/added=new"]);
            assert!(!build.is_finished());
        }
        hurry.store(true, SeqCst);
        for build in builds {
            let index = soon(build).await.unwrap();
            assert_eq!(names(index.get("old")), ["kept"]);
            assert_eq!(names(index.get("new")), ["added", "changed"]);
        }
    });
}

#[derive(Clone, Copy, PartialEq)]
enum During {
    Build,
    Event,
    List,
}

/// The objects `one/a`, `one/caller` and `two/b`, all labelled `1`. The namespace `three` has `c`, and is
/// not in the set.
struct Scene {
    informer: Informer<ConfigMap>,
    index: Index<ConfigMap, String>,
}

impl Scene {
    async fn expect_keys(&self, expected: &[&str]) {
        let sorted = |mut keys: Vec<kube_informer::Key>| {
            keys.sort();
            keys
        };
        until(|| sorted(self.informer.keys()) == expected && sorted(self.index.keys("1")) == expected).await;
        until(|| self.informer.status().is_live()).await;
        assert_eq!(self.index.failures(), []);
    }
}

const UNCHANGED: &[&str] = &["one/a", "one/caller", "two/b"];

/// Makes `call` from an index function, at each of the times when one runs, and gives `check` its result.
fn from_an_index_function<T: Send + 'static>(
    call: fn(&Informer<ConfigMap>, &NamespaceSet) -> T,
    check: impl AsyncFn(Scene, T) + Send + 'static,
) {
    without_deadlock(async move || {
        for during in [During::Build, During::Event, During::List] {
            let server = Server::embedded().await.unwrap();
            let one = Maps::in_new_namespace(&server, "one").await;
            one.create("a", "1").await;
            Maps::in_new_namespace(&server, "two").await.create("b", "1").await;
            Maps::in_new_namespace(&server, "three").await.create("c", "1").await;
            if during != During::Event {
                one.create("caller", "1").await;
            }
            let set = NamespaceSet::from_iter(["one", "two"]);
            let informer = cluster(&server).informer::<ConfigMap>().namespace_set(&set).start();
            if during != During::List {
                soon(informer.synced()).await.unwrap();
            }

            let (answer, answered) = oneshot::channel();
            let once = Mutex::new(Some((informer.clone(), answer)));
            let index = informer.index("v", move |map| {
                let first = once.lock().take_if(|_| map.name_any() == "caller");
                if let Some((informer, answer)) = first {
                    let _ = answer.send(call(&informer, &set));
                }
                value(map)
            });
            if during == During::Event {
                one.create("caller", "1").await;
            }
            let result = soon(answered).await.expect("the call panicked");
            check(Scene { informer, index }, result).await;
        }
    });
}

#[test]
fn it_may_read_the_namespaces_while_another_thread_changes_them() {
    from_an_index_function(
        |_, set| {
            let (changing, (done, finished)) = (set.clone(), channel());
            std::thread::spawn(move || done.send(changing.insert("three")));
            // The insert may rightly wait for this function, so it gets only the time to begin.
            let _ = finished.recv_timeout(Duration::from_millis(200));
            set.to_vec()
        },
        async |scene, namespaces| {
            assert!(namespaces == ["one", "two"] || namespaces == ["one", "three", "two"], "{namespaces:?}");
            scene.expect_keys(&["one/a", "one/caller", "three/c", "two/b"]).await;
        },
    );
}

#[test]
fn it_may_add_a_namespace_and_remove_another_or_its_objects_own() {
    let leaves = |keys: &'static [&str]| {
        async move |scene: Scene, has_changed: bool| {
            assert!(has_changed);
            scene.expect_keys(keys).await;
        }
    };
    from_an_index_function(
        |_, set| set.insert("three"),
        leaves(&["one/a", "one/caller", "three/c", "two/b"]),
    );
    from_an_index_function(|_, set| set.remove("two"), leaves(&["one/a", "one/caller"]));
    from_an_index_function(|_, set| set.remove("one"), leaves(&["two/b"]));
}

#[test]
fn it_may_subscribe_and_unsubscribe() {
    from_an_index_function(
        |informer, _| {
            drop(informer.subscribe());
            informer.subscribe()
        },
        async |scene, mut events| {
            scene.expect_keys(UNCHANGED).await;
            let mut events = next_events(&mut events, 4).await;
            events.sort();
            assert_eq!(events, ["add one/a=1", "add one/caller=1", "add two/b=1", "synced"]);
        },
    );
}

#[test]
fn it_may_add_and_drop_an_index() {
    from_an_index_function(
        |informer, _| {
            drop(informer.index("dropped", value));
            informer.index("inner", value)
        },
        async |scene, index| {
            scene.expect_keys(UNCHANGED).await;
            Scene { index, ..scene }.expect_keys(UNCHANGED).await;
        },
    );
}

#[test]
fn it_may_read_the_status_and_the_store() {
    from_an_index_function(
        |informer, _| (informer.status(), informer.get("three/c")),
        async |scene, (status, unwatched)| {
            assert_eq!((status.cause(), unwatched), (None, None::<Arc<ConfigMap>>));
            scene.expect_keys(UNCHANGED).await;
        },
    );
}
