//! The options that Reflectors and informers have in common.

use std::any::TypeId;
use std::time::Duration;

use kube::Resource;
use kube::core::ClusterResourceScope;
use kube_informer_wire::Limits;

use super::shard::Shard;
use crate::key::Key;

/// Two informers share a watch only if these are equal.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct WatchOptions {
    pub(crate) labels: String,
    pub(crate) fields: String,
    pub(crate) managed_fields: bool,
    pub(crate) streaming_list: bool,
    pub(crate) page_size: u32,
    pub(crate) protobuf: bool,
    pub(crate) gzip: bool,
    pub(crate) relist_every: Option<Duration>,
    pub(crate) limits: Limits,
    pub(crate) max_objects: usize,
    pub(crate) shard: Option<Shard>,
    /// A type that the server lacks is no failure, and has no objects.
    pub(crate) is_optional: bool,
    /// It is one of the many of `Context::fetch`, so its metrics must not tell which.
    pub(crate) is_fetch: bool,
    /// A combination that the builder cannot honour. The watch reports it, and never starts.
    pub(crate) invalid: Option<&'static str>,
}

impl Default for WatchOptions {
    fn default() -> Self {
        Self {
            labels: String::new(),
            fields: String::new(),
            managed_fields: false,
            streaming_list: true,
            page_size: 500,
            protobuf: true,
            gzip: false,
            relist_every: None,
            limits: Limits::default(),
            max_objects: 2_000_000,
            shard: None,
            is_optional: false,
            is_fetch: false,
            invalid: None,
        }
    }
}

impl WatchOptions {
    /// Those with which the watches of a cluster begin.
    pub(crate) fn in_shard<K: Resource + 'static>(shard: Option<Shard>) -> Self {
        // Every namespace may need these, and one shard would have them all.
        let is_cluster_scoped = TypeId::of::<K::Scope>() == TypeId::of::<ClusterResourceScope>();
        let shard = shard.filter(|shard| !(shard.by_namespace && is_cluster_scoped));
        Self { shard, ..Self::default() }
    }

    /// The shard, unless it is the only one and so has everything.
    pub(crate) fn partial_shard(&self) -> Option<Shard> {
        self.shard.filter(|shard| shard.count > 1)
    }

    /// Says why no watch can be made with these options, if none can.
    pub(crate) fn validate(&self, namespace: Option<&str>) -> Result<(), String> {
        if !namespace.is_none_or(is_namespace) {
            return Err("that is not the name of a namespace".to_owned());
        }
        self.invalid.map_or(Ok(()), |why| Err(why.to_owned()))
    }
}

/// A server reads "" as all namespaces and "a,b" as an empty one, and would complain of neither.
pub(crate) fn is_namespace(name: &str) -> bool {
    !name.is_empty()
        && name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-')
}

/// Says why no object of any type can have this key, if none can.
pub(crate) fn check_key(key: &Key) -> Result<(), &'static str> {
    if matches!(key.name(), "" | "." | "..") || key.name().contains(['/', '%']) {
        return Err("that is not the name of an object");
    }
    key.namespace().is_none_or(is_namespace).then_some(()).ok_or("that is not the name of a namespace")
}

/// Adds a selector to those given so far.
pub(crate) fn require(selectors: &mut String, selector: &str) {
    if !selectors.is_empty() && !selector.is_empty() {
        selectors.push(',');
    }
    selectors.push_str(selector);
}

