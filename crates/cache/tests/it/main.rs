//! The queues and the store, without a network.

mod delta_fifo;
mod fifo_properties;
mod store;
