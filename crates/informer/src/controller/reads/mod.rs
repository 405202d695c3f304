//! Tracked reads: what each key's last reconcile has read, so that a change of it wakes the key.
//!
//! A read is registered before it is made, so no change can fall between the two. What is read has a [`Readable`]
//! that wakes its readers: a [`Tracker`] for an informer, and a task for each name that is fetched. Those live for
//! as long as a key has a read of them.

mod cached;
#[path = "../sources/dependents.rs"]
mod dependents;
#[path = "../context/fetch/mod.rs"]
mod fetch;
mod tracker;

use std::collections::{HashMap, HashSet};
use std::hash::{Hash, Hasher};
use std::sync::{Arc, Weak};

use kube::Resource;
use parking_lot::Mutex;
use tokio::sync::watch;

use self::dependents::Topic;
pub(super) use self::fetch::{FetchOptions, Fetches};
use self::tracker::Tracker;
use super::cache::Cache;
use super::ledger::Ledger;
use crate::informer::Running;
use crate::key::{Key, KeyMap, shrink};
use crate::store::MergeClock;

trait Readable: std::any::Any + Send + Sync {
    /// The key no longer depends on the topic.
    fn release(&self, topic: Topic, reader: &Key);
    /// The informer behind it, if there is one now.
    fn cache(&self) -> Option<Arc<dyn Cache>>;
}

#[derive(Clone)]
struct Read(Arc<dyn Readable>, Topic);

fn address<T: ?Sized>(shared: &Arc<T>) -> usize {
    Arc::as_ptr(shared).addr()
}

impl PartialEq for Read {
    fn eq(&self, other: &Self) -> bool {
        (address(&self.0), self.1) == (address(&other.0), other.1)
    }
}

impl Eq for Read {}

impl Hash for Read {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (address(&self.0), self.1).hash(state);
    }
}

/// What becomes of a key's reads when its reconcile ends.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Keep {
    /// It has read all that it depends on.
    New,
    /// It was cut short.
    Both,
    /// The key is done with.
    Neither,
}

/// Those of one controller.
pub(super) struct Reads {
    ledger: Arc<Ledger>,
    by_key: Mutex<KeyMap<Box<[Read]>>>,
    /// By the address of the informer, which a living tracker keeps from being used again.
    trackers: Mutex<HashMap<usize, Weak<dyn Readable>>>,
    fetches: Arc<Fetches>,
    /// Why a tracker can no longer hear changes.
    deafness: watch::Sender<Option<String>>,
}

impl Reads {
    pub(super) fn new(ledger: &Arc<Ledger>, fetches: Fetches) -> Arc<Self> {
        Arc::new(Self {
            ledger: ledger.clone(),
            by_key: Mutex::default(),
            trackers: Mutex::default(),
            fetches: Arc::new(fetches),
            deafness: watch::Sender::new(None),
        })
    }

    fn tracker<T: Resource + Send + Sync + 'static>(&self, informer: &Arc<Running<T>>) -> Arc<Tracker<T>> {
        let mut trackers = self.trackers.lock();
        downcast(trackers.get(&address(informer))).unwrap_or_else(|| {
            let tracker = Tracker::start(informer, &self.ledger, self.deafness.clone());
            trackers.retain(|_, tracker| tracker.strong_count() > 0);
            trackers.insert(address(informer), Arc::downgrade(&tracker) as Weak<dyn Readable>);
            tracker
        })
    }

    /// The informers that any key has read from.
    pub(super) fn informers(&self) -> Vec<Arc<dyn Cache>> {
        let trackers: Vec<Arc<dyn Readable>> =
            self.trackers.lock().values().filter_map(Weak::upgrade).collect();
        trackers.iter().filter_map(|tracker| tracker.cache()).collect()
    }

    pub(super) async fn deafness(&self) -> String {
        let mut deafness = self.deafness.subscribe();
        let why = deafness.wait_for(Option::is_some).await;
        why.ok().and_then(|why| why.clone()).unwrap_or_default()
    }

    pub(super) fn forget(&self, key: &Key) {
        self.settle(key, HashSet::new(), Keep::Neither);
    }

    fn settle(&self, key: &Key, mut new: HashSet<Read>, keep: Keep) {
        let mut unwanted: Vec<Read> = self.by_key.lock().remove(key).unwrap_or_default().into_vec();
        match keep {
            Keep::New => unwanted.retain(|read| !new.contains(read)),
            Keep::Both => new.extend(unwanted.drain(..)),
            Keep::Neither => unwanted.extend(new.drain()),
        }
        unwanted.iter().for_each(|Read(readable, topic)| readable.release(*topic, key));
        let (new, mut by_key): (Box<[Read]>, _) = (new.into_iter().collect(), self.by_key.lock());
        match new.is_empty() {
            true => shrink(&mut by_key),
            false => drop(by_key.insert(key.clone(), new)),
        }
    }
}

fn downcast<R: Readable>(readable: Option<&Weak<dyn Readable>>) -> Option<Arc<R>> {
    (readable?.upgrade()? as Arc<dyn std::any::Any + Send + Sync>).downcast().ok()
}

/// Those of one reconcile.
pub(super) struct Reading {
    reads: Arc<Reads>,
    key: Key,
    /// `None` once the reconcile has ended.
    made: Mutex<Option<Made>>,
}

#[derive(Default)]
struct Made {
    reads: HashSet<Read>,
    /// Each tracker's clock, with its time before the first read. By the tracker's address.
    merge_times: HashMap<usize, (MergeClock, u64)>,
}

impl Reading {
    pub(super) fn begin(reads: &Arc<Reads>, key: &Key) -> Self {
        Self { reads: reads.clone(), key: key.clone(), made: Mutex::new(Some(Made::default())) }
    }

    fn track<T, I>(&self, informer: &Arc<Running<T>>, register: impl FnOnce(&Tracker<T>, &Key) -> I)
    where
        T: Resource + Send + Sync + 'static,
        I: IntoIterator<Item = Topic>,
    {
        let Some(made) = &mut *self.made.lock() else { return };
        let tracker = self.reads.tracker(informer);
        made.merge_times
            .entry(address(&tracker))
            .or_insert_with(|| (tracker.clock.clone(), tracker.clock.now()));
        made.reads
            .extend(register(&tracker, &self.key).into_iter().map(|topic| Read(tracker.clone(), topic)));
    }

    /// The informers behind what this key has read, in this reconcile or the last.
    pub(super) fn caches(&self) -> Vec<Arc<dyn Cache>> {
        let mut reads: Vec<Read> =
            self.reads.by_key.lock().get(&self.key).map_or_else(Vec::new, |old| old.to_vec());
        reads.extend(self.made.lock().iter().flat_map(|made| made.reads.iter().cloned()));
        let mut seen: HashSet<usize> = HashSet::new();
        reads.iter().filter(|read| seen.insert(address(&read.0))).filter_map(|read| read.0.cache()).collect()
    }

    /// Gives the clocks that tell whether a state that was read has been merged away.
    pub(super) fn end(&self, keep: Keep) -> Vec<(MergeClock, u64)> {
        let Made { reads, merge_times } = self.made.lock().take().unwrap_or_default();
        self.reads.settle(&self.key, reads, keep);
        merge_times.into_values().collect()
    }
}
