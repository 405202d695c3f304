//! The forms in which an informer keeps its objects: decoded, packed or lazy.

mod lazy;
mod packed;

use std::sync::Arc;

use kube::Resource;
use kube_informer_wire::Object;
use serde::de::DeserializeOwned;

use self::lazy::LazyForm;
use self::packed::PackedForm;
use crate::health::Health;
use crate::lazy::Lazy;
use crate::panic::catch_panic;
use crate::reflector::{ReadError, Reader, Transform};
use crate::store::Store;
use crate::table::Body;

/// From an object's bytes to what the store keeps. All the watches of an informer share one.
pub(crate) trait Form<K>: Send + Sync {
    /// Whether to ask the server for protobuf.
    fn reads_protobuf(&self) -> bool;
    /// Its body, and the object for the indexes. A `live` one is a change, and no item of a list.
    fn body(&self, bytes: &Object<'_>, live: bool) -> Result<(Body<K>, Arc<K>), ReadError>;
}

type MakeForm<K> = fn(Storage<K>, Reader, &Arc<Store<K>>, &Arc<Health>) -> Box<dyn Form<K>>;

/// The form that the user has chosen.
pub(crate) struct Storage<K> {
    pub(super) transform: Option<Transform<K>>,
    /// Set if the store is packed.
    pub(crate) decoded_objects: Option<usize>,
    /// Chosen where it is known that the type can be decoded, which `Lazy` itself cannot.
    make: MakeForm<K>,
}

impl<K: Resource + DeserializeOwned + Send + Sync + 'static> Storage<K> {
    pub(crate) fn decoded() -> Self {
        let make: MakeForm<K> = |storage, reader, store, health| match storage.decoded_objects {
            Some(capacity) => Box::new(PackedForm::new(capacity, reader, store, health)),
            None => Box::new(DecodedForm { reader, transform: storage.transform }),
        };
        Self { transform: None, decoded_objects: None, make }
    }

    pub(crate) fn lazy() -> Storage<Lazy<K>> {
        let make: MakeForm<Lazy<K>> = |_, reader, _, _| Box::new(LazyForm::new(reader));
        Storage { transform: None, decoded_objects: None, make }
    }
}

impl<K> Clone for Storage<K> {
    fn clone(&self) -> Self {
        Self { transform: self.transform.clone(), ..*self }
    }
}

impl<K> Storage<K> {
    pub(super) fn form(
        self,
        reader: Reader,
        store: &Arc<Store<K>>,
        health: &Arc<Health>,
    ) -> Box<dyn Form<K>> {
        (self.make)(self, reader, store, health)
    }
}

struct DecodedForm<K> {
    reader: Reader,
    transform: Option<Transform<K>>,
}

impl<K: DeserializeOwned> Form<K> for DecodedForm<K> {
    fn reads_protobuf(&self) -> bool {
        self.reader.decoder.reads_protobuf::<K>()
    }

    fn body(&self, bytes: &Object<'_>, _: bool) -> Result<(Body<K>, Arc<K>), ReadError> {
        let mut object: K = self.reader.decode(bytes)?;
        if let Some(transform) = &self.transform {
            catch_panic(|| transform(&mut object))
                .map_err(|message| ReadError::panicked("the transform", &message))?;
        }
        let object = Arc::new(object);
        Ok((Body::Decoded(object.clone()), object))
    }
}
