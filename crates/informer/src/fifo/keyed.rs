//! The types whose key and identity a DeltaFIFO knows without being told.

use kube::Resource;

use crate::key::Key;

/// An object that knows its [`Key`]: any `kube::Resource`, and [`PackedObject`](crate::PackedObject).
///
/// The trait is sealed.
pub trait Keyed: sealed::Identified {
    /// `namespace/name`, or `name`.
    fn key(&self) -> Key;
}

pub(super) mod sealed {
    pub trait Identified {
        /// The namespace and the uid, where the object has them.
        fn identity(&self) -> (Option<&str>, Option<&str>);
    }
}

impl<K: Resource> Keyed for K {
    fn key(&self) -> Key {
        Key::new(self.meta().namespace.as_deref(), self.meta().name.as_deref().unwrap_or_default())
    }
}

impl<K: Resource> sealed::Identified for K {
    fn identity(&self) -> (Option<&str>, Option<&str>) {
        (self.meta().namespace.as_deref(), self.meta().uid.as_deref())
    }
}
