//! The objects that a reconcile makes for its own: applying them, pruning them, and cleaning up after them.

mod apply;
mod emptied;
mod owner;
mod prune;
mod remote;
mod wanted;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use futures::FutureExt;
use kube::Resource;
use parking_lot::Mutex;
use serde::Serialize;

use self::prune::Prune;
use super::Context;
use crate::error::Error;
use crate::informer::{Informer, Writer, hash};
use crate::key::Key;

/// The most versions of children that are remembered in [`Applier::confirmed`].
const MOST_CONFIRMED: usize = 100_000;
/// The most entries of [`Applier::unchanged`], which then takes about 7 MB.
const MOST_UNCHANGED: usize = 60_000;

/// What the applies of one controller share.
pub(in crate::controller) struct Applier {
    field_manager: Arc<str>,
    writer: Writer,
    /// The answers to those applies whose children cannot show that they are up to date, such as a Secret whose values the
    /// informer does not get. Each is a hash of the version and of what was wanted.
    confirmed: quick_cache::sync::Cache<u64, ()>,
    /// By a hash of what was wanted and for whom, the child's key and the digest with which it was up to date. So a repeat
    /// of an apply need not be parsed.
    unchanged: quick_cache::sync::Cache<u64, (Key, u64)>,
}

impl Applier {
    pub(in crate::controller) fn new(controller: &str, field_manager: Option<&str>) -> Self {
        let field_manager = field_manager.unwrap_or("kube-informer");
        let (writer, confirmed) =
            (Writer::new(field_manager, controller), quick_cache::sync::Cache::new(MOST_CONFIRMED));
        Self {
            field_manager: field_manager.into(),
            writer,
            confirmed,
            unchanged: quick_cache::sync::Cache::new(MOST_UNCHANGED),
        }
    }
}

/// Those of one reconcile.
#[derive(Default)]
pub(super) struct Children {
    /// An apply was refused, since the name is someone else's object.
    has_met_stranger: AtomicBool,
    by_resource: Mutex<BTreeMap<String, Applies>>,
    prunes: Mutex<Vec<Prune>>,
    /// A finalizer has spared the reconcile its `Apply`, so a prune outside the cleanup would delete everything.
    pub(super) is_skipped: AtomicBool,
    /// Those that the owner is known to have got. Held while one is added.
    finalizers: tokio::sync::Mutex<BTreeSet<String>>,
}

/// Those of one resource.
#[derive(Default)]
struct Applies {
    keys: BTreeSet<Key>,
    /// Those that have begun and have not succeeded, or were left out because the kind was not served.
    unfinished: usize,
}

impl Children {
    pub(super) fn found_unserved(&self, resource: &str) {
        self.of(resource, |applies| applies.unfinished += 1);
    }

    fn of<T>(&self, resource: &str, look: impl FnOnce(&mut Applies) -> T) -> T {
        let mut all = self.by_resource.lock();
        match all.get_mut(resource) {
            Some(applies) => look(applies),
            None => look(all.entry(resource.to_owned()).or_default()),
        }
    }
}

