//! The reading ends of backlogs: one gives every `Change` as it is, and one decodes net changes into events.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use parking_lot::Mutex;

use super::Store;
use super::backlog::{Backlog, Changes, Delivery, MergeClock, Origin, Released};
use crate::event::{Event, Gone};
use crate::key::{Key, KeyMap, shrink};
use crate::table::{Body, Change, Purpose, Table};

/// The current objects, and then every change after them. Dropping it unsubscribes.
///
/// Nothing is merged unless the reader falls thousands of changes behind, which its [`MergeClock`] shows.
pub(crate) struct ChangeStream<K> {
    store: Arc<Store<K>>,
    backlog: Arc<Mutex<Backlog<K>>>,
}

impl<K> Store<K> {
    fn follow(self: &Arc<Self>, every_change: Option<MergeClock>) -> ChangeStream<K> {
        let mut subscribers = self.subscribers.lock();
        let backlog = Arc::new(Mutex::new(self.read(|table| Backlog::new(table, every_change))));
        subscribers.push(backlog.clone());
        ChangeStream { store: self.clone(), backlog }
    }

    /// A reader of every change.
    pub(crate) fn changes(self: &Arc<Self>, clock: &MergeClock) -> ChangeStream<K> {
        self.follow(Some(clock.clone()))
    }

    /// A reader of every change from now on, which is not told of the present objects.
    pub(crate) fn later_changes(self: &Arc<Self>, clock: &MergeClock) -> ChangeStream<K> {
        let backlog = Arc::new(Mutex::new(Backlog::new(&Table::new(), Some(clock.clone()))));
        self.subscribers.lock().push(backlog.clone());
        ChangeStream { store: self.clone(), backlog }
    }

    /// A reader of each key's net change.
    pub fn subscribe(self: &Arc<Self>) -> Subscriber<K> {
        Subscriber { changes: self.follow(None), untold: KeyMap::default() }
    }
}

impl<K> ChangeStream<K> {
    /// The next key's changes.
    #[inline]
    pub(crate) fn poll(&self, context: &mut Context<'_>) -> Poll<Changes<K>> {
        let mut released = Released::default();
        let mut backlog = self.backlog.lock();
        backlog.poll(context, &mut released)
    }

    /// Repeats each object about which nothing is pending, unless the reader is still busy with the last resync.
    pub(crate) fn resync(&self) {
        let between_writes = self.store.subscribers.lock();
        let table = self.store.snapshot();
        Backlog::deliver(&self.backlog, Delivery::Resync(&table));
        // Before the snapshot, which may have become the last holder of an index value.
        drop(between_writes);
    }

    /// Whether a change of this key is queued. Those of a list or a closed namespace, and any behind them, count
    /// only once polling has got past `Busy`.
    pub(crate) fn has(&self, key: &Key) -> bool {
        self.backlog.lock().has(key)
    }

    /// The number of keys with something to deliver.
    pub(crate) fn backlog(&self) -> usize {
        self.backlog.lock().len()
    }

    /// Reads [`backlog`](Self::backlog) from elsewhere, and gives `None` once this reader is gone.
    pub(crate) fn backlog_gauge(&self) -> impl Fn() -> Option<usize> + use<K> {
        let backlog = Arc::downgrade(&self.backlog);
        move || Some(backlog.upgrade()?.lock().len())
    }
}

impl<K> Drop for ChangeStream<K> {
    fn drop(&mut self) {
        self.store.subscribers.lock().retain(|other| !Arc::ptr_eq(other, &self.backlog));
        // A gauge may outlive us by a moment, and would then drop the objects under its sampler's lock.
        let _unread = std::mem::replace(&mut *self.backlog.lock(), Backlog::new(&Table::new(), None));
    }
}

/// A stream of net changes, decoded here, at the edge.
pub struct Subscriber<K> {
    changes: ChangeStream<K>,
    /// The keys whose last change could not be told, because its bytes no longer decoded. Each with the version
    /// that the subscriber still knows, if any.
    untold: KeyMap<Option<Body<K>>>,
}

impl<K> Subscriber<K> {
    /// The changes behind the events.
    pub(crate) fn changes(&self) -> &ChangeStream<K> {
        &self.changes
    }

    /// The next event, or `None` after a step of work that gave none. With it, whether the step was an expensive one.
    #[inline]
    pub fn poll(&mut self, context: &mut Context<'_>) -> Poll<(Option<Event<K>>, bool)> {
        Poll::Ready(match ready!(self.changes.poll(context)) {
            Changes::Of(mut changes, origin) => {
                let change = changes.pop().expect("a key has one net change at a time");
                let decodes = matches!(
                    change.new.as_ref().or(change.old.as_ref()).map(Body::bare),
                    Some(Body::Packed(_))
                );
                (self.decode(change, origin), decodes)
            }
            Changes::Synced => (Some(Event::Synced), false),
            Changes::Busy => (None, true),
        })
    }

    #[inline]
    fn decode(
        &mut self,
        Change { key, mut old, new, final_state }: Change<K>,
        origin: Origin,
    ) -> Option<Event<K>> {
        let mut resync = origin == Origin::Resync;
        if !self.untold.is_empty()
            && let Some(known) = self.untold.remove(&key)
        {
            shrink(&mut self.untold);
            (old, resync) = (known, false);
        }
        let purpose = match origin {
            _ if resync => Purpose::Read,
            Origin::Initial if self.changes.store.subscribers.lock().len() == 1 => Purpose::Once,
            _ => Purpose::Passing,
        };
        let object = |body: Body<K>| body.into_object(&key, purpose);
        match (old, new.map(object)) {
            (None, Some(Some(new))) => Some(Event::Added(new)),
            (Some(_), Some(Some(new))) if resync => Some(Event::resynced(new)),
            (Some(old), Some(Some(new))) => {
                Some(Event::updated(object(old).unwrap_or_else(|| new.clone()), new))
            }
            (known, Some(None)) => {
                self.untold.insert(key, known);
                None
            }
            (None, None) => None,
            (Some(old), None) => Some(Event::Deleted(match final_state.and_then(|body| object(*body)) {
                Some(final_state) => Gone::observed(key, final_state),
                None => {
                    let Some(last_known) = object(old) else {
                        tracing::warn!(%key, "a subscriber cannot be told of a delete: no state of it decodes");
                        return None;
                    };
                    Gone::tombstone(key, last_known)
                }
            })),
        }
    }
}
