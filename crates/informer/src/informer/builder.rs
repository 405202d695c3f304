//! The options of a shared informer.

use std::any::TypeId;
use std::fmt;
use std::sync::Arc;

use kube::Resource;
use kube::core::PartialObjectMeta;
use kube_informer_model::FieldSelector;
use serde::de::DeserializeOwned;

use super::form::{Budget, Storage};
use super::handle::{Informer, Origin};
use super::running::Running;
use crate::cluster::{Cluster, Identity};
use crate::key::Key;
use crate::lazy::Lazy;
use crate::scope::{NamespaceSet, Namespaces, WatchOptions, watch_option_methods};

/// Makes an [`Informer`]. It comes from [`Cluster::informer`].
///
/// Options that cannot work, such as an empty namespace, give an informer that is blocked and says why.
#[must_use]
pub struct InformerBuilder<K: Resource> {
    cluster: Cluster,
    dynamic_type: K::DynamicType,
    namespaces: Namespaces,
    options: WatchOptions,
    storage: Storage<K>,
}

impl Cluster {
    /// Begins a shared informer for a type that is known at compile time, over all namespaces.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { cluster, .. }| {
    /// let secrets = cluster.informer::<Secret>().start();
    /// secrets.synced().await?;
    /// assert_eq!(secrets.keys(), ["default/db"]);
    /// # Ok(()) }) }
    /// ```
    pub fn informer<K>(&self) -> InformerBuilder<K>
    where
        K: Resource<DynamicType: Default> + DeserializeOwned + Send + Sync + 'static,
    {
        self.informer_with(K::DynamicType::default())
    }

    /// Begins a shared informer for a `DynamicObject`, whose type is given as an `ApiResource`.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { cluster, .. }| {
    /// let kind = ApiResource::from_gvk(&kube::core::GroupVersionKind::gvk("apps", "v1", "ReplicaSet"));
    /// let sets = cluster.informer_with::<DynamicObject>(kind).start();
    /// sets.synced().await?;
    /// assert_eq!(sets.get("default/web").unwrap().data["spec"]["replicas"], 2);
    /// # Ok(()) }) }
    /// ```
    pub fn informer_with<K>(&self, dynamic_type: K::DynamicType) -> InformerBuilder<K>
    where
        K: Resource + DeserializeOwned + Send + Sync + 'static,
    {
        let (cluster, options) = (self.clone(), WatchOptions::in_shard::<K>(self.shard));
        InformerBuilder {
            cluster,
            dynamic_type,
            namespaces: Namespaces::All,
            options,
            storage: Storage::standard(),
        }
    }
}

impl<K: Resource + DeserializeOwned + Send + Sync + 'static> InformerBuilder<K> {
    /// Keeps objects whole, as compressed bytes, and gives a [`Lazy`] for each. It decodes only what you ask of it.
    ///
    /// For a built-in kind, an index or a subscriber that needs few fields then takes a small part of the default's CPU. A custom
    /// resource is still decoded once, to see that it can be. It cannot go with a transform, and takes the place of `packed`.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { cluster, .. }| {
    /// let pods = cluster.informer::<Pod>().lazy().start();
    /// let by_app = pods.index("app", |pod| pod.label("app").map(str::to_owned));
    /// pods.synced().await?;
    /// let pod = by_app.get("db").remove(0);
    /// assert_eq!(pod.name(), "db-0");
    /// assert_eq!(pod.decode()?.spec.unwrap().node_name.unwrap(), "node-1");
    /// # Ok(()) }) }
    /// ```
    pub fn lazy(self) -> InformerBuilder<Lazy<K>> {
        let Self { cluster, dynamic_type, namespaces, mut options, storage } = self;
        if storage.transform.is_some() {
            options.invalid = Some("a lazy store keeps the server's bytes, so it cannot have a transform");
        }
        InformerBuilder { cluster, dynamic_type, namespaces, options, storage: Storage::lazy() }
    }

    /// Edits each object before it is stored, usually to make it smaller. It must be quick, and if it
    /// panics the object is set aside. An informer with a transform keeps every object decoded, and shares its watch with no other.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { cluster, .. }| {
    /// let secrets = cluster.informer::<Secret>().transform(|secret| secret.data = None).start();
    /// secrets.synced().await?;
    /// assert_eq!(secrets.get("default/db").unwrap().data, None);
    /// # Ok(()) }) }
    /// ```
    pub fn transform(mut self, transform: impl Fn(&mut K) + Send + Sync + 'static) -> Self {
        self.storage.transform = Some(Arc::new(transform));
        self
    }

    /// Keeps only the 256 most useful objects decoded, however often the others are read.
    ///
    /// By default a large store keeps compressed bytes too, and besides those whatever is read often. This bounds the memory in
    /// its place, at the cost of a decode for each read of any other object. The bytes hold the fields that `K` leaves out too.
    /// It cannot go with a transform.
    pub fn packed(self) -> Self {
        self.packed_keeping(Budget::PACKED.recent)
    }

    /// Like [`packed`](Self::packed), with another number of objects kept decoded.
    pub fn packed_keeping(mut self, decoded_objects: usize) -> Self {
        self.storage.budget = Some(Budget::of_only(decoded_objects));
        self
    }

    /// Watches only which version each object has, for `Context::fetch`.
    pub(crate) fn only_versions(self) -> InformerBuilder<PartialObjectMeta<K>> {
        let Self { cluster, dynamic_type, namespaces, options, .. } = self;
        let options = WatchOptions { is_fetch: true, ..options };
        InformerBuilder { cluster, dynamic_type, namespaces, options, storage: Storage::<K>::heads() }
    }
}

