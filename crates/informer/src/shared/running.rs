//! What all the handles of one informer share: the store, and a watch for each namespace.

use std::collections::HashMap;
use std::sync::Arc;

use kube::Resource;
use kube_informer_cache::{Feed, Store, Tables};
use metrics::Label;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::runtime::Handle;

use super::namespaces::Follower;
use super::origin::Origin;
use super::registry::Scope;
use super::sink::{Keeping, StoreSink};
use crate::board::{Board, Post};
use crate::metrics::{SAMPLING, Share};
use crate::options::WatchOptions;
use crate::reflector::{Collection, Controls, Watch, decoder_for};
use crate::task::Task;
use crate::transport::Transport;

/// Sets one gauge, and says whether what it measures still exists.
pub(super) type Sampler = Box<dyn FnMut() -> bool + Send>;
type MakeWatch<K> = Box<dyn Fn(Option<&str>, Feed<K>, Post) -> Watch + Send + Sync>;

/// Dropping it stops the watches.
pub(crate) struct Running<K> {
    pub(super) store: Arc<Store<K>>,
    pub(super) board: Arc<Board>,
    pub(super) origin: Origin,
    pub(super) metric_labels: Vec<Label>,
    pub(super) samplers: Arc<Mutex<Vec<Sampler>>>,
    watches: Mutex<HashMap<String, (Task, Arc<Controls>)>>,
    make_watch: MakeWatch<K>,
    /// Namespaces may be added from any thread.
    runtime: Handle,
    _sampling: Task,
}

impl<K: Resource + DeserializeOwned + Send + Sync + 'static> Running<K> {
    pub(super) fn start(
        transport: Arc<Transport>,
        dynamic_type: K::DynamicType,
        scope: &Scope,
        options: WatchOptions,
        keeping: Keeping<K>,
    ) -> Arc<Self> {
        let store: Arc<Store<K>> = Store::new();
        let origin = Origin::of::<K>(&dynamic_type, scope, &options);
        let metric_labels =
            crate::metrics::labels(&Collection::of::<K>(&dynamic_type, None).resource, &options);
        let (mut objects, counted) =
            (Share::new("kube_informer_objects", metric_labels.clone()), store.clone());
        let count_objects: Sampler = Box::new(move || {
            objects.set(counted.read(Tables::len));
            true
        });
        let samplers = Arc::new(Mutex::new(vec![count_objects]));

        let decoder = decoder_for::<K>(&dynamic_type, &options);
        let protobuf = options.protobuf && decoder.reads_protobuf::<K>();
        let make_watch: MakeWatch<K> = Box::new(move |namespace, feed, post| Watch {
            transport: transport.clone(),
            collection: Collection::of::<K>(&dynamic_type, namespace),
            options: options.clone(),
            protobuf,
            sink: Box::new(StoreSink::new(feed, decoder.clone(), &keeping, options.shard)),
            post,
            controls: Arc::default(),
        });
        let running = Arc::new(Self {
            store,
            board: Arc::default(),
            origin,
            metric_labels,
            _sampling: Task::spawn(sample(samplers.clone())),
            samplers,
            watches: Mutex::default(),
            make_watch,
            runtime: Handle::current(),
        });
        match scope {
            Scope::Cluster => running.watch(&[None]),
            Scope::Fixed(names) => {
                running.watch(&names.iter().map(|name| Some(name.as_str())).collect::<Vec<_>>())
            }
            Scope::Changing(set) => set.0.lead(&(running.clone() as Arc<dyn Follower>)),
        }
        running
    }
}

impl<K> Running<K> {
    pub(super) fn relist(&self) {
        self.watches.lock().values().for_each(|(_, controls)| controls.relist.notify_one());
    }
}

impl<K> Drop for Running<K> {
    fn drop(&mut self) {
        self.board.stop();
    }
}

async fn sample(samplers: Arc<Mutex<Vec<Sampler>>>) {
    loop {
        tokio::time::sleep(SAMPLING).await;
        samplers.lock().retain_mut(|sampler| sampler());
    }
}

/// "" stands for all namespaces, so an empty name, which never syncs, goes under one that no key can have.
fn scope_of(namespace: Option<&str>) -> &str {
    if namespace == Some("") { "/" } else { namespace.unwrap_or_default() }
}

impl<K: Send + Sync> Follower for Running<K> {
    fn watch(&self, namespaces: &[Option<&str>]) {
        // Every scope is opened before any watch runs, or a quick one would make the store look synced.
        let open = |&namespace: &Option<&str>| {
            let scope = scope_of(namespace);
            (
                scope.to_owned(),
                (self.make_watch)(namespace, self.store.open_feed(scope), self.board.add(scope)),
            )
        };
        let opened: Vec<(String, Watch)> = namespaces.iter().map(open).collect();
        let _runtime = self.runtime.enter();
        for (scope, watch) in opened {
            let controls = watch.controls.clone();
            self.watches.lock().insert(scope, (Task::spawn(watch.run()), controls));
        }
    }

    fn unwatch(&self, namespace: &str) {
        let scope = scope_of(Some(namespace));
        self.store.close_feed(scope);
        self.board.remove(scope);
        self.watches.lock().remove(scope);
    }
}
