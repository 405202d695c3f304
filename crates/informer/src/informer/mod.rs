//! The shared wiring: Reflectors feed a store, and the store feeds any number of subscribers.

mod applied;
mod builder;
mod cache;
mod catch_up;
mod children;
mod form;
mod handle;
mod own_write;
mod running;
mod sink;
mod snapshot;
mod strict_reads;
mod subscription;

pub(crate) use applied::{Applied, RECEIPT, Receipt, Writer, hash};
pub use builder::InformerBuilder;
pub(crate) use cache::{Cache, Cached};
pub(crate) use children::Child;
pub(crate) use form::Budget;
pub use handle::Informer;
pub(crate) use own_write::{OwnWrite, Sighting, WriteKind};
pub(crate) use running::LOOKUP_INTERVAL;
pub use snapshot::Snapshot;
pub(crate) use strict_reads::{READ_TIMEOUT, unreadable};
pub use subscription::Subscription;
#[cfg(test)]
pub(crate) use {applied::AppliedReader, form::Storage, sink::Intake};
