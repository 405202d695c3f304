//! The handle to an object that stays bytes.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::sync::{Arc, OnceLock};

use kube::Resource;
use kube::api::ObjectMeta;
use kube_informer_wire::{
    DecodeError, Decoder, DecoderOptions, Encoding, Head, HeadBytes, Limits, Object, Owner, Packed, Plain,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Error, ErrorKind};
use crate::key::Key;
use crate::table::head_of;

/// What a lazy store holds for an object.
pub(crate) struct Stored(pub(crate) Packed);

/// One version of a `K`, whole but not decoded. It comes from an informer that is [`lazy`](crate::InformerBuilder::lazy).
///
/// There are three ways to read it, from the cheapest to the dearest:
///
/// - its name, uid, labels, owners and finalizers are borrowed as they are;
/// - [`view`](Self::view) fills a struct of your own with only the fields that it names;
/// - [`decode`](Self::decode) builds the whole `K`, each time it is called.
///
/// ```
/// use k8s_openapi::api::core::v1::Pod;
/// use kube_informer::Lazy;
/// use serde::Deserialize;
///
/// #[derive(Deserialize)]
/// struct Placement<'a> {
///     #[serde(borrow)]
///     spec: Spec<'a>,
/// }
///
/// #[derive(Deserialize)]
/// #[serde(rename_all = "camelCase")]
/// struct Spec<'a> {
///     node_name: Option<&'a str>,
/// }
///
/// # let pod: Pod = serde_json::from_str(r#"{"metadata": {"name": "web-0", "labels": {"app": "web"}},
/// #     "spec": {"containers": [], "nodeName": "node-7"}}"#).unwrap();
/// let lazy = Lazy::new(&pod)?;
/// assert_eq!((lazy.name(), lazy.label("app")), ("web-0", Some("web")));
/// assert_eq!(lazy.view::<Placement>()?.spec.node_name, Some("node-7"));
/// assert_eq!(lazy.decode()?, pod);
/// # Ok::<(), kube_informer::Error>(())
/// ```
///
/// A handle keeps what it has unpacked, several kilobytes for a Pod, for as long as it lives. So keep keys rather than
/// handles, and scan a store with [`Snapshot::iter`](crate::Snapshot::iter) rather than with `list`.
///
/// It is a `kube::Resource`, and so goes wherever an informer's type does. `meta()`, and with it everything in kube's
/// `ResourceExt`, builds an `ObjectMeta` on first use, which costs more than a view.
///
/// The handle's own methods hide those of `ResourceExt` that have the same names.
///
/// # What is saved
///
/// For a built-in kind in protobuf, as a `k8s-openapi` type, a `PartialObjectMeta` or a `DynamicObject`, nothing is decoded on
/// arrival. Anything else is decoded once when it arrives, and saves only memory: a custom resource, a struct of your own,
/// any informer with `.protobuf(false)` or `.managed_fields(true)`, and the few objects that embed JSON.
pub struct Lazy<K> {
    /// Without it, `plain` is set from the start.
    stored: Option<Arc<Stored>>,
    plain: OnceLock<Plain>,
    head: OnceLock<HeadBytes>,
    /// For a view that `plain` cannot fill.
    json: OnceLock<Box<Plain>>,
    meta: OnceLock<Box<ObjectMeta>>,
    kind: PhantomData<fn() -> K>,
}

impl<K> Lazy<K> {
    fn of(stored: Option<Arc<Stored>>, plain: OnceLock<Plain>) -> Self {
        let (head, json, meta) = Default::default();
        Self { stored, plain, head, json, meta, kind: PhantomData }
    }

    pub(crate) fn of_stored(stored: Arc<Stored>) -> Self {
        Self::of(Some(stored), OnceLock::new())
    }

    pub(crate) fn of_plain(plain: Plain) -> Self {
        Self::of(None, plain.into())
    }

    /// A handle to a copy of all of `object`, to test a function with.
    ///
    /// # Errors
    /// When `object` does not serialize as a JSON object of at most 32 MiB and 128 levels.
    pub fn new(object: &K) -> Result<Self, Error>
    where
        K: Resource + Serialize,
    {
        let keep = || -> Result<Plain, Box<dyn std::error::Error>> {
            let json = serde_json::to_vec(object)?;
            let decoder = Decoder::new(DecoderOptions { managed_fields: true, ..DecoderOptions::default() });
            Ok(decoder.keep(&Object::parse(Encoding::Json, &json, Limits::default())?)?)
        };
        let mut plain =
            keep().map_err(|why| Error::new(ErrorKind::Unreadable, format!("not an object: {why}")))?;
        plain.ensure_head(|| head_of(object.meta()));
        Ok(Self::of_plain(plain))
    }