/// The builder methods for [`WatchOptions`], on a builder with a field `options`.
macro_rules! watch_option_methods {
    () => {
        /// Watches only the objects that match a label selector, such as `team=ads,tier in (web,api)`.
        /// Several calls must all match. An object that stops matching is announced as deleted.
        ///
        /// ```
        /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
        /// # fn main() { run(async |Scene { cluster, .. }| {
        /// let pods = cluster.informer::<Pod>().labels("app in (db,cache)").start();
        /// pods.synced().await?;
        /// assert_eq!(pods.keys(), ["shop/db-0"]);
        /// # Ok(()) }) }
        /// ```
        pub fn labels(mut self, selector: impl AsRef<str>) -> Self {
            $crate::scope::require(&mut self.options.labels, selector.as_ref());
            self
        }

        /// Watches only the objects that match a field selector, such as `spec.nodeName=node-7`.
        /// Several calls must all match.
        ///
        /// ```
        /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
        /// # fn main() { run(async |Scene { cluster, .. }| {
        /// let pods = cluster.informer::<Pod>().fields("spec.nodeName=node-2").start();
        /// pods.synced().await?;
        /// assert_eq!(pods.keys(), ["default/web-1"]);
        /// # Ok(()) }) }
        /// ```
        pub fn fields(mut self, selector: impl AsRef<str>) -> Self {
            $crate::scope::require(&mut self.options.fields, selector.as_ref());
            self
        }

        /// Keeps `metadata.managedFields`. By default it is skipped unread, being most of an object's cost.
        pub fn managed_fields(mut self, keep: bool) -> Self {
            self.options.managed_fields = keep;
            self
        }

        /// Whether to try a streaming list before a paged one. The default is to try.
        pub fn streaming_list(mut self, try_it: bool) -> Self {
            self.options.streaming_list = try_it;
            self
        }

        /// The number of objects in a page of a paged list: 500 by default, and 0 for one page.
        pub fn page_size(mut self, objects: u32) -> Self {
            self.options.page_size = objects;
            self
        }

        /// Whether to ask for protobuf where the type can be read from it. The default is to ask.
        ///
        /// Custom resources, CustomResourceDefinitions and APIServices come as JSON, as does any type with `#[serde(flatten)]` at
        /// its top level. So does `DynamicObject`, unless it is lazy and of a built-in kind. Metadata-only watches use protobuf
        /// for every kind. Against JSON, only the order of keys differs, and a template's `creationTimestamp: null` of servers
        /// before 1.34 is left out.
        ///
        /// A server may send a field that is newer than this library. If your type could have a place for it, the informer
        /// switches to JSON and lists again, so nothing is lost. It does the same for an object that is over 32 levels deep.
        pub fn protobuf(mut self, ask: bool) -> Self {
            self.options.protobuf = ask;
            self
        }

        /// Asks the server to compress lists, which trades CPU for bandwidth. It is off by default.
        /// From Kubernetes 1.37 on, that includes a streaming list and the rest of its watch.
        pub fn gzip(mut self, ask: bool) -> Self {
            self.options.gzip = ask;
            self
        }

        /// Lists again this long after each list. kube-apiserver never needs that: it is for a server whose watches
        /// leave out changes and do not say so. Zero, the default, is never, and the shortest period is a second.
        pub fn relist_every(mut self, period: std::time::Duration) -> Self {
            self.options.relist_every =
                (!period.is_zero()).then(|| period.max(std::time::Duration::from_secs(1)));
            self
        }

        /// The size on the wire above which an object is set aside. The default is 32 MiB.
        pub fn max_object_bytes(mut self, bytes: usize) -> Self {
            self.options.limits.max_bytes = bytes;
            self
        }

        /// The number of objects at which a list is given up, as one that never ends. The default is two million.
        /// A list may also take 8 KiB for each, or 16 GiB if that is more.
        pub fn max_objects(mut self, objects: usize) -> Self {
            self.options.max_objects = objects;
            self
        }

        /// The nesting beyond which an object is set aside. The default is 128 levels.
        ///
        /// Decoding is safe at any depth. Cloning, comparing and dropping a decoded object recurse too, so
        /// for thousands of levels give your threads a larger stack.
        pub fn max_depth(mut self, levels: usize) -> Self {
            self.options.limits.max_depth = levels;
            self
        }
    };
}

pub(crate) use watch_option_methods;
