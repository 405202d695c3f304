//! Events about a reconcile's object.

use k8s_openapi::api::core::v1::ObjectReference;
use kube::Resource;
#[cfg(feature = "kube-runtime")]
use kube::runtime::events::{Event, EventType};

use super::Context;
use super::recorder::{Occurrence, Type};
use crate::key::Key;
use crate::scope::Scope;

impl<K: Resource> Context<K> {
    /// Publishes an Event about the object, which `kubectl describe` shows. If the object is gone, it does nothing.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { in_reconcile(async |ctx, _| {
    /// ctx.event("Deployed", "version 1.4 is rolling out").await;
    /// # let events = Api::<k8s_openapi::api::events::v1::Event>::all(ctx.client()).list(&Default::default()).await?;
    /// # assert_eq!(events.items[0].reason.as_deref(), Some("Deployed"));
    /// # Ok(()) }) }
    /// ```
    ///
    /// Call it when something has happened, and not in every reconcile. The note is cut to 1 kB and the reason to 128 bytes.
    /// The Event's source is the controller's name. It needs the rights to `create` and `patch` `events.events.k8s.io`; those of a
    /// cluster-scoped object are in the namespace `default`.
    ///
    /// It never fails, and a flood of Events costs few writes:
    ///
    /// | When | What is written |
    /// |---|---|
    /// | The same Event occurs again within ten minutes | Its count: at once up to 5, and then ever more seldom, down to every five minutes |
    /// | One reason comes with a tenth different note | From then on, at the same slowing pace, one combined Event with the latest note and a count |
    /// | An object has 25 Events of one type | Further ones are combined likewise, whatever their reasons |
    /// | The server fails, or does not answer within 10 s | The Event is sent later, for up to ten minutes. Meanwhile no reconcile in that namespace waits for its Events |
    /// | The server refuses it | Nothing. The refusal is logged, with any rule that is missing |
    /// | The controller shuts down | What is still waiting, for up to 2 s |
    pub async fn event(&self, reason: &str, note: &str) {
        self.record(Occurrence::new(Type::Normal, reason, note)).await;
    }

    /// Like [`event`](Self::event), with the type `Warning`.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { in_reconcile(async |ctx, _| {
    /// ctx.warning("NoBackends", "no Pod is ready").await;
    /// # let events = Api::<k8s_openapi::api::events::v1::Event>::all(ctx.client()).list(&Default::default()).await?;
    /// # assert_eq!(events.items[0].type_.as_deref(), Some("Warning"));
    /// # Ok(()) }) }
    /// ```
    pub async fn warning(&self, reason: &str, note: &str) {
        self.record(Occurrence::new(Type::Warning, reason, note)).await;
    }

    /// Like [`event`](Self::event), for kube's own type, which also says what was done and to which other object.
    /// It needs the feature `kube-runtime`.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { in_reconcile(async |ctx, Scene { pods, .. }| {
    /// use kube::Resource;
    /// use kube::runtime::events::{Event, EventType};
    ///
    /// let secondary = pods.get("default/web-0").map(|pod| pod.object_ref(&()));
    /// let (reason, action) = ("Unhealthy".into(), "Evict".into());
    /// ctx.publish(&Event { type_: EventType::Warning, reason, note: None, action, secondary }).await;
    /// # let events = Api::<k8s_openapi::api::events::v1::Event>::all(ctx.client()).list(&Default::default()).await?;
    /// # assert_eq!(events.items[0].related.as_ref().unwrap().name.as_deref(), Some("web-0"));
    /// # Ok(()) }) }
    /// ```
    #[cfg(feature = "kube-runtime")]
    pub async fn publish(&self, Event { type_, reason, note, action, secondary }: &Event) {
        let type_ = if *type_ == EventType::Warning { Type::Warning } else { Type::Normal };
        let occurrence = Occurrence::new(type_, reason, note.as_deref().unwrap_or_default());
        self.record(occurrence.with(action, secondary.clone())).await;
    }

    async fn record(&self, occurrence: Occurrence) {
        let (Some(object), services) = (&self.object, &self.call.services) else { return };
        let about = reference(services.primary.scope(), &self.call.key, object.meta().uid.clone());
        services.events.publish(about, occurrence).await;
    }
}

pub(super) fn reference(scope: &Scope, key: &Key, uid: Option<String>) -> ObjectReference {
    ObjectReference {
        api_version: Some(scope.api_version.clone()),
        kind: Some(scope.kind.clone()),
        namespace: key.namespace().map(str::to_owned),
        name: Some(key.name().to_owned()),
        uid,
        ..ObjectReference::default()
    }
}
