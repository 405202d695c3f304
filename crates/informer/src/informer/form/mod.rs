//! The forms in which an informer keeps its objects.

mod check;
mod decoded_set;
mod heads;
mod lazy;
mod standard;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use futures::future::BoxFuture;
use kube::Resource;
use kube::core::PartialObjectMeta;
use kube_informer_wire::Object;
use serde::de::DeserializeOwned;

pub(crate) use self::decoded_set::Budget;
use self::heads::HeadsForm;
use self::lazy::LazyForm;
use self::standard::StandardForm;
use crate::health::Health;
use crate::lazy::Lazy;
use crate::panic::catch_panic;
use crate::reflector::{ReadError, Reader, Transform};
use crate::store::Store;
use crate::table::Body;

/// How an object has come.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Arrival {
    Listed,
    /// As a change, which somebody is about to read.
    Watched,
    /// As the answer to a write. It is read at once, and not stored.
    Answered,
}

/// A body, and its object if that has been made on the way, which saves the indexes a decode.
pub(super) type Taken<K> = (Body<K>, Option<Arc<K>>);

/// From an object's bytes to what the store keeps. All the watches of an informer share one.
pub(crate) trait Form<K>: Send + Sync {
    /// Whether to ask the server for protobuf.
    fn reads_protobuf(&self) -> bool;
    fn take(&self, bytes: &Object<'_>, arrival: Arrival) -> Result<Taken<K>, ReadError>;
    /// The work that it needs done for as long as the informer runs.
    fn upkeep(&self) -> BoxFuture<'static, ()> {
        Box::pin(async {})
    }
}

type MakeForm<K> = fn(Storage<K>, Reader, &Arc<Store<K>>, &Arc<Health>) -> Box<dyn Form<K>>;

/// The form that the user has chosen.
pub(crate) struct Storage<K> {
    pub(super) transform: Option<Transform<K>>,
    /// `None` is the default.
    pub(crate) budget: Option<Budget>,
    /// Chosen where it is known that the type can be decoded, which `Lazy` itself cannot.
    make: MakeForm<K>,
}

impl<K: Resource + DeserializeOwned + Send + Sync + 'static> Storage<K> {
    pub(crate) fn standard() -> Self {
        Self::made_by(|Storage { transform, budget, .. }, reader, store, health| {
            // A transform or a slim struct leaves fields out on purpose, perhaps a Secret's, and the bytes would have them.
            let is_slim = reader.decoder.is_built_in() && !check::is_whole::<K>();
            if transform.is_some() || (is_slim && budget.is_none()) {
                return Box::new(DecodedForm { reader, transform });
            }
            Box::new(StandardForm::new(budget.unwrap_or(Budget::DEFAULT), reader, store, health))
        })
    }

    pub(crate) fn lazy() -> Storage<Lazy<K>> {
        Storage::made_by(|_, reader, _, _| Box::new(LazyForm::new(reader)))
    }

    pub(super) fn heads() -> Storage<PartialObjectMeta<K>> {
        Storage::made_by(|_, reader, _, _| Box::new(HeadsForm(reader)))
    }
}

impl<K> Clone for Storage<K> {
    fn clone(&self) -> Self {
        Self { transform: self.transform.clone(), ..*self }
    }
}

impl<K> Storage<K> {
    fn made_by(make: MakeForm<K>) -> Self {
        Self { transform: None, budget: None, make }
    }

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

    fn take(&self, bytes: &Object<'_>, _: Arrival) -> Result<Taken<K>, ReadError> {
        let mut object: K = self.reader.decode(bytes)?;
        if let Some(transform) = &self.transform {
            catch_panic(|| transform(&mut object))
                .map_err(|message| ReadError::panicked("the transform", &message))?;
        }
        Ok(decoded(object))
    }
}

fn decoded<K>(object: K) -> Taken<K> {
    let object = Arc::new(object);
    (Body::Decoded(object.clone()), Some(object))
}
