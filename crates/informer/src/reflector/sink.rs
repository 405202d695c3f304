//! What a Reflector writes to.

use std::sync::Arc;

use futures::future::BoxFuture;
use kube::Resource;
use kube_informer_cache::{KeyRef, catch_panic};
use kube_informer_wire::{DecodeError, Decoder, DecoderOptions, EventType, Object};
use serde::de::DeserializeOwned;

use crate::options::WatchOptions;

/// Objects arrive as bytes with their metadata found, so that a sink can decide not to decode them.
pub(crate) trait Sink: Send {
    /// Starts a list, and forgets any that was not finished.
    fn begin_list(&mut self);
    /// One object of the list. Nobody may see it yet.
    fn stage(&mut self, key: KeyRef<'_>, object: &Object<'_>) -> Result<Staged, Refusal>;
    /// The list is complete.
    fn replace(&mut self);
    /// One add, update or delete. A delete takes effect even if its object cannot be read.
    fn apply(&mut self, event: EventType, key: KeyRef<'_>, object: &Object<'_>) -> Result<(), Refusal>;

    /// If the sink wants no more for now, the wait until it does.
    fn full(&self) -> Option<BoxFuture<'static, ()>> {
        None
    }
}

pub(crate) enum Staged {
    Read,
    /// The very bytes that the sink had before, so they are as readable as they were then.
    Unchanged,
}

pub(crate) enum Refusal {
    /// The object is set aside, and the others go on.
    Unreadable(Arc<str>),
    /// The sink is untouched, and everything has to be fetched again as JSON.
    NeedsJson(String),
}

impl Refusal {
    pub(crate) fn panicked(who: &str, message: &str) -> Self {
        Self::Unreadable(format!("{who} panicked: {message}").into())
    }
}

impl From<DecodeError> for Refusal {
    fn from(error: DecodeError) -> Self {
        match error {
            DecodeError::NeedsJson(why) => Self::NeedsJson(why),
            other => Self::Unreadable(other.to_string().into()),
        }
    }
}

pub(crate) fn decoder_for<K: Resource>(dynamic_type: &K::DynamicType, options: &WatchOptions) -> Decoder {
    Decoder::new(DecoderOptions {
        api_version: K::api_version(dynamic_type).into_owned(),
        kind: K::kind(dynamic_type).into_owned(),
        managed_fields: options.managed_fields,
        metadata_only: K::metadata_api(),
    })
}

/// `K`'s `Deserialize` is the user's code, and may panic like any other.
pub(crate) fn decode<K: DeserializeOwned>(decoder: &Decoder, object: &Object<'_>) -> Result<K, Refusal> {
    Ok(catch_panic(|| decoder.decode(object))
        .map_err(|message| Refusal::panicked("Deserialize", &message))??)
}
