//! What all the handles of one informer share: the store, and a watch for each namespace.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kube::Resource;
use kube_informer_connect::Connection;
use metrics::Label;
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::form::Storage;
use super::sink::Intake;
use crate::error::{Error, ErrorKind};
use crate::health::Health;
use crate::key::Key;
use crate::metrics::{SAMPLING, Share, with};
use crate::reflector::{Answer, ApiReader, Controls, Reader, Watch, metric_labels};
use crate::scope::{Follower, Namespaces, Scope, WatchOptions};
use crate::store::{ChangeStream, Store};
use crate::table::Table;
use crate::task::Task;

/// The least time between two questions to the server about one key, should its list and its watch disagree.
pub(crate) const LOOKUP_INTERVAL: Duration = Duration::from_secs(1);

/// Sets one gauge, and says whether what it measures still exists.
type Sampler = Box<dyn FnMut() -> bool + Send>;
/// Opens a namespace's part of the store and of the health, and gives the watch that feeds them.
type OpenWatch = Box<dyn Fn(Option<&str>) -> Watch + Send + Sync>;

/// By namespace.
type Watches = BTreeMap<Option<String>, (Task, Arc<Controls>)>;

/// Dropping it stops the watches. The first five fields are all that a controller uses.
pub(crate) struct Running<K> {
    pub(crate) store: Arc<Store<K>>,
    pub(crate) health: Arc<Health>,
    pub(crate) scope: Scope,
    pub(crate) server: Arc<ApiReader>,
    pub(crate) has_transform: bool,
    metric_labels: Vec<Label>,
    samplers: Arc<Mutex<Vec<Sampler>>>,
    watches: Mutex<Watches>,
    open_watch: OpenWatch,
    /// Namespaces may be added from any thread.
    runtime: Handle,
    _sampling: Task,
}

impl<K: Resource + Send + Sync + 'static> Running<K> {
    pub(super) fn start(
        connection: Connection,
        dynamic_type: K::DynamicType,
        namespaces: Namespaces,
        options: WatchOptions,
        storage: Storage<K>,
    ) -> Arc<Self> {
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
        let intake = Intake::new(&store, &health, reader, storage);
        let protobuf = options.protobuf && intake.form.reads_protobuf();
        let server = Arc::new(ApiReader::new::<K>(connection, dynamic_type, options));
        let open_watch: OpenWatch = {
            let (store, health, server) = (store.clone(), health.clone(), server.clone());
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
        let running = Arc::new(Self {
            store,
            health,
            scope,
            server,
            has_transform,
            metric_labels,
            _sampling: Task::spawn(sample(samplers.clone())),
            samplers,
            watches: Mutex::default(),
            open_watch,
            runtime: Handle::current(),
        });
        let weak = Arc::downgrade(&running);
        decoder.on_giving_up_protobuf(move || weak.upgrade().iter().for_each(|running| running.relist()));
        running.scope.namespaces.lead(&(running.clone() as Arc<dyn Follower>));
        running
    }
}

impl<K> Running<K> {
    pub(super) fn relist(&self) {
        self.watches.lock().values().for_each(|(_, controls)| controls.relist.notify_one());
    }

    /// Asks the server about a key that the store lacks, and that another shard may have.
    pub(super) async fn version_on_server(&self, key: &Key) -> Result<Option<String>, Error> {
        let selection = &self.scope.selection;
        let why = match selection.is_another_shards(key) {
            true => Answer::OTHER_SHARD,
            false => match self.server.about(key, selection.hides_key(key)).await? {
                Answer::Nothing => return Ok(None),
                Answer::Object(version) => return Ok(Some(version)),
                Answer::OtherShard => Answer::OTHER_SHARD,
                Answer::Impossible(why) => why,
            },
        };
        Err(Error::new(ErrorKind::Invalid, format!("cannot wait for {} {key}: {why}", self.scope.resource)))
    }

    /// Reports a reader's backlog under this name, for as long as the reader exists.
    pub(crate) fn measure_backlog(&self, changes: &ChangeStream<K>, subscriber: String)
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

impl<K: Send + Sync + 'static> Follower for Running<K> {
    fn watch(&self, namespaces: &[Option<&str>]) {
        // Every part is opened before any watch runs, or a quick one would make the store look synced.
        let opened: Vec<Watch> = namespaces.iter().map(|namespace| (self.open_watch)(*namespace)).collect();
        let _runtime = self.runtime.enter();
        for watch in opened {
            let (namespace, controls) = (watch.collection.namespace.clone(), watch.controls.clone());
            self.watches.lock().insert(namespace, (Task::spawn(watch.run()), controls));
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