    fn packed(&self) -> &Packed {
        &self.stored.as_ref().expect("a handle has one of the two").0
    }

    fn plain(&self) -> &Plain {
        self.plain.get_or_init(|| self.packed().unpack())
    }

    fn head(&self) -> Head<'_> {
        match self.plain.get() {
            Some(plain) => plain.head().unwrap_or_default(),
            None => self.head.get_or_init(|| self.packed().head()).get(),
        }
    }

    /// `namespace/name`, or `name`.
    pub fn key(&self) -> Key {
        Key::new(self.namespace(), self.name())
    }

    /// `metadata.name`
    pub fn name(&self) -> &str {
        self.head().name()
    }

    /// `metadata.namespace`
    pub fn namespace(&self) -> Option<&str> {
        Some(self.head().namespace()).filter(|namespace| !namespace.is_empty())
    }

    /// `metadata.uid`, or "" if it has none.
    pub fn uid(&self) -> &str {
        self.head().uid()
    }

    /// `metadata.resourceVersion`, or "" if it has none.
    pub fn resource_version(&self) -> &str {
        self.head().resource_version()
    }

    /// `metadata.generation`, which some kinds do not have.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { cluster, .. }| {
    /// # let flags = map("flags");
    /// let sets = cluster.informer::<ReplicaSet>().lazy().start();
    /// sets.synced().await?;
    /// assert_eq!(sets.get("default/web").unwrap().generation(), Some(1));
    /// # assert_eq!(Lazy::new(&flags)?.generation(), None);
    /// # Ok(()) }) }
    /// ```
    pub fn generation(&self) -> Option<i64> {
        Some(self.head().generation()).filter(|generation| *generation != 0)
    }

    /// `metadata.labels`, in the order of their names.
    pub fn labels(&self) -> impl Iterator<Item = (&str, &str)> {
        self.head().labels()
    }

    /// The value of one label.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { cluster, .. }| {
    /// let pods = cluster.informer::<Pod>().lazy().start();
    /// pods.synced().await?;
    /// let pod = pods.get("shop/db-0").unwrap();
    /// assert_eq!((pod.label("app"), pod.label("team")), (Some("db"), None));
    /// # Ok(()) }) }
    /// ```
    pub fn label(&self, name: &str) -> Option<&str> {
        self.labels().find_map(|(found, value)| (found == name).then_some(value))
    }

    /// `metadata.ownerReferences`
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { cluster, .. }| {
    /// let pods = cluster.informer::<Pod>().lazy().start();
    /// let by_owner = pods.index("owner", |pod| Vec::from_iter(pod.owners().map(|owner| owner.name.to_owned())));
    /// pods.synced().await?;
    /// assert_eq!(by_owner.keys("web").len(), 2);
    /// # Ok(()) }) }
    /// ```
    pub fn owners(&self) -> impl Iterator<Item = Owner<'_>> {
        self.head().owners()
    }

    /// `metadata.finalizers`
    pub fn finalizers(&self) -> impl Iterator<Item = &str> {
        self.head().finalizers()
    }

    /// Whether it has a `metadata.deletionTimestamp`.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { cluster, api, .. }| {
    /// let maps = cluster.informer::<ConfigMap>().lazy().start();
    /// # let hold = Patch::Merge(json!({ "metadata": { "finalizers": ["example.com/dns"] } }));
    /// # api.patch("settings", &Default::default(), &hold).await?;
    /// # maps.reached(&api.delete("settings", &Default::default()).await?.unwrap_left()).await?;
    /// let terminating = maps.snapshot().iter().filter(|map| map.is_deleting()).count();
    /// # assert_eq!(terminating, 1);
    /// # Ok(()) }) }
    /// ```
    pub fn is_deleting(&self) -> bool {
        self.head().deletion_time().is_some()
    }

    /// Reads the object as any type that fits it, with the result that the server's JSON would give. As in any serde struct,
    /// a misspelt `Option` field is `None`.
    ///
    /// The type may borrow. As with `serde_json`, a `&str` cannot hold a text that JSON has to escape, such as one
    /// with a quote or a line break: take a `Cow<str>` or a `String` for what people write. Take a `String` for times
    /// and for a Secret's data too, since a `&str` for those makes the view as slow as a decode.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { cluster, .. }| {
    /// #[derive(serde::Deserialize)]
    /// struct Settings { data: Data }
    /// #[derive(serde::Deserialize)]
    /// struct Data { mode: String }
    ///
    /// let maps = cluster.informer::<ConfigMap>().lazy().start();
    /// maps.synced().await?;
    /// assert_eq!(maps.get("default/settings").unwrap().view::<Settings>()?.data.mode, "fast");
    /// # Ok(()) }) }
    /// ```
    ///
    /// # Errors
    /// When `T` does not fit. Also when it may want a field that is newer than this library, which protobuf gives no
    /// name. The informer then lists again in JSON, and each object comes anew as an update. A view may want one if it has
    /// a field that the library does not know, an alias, `flatten`, a tagged enum, a `Value` or a borrowed time.
    /// `.protobuf(false)` avoids that moment.
    pub fn view<'a, T: Deserialize<'a>>(&'a self) -> Result<T, Error> {
        let viewed = match self.plain().decode() {
            Err(error) if self.plain().might_do_as_json(&error) => self.json().and_then(Plain::decode),
            viewed => viewed,
        };
        viewed.map_err(|error| {
            let key = self.key();
            let advice = if let DecodeError::NeedsJson(_) = error {
                "; the informer now lists again in JSON"
            } else {
                ""
            };
            Error::unreadable(key.clone(), format!("cannot read {key}: {error}{advice}"))
        })
    }

    fn json(&self) -> Result<&Plain, DecodeError> {
        if let Some(json) = self.json.get() {
            return Ok(json);
        }
        let json = self.plain().to_json()?;
        Ok(self.json.get_or_init(|| Box::new(json)))
    }

    /// The whole object, as the default mode would give it.
    ///
    /// # Errors
    /// Only if `K`'s `Deserialize` has changed its mind: an object that does not decode is set aside when it arrives.
    pub fn decode(&self) -> Result<K, Error>
    where
        K: DeserializeOwned,
    {
        self.view()
    }

    fn decode_meta(&self) -> Box<ObjectMeta> {
        #[derive(Deserialize)]
        struct OnlyMetadata {
            metadata: Box<ObjectMeta>,
        }
        // Only a lenient `K`, such as kube's `DeserializeGuard`, lets in metadata that does not decode.
        let identity = |_| {
            let head = self.head();
            let [name, namespace, uid, resource_version] =
                [head.name(), head.namespace(), head.uid(), head.resource_version()]
                    .map(|text| (!text.is_empty()).then(|| text.to_owned()));
            Box::new(ObjectMeta { name, namespace, uid, resource_version, ..ObjectMeta::default() })
        };
        self.view().map_or_else(identity, |only: OnlyMetadata| only.metadata)
    }
}

