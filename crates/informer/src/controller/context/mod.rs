//! What a reconcile is given: its object, tracked reads, and ways to write.

mod call;
mod children;
mod client;
mod events;
mod fetch;
mod own_object;
mod reads;
mod recorder;
mod target;
mod text;
mod writes;

use std::borrow::Borrow;
use std::fmt;
use std::hash::Hash;
use std::sync::Arc;

use kube::Resource;
use kube::core::Selector;
use serde::de::DeserializeOwned;

pub(super) use self::call::{Call, Services};
pub(super) use self::children::Applier;
pub(super) use self::client::{Clients, Sender};
pub(super) use self::fetch::{FetchOptions, Fetches};
pub use self::own_object::Phase;
pub(super) use self::reads::{Read, Tracked};
pub(super) use self::recorder::Recorder;
use crate::error::Error;
use crate::index::Index;
use crate::informer::{Informer, WriteKind};
use crate::key::AsKey;

/// One reconcile's object, and its way to read and write others.
///
/// [`get`](Self::get), [`matching`](Self::matching), [`indexed`](Self::indexed) and [`fetch`](Self::fetch) are tracked
/// reads: the key is woken when what they gave changes, appears or goes. A reconcile that succeeds replaces the key's
/// tracked reads with its own, and one that fails adds to them.
///
/// No filter applies to a tracked read, and a change costs as much as the keys that it wakes. A key's reads are dropped
/// once its object is gone. Reads and writes count however the reconcile ends, also in an error or a panic. Those made
/// after its end do not.
///
/// A read waits for its informer's first list. If it fails because that is blocked, as by a missing CRD, the key is woken
/// when the watch is live. A read that makes a request waits as `Retry-After` says, or fails without a request if that is
/// more than 10 s. `matching` and `indexed` cannot know of an object that is too new for the cache, and its arrival wakes
/// the key. An informer that only tracked reads use does not count for readiness, unless you add
/// `.watches(&informer, |_| None::<Key>)`.
pub struct Context<K> {
    pub(super) object: Option<Arc<K>>,
    pub(super) call: Arc<Call>,
}

