//! The seam between an informer and a controller, which sees nothing of the store but through this.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::future::BoxFuture;
use kube::Resource;

use super::handle::{Informer, Origin};
use super::own_write::{OwnWrite, Sighting};
use super::running::Running;
use crate::cluster::Registry;
use crate::coop::yield_if_due;
use crate::error::Error;
use crate::health::{Condition, Health, Moment};
use crate::index::Index;
use crate::key::{AsKey, Key};
use crate::reflector::{Answer, ApiReader};
use crate::scope::{Scope, WatchOptions};
use crate::store::{Awaited, ChangeStream, MergeClock};
use crate::table::{Body, Head, Purpose, Table};

/// An informer, whatever its type.
pub(crate) trait Cache: Send + Sync {
    fn scope(&self) -> &Scope;
    fn health(&self) -> &Health;
    /// For requests about its objects.
    fn server(&self) -> &ApiReader;
    /// Whether its objects may differ from the server's in any way.
    fn has_transform(&self) -> bool;
    fn keys(&self) -> BoxFuture<'_, BTreeSet<Key>>;
    /// Whether the key has an object, readable or not.
    fn contains(&self, key: &Key) -> bool;
    fn uid_of(&self, key: &Key) -> Option<String>;
    /// Whether an object in the namespace has this label. It looks at each of them.
    fn has_labelled(&self, namespace: &str, name: &str, value: &str) -> bool;
    /// Ends when the key may have changed since the first poll.
    fn next_change<'a>(&'a self, key: &'a Key) -> BoxFuture<'a, ()>;
    /// Ends when the store [is current](Health::is_current), and does what it can to get there.
    fn catch_up<'a>(&'a self, namespace: Option<&'a str>, since: Moment) -> BoxFuture<'a, ()>;
    /// Has every watch list at once. Ends when each has done so, or has failed to.
    fn list_again(&self) -> BoxFuture<'_, ()>;
    /// Has every watch that has never listed try again at once. Gives an error if they all fail again.
    fn retry_first_lists(&self) -> BoxFuture<'_, Result<(), Error>>;
    /// The wait until the store shows a write, or `None` if it does already.
    fn wait_for_write(self: Arc<Self>, write: OwnWrite) -> Option<BoxFuture<'static, Sighting>>;
}

impl<K: Resource + Send + Sync + 'static> Cache for Running<K> {
    fn scope(&self) -> &Scope {
        &self.scope
    }

    fn health(&self) -> &Health {
        &self.health
    }

    fn server(&self) -> &ApiReader {
        &self.server
    }

    fn has_transform(&self) -> bool {
        self.has_transform
    }

    fn contains(&self, key: &Key) -> bool {
        self.store.read(|table| table.body(key.key_ref()).is_some())
    }

    fn uid_of(&self, key: &Key) -> Option<String> {
        let body = self.store.read(|table| table.body(key.key_ref()).cloned())?;
        Some(body.head(K::meta).uid().to_owned())
    }

    fn keys(&self) -> BoxFuture<'_, BTreeSet<Key>> {
        Box::pin(async {
            let mut keys: BTreeSet<Key> = BTreeSet::new();
            for (key, _) in self.store.snapshot().entries(None) {
                keys.insert(key.clone());
                yield_if_due().await;
            }
            keys
        })
    }

    fn has_labelled(&self, namespace: &str, name: &str, value: &str) -> bool {
        let table = self.store.snapshot();
        table.entries(Some(namespace)).any(|(_, body)| body.head(K::meta).label(name) == Some(value))
    }

    fn next_change<'a>(&'a self, key: &'a Key) -> BoxFuture<'a, ()> {
        let awaited = Awaited { namespace: key.namespace(), key: Some(key), ..Awaited::default() };
        let mut has_looked = false;
        Box::pin(self.store.until(awaited, move || std::mem::replace(&mut has_looked, true).then_some(())))
    }

    fn catch_up<'a>(&'a self, namespace: Option<&'a str>, since: Moment) -> BoxFuture<'a, ()> {
        Box::pin(Running::catch_up(self, namespace, since))
    }

    fn list_again(&self) -> BoxFuture<'_, ()> {
        Box::pin(Running::list_again(self))
    }

    fn retry_first_lists(&self) -> BoxFuture<'_, Result<(), Error>> {
        Box::pin(Running::retry_first_lists(self))
    }

    fn wait_for_write(self: Arc<Self>, mut write: OwnWrite) -> Option<BoxFuture<'static, Sighting>> {
        if write.look(&self) == Some(Sighting::Shown) {
            return None;
        }
        Some(Box::pin(async move { write.wait(&self).await }))
    }
}

/// What the store has under a key.
pub(crate) enum Cached<K> {
    Found(Arc<K>),
    Unreadable(Arc<str>),
    /// That proves nothing yet: the object may be on its way.
    Missing,
    Unlisted,
    Unwatched,
}