impl<K: Resource> Resource for Lazy<K> {
    type DynamicType = K::DynamicType;
    type Scope = K::Scope;

    fn kind(dynamic_type: &Self::DynamicType) -> Cow<'_, str> {
        K::kind(dynamic_type)
    }

    fn group(dynamic_type: &Self::DynamicType) -> Cow<'_, str> {
        K::group(dynamic_type)
    }

    fn version(dynamic_type: &Self::DynamicType) -> Cow<'_, str> {
        K::version(dynamic_type)
    }

    fn api_version(dynamic_type: &Self::DynamicType) -> Cow<'_, str> {
        K::api_version(dynamic_type)
    }

    fn plural(dynamic_type: &Self::DynamicType) -> Cow<'_, str> {
        K::plural(dynamic_type)
    }

    fn metadata_api() -> bool {
        K::metadata_api()
    }

    fn url_path(dynamic_type: &Self::DynamicType, namespace: Option<&str>) -> String {
        K::url_path(dynamic_type, namespace)
    }

    fn meta(&self) -> &ObjectMeta {
        self.meta.get_or_init(|| self.decode_meta())
    }

    /// An edit shows in `meta()` alone. To change an object, `decode` it.
    fn meta_mut(&mut self) -> &mut ObjectMeta {
        self.meta();
        self.meta.get_mut().expect("set just above")
    }
}

impl<K> Clone for Lazy<K> {
    fn clone(&self) -> Self {
        let plain = if self.stored.is_some() { OnceLock::new() } else { self.plain.clone() };
        Self { meta: self.meta.clone(), ..Self::of(self.stored.clone(), plain) }
    }
}

// Its content stays out of logs: it may be a Secret's.
impl<K> fmt::Debug for Lazy<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lazy")
            .field("key", &self.key())
            .field("resource_version", &self.resource_version())
            .finish_non_exhaustive()
    }
}
