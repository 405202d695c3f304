//! What a Reflector writes to.

use futures::future::BoxFuture;
use kube_informer_wire::{EventType, Object};

use crate::key::KeyRef;
use crate::store::AnyWriter;

/// The sink is untouched, and everything has to be fetched again as JSON, for this reason.
pub(crate) struct NeedsJson(pub(super) String);

/// Objects arrive as bytes with their metadata found, so that a sink can decide not to decode them.
pub(crate) trait Sink: Send {
    /// Its part of a table, which records how far the watch has come and what it has set aside.
    fn writer(&mut self) -> &mut dyn AnyWriter;
    /// One object of a list. Nobody may see it yet. Unless the list `repeats`, one that has not changed is no news to
    /// anybody. Of several with one name, one is kept, and the same one in every list.
    fn stage(&mut self, key: KeyRef<'_>, object: &Object<'_>, repeats: bool) -> Result<(), NeedsJson>;
    /// Whether the key has an object with another uid than this one's.
    fn holds_another(&mut self, key: KeyRef<'_>, object: &Object<'_>) -> bool;
    /// One add, update or delete. A delete takes effect even if its object cannot be read. Says whether what is
    /// set aside has changed.
    fn apply(&mut self, event: EventType, key: KeyRef<'_>, object: &Object<'_>) -> Result<bool, NeedsJson>;

    /// An event has shown that the key is not this shard's. Says whether what is set aside has changed.
    fn displace(&mut self, _key: KeyRef<'_>, resource_version: &str) -> bool {
        self.writer().advance(resource_version);
        false
    }
    /// Forgets what it has staged outside its writer.
    fn abandon_list(&mut self) {}
    /// Publishes what it has staged outside its writer, whose commit follows at once.
    fn publish_list(&mut self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }
    /// If the sink wants no more for now, the wait until it does.
    fn full(&self) -> Option<BoxFuture<'static, ()>> {
        None
    }
}

/// Whether an event only names its object, as OpenShift's delete of a project does. That is no final state.
pub(crate) fn is_bare(object: &Object<'_>) -> bool {
    object.meta.uid.is_empty() && object.meta.resource_version.is_empty()
}
