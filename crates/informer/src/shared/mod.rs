//! The shared wiring: Reflectors feed a store, and the store feeds any number of subscribers.

mod builder;
mod informer;
mod packing;
mod running;
mod sink;
mod snapshot;
mod subscription;

pub use builder::InformerBuilder;
pub use informer::Informer;
pub(crate) use running::Running;
#[cfg(test)]
pub(crate) use sink::{Intake, Storage};
pub use snapshot::Snapshot;
pub use subscription::Subscription;
