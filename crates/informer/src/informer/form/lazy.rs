//! Objects kept compressed, and given out as handles that decode nothing until they are asked to.

use std::marker::PhantomData;
use std::sync::Arc;

use kube::Resource;
use kube_informer_wire::{HeadBytes, Object, Packer};
use serde::de::DeserializeOwned;

use super::check::{Check, is_dynamic};
use super::{Arrival, Form, Taken};
use crate::key::Key;
use crate::lazy::{Lazy, Stored};
use crate::reflector::{ReadError, Reader};
use crate::table::{Body, Packed, Purpose};

pub(super) struct LazyForm<K> {
    check: Check,
    packer: Packer,
    kind: PhantomData<fn() -> K>,
}

impl<K: 'static> LazyForm<K> {
    pub(super) fn new(reader: Reader) -> Self {
        Self { check: Check::of::<K>(&reader.decoder), packer: Packer::default(), kind: PhantomData }
    }
}

impl<K: Resource + DeserializeOwned + 'static> Form<Lazy<K>> for LazyForm<K> {
    /// A `DynamicObject` with a field that the table lacks has no precedent, fails to decode, and so brings JSON.
    fn reads_protobuf(&self) -> bool {
        let decoder = &self.check.decoder;
        decoder.reads_protobuf::<K>() || (is_dynamic::<K>() && decoder.is_built_in())
    }

    fn take(&self, bytes: &Object<'_>, _: Arrival) -> Result<Taken<Lazy<K>>, ReadError> {
        let (plain, _) = self.check.run::<K>(bytes, false)?;
        let stored = Stored(self.packer.pack(&bytes.meta, &plain));
        Ok((Body::Packed(Arc::new(stored)), Some(Arc::new(Lazy::of_plain(plain)))))
    }
}

impl<K> Packed<Lazy<K>> for Stored {
    fn decode(self: Arc<Self>, _: &Key, _: Purpose) -> Result<Arc<Lazy<K>>, Arc<str>> {
        Ok(Arc::new(Lazy::of_stored(self)))
    }

    fn head(&self) -> HeadBytes {
        self.0.head()
    }

    fn family(&self) -> usize {
        self.0.family()
    }
}
