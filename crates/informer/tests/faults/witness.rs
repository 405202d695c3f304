//! Both wirings on one collection, with consumers that keep their own books.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use kube::api::ListParams;
use kube::{Api, Resource, ResourceExt};
use kube_informer::{
    Cluster, Delta, DeltaFifo, ErrorKind, Event, Gone, Indexer, Informer, Reflector, State, Status,
};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::task::JoinSet;
use tokio::time::sleep;

const TIMEOUT: Duration = Duration::from_secs(150);

pub(crate) trait Watched:
    Resource<DynamicType: Clone> + DeserializeOwned + Clone + Debug + PartialEq + Send + Sync + 'static
{
}
impl<K> Watched for K where
    K: Resource<DynamicType: Clone> + DeserializeOwned + Clone + Debug + PartialEq + Send + Sync + 'static
{
}

type Objects<K> = BTreeMap<String, Arc<K>>;

/// What a consumer believes, from nothing but what it was told.
struct Books<K> {
    objects: Objects<K>,
    /// Whether each name's latest delete was a tombstone.
    gone: BTreeMap<String, bool>,
    /// What it should never have been told.
    lies: Vec<String>,
}

impl<K: Watched> Books<K> {
    fn new() -> Arc<Mutex<Self>> {
        Arc::new(Mutex::new(Self { objects: Objects::new(), gone: BTreeMap::new(), lies: Vec::new() }))
    }

    fn put(&mut self, object: &Arc<K>) -> Option<Arc<K>> {
        self.objects.insert(object.name_any(), object.clone())
    }

    fn remove(&mut self, gone: &Gone<K>) -> Option<Arc<K>> {
        self.gone.insert(gone.key().name().to_owned(), gone.is_tombstone());
        self.objects.remove(gone.key().name())
    }

    fn hear(&mut self, event: &Event<K>) {
        let consistent = match event {
            Event::Added(new) => self.put(new).is_none(),
            Event::Updated { old, new, .. } => self.put(new).as_ref() == Some(old) && old.uid() == new.uid(),
            Event::Deleted(gone) => {
                self.remove(gone).is_some_and(|known| known.uid() == gone.last_known().uid())
            }
            _ => true,
        };
        if !consistent {
            self.lies.push(format!("{event:?}"));
        }
    }
}

pub(crate) struct Witness<K: Watched> {
    pub(crate) informer: Informer<K>,
    reflector: Reflector<K>,
    indexer: Indexer<K>,
    subscriber: Arc<Mutex<Books<K>>>,
    popper: Arc<Mutex<Books<K>>>,
    statuses: Arc<Mutex<Vec<Status>>>,
    /// The same collection, not through the faults.
    truth: Api<K>,
    _consumers: JoinSet<()>,
}

impl<K: Watched> Witness<K> {
    /// Watches the namespace `default`; with a page size, by paged lists.
    pub(crate) fn start(cluster: &Cluster, truth: &Api<K>, kind: K::DynamicType, pages: Option<u32>) -> Self {
        let (streaming, page_size) = (pages.is_none(), pages.unwrap_or(500));
        let informer = cluster.informer_with::<K>(kind.clone()).namespace("default");
        let informer = informer.streaming_list(streaming).page_size(page_size).start();
        let indexer = Indexer::new();
        let fifo = DeltaFifo::builder().known_objects(&indexer).build();
        let reflector = Reflector::<K>::builder_with(cluster, kind).namespace("default");
        let reflector = reflector.streaming_list(streaming).page_size(page_size).spawn(&fifo);

        let (subscriber, popper) = (Books::new(), Books::new());
        let statuses: Arc<Mutex<Vec<Status>>> = Arc::default();
        let mut consumers = JoinSet::new();
        let (mut events, books) = (informer.subscribe(), subscriber.clone());
        consumers.spawn(async move {
            while let Some(event) = events.next().await {
                books.lock().hear(&event);
            }
        });
        let (store, books) = (indexer.clone(), popper.clone());
        consumers.spawn(async move {
            while let Some(deltas) = fifo.pop().await {
                for delta in deltas.iter() {
                    match delta {
                        Delta::Deleted(gone) => books.lock().remove(gone),
                        other => books.lock().put(other.object()),
                    };
                }
                store.apply(&deltas);
            }
        });
        let (mut changes, seen) = (informer.status_changes(), statuses.clone());
        consumers.spawn(async move {
            while let Some(status) = changes.next().await {
                seen.lock().push(status);
            }
        });
        Self {
            informer,
            reflector,
            indexer,
            subscriber,
            popper,
            statuses,
            truth: truth.clone(),
            _consumers: consumers,
        }
    }