impl<K: Resource + Send + Sync + 'static> Informer<K> {
    pub(crate) fn cache(&self) -> Arc<dyn Cache> {
        self.0.clone()
    }

    /// Whether the two are handles of one informer.
    pub(crate) fn is(&self, other: &dyn Cache) -> bool {
        std::ptr::addr_eq(Arc::as_ptr(&self.0), other)
    }

    pub(crate) fn scope(&self) -> &Scope {
        &self.0.scope
    }

    pub(crate) fn field_manager(&self) -> Option<Arc<str>> {
        self.1.field_manager.clone()
    }

    pub(crate) fn registry(&self) -> Arc<Registry> {
        self.1.registry.clone().unwrap_or_default()
    }

    /// Waits until each optional informer of its cluster has had an answer, be it a failure.
    pub(crate) async fn optional_ones_answered(&self) {
        let is_unanswered = |watch: &Condition| !watch.has_listed() && watch.cause.is_none();
        let mut optional = self.registry().all();
        optional.retain(|cache| cache.server().options.is_optional);
        for health in optional.iter().map(|cache| cache.health()) {
            health.until(|| health.namespaces(is_unanswered).is_empty().then_some(())).await;
        }
    }

    /// Another informer of the same type, namespaces and form, with other selectors.
    pub(crate) fn with_selectors(&self, labels: String, fields: String) -> Self {
        Self(
            (self.0.start_another)(WatchOptions { labels, fields, ..self.0.server.options.clone() }),
            self.1.clone(),
        )
    }

    pub(crate) fn of_index<V>(index: &Index<K, V>) -> Option<Self> {
        Some(Self(index.owner.clone()?.downcast().ok()?, Origin::default()))
    }

    pub(crate) fn resolve(&self, key: &Key) -> Cached<K> {
        self.resolve_after(key, || ()).1
    }

    /// Runs `look` just before the lookup. No namespace comes or goes between the two, nor is one half added to the
    /// informers that share this one's set.
    pub(crate) fn resolve_after<T>(&self, key: &Key, look: impl FnOnce() -> T) -> (T, Cached<K>) {
        let lookup =
            |table: &Table<K>| (table.body(key.key_ref()).cloned(), table.has_listed(key.namespace()));
        let (seen, found) = self.0.scope.namespaces.between_changes(|| (look(), self.0.store.read(lookup)));
        let cached = match found {
            (Some(body), _) => {
                decode(key, body, Purpose::Read).map_or_else(Cached::Unreadable, Cached::Found)
            }
            (None, Some(true)) => Cached::Missing,
            (None, Some(false)) => Cached::Unlisted,
            (None, None) => Cached::Unwatched,
        };
        (seen, cached)
    }

    /// Looks at what is known of the key's object without decoding it.
    pub(crate) fn with_head<T>(&self, key: &Key, look: impl FnOnce(Option<Head<'_>>) -> T) -> T {
        let body = self.0.store.read(|table| table.body(key.key_ref()).cloned());
        look(body.as_ref().map(|body| body.head(K::meta)))
    }

    pub(crate) async fn until_unwatched(&self, namespace: Option<&str>) {
        let is_unwatched = || self.0.store.read(|table| table.has_listed(namespace).is_none().then_some(()));
        self.0.store.until(Awaited { namespace, ..Awaited::default() }, is_unwatched).await;
    }

    /// Why no object of this type can have the key, as far as that is known without a request.
    pub(crate) fn misfit(&self, key: &Key) -> Option<&'static str> {
        self.0.learn_scope();
        self.0.server.misfit(key)
    }

    /// Asks the server about a key that the store lacks.
    pub(crate) async fn ask(&self, key: &Key) -> Result<Answer, Error> {
        self.0.ask(key).await
    }

    /// Waits for an object that the server had at this resourceVersion. Says false if it has come and gone.
    pub(crate) async fn arrival(&self, key: &Key, version: &str) -> bool {
        let (store, namespace) = (&self.0.store, key.namespace());
        let look = || {
            // Asked before the lookup, so that the lookup is at least as new as the answer.
            let has_passed = store.has_reached(namespace, version);
            let is_known = store
                .read(|table| table.body(key.key_ref()).is_some() || table.has_listed(namespace).is_none());
            (is_known || has_passed).then_some(is_known)
        };
        store.until(Awaited { namespace, key: Some(key), resource_version: Some(version) }, look).await
    }

    /// Every change from now on, and before those the present objects, if they are wanted.
    pub(crate) fn changes(&self, clock: &MergeClock, with_present: bool, reader: String) -> ChangeStream<K> {
        if !with_present {
            return self.0.store.later_changes(clock);
        }
        let changes = self.0.store.changes(clock);
        self.0.measure_backlog(&changes, reader);
        changes
    }
}

/// The current version of an object, or why it cannot be read. This may run a user's `Deserialize`, so hold no lock.
pub(super) fn decode<K>(key: &Key, body: Body<K>, purpose: Purpose) -> Result<Arc<K>, Arc<str>> {
    match body {
        Body::Decoded(object) => Ok(object),
        Body::Packed(packed) => packed.decode(key, purpose),
        Body::Applied(applied) => decode(key, applied.0.clone(), purpose),
        Body::Unreadable(set_aside) => Err(set_aside.0.reason.clone()),
    }
}
