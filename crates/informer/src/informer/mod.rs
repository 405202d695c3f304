//! The shared wiring: Reflectors feed a store, and the store feeds any number of subscribers.

mod builder;
mod form;
mod handle;
mod running;
mod sink;
mod snapshot;
mod subscription;

pub use builder::InformerBuilder;
pub use handle::Informer;
pub(crate) use running::{LOOKUP_INTERVAL, Running};
pub use snapshot::Snapshot;
pub use subscription::Subscription;
#[cfg(test)]
pub(crate) use {form::Storage, sink::Intake};
