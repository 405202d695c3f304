//! The shared wiring: Reflectors feed a store, and the store feeds any number of subscribers.

mod builder;
mod informer;
#[path = "../scope/namespaces.rs"]
mod namespaces;
mod origin;
mod packing;
#[path = "../cluster/registry.rs"]
mod registry;
mod running;
#[path = "../scope/shard.rs"]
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
