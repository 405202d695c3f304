//! One watch's way into a store.

use std::sync::Arc;

use futures::future::BoxFuture;

use super::list::{Draft, Leftovers};
use super::{IndexValues, Store, put, remove};
use crate::key::KeyRef;
use crate::table::by_watch::WatchName;
use crate::table::part::Written;
use crate::table::postings::ReleasedValues;
use crate::table::{Body, Fingerprint, Table};

/// The only writer of its part. Once the part is closed, its writes do nothing.
///
/// A list goes `keep` or `stage` for each object, and then [`prepare`](AnyWriter::prepare),
/// [`commit`](AnyWriter::commit) and [`settle`](AnyWriter::settle). No event may come between its first object and its commit.
pub struct Writer<K> {
    store: Arc<Store<K>>,
    watch: WatchName,
    id: u64,
    draft: Option<Box<Draft<K>>>,
    leftovers: Option<Leftovers<K>>,
}

impl<K> Writer<K> {
    pub(super) fn new(store: Arc<Store<K>>, watch: WatchName, id: u64) -> Self {
        Self { store, watch, id, draft: None, leftovers: None }
    }

    /// Applies an add or an update, and moves on to its resourceVersion. `object` is the body decoded, if the
    /// caller has that. Says whether the old or the new version is set aside.
    pub fn put(
        &mut self,
        key: KeyRef<'_>,
        fingerprint: Fingerprint,
        body: Body<K>,
        object: Option<&K>,
        resource_version: &str,
    ) -> bool {
        let (mut values, mut version) = (IndexValues::default(), Some((fingerprint, body)));
        let mut released = ReleasedValues::new();
        loop {
            version.iter().for_each(|(_, body)| self.store.extract(key, body, object, &mut values));
            let written = self.write(Some(key), resource_version, |table, part, changes| {
                // An index may have been added since its function would have run.
                values.cover(&table.indexes).then(|| {
                    put(table, part, key, &mut version, &values, &mut released, |change| {
                        changes.push(change)
                    });
                })
            });
            if let Some(set_aside) = written {
                return set_aside;
            }
        }
    }

    /// Applies a delete, and moves on to its resourceVersion. Says whether the object was set aside.
    pub(crate) fn delete(
        &mut self,
        key: KeyRef<'_>,
        fingerprint: Fingerprint,
        final_state: Option<Body<K>>,
        resource_version: &str,
    ) -> bool {
        let (final_state, mut released) =
            (final_state.map(|body| (fingerprint, body)), ReleasedValues::new());
        let written = self.write(Some(key), resource_version, |table, part, changes| {
            remove(table, part, key, final_state.as_ref(), &mut released, |change| changes.push(change));
            Some(())
        });
        written == Some(true)
    }

    /// Gives `None` if `edit` does, and else whether an old or a new version is set aside.
    #[inline]
    fn write(
        &self,
        key: Option<KeyRef<'_>>,
        resource_version: &str,
        edit: impl FnOnce(&mut Table<K>, (&WatchName, u64), &mut Written<K>) -> Option<()>,
    ) -> Option<bool> {
        let part = (&self.watch, self.id);
        let set_aside = self.store.publish(|table, changes| {
            edit(table, part, changes)?;
            if !resource_version.is_empty() {
                table.edit(part, |part, _| resource_version.clone_into(&mut part.resource_version));
            }
            let is_unreadable = |body: &Option<Body<K>>| matches!(body, Some(Body::Unreadable(_)));
            Some(changes.iter().any(|change| is_unreadable(&change.old) || is_unreadable(&change.new)))
        });
        if set_aside.is_some() && self.store.waiters.any() {
            key.inspect(|key| self.store.waiters.wake_key(&self.watch, &key.to_key()));
            self.store.waiters.wake_up_to(&self.watch, resource_version);
        }
        set_aside
    }

    /// Whether the key has an object with a uid, and that is not this one.
    pub(crate) fn holds_another(&self, key: KeyRef<'_>, uid: &str) -> bool {
        let held = self.store.read(|table| table.entry(key).map(|entry| entry.fingerprint));
        held.is_some_and(|held| ![uid, ""].iter().any(|uid| held.is_same_object(Fingerprint::new(uid, 0))))
    }

    /// Whether the key's current version is unreadable.
    pub(crate) fn is_set_aside(&self, key: KeyRef<'_>) -> bool {
        self.store.read(|table| matches!(table.body(key), Some(Body::Unreadable(_))))
    }

    fn draft(&mut self) -> &mut Draft<K> {
        self.draft.get_or_insert_with(|| Box::new(Draft::new(&self.store, &self.watch, self.id)))
    }

    /// Whether a listed object need not be read: the store has this very version, which then counts as listed, or
    /// the list has had an object of this name already.
    pub(crate) fn keep(&mut self, key: KeyRef<'_>, fingerprint: Fingerprint) -> bool {
        self.draft().keep(key, fingerprint)
    }

    /// Adds a new or changed object to the list, as [`put`](Self::put) would. Nobody sees it yet.
    pub(crate) fn stage(
        &mut self,
        key: KeyRef<'_>,
        fingerprint: Fingerprint,
        body: Body<K>,
        object: Option<&K>,
    ) {
        self.draft().stage(key, fingerprint, body, object);
    }
}

/// What a writer does without knowing the type of its objects.
pub trait AnyWriter: Send {
    /// Moves on to a resourceVersion without a change.
    fn advance(&mut self, resource_version: &str);
    /// The server cannot continue from our resourceVersion, which may even seem to include writes to come.
    fn forget_version(&mut self);
    /// The number of this watch's objects that are unreadable.
    fn set_aside(&self) -> usize;
    /// Forgets a list that was not finished.
    fn abandon_list(&mut self) -> BoxFuture<'_, ()>;
    /// The list is complete: does all that can be done before anyone sees it. If it is dropped midway, call it
    /// again.
    fn prepare(&mut self) -> BoxFuture<'_, ()>;
    /// Makes the part equal to the list, in one short step. Says `false` if the list is not prepared, or an index
    /// has been added or an object set aside since: prepare once more.
    #[must_use]
    fn commit(&mut self, resource_version: &str) -> bool;
    /// Does what a commit leaves to do. Nobody's view depends on it.
    fn settle(&mut self) -> BoxFuture<'_, ()>;
}

impl<K: Send + Sync> AnyWriter for Writer<K> {
    fn advance(&mut self, resource_version: &str) {
        self.write(None, resource_version, |_, _, _| Some(()));
    }

    fn forget_version(&mut self) {
        self.store.state.write().table.edit((&self.watch, self.id), |part, _| part.resource_version.clear());
    }

    fn set_aside(&self) -> usize {
        self.store.read(|table| table.part((&self.watch, self.id)).map_or(0, |part| part.set_aside.len()))
    }

    fn abandon_list(&mut self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            if let Some(draft) = self.draft.take() {
                draft.discard().settle().await;
            }
        })
    }

    fn prepare(&mut self) -> BoxFuture<'_, ()> {
        Box::pin(self.draft().prepare())
    }

    fn commit(&mut self, resource_version: &str) -> bool {
        match self.draft.take().map(|draft| draft.swap(resource_version)) {
            Some(Ok(leftovers)) => {
                self.leftovers = Some(leftovers);
                return true;
            }
            Some(Err(draft)) => self.draft = Some(draft),
            None => {}
        }
        false
    }

    fn settle(&mut self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            if let Some(leftovers) = self.leftovers.take() {
                leftovers.settle().await;
            }
        })
    }
}
