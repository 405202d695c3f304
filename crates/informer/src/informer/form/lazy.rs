//! Objects kept compressed, and given out as handles that decode nothing until they are asked to.

use std::any::{TypeId, type_name};
use std::marker::PhantomData;
use std::sync::Arc;

use kube::Resource;
use kube::core::DynamicObject;
use kube_informer_wire::{HeadBytes, Object, Packer, Plain, Precedents};
use serde::de::DeserializeOwned;

use super::Form;
use crate::key::Key;
use crate::lazy::{Lazy, Stored};
use crate::reflector::{ReadError, Reader};
use crate::table::{Body, Packed, head_of};

pub(super) struct LazyForm<K> {
    reader: Reader,
    packer: Packer,
    /// Without them, each object is decoded once to see that it does.
    precedents: Option<Precedents>,
    kind: PhantomData<fn() -> K>,
}

/// Whether the type's `Deserialize` is known to go by JSON types alone. Rust has no way to ask whether a type has
/// a trait, so this asks for its name. If a compiler words that otherwise, objects are only checked more slowly.
fn looks_at_no_value<K: 'static>() -> bool {
    ["k8s_openapi::", "kube_core::metadata::PartialObjectMeta<"]
        .iter()
        .any(|path| type_name::<K>().starts_with(path))
        || is_dynamic::<K>()
}

fn is_dynamic<K: 'static>() -> bool {
    TypeId::of::<K>() == TypeId::of::<DynamicObject>()
}

impl<K: Resource + DeserializeOwned + 'static> LazyForm<K> {
    pub(super) fn new(reader: Reader) -> Self {
        let precedents = looks_at_no_value::<K>().then(|| Precedents::new(&reader.decoder));
        Self { reader, packer: Packer::default(), precedents, kind: PhantomData }
    }

    /// The object's bytes, with a head, once it is certain that they decode.
    fn checked(&self, bytes: &Object<'_>) -> Result<Plain, ReadError> {
        let mut plain = self.reader.decoder.keep(bytes)?;
        let precedents = self.precedents.as_ref().filter(|_| plain.head().is_some());
        if !precedents.is_some_and(|precedents| precedents.vouch_for(&plain)) {
            let object: K = ReadError::guarded(|| plain.decode())?;
            match precedents {
                Some(precedents) => precedents.learn_from(&plain),
                None => plain.ensure_head(|| head_of(object.meta())),
            }
        }
        Ok(plain)
    }
}

impl<K: Resource + DeserializeOwned + 'static> Form<Lazy<K>> for LazyForm<K> {
    /// A `DynamicObject` with a field that the table lacks has no precedent, fails to decode, and so brings JSON.
    fn reads_protobuf(&self) -> bool {
        let decoder = &self.reader.decoder;
        decoder.reads_protobuf::<K>() || (is_dynamic::<K>() && decoder.is_built_in())
    }

    fn body(&self, bytes: &Object<'_>, _: bool) -> Result<(Body<Lazy<K>>, Arc<Lazy<K>>), ReadError> {
        let plain = self.checked(bytes)?;
        let stored = Stored(self.packer.pack(&bytes.meta, &plain));
        Ok((Body::Packed(Arc::new(stored)), Arc::new(Lazy::of_plain(plain))))
    }
}

impl<K> Packed<Lazy<K>> for Stored {
    fn decode(self: Arc<Self>, _: &Key) -> Result<Arc<Lazy<K>>, Arc<str>> {
        Ok(Arc::new(Lazy::of_stored(self)))
    }

    fn head(&self) -> HeadBytes {
        self.0.head()
    }
}

#[test]
fn only_the_types_of_k8s_openapi_and_kube_are_checked_by_precedent() {
    use k8s_openapi::api::core::v1::Pod;
    use kube::core::{DeserializeGuard, PartialObjectMeta};
    assert!(looks_at_no_value::<Pod>() && looks_at_no_value::<PartialObjectMeta<Pod>>());
    assert!(looks_at_no_value::<DynamicObject>());
    assert!(!looks_at_no_value::<DeserializeGuard<Pod>>() && !looks_at_no_value::<Stored>());
}
