//! Plays those parts of kube-controller-manager without which a delete never ends: the garbage collector, the
//! namespace controller, and the protection of claims and volumes.
//!
//! The real program is not in `setup-envtest`'s folder, takes seconds to start, waits 5 s before it empties a namespace,
//! and needs up to 30 s to notice a new type.
//!
//! Watches of every type's metadata fill a [`Graph`], which says what to look at. One worker then looks at each such
//! object. It asks the server before it does anything for lack of an object, so a watch that lags only delays it.

mod api;
mod graph;
mod worker;

use std::collections::HashMap;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use kube::{Client, Config};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::task::AbortHandle;
use tokio::time::sleep;
use tracing::subscriber::NoSubscriber;

use self::api::{Api, Type};
use self::graph::Graph;
use crate::error::{IoContext, Result};

const RETRY_AFTER: Duration = Duration::from_millis(200);

/// It works on a thread of its own until it is dropped, so a test may block or pause its clock.
pub(super) struct StandIn {
    stop: Option<oneshot::Sender<()>>,
    thread: Option<thread::JoinHandle<()>>,
}

struct Shared {
    api: Api,
    graph: Mutex<Graph>,
    /// The graph has something to look at.
    changed: Notify,
    /// By `plural.group`.
    watches: Mutex<HashMap<String, AbortHandle>>,
}

impl StandIn {
    pub(super) fn start(mut config: Config) -> Result<Self> {
        (config.default_retry, config.read_timeout) = (false, None);
        let (stop, stopped) = oneshot::channel();
        let (report, started) = std::sync::mpsc::channel();
        let body = move || {
            // Its requests are not the test's, and stay out of the test's log.
            let _silence = tracing::subscriber::set_default(NoSubscriber::new());
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let running = runtime.context("start the garbage collector").and_then(|runtime| {
                let client = runtime.block_on(async { Client::try_from(config) })?;
                runtime.spawn(run(Api(client)));
                Ok(runtime)
            });
            match running {
                Err(error) => _ = report.send(error),
                Ok(runtime) => {
                    drop(report);
                    _ = runtime.block_on(stopped);
                }
            }
        };
        let thread = thread::Builder::new().name("testkit-collector".into()).spawn(body);
        let stand_in =
            Self { stop: Some(stop), thread: Some(thread.context("start the garbage collector")?) };
        started.recv().map_or(Ok(stand_in), Err)
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        self.stop = None;
        if let Some(thread) = self.thread.take() {
            _ = thread.join();
        }
    }
}

async fn run(api: Api) {
    let shared =
        Arc::new(Shared { api, graph: Mutex::default(), changed: Notify::new(), watches: Mutex::default() });
    let types = loop {
        match shared.api.discover().await {
            Ok(types) => break types,
            Err(_) => sleep(RETRY_AFTER).await,
        }
    };
    types.into_iter().for_each(|served| shared.follow(served));
    loop {
        let next = shared.graph.lock().next();
        let Some(node) = next else {
            shared.changed.notified().await;
            continue;
        };
        if shared.look_at(&node).await.is_err() {
            let shared = shared.clone();
            tokio::spawn(async move {
                sleep(RETRY_AFTER).await;
                shared.graph.lock().retry(node);
                shared.changed.notify_one();
            });
        }
    }
}

impl Shared {
    /// Starts the watch of a type, in place of the one that it had.
    fn follow(self: &Arc<Self>, served: Type) {
        let (shared, served) = (self.clone(), Arc::new(served));
        // Events are never garbage, whoever owns them.
        if !self.graph.lock().add_type(&served) || served.id() == "events" {
            return;
        }
        let id = served.id();
        let watch = tokio::spawn(async move {
            loop {
                _ = shared.list_and_watch(&served).await;
                sleep(RETRY_AFTER).await;
            }
        });
        if let Some(former) = self.watches.lock().insert(id, watch.abort_handle()) {
            former.abort();
        }
    }

    fn unfollow(&self, id: &str) {
        if let Some(watch) = self.watches.lock().remove(id) {
            watch.abort();
        }
        self.graph.lock().remove_type(id);
    }

    async fn list_and_watch(&self, served: &Arc<Type>) -> kube::Result<()> {
        let (objects, version) = self.api.list(served, "").await?;
        self.graph.lock().replace(served, objects);
        self.changed.notify_one();
        let on_event = |node, is_deleted| {
            self.graph.lock().observe(node, is_deleted);
            self.changed.notify_one();
        };
        self.api.watch(served, &version, on_event).await
    }
}
