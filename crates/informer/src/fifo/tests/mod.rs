//! The DeltaFIFO without a network.

mod locks;
mod properties;
mod rules;

use crate::{DeltaFifo, Indexer, Key};

/// A queue of numbers, with its known objects.
fn fifo(limit: usize, key: fn(u32) -> Key) -> (DeltaFifo<u32>, Indexer<u32>) {
    let store = Indexer::new();
    let fifo = DeltaFifo::builder_keyed_by(move |object| key(*object));
    (fifo.known_objects(&store).limit(limit).build(), store)
}
