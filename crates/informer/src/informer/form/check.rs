//! Makes sure that an object decodes, before it is kept as bytes.

use std::any::{TypeId, type_name};

use kube::Resource;
use kube::core::DynamicObject;
use kube_informer_wire::{Decoder, Object, Plain, Precedents};
use serde::de::DeserializeOwned;

use crate::reflector::ReadError;
use crate::table::head_of;

const METADATA: &str = "kube_core::metadata::PartialObjectMeta<";

/// For one type.
pub(super) struct Check {
    pub(super) decoder: Decoder,
    /// Without them, each object is decoded once to see that it does.
    precedents: Option<Precedents>,
}

impl Check {
    pub(super) fn of<K: 'static>(decoder: &Decoder) -> Self {
        Self {
            decoder: decoder.clone(),
            precedents: looks_at_no_value::<K>().then(|| Precedents::new(decoder)),
        }
    }

    /// The object's bytes, with a head. The object too, if it `is_wanted`, or if the check took a decode.
    pub(super) fn run<K: Resource + DeserializeOwned>(
        &self,
        bytes: &Object<'_>,
        is_wanted: bool,
    ) -> Result<(Plain, Option<K>), ReadError> {
        let mut plain = self.decoder.keep(bytes)?;
        let precedents = self.precedents.as_ref().filter(|_| !is_wanted && plain.head().is_some());
        if precedents.is_some_and(|precedents| precedents.vouch_for(&plain)) {
            return Ok((plain, None));
        }
        let object: K = ReadError::guarded(|| plain.decode())?;
        precedents.inspect(|precedents| precedents.learn_from(&plain));
        plain.ensure_head(|| head_of(object.meta()));
        Ok((plain, Some(object)))
    }
}

/// Whether the type's `Deserialize` is known to go by JSON types alone. Rust has no way to ask whether a type has
/// a trait, so this asks for its name. If a compiler words that otherwise, objects are only checked more slowly.
fn looks_at_no_value<K: 'static>() -> bool {
    ["k8s_openapi::", METADATA].iter().any(|path| type_name::<K>().starts_with(path)) || is_dynamic::<K>()
}

/// Whether the type is known to hold all that the server sends for a built-in kind.
pub(super) fn is_whole<K: 'static>() -> bool {
    looks_at_no_value::<K>()
        || type_name::<K>().starts_with("kube_core::error_boundary::DeserializeGuard<k8s_openapi::")
}

pub(super) fn is_dynamic<K: 'static>() -> bool {
    TypeId::of::<K>() == TypeId::of::<DynamicObject>()
}

#[test]
fn only_the_types_of_k8s_openapi_and_kube_are_checked_by_precedent_or_known_to_be_whole() {
    use k8s_openapi::api::core::v1::Pod;
    use kube::core::{DeserializeGuard, PartialObjectMeta};
    assert!(looks_at_no_value::<Pod>() && looks_at_no_value::<PartialObjectMeta<Pod>>());
    assert!(looks_at_no_value::<DynamicObject>());
    assert!(!looks_at_no_value::<DeserializeGuard<Pod>>() && !looks_at_no_value::<Check>());
    assert!(is_whole::<DeserializeGuard<Pod>>() && !is_whole::<DeserializeGuard<Check>>());
}
