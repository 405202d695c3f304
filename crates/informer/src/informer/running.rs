//! What all the handles of one informer share: the store, and a watch for each namespace.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use futures::FutureExt;
use futures::future::join3;
use kube::Resource;
use kube_informer_connect::Connection;
use metrics::Label;
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::applied::AppliedReader;
use super::catch_up::LastList;
use super::form::Storage;
use super::sink::Intake;
use crate::error::Error;
use crate::health::Health;
use crate::index::Index;
use crate::key::Key;
use crate::metrics::{SAMPLING, Share, with};
use crate::reflector::{Answer, ApiReader, Controls, Reader, Watch, metric_labels};
use crate::scope::{NamespaceWatcher, Namespaces, Scope, WatchOptions};
use crate::store::{ChangeStream, Filling, Store};
use crate::table::Table;
use crate::task::Task;
use crate::watchdog::{CHECK_INTERVAL, Watchdog};

/// The least time between two questions to the server about one key, should its list and its watch disagree.
pub(crate) const LOOKUP_INTERVAL: Duration = Duration::from_secs(1);

/// Sets one gauge, and says whether what it measures still exists.
type Sampler = Box<dyn FnMut() -> bool + Send>;
/// Opens a namespace's part of the store and of the health, and gives the watch that feeds them.
type OpenWatch = Box<dyn Fn(Option<&str>) -> Watch + Send + Sync>;

/// By namespace.
type Watches = BTreeMap<Option<String>, (Task, Watchdog, Arc<WatchHandle>)>;

pub(super) struct WatchHandle {
    pub(super) controls: Arc<Controls>,
    /// Held by whoever makes the watch catch up.
    pub(super) catching_up: tokio::sync::Mutex<Option<LastList>>,
}

/// Dropping it stops the watches.
pub(super) struct Running<K> {
    pub(super) store: Arc<Store<K>>,
    pub(super) health: Arc<Health>,
    pub(super) scope: Scope,
    pub(super) server: Arc<ApiReader>,
    pub(super) intake: Arc<Intake<K>>,
    pub(super) has_transform: bool,
    pub(super) by_owner: OnceLock<(Index<K, String>, Filling<K>)>,
    /// Starts an informer that differs from this one only in these options.
    pub(super) start_another: Box<dyn Fn(WatchOptions) -> Arc<Self> + Send + Sync>,
    metric_labels: Vec<Label>,
    samplers: Arc<Mutex<Vec<Sampler>>>,
    watches: Arc<Mutex<Watches>>,
    open_watch: OpenWatch,
    /// Namespaces may be added from any thread.
    runtime: Handle,
    _sampling: Task,
}

impl<K: Resource + Send + Sync + 'static> Running<K> {
    pub(super) fn start(
        connection: Connection,
        dynamic_type: Arc<K::DynamicType>,
        namespaces: Namespaces,
        options: WatchOptions,
        storage: Storage<K>,
    ) -> Arc<Self> {
        let start_another = {
            let parts = (connection.clone(), dynamic_type.clone(), namespaces.clone(), storage.clone());
            Box::new(move |options: WatchOptions| {
                let (connection, dynamic_type, namespaces, storage) = parts.clone();
                Self::start(connection, dynamic_type, namespaces, options, storage)
            })
        };
        let store: Arc<Store<K>> = Store::new();
        let (health, scope) = (Health::of(&store), Scope::of::<K>(&dynamic_type, namespaces, &options));
        let metric_labels = metric_labels(&scope.resource, &options);
        let (mut objects, counted) =
            (Share::new("kube_informer_objects", metric_labels.clone()), store.clone());
        let count_objects: Sampler = Box::new(move || {
            objects.set(counted.read(Table::len));
            true
        });
        let samplers = Arc::new(Mutex::new(vec![count_objects]));

        let reader = Reader::of::<K>(&dynamic_type, &options);
        let (decoder, has_transform) = (reader.decoder.clone(), storage.transform.is_some());
        let intake = Intake::new(&store, &health, reader, AppliedReader::of::<K>(&dynamic_type), storage);
        let protobuf = options.protobuf && intake.form.reads_protobuf();
        let server = Arc::new(ApiReader::new::<K>(connection, dynamic_type, options));
        let open_watch: OpenWatch = {
            let (store, health, server, intake) =
                (store.clone(), health.clone(), server.clone(), intake.clone());
            Box::new(move |namespace| {
                let (writer, health) = health.atomically(|| (store.open(namespace), health.add(namespace)));
                Watch {
                    connection: server.connection.clone(),
                    collection: (server.collection)(namespace),
                    options: server.options.clone(),
                    protobuf,
                    sink: intake.sink(writer),
                    health,
                    controls: Arc::default(),
                }
            })
        };
        let watches = Arc::<Mutex<Watches>>::default();
        let finding_stuck = find_stuck(Arc::downgrade(&watches), health.clone(), scope.resource.clone());
        let sampling = join3(sample(samplers.clone()), finding_stuck, intake.form.upkeep()).map(drop);
        let running = Arc::new(Self {
            start_another,
            store,
            health,
            scope,
            server,
            intake,
            has_transform,
            by_owner: OnceLock::new(),
            metric_labels,
            _sampling: Task::spawn(sampling),
            samplers,
            watches,
            open_watch,
            runtime: Handle::current(),
        });
        let weak = Arc::downgrade(&running);
        decoder.on_giving_up_protobuf(move || weak.upgrade().iter().for_each(|running| running.relist()));
        running.scope.namespaces.lead(&(running.clone() as Arc<dyn NamespaceWatcher>));
        running
    }
}

