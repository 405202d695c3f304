//! From an object's bytes to the user's type, or to the record of why that failed.

use std::sync::Arc;

use kube::Resource;
use kube::api::ObjectMeta;
use kube_informer_wire::{DecodeError, Decoder, DecoderOptions, HeadBytes, Object};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::sink::NeedsJson;
use crate::error::Error;
use crate::key::Key;
use crate::panic::catch_panic;
use crate::scope::{WatchOptions, resource_name};
use crate::table::{Body, Unreadable, head_of};

/// A user's edit of each object.
pub(crate) type Transform<K> = Arc<dyn Fn(&mut K) + Send + Sync>;

pub(crate) enum ReadError {
    /// The object is set aside, and the others go on.
    Unreadable(Arc<str>),
    NeedsJson(NeedsJson),
}

impl ReadError {
    pub(crate) fn panicked(who: &str, message: &str) -> Self {
        Self::Unreadable(format!("{who} panicked: {message}").into())
    }

    /// A `Deserialize` is the user's code, and may panic like any other. Its message may quote the value.
    pub(crate) fn guarded<T>(decode: impl FnOnce() -> Result<T, DecodeError>) -> Result<T, Self> {
        Ok(catch_panic(decode).map_err(|_| Self::Unreadable("Deserialize panicked".into()))??)
    }

    /// The reason for setting the object aside, unless another encoding would help.
    pub(crate) fn reason(self) -> Result<Arc<str>, NeedsJson> {
        match self {
            Self::Unreadable(reason) => Ok(reason),
            Self::NeedsJson(needs_json) => Err(needs_json),
        }
    }

    pub(crate) fn unless_named(object: &Object<'_>) -> Result<(), Self> {
        if object.meta.name.is_empty() { Err(Self::Unreadable("it has no name".into())) } else { Ok(()) }
    }
}

impl From<DecodeError> for ReadError {
    fn from(error: DecodeError) -> Self {
        match error {
            DecodeError::NeedsJson(why) => Self::NeedsJson(NeedsJson(why)),
            other => Self::Unreadable(other.to_string().into()),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Reader {
    pub(crate) decoder: Decoder,
    pub(crate) resource: Arc<str>,
}

impl Reader {
    pub(crate) fn of<K: Resource>(dynamic_type: &K::DynamicType, options: &WatchOptions) -> Self {
        let decoder = Decoder::new(DecoderOptions {
            api_version: K::api_version(dynamic_type).into_owned(),
            kind: K::kind(dynamic_type).into_owned(),
            managed_fields: options.managed_fields,
            metadata_only: K::metadata_api(),
        });
        Self { decoder, resource: resource_name::<K>(dynamic_type).into() }
    }

    pub(crate) fn decode<K: DeserializeOwned>(&self, object: &Object<'_>) -> Result<K, ReadError> {
        ReadError::guarded(|| self.decoder.decode(object))
    }

    /// The body of an object that is set aside. It still has its owners and labels if its metadata decodes.
    pub(crate) fn unreadable<K>(&self, object: &Object<'_>, reason: Arc<str>, is_news: bool) -> Body<K> {
        #[derive(Deserialize)]
        struct OnlyMetadata {
            metadata: ObjectMeta,
        }
        let peeked = &object.meta;
        let metadata = self.decoder.decode(object).map_or_else(
            |_| ObjectMeta {
                uid: Some(peeked.uid.to_string()),
                resource_version: Some(peeked.resource_version.to_string()),
                ..ObjectMeta::default()
            },
            |only: OnlyMetadata| only.metadata,
        );
        let key = Key::new(Some(&peeked.namespace), &peeked.name);
        let unreadable = set_aside(&self.resource, &key, reason, head_of(&metadata));
        if is_news {
            tracing::warn!("{}", unreadable.error);
        }
        Body::unreadable(unreadable)
    }
}

/// What the table keeps of an object that cannot be read.
pub(crate) fn set_aside(resource: &str, key: &Key, reason: Arc<str>, head: HeadBytes) -> Unreadable {
    let error = Error::unreadable(key.clone(), format!("{resource} {key} is set aside: {reason}"));
    Unreadable { reason, error: Box::new(error), head }
}
