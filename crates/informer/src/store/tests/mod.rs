//! The queues and the store, without a network.

mod delta_fifo;
mod fifo_properties;
mod merging;
mod packed;
mod store;
mod support;
mod waiters;
