//! The shared wiring: Reflectors feed a store, and the store feeds any number of subscribers.

mod builder;
mod informer;
mod namespaces;
mod origin;
mod packing;
mod registry;
mod running;
mod shard;
mod sink;
mod snapshot;
mod subscription;

pub use builder::InformerBuilder;
pub use informer::Informer;
pub use namespaces::NamespaceSet;
pub(crate) use origin::Origin;
pub(crate) use registry::Registry;
pub(crate) use shard::Shard;
#[cfg(test)]
pub(crate) use sink::{Keeping, StoreSink};
pub use snapshot::Snapshot;
pub use subscription::Subscription;