    fn both(&self) -> [Status; 2] {
        [self.informer.status(), self.reflector.status()]
    }

    /// Waits until both statuses pass the test, and says how long that took.
    pub(crate) async fn until(&self, what: &str, test: impl Fn(&Status) -> bool) -> Duration {
        let start = Instant::now();
        while !self.both().iter().all(&test) {
            assert!(
                start.elapsed() < TIMEOUT,
                "never {what}: {:?}",
                self.both().map(|status| format!("{status:#}"))
            );
            sleep(Duration::from_millis(20)).await;
        }
        start.elapsed()
    }

    pub(crate) async fn reports(&self, state: State, kind: ErrorKind) -> Duration {
        self.until(&format!("{state} with {kind:?}"), |status| condition(status) == (state, Some(kind))).await
    }

    /// Waits until both wirings are live, and their stores and their consumers' books equal a fresh list.
    pub(crate) async fn converges(&self) -> Duration {
        let start = Instant::now();
        loop {
            self.until("live", Status::is_live).await;
            let outcome = match self.truth.list(&ListParams::default()).await {
                Ok(list) => self.compare(list.items),
                Err(error) => Err(error.to_string()),
            };
            assert_eq!(self.subscriber.lock().lies, [""; 0]);
            match outcome {
                Ok(()) => return start.elapsed(),
                Err(difference) => assert!(start.elapsed() < TIMEOUT, "{difference}: {:?}", self.both()),
            }
            sleep(Duration::from_millis(100)).await;
        }
    }

    fn compare(&self, mut listed: Vec<K>) -> Result<(), String> {
        listed.iter_mut().for_each(|object| object.meta_mut().managed_fields = None);
        let by_name =
            |objects: Vec<Arc<K>>| objects.into_iter().map(|object| (object.name_any(), object)).collect();
        let truth: Objects<K> = by_name(listed.into_iter().map(Arc::new).collect());
        for (copy, objects) in [
            ("the shared store", by_name(self.informer.list())),
            ("the subscriber", self.subscriber.lock().objects.clone()),
            ("the Indexer", by_name(self.indexer.list())),
            ("the consumer of Pops", self.popper.lock().objects.clone()),
        ] {
            if let Some(name) =
                truth.keys().chain(objects.keys()).find(|name| truth.get(*name) != objects.get(*name))
            {
                return Err(format!("{copy} has {:?}, the server {:?}", objects.get(name), truth.get(name)));
            }
        }
        if self.both().iter().all(Status::is_live) { Ok(()) } else { Err("not live".into()) }
    }

    /// Converges, and prints how that went.
    pub(crate) async fn mends(&self, fault: &str) {
        let took = self.converges().await;
        println!("{fault}: mended in {took:.1?}, {} relists; {:?}", self.relists(), self.conditions());
    }

    /// Whether the name's delete came as a tombstone. Both consumers must have been told, and the same.
    #[track_caller]
    pub(crate) fn was_tombstone(&self, name: &str) -> bool {
        let told = [&self.subscriber, &self.popper].map(|books| books.lock().gone.get(name).copied());
        assert_eq!(told[0], told[1], "{name}");
        told[0].unwrap_or_else(|| panic!("the delete of {name} was lost"))
    }

    pub(crate) fn relists(&self) -> u64 {
        self.informer.status().relists()
    }

    /// Every status that the shared informer has announced since this was last cleared.
    pub(crate) fn conditions(&self) -> Vec<(State, Option<ErrorKind>)> {
        self.statuses.lock().iter().map(condition).collect()
    }

    pub(crate) fn clear_conditions(&self) {
        self.statuses.lock().clear();
    }

    /// After a paged list the cause stays until a watch works, and a status that only counts that relist is no report.
    pub(crate) fn times_reported(&self, kind: ErrorKind) -> usize {
        let mut statuses = self.statuses.lock().clone();
        statuses.dedup_by(|next, last| next.relists() > last.relists() && condition(next) == condition(last));
        statuses.iter().filter(|status| condition(status).1 == Some(kind)).count()
    }

    pub(crate) fn relist(&self) {
        self.informer.relist();
        self.reflector.relist();
    }
}

fn condition(status: &Status) -> (State, Option<ErrorKind>) {
    (status.state(), status.cause().map(kube_informer::Error::kind))
}