impl<K> Context<K> {
    /// The object as it was when this reconcile began.
    ///
    /// `None` means that it is deleted, or does not match the informer's selectors: either the informer saw it
    /// leave, or the server has said so since the key was woken. It never means that the object is merely too new
    /// for the cache, unreadable, not listed yet, in another shard or in an unwatched namespace.
    ///
    /// A successor with the same name may have been made since, and is then reconciled next. So clean up only what that
    /// reconcile can make again, and guard anything else with a [finalizer](Self::finalizer).
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { maps, api, .. }| {
    /// async fn reconcile(key: Key, ctx: Context<ConfigMap>, _: ()) -> anyhow::Result<Action> {
    ///     match ctx.object() {
    ///         Some(map) => println!("{key} has {:?}", map.data),
    ///         None => println!("{key} is gone"),
    ///     }
    /// #   CALLS.add_permits(if ctx.object().is_some() { 1 } else { 100 });
    ///     Ok(Action::done())
    /// }
    /// # tokio::spawn(Controller::new(&maps).run_with((), reconcile));
    /// # CALLS.acquire().await?.forget();
    /// # api.delete("settings", &Default::default()).await?;
    /// # CALLS.acquire_many(100).await?.forget();
    /// # Ok(()) }) }
    /// ```
    pub fn object(&self) -> Option<Arc<K>> {
        self.object.clone()
    }

    /// What has woken the key, in words for a person: `secrets default/db was updated; a retry`. It is also logged at
    /// debug level. Do not act on it, since changes may have been merged, and the wording may change.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { in_reconcile(async |ctx, _| {
    /// tracing::info!("woken by {}", ctx.woken_by());
    /// # assert_eq!(ctx.woken_by().to_string(), "a first list or a resync");
    /// # Ok(()) }) }
    /// ```
    pub fn woken_by(&self) -> impl fmt::Display + fmt::Debug {
        &self.call.why
    }

    /// A tracked read of one object from an informer, which the controller need not have been given.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { server, cluster, maps, api, .. }| {
    /// # tokio::spawn(Controller::new(&cluster.informer::<Service>().start()).run(async move |_, ctx| {
    /// let settings = ctx.get(&maps, ("default", "settings")).await?;
    /// let mode = settings.as_ref().and_then(|map| map.data.as_ref()?.get("mode"));
    /// # CALLS.add_permits(if mode.is_some() { 100 } else { 1 });
    /// # Ok(Action::done()) }));
    /// # CALLS.acquire_many(100).await?.forget();
    /// # api.delete("settings", &Default::default()).await?;
    /// # CALLS.acquire().await?.forget();
    /// # Ok(()) }) }
    /// ```
    ///
    /// It waits for the informer's first list. `None` means that the server has no such object within the informer's
    /// selectors, and costs a request.
    ///
    /// # Errors
    /// When there is no true answer: the object is unreadable, in another shard or an unwatched namespace, or the
    /// cache lacks it and is failing, or lags by more than 10 s. A stale cache gives what it has.
    pub fn get<T>(
        &self,
        informer: &Informer<T>,
        key: impl AsKey,
    ) -> impl Future<Output = Result<Option<Arc<T>>, Error>> + Send
    where
        T: Resource + Send + Sync + 'static,
    {
        let (call, key) = (&self.call, key.key_ref().to_key());
        async move { call.get(informer, &key).await }
    }

    /// A tracked read of the cached objects whose labels match, in a namespace or with `None` in all.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { server, cluster, pods, .. }| {
    /// # tokio::spawn(Controller::new(&cluster.informer::<Service>().start()).run(async move |_, ctx| {
    /// let backends = ctx.matching(&pods, Some("default"), &Selector::from_iter([("app", "web")])).await?;
    /// # CALLS.add_permits(if backends.len() == 2 { 100 } else { 1 });
    /// # Ok(Action::done()) }));
    /// # CALLS.acquire_many(100).await?.forget();
    /// # server.unload(&json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "namespace": "default", "name": "web-0" } }))?;
    /// # CALLS.acquire().await?.forget();
    /// # Ok(()) }) }
    /// ```
    ///
    /// They come in the order of their keys. The labels are indexed at the first call, so it costs what it finds, unless
    /// the selector only rules labels out.
    ///
    /// # Errors
    /// When one of them is unreadable or may be in another shard, the namespace is not watched, or the first list is
    /// failing.
    pub fn matching<T>(
        &self,
        informer: &Informer<T>,
        namespace: Option<&str>,
        selector: &Selector,
    ) -> impl Future<Output = Result<Vec<Arc<T>>, Error>> + Send
    where
        T: Resource + Send + Sync + 'static,
    {
        self.call.matching(informer, namespace, selector)
    }

    /// A tracked read of the cached objects that have a value in an informer's index, in the order of their keys.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { server, cluster, pods, .. }| {
    /// // Once, at the start:
    /// let by_node = pods.index("node", |pod| pod.spec.as_ref()?.node_name.clone());
    ///
    /// # tokio::spawn(Controller::new(&cluster.informer::<Service>().start()).run(async move |_, ctx| {
    /// // In a reconcile:
    /// let tenants = ctx.indexed(&by_node, "node-1").await?;
    /// # CALLS.add_permits(if tenants.len() == 2 { 100 } else { 1 });
    /// # Ok(Action::done()) }));
    /// # CALLS.acquire_many(100).await?.forget();
    /// # server.unload(&json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "namespace": "default", "name": "web-0" } }))?;
    /// # CALLS.acquire().await?.forget();
    /// # Ok(()) }) }
    /// ```
    ///
    /// # Errors
    /// When one of them has become unreadable, the first list is failing, or the informer is sharded other than by
    /// namespace. Also while an object might be one of them: any on which the index function panics, and one that has never
    /// been readable, unless that is in another namespace than this reconcile's key. One tenant's mistake must not stop
    /// the others, so it also leaves out another namespace that cannot be listed. On an informer that is sharded by namespace,
    /// it gives that shard's objects.
    pub fn indexed<T, V, Q>(
        &self,
        index: &Index<T, V>,
        value: &Q,
    ) -> impl Future<Output = Result<Vec<Arc<T>>, Error>> + Send
    where
        T: Resource + Send + Sync + 'static,
        V: Borrow<Q> + Clone + Eq + Hash + Send + Sync + 'static,
        Q: Eq + Hash + Sync + ?Sized,
    {
        self.call.indexed(index, value)
    }

    /// A tracked read of whether the server has an informer's kind, in its version: the key is woken when that changes.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { in_reconcile(async |ctx, Scene { cluster, maps, .. }| {
    /// # let kind = ApiResource::from_gvk(&kube::core::GroupVersionKind::gvk("monitoring.coreos.com", "v1", "PodMonitor"));
    /// # let (monitors, wanted) = (cluster.informer_with::<DynamicObject>(kind).optional().start(), json!({}));
    /// # monitors.synced().await?;
    /// if ctx.is_served(&monitors) {
    ///     ctx.apply(&monitors, wanted).await?;
    /// }
    /// # assert!(ctx.is_served(&maps) && !ctx.is_served(&monitors));
    /// # Ok(()) }) }
    /// ```
    ///
    /// Start the [optional](crate::InformerBuilder::optional) informer before the controller, which then waits for its first answer. This is
    /// false only if the server has said that it lacks the kind. In an outage, or without the right to list, it is true and reads fail,
    /// so that no reconcile takes the kind for missing by mistake.
    pub fn is_served<T: Resource + Send + Sync + 'static>(&self, informer: &Informer<T>) -> bool {
        self.call.is_served(informer)
    }