impl<K: Resource + Send + Sync> Context<K> {
    /// Makes a child of this reconcile's object what is `wanted`, by server-side apply, and gives it as it then is.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { in_reconcile(async |ctx, Scene { maps, .. }| {
    /// let wanted = json!({ "metadata": { "name": "flags" }, "data": { "beta": "on" } });
    /// let flags = ctx.apply(&maps, wanted).await?;
    /// # assert_eq!(flags.data.as_ref().unwrap()["beta"], "on");
    /// # assert_eq!(flags.owner_references()[0].name, "web");
    /// # Ok(()) }) }
    /// ```
    ///
    /// `wanted` is a struct of the informer's kind, or JSON. It names the child, and has every field that you care about.
    /// Its namespace is the owner's unless it says otherwise. A null is no field, `status` is left out, and a Secret's
    /// `stringData` is sent as `data`.
    ///
    /// A field that was wanted last time and is not now is removed, and one that someone has changed is put back. What other
    /// managers have added stays. An apply never removes a field that a `create`, a `replace` or another field manager has
    /// set: remove those by hand, or delete the child once. The child is a [tracked read](Self::get), and the write is
    /// [noted](Self::client).
    ///
    /// # When no request is made
    ///
    /// If nothing would change, no request is made, also after a restart. The annotation `kube-informer/applied` has a hash
    /// of what was applied, and anyone's edit takes the field away from us in `managedFields`. So it does not matter how the
    /// server or a webhook rewrites a value, nor what the informer's type holds.
    ///
    /// A Secret's values are left out of the hash, so that nobody can test guesses against it. They are compared in memory.
    /// If the informer gets only metadata, each Secret therefore costs one request after a restart. Such an informer also
    /// cannot see that a list was reordered.
    ///
    /// # Ownership
    ///
    /// The child gets a controller reference to its owner. An object is also taken for the owner's child if it was applied for
    /// it and has lost that reference, or if it names an earlier owner of the same name.
    ///
    /// Kubernetes allows no reference from a namespaced owner's child in another namespace, or from a cluster-scoped one. Such
    /// a child gets the label `kube-informer/owner`, and the owner gets a finalizer such as
    /// `secrets.children.kube-informer/all.namespaces`. When the owner is deleted and has no other finalizer left, the
    /// controller deletes those children. An owner that is being deleted takes no new finalizer, so a `Cleanup` cannot apply
    /// the first such child of a kind.
    ///
    /// `kubectl delete --cascade=orphan` keeps such children if the controller's watch shows that delete. Kubernetes keeps no
    /// trace of it, so if the operator is not running then, also remove the owner's finalizer.
    ///
    /// # Rights
    ///
    /// It needs the rights to `create` and `patch` the kind. For a child with the label it also needs `list` and `delete`, and
    /// `patch` on the owner. A RoleBinding goes with its namespace. If the rights are gone, the owner is released once the
    /// informer has seen its children go, or once the server says that the namespace is gone or terminating. After a restart
    /// only the second is left, so grant `get` on `namespaces`. Otherwise the error names the finalizer to remove.
    ///
    /// # Errors
    /// - [`Conflict`](crate::ErrorKind::Conflict) if the name is someone else's object. The error has the `kubectl label`
    ///   command that adopts it. If the reconcile then fails, it is retried at least every 15 s, and a repeat of the error
    ///   is logged only every five minutes.
    /// - [`Terminating`](crate::ErrorKind::Terminating) if the child, its namespace or its CRD is being deleted, or if there
    ///   is work to do while the owner is being deleted and this is not its `Cleanup`. Return that error, and the key waits
    ///   for a change, or else for 30 s. That counts as a requeue, and is reported only once it has lasted for five minutes.
    /// - [`NotFound`](crate::ErrorKind::NotFound) if an optional kind has gone. The key waits in the same way.
    /// - [`Invalid`](crate::ErrorKind::Invalid) if the informer would not show the child.
    /// - Whatever the server refuses.
    pub fn apply<T>(
        &self,
        informer: &Informer<T>,
        wanted: impl Serialize,
    ) -> impl Future<Output = Result<Arc<T>, Error>> + Send
    where
        T: Resource + Send + Sync + 'static,
    {
        let (children, resource) = (&self.call.children, &informer.scope().resource);
        let wanted = serde_json::to_string(&wanted);
        async move {
            children.of(resource, |applies| applies.unfinished += 1);
            // Boxed, or a reconcile's future would be nested too deeply for the compiler's default limit.
            let child = self.apply_child(informer, wanted).boxed().await?;
            children.of(resource, |applies| applies.unfinished -= 1);
            Ok(child)
        }
    }

    /// Deletes those of this object's children in an informer that this reconcile does not [`apply`](Self::apply).
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { cluster, maps, .. }| {
    /// async fn reconcile(app: Arc<Service>, ctx: Context<Service>, maps: Informer<ConfigMap>) -> anyhow::Result<Action> {
    ///     let version = app.labels().get("version").map_or("v1", String::as_str);
    ///     ctx.apply(&maps, json!({ "metadata": { "name": format!("{}-{version}", app.name_any()) } })).await?;
    ///     ctx.prune(&maps).await?; // The ConfigMaps of the other versions go.
    ///     Ok(Action::done())
    /// }
    /// # tokio::spawn(Controller::new(&cluster.informer::<Service>().start()).run_with(maps.clone(), reconcile));
    /// # maps.wait_for("default/web-v1", |map| map.is_some()).await?;
    /// # let upgrade = Patch::Merge(json!({ "metadata": { "labels": { "version": "v2" } } }));
    /// # Api::<Service>::default_namespaced(cluster.client()).patch("web", &Default::default(), &upgrade).await?;
    /// # maps.wait_for("default/web-v1", |map| map.is_none()).await?;
    /// # assert!(maps.get("default/web-v2").is_some() && maps.get("default/settings").is_some());
    /// # Ok(()) }) }
    /// ```
    ///
    /// Call it after the applies. The deletes are made when the reconcile has returned `Ok`, and only if every apply of that kind
    /// has succeeded, so no child goes before its replacement is there. If one of them fails, so has the reconcile.
    ///
    /// A child is an object whose controller reference has this object's uid, or one that `apply` has labelled with that. One that
    /// another controller has applied for the same owner is left alone, and so is one that has changed since it was read. The children
    /// are a tracked read. It needs the right to `delete` the kind.
    ///
    /// A controller is known by its [name](crate::Controller::name) and its [field manager](crate::Cluster::field_manager).
    /// After you change either, a child that is never applied again stays until its owner goes.
    ///
    /// # Errors
    /// As [`indexed`](Self::indexed).
    pub async fn prune<T>(&self, informer: &Informer<T>) -> Result<(), Error>
    where
        T: Resource + Send + Sync + 'static,
    {
        self.plan_prune(informer).boxed().await
    }
}
