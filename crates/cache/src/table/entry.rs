//! A stored object, decoded or packed.

use std::collections::BTreeMap;
use std::sync::Arc;

/// An object's labels.
pub type Labels = BTreeMap<String, String>;

/// An object that is kept in a smaller form and decoded when it is read.
pub trait Unpack<K>: Send + Sync {
    /// The object.
    fn unpack(&self) -> Arc<K>;
    /// Its labels, without decoding it.
    fn labels(&self) -> &Labels;
}

/// What a store holds for a key.
pub enum Item<K> {
    /// The object itself.
    Whole(Arc<K>),
    /// The means to make it.
    Packed(Arc<dyn Unpack<K>>),
}

impl<K> Item<K> {
    /// The object. This may decode it, so call it outside any lock that readers take.
    pub fn into_object(self) -> Arc<K> {
        match self {
            Self::Whole(object) => object,
            Self::Packed(packed) => packed.unpack(),
        }
    }
}

impl<K> Clone for Item<K> {
    fn clone(&self) -> Self {
        match self {
            Self::Whole(object) => Self::Whole(object.clone()),
            Self::Packed(packed) => Self::Packed(packed.clone()),
        }
    }
}