    /// A tracked read of one object of a kind that has no informer.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { server, cluster, .. }| {
    /// # tokio::spawn(Controller::new(&cluster.informer::<Service>().start()).run(async move |_, ctx| {
    /// let secret = ctx.fetch::<Secret>(("default", "db")).await?;
    /// let password = secret.as_ref().and_then(|secret| secret.data.as_ref()?.get("password"));
    /// # CALLS.add_permits(if password.is_some() { 100 } else { 1 });
    /// # Ok(Action::done()) }));
    /// # CALLS.acquire_many(100).await?.forget();
    /// # Api::<Secret>::default_namespaced(cluster.client()).delete("db", &Default::default()).await?;
    /// # CALLS.acquire().await?.forget();
    /// # Ok(()) }) }
    /// ```
    ///
    /// It holds the contents of the named objects and of no others, for as long as a key reads them. Each of the first 16
    /// names of a kind gets a watch of its own. More names share a watch of the kind's metadata, of which only the versions are
    /// kept: one for each namespace, or past 16 namespaces one for the whole cluster. The controllers of one `Cluster` have
    /// those in common. Where the rights do not reach that far, as under `resourceNames`, it takes the next narrower way that they allow.
    ///
    /// | The name has | Rights | A change is noticed | A read costs a request |
    /// |---|---|---|---|
    /// | A shared watch | `list` and `watch` in its namespace | At once | Once for each version, and if the object is missing |
    /// | A watch of its own | `list` and `watch` for that name | At once | If the object is missing |
    /// | None | `get` | By a poll, every 10 s | Always |
    ///
    /// A controller makes at most 50 polls a second, so past 500 polled names a round takes longer than 10 s. A name is also
    /// polled while its watch is blocked, so grant `get` in any case. Such a watch is tried again ever more rarely, down to
    /// every 30 s, or every 10 minutes if it is forbidden. A right to `list` without one to `watch` gets one warning.
    ///
    /// # Errors
    /// When the server refuses or does not answer, or the object is unreadable.
    pub fn fetch<T>(&self, key: impl AsKey) -> impl Future<Output = Result<Option<Arc<T>>, Error>> + Send
    where
        T: Resource<DynamicType: Default> + DeserializeOwned + Send + Sync + 'static,
    {
        let (call, key) = (&self.call, key.key_ref().to_key());
        async move { call.fetch(&key).await }
    }

    /// A client for `kube::Api` that looks after this reconcile's writes.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { server, cluster, .. }| {
    /// # server.inject(Fault::lag(Duration::from_millis(200)).resource("configmaps"))?;
    /// # let maps = cluster.informer::<ConfigMap>().namespace("default").start();
    /// # let (flags, (note, mut found)) = (map("flags"), mpsc::unbounded_channel());
    /// # tokio::spawn(Controller::new(&cluster.informer::<Service>().start()).owns(&maps).run(async move |_, ctx| {
    /// # note.send(maps.get("default/flags").is_some())?;
    /// let api = Api::<ConfigMap>::namespaced(ctx.client(), "default");
    /// api.create(&Default::default(), &flags).await?;
    /// # Ok(Action::requeue_after(Duration::ZERO)) }));
    /// # assert_eq!((found.recv().await, found.recv().await), (Some(false), Some(true)));
    /// # Ok(()) }) }
    /// ```
    ///
    /// The key is not reconciled again until its writes show in every informer that the controller or a tracked read
    /// uses, as with [`wrote`](Self::wrote). That holds also for a write whose answer is lost: the informers then catch
    /// up with the server first. The client waits and times out as [the cluster's](crate::Cluster::client) does, and has
    /// the [field manager](crate::Cluster::field_manager) of the primary's cluster. Under an election it refuses to write
    /// unless this replica leads, also from a task that outlives the reconcile.
    ///
    /// Dry runs are not waited for, and nor are the informers of another server than the primary's.
    pub fn client(&self) -> kube::Client {
        self.call.client()
    }

