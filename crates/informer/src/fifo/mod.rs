//! client-go's classic wiring: a Reflector feeds a DeltaFIFO, and the user's loop feeds an Indexer.

pub(crate) mod deltas;
mod queue;

mod indexer;
mod packed_object;
mod reflector;
mod sink;

pub use deltas::Deltas;
pub use queue::{DeltaFifo, DeltaFifoBuilder, Keyed};
pub use indexer::Indexer;
pub use packed_object::PackedObject;
pub use reflector::{Reflector, ReflectorBuilder};
#[cfg(test)]
pub(crate) use sink::FifoSink;