impl<K: Resource + Send + Sync + 'static> InformerBuilder<K> {
    /// Watches one namespace, in place of any chosen before.
    pub fn namespace(self, namespace: impl Into<String>) -> Self {
        self.namespaces([namespace])
    }

    /// Watches these namespaces, in place of any chosen before. Each has a watch of its own, so one that is
    /// forbidden or relisting does not disturb the others. An empty list watches nothing.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { cluster, .. }| {
    /// let pods = cluster.informer::<Pod>().namespaces(["shop", "staging"]).start();
    /// pods.synced().await?;
    /// assert_eq!(pods.lookup("staging/web-0"), Lookup::Absent);
    /// assert_eq!(pods.lookup("default/web-0"), Lookup::Unwatched);
    /// # Ok(()) }) }
    /// ```
    pub fn namespaces(mut self, namespaces: impl IntoIterator<Item: Into<String>>) -> Self {
        self.namespaces = Namespaces::Fixed(namespaces.into_iter().map(Into::into).collect());
        self
    }

    /// Like [`namespaces`](Self::namespaces), but follows the set as it changes.
    pub fn namespace_set(mut self, set: &NamespaceSet) -> Self {
        self.namespaces = Namespaces::Changing(set.clone());
        self
    }

    /// For a kind whose CRD may be missing, come or go. While the server does not serve it in this version, the informer is
    /// synced and empty. [`Context::is_served`](crate::Context::is_served) tells a reconcile which it is.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { cluster, .. }| {
    /// let kind = ApiResource::from_gvk(&kube::core::GroupVersionKind::gvk("monitoring.coreos.com", "v1", "PodMonitor"));
    /// let monitors = cluster.informer_with::<DynamicObject>(kind).optional().start();
    /// monitors.synced().await?;
    /// assert!(monitors.is_empty() && !monitors.is_served());
    /// # Ok(()) }) }
    /// ```
    ///
    /// It asks again at least every 10 s. Unless it is a controller's primary, no failure of it keeps a replica from being ready, and
    /// a start waits for at most 5 s for its first answer.
    pub fn optional(mut self) -> Self {
        self.options.is_optional = true;
        self
    }

    watch_option_methods!();

    /// Watches one object, for `Context::fetch`.
    pub(crate) fn only(mut self, key: &Key) -> Self {
        self.namespaces =
            key.namespace().map_or(Namespaces::All, |name| Namespaces::Fixed([name.to_owned()].into()));
        self.options.is_fetch = true;
        self.fields(format!("metadata.name={}", FieldSelector::escape(key.name())))
    }

    /// Starts the informer, or joins a running one of this [`Cluster`] with the same type and options.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { cluster, .. }| {
    /// let first = cluster.informer::<Secret>().start();
    /// first.synced().await?;
    /// let second = cluster.informer::<Secret>().start();
    /// assert!(second.status().is_synced()); // It has joined the first, so there is no list to wait for.
    /// # Ok(()) }) }
    /// ```
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn start(self) -> Informer<K> {
        let Self { cluster, dynamic_type, namespaces, mut options, storage } = self;
        let Storage { ref transform, budget, .. } = storage;
        if transform.is_some() && budget.is_some() {
            options.invalid = Some("a packed store keeps the server's bytes, so it cannot have a transform");
        }
        let identity = transform.is_none().then(|| Identity {
            rust_type: TypeId::of::<K>(),
            resource: (K::url_path(&dynamic_type, None), K::kind(&dynamic_type).into_owned()),
            namespaces: namespaces.clone(),
            options: options.clone(),
            budget,
        });
        let start =
            || Running::start(cluster.connection, Arc::new(dynamic_type), namespaces, options, storage);
        let running = match identity {
            Some(identity) => cluster.informers.share(identity, start),
            None => start(),
        };
        cluster.informers.add(&(running.clone() as _));
        Informer(running, Origin { field_manager: cluster.field_manager, registry: Some(cluster.informers) })
    }
}

impl<K: Resource> fmt::Debug for InformerBuilder<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InformerBuilder").finish_non_exhaustive()
    }
}