impl<K> Running<K> {
    pub(super) fn relist(&self) {
        self.watches.lock().values().for_each(|(.., watch)| watch.controls.relist.notify_one());
    }

    /// The watch that sees a namespace, with its own, which is `None` if it sees them all.
    pub(super) fn watch_of(&self, namespace: Option<&str>) -> Option<(Option<String>, Arc<WatchHandle>)> {
        let watches = self.watches.lock();
        let found =
            watches.get_key_value(&None).or_else(|| watches.get_key_value(&namespace.map(str::to_owned)));
        found.map(|(name, (.., watch))| (name.clone(), watch.clone()))
    }

    /// Any object's key shows whether the type has namespaces, which saves asking for that.
    pub(super) fn learn_scope(&self) {
        self.server.learn_scope(|| self.store.snapshot().bodies().next().map(|(key, _)| key.clone()));
    }

    /// Is it really absent? Only the server can say that of a key which the store lacks.
    pub(super) async fn ask(&self, key: &Key) -> Result<Answer, Error> {
        let selection = &self.scope.selection;
        if selection.is_another_shards(key) {
            return Ok(Answer::OtherShard);
        }
        self.learn_scope();
        self.server.about(key, selection.hides_key(key)).await
    }

    /// Reports a reader's backlog under this name, for as long as the reader exists.
    pub(super) fn measure_backlog(&self, changes: &ChangeStream<K>, subscriber: String)
    where
        K: Send + Sync + 'static,
    {
        let labels = with(&self.metric_labels, "subscriber", subscriber);
        let (mut share, backlog) =
            (Share::new("kube_informer_subscriber_backlog", labels), changes.backlog_gauge());
        self.samplers.lock().push(Box::new(move || backlog().map(|keys| share.set(keys)).is_some()));
    }
}

impl<K> Drop for Running<K> {
    fn drop(&mut self) {
        self.health.stop();
    }
}

async fn sample(samplers: Arc<Mutex<Vec<Sampler>>>) {
    loop {
        tokio::time::sleep(SAMPLING).await;
        samplers.lock().retain_mut(|sampler| sampler());
    }
}

async fn find_stuck(watches: Weak<Mutex<Watches>>, health: Arc<Health>, resource: String) {
    loop {
        tokio::time::sleep(CHECK_INTERVAL).await;
        let Some(watches) = watches.upgrade() else { return };
        let stuck = watches
            .lock()
            .values_mut()
            .filter_map(|(_, watchdog, _)| watchdog.is_stuck().then_some(()))
            .count();
        health.set_stuck(&resource, stuck > 0);
    }
}

impl<K: Send + Sync + 'static> NamespaceWatcher for Running<K> {
    fn watch(&self, namespaces: &[Option<&str>]) {
        // Every part is opened before any watch runs, or a quick one would make the store look synced.
        let opened: Vec<Watch> = namespaces.iter().map(|namespace| (self.open_watch)(*namespace)).collect();
        let _runtime = self.runtime.enter();
        for watch in opened {
            let (namespace, controls) = (watch.collection.namespace.clone(), watch.controls.clone());
            let handle = Arc::new(WatchHandle { controls, catching_up: tokio::sync::Mutex::default() });
            let watchdog = Watchdog::default();
            // Under the lock, so that whoever finds the watch's first list also finds the watch.
            let mut watches = self.watches.lock();
            watches.insert(namespace, (Task::spawn(watchdog.guard(watch.run())), watchdog, handle));
        }
    }

    fn unwatch(&self, namespace: &str) -> Box<dyn Send> {
        let closed = self.health.atomically(|| {
            self.health.remove(namespace);
            self.store.close(namespace)
        });
        self.watches.lock().remove(&Some(namespace.to_owned()));
        Box::new(closed)
    }
}