    /// Holds back this key's next reconcile until `informer` shows a write, or something later. That is for a write
    /// that was not made with [`client`](Self::client).
    ///
    /// `written` is the server's answer to the create, update or patch. If the informer's label selector
    /// hides it, the wait is only for an earlier version to leave the cache. The wait takes up no worker,
    /// and ends at the latest after [`write_timeout`](crate::Controller::write_timeout).
    ///
    /// If the object is gone by then, or a relist has skipped that version, the key is reconciled again. Do not note a write
    /// that only a field selector hides, other than on name or namespace: it is waited for until the watch's next event or
    /// bookmark, which can take a minute.
    ///
    /// If this reconcile fails, the write's own event does not cut its backoff short. Anyone else's does, with one exception.
    /// A write that changes nothing is answered with the current version, which may be someone else's, and their change can
    /// then wait for one retry.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { server, cluster, api, .. }| {
    /// # server.inject(Fault::lag(Duration::from_millis(200)).resource("configmaps"))?;
    /// # let maps = cluster.informer::<ConfigMap>().namespace("default").start();
    /// # maps.synced().await?;
    /// # let (flags, (note, mut found)) = (map("flags"), mpsc::unbounded_channel());
    /// # tokio::spawn(Controller::new(&cluster.informer::<Service>().start()).run(async move |_, ctx| {
    /// # note.send(maps.get("default/flags").is_some())?;
    /// let created = api.create(&Default::default(), &flags).await?;
    /// ctx.wrote(&maps, &created);
    /// # Ok(Action::requeue_after(Duration::ZERO)) }));
    /// # assert_eq!((found.recv().await, found.recv().await), (Some(false), Some(true)));
    /// # Ok(()) }) }
    /// ```
    pub fn wrote<T>(&self, informer: &Informer<T>, written: &impl Resource)
    where
        T: Resource + Send + Sync + 'static,
    {
        self.call.writes.note(informer.cache(), written.meta(), WriteKind::Put);
    }

    /// Like [`wrote`](Self::wrote), until `informer` shows that an object is gone or terminating.
    ///
    /// `object` is any version from before the delete: the cached one, or the answer to its creation.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { server, cluster, api, .. }| {
    /// # server.inject(Fault::lag(Duration::from_millis(200)).resource("configmaps"))?;
    /// # let maps = cluster.informer::<ConfigMap>().namespace("default").start();
    /// # maps.synced().await?;
    /// # let (settings, (note, mut found)) = (api.get("settings").await?, mpsc::unbounded_channel());
    /// # tokio::spawn(Controller::new(&cluster.informer::<Service>().start()).run(async move |_, ctx| {
    /// # note.send(maps.get("default/settings").is_some())?;
    /// api.delete(&settings.name_any(), &Default::default()).await?;
    /// ctx.deleted(&maps, &settings);
    /// # Ok(Action::requeue_after(Duration::ZERO)) }));
    /// # assert_eq!((found.recv().await, found.recv().await), (Some(true), Some(false)));
    /// # Ok(()) }) }
    /// ```
    pub fn deleted<T>(&self, informer: &Informer<T>, object: &impl Resource)
    where
        T: Resource + Send + Sync + 'static,
    {
        self.call.writes.note(informer.cache(), object.meta(), WriteKind::Delete);
    }
}

impl<K> Clone for Context<K> {
    fn clone(&self) -> Self {
        Self { object: self.object.clone(), call: self.call.clone() }
    }
}

impl<K> fmt::Debug for Context<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("exists", &self.object.is_some()).finish_non_exhaustive()
    }
}
