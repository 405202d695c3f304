//! client-go's classic wiring: a Reflector feeds a DeltaFIFO, and the user's loop feeds an Indexer.

mod builder;
mod deltas;
mod indexer;
mod keyed;
mod packed_object;
mod queue;
mod reflector;
mod sink;
#[cfg(test)]
mod tests;

pub use builder::DeltaFifoBuilder;
pub use deltas::Deltas;
pub use indexer::Indexer;
pub use keyed::Keyed;
pub use packed_object::PackedObject;
pub use queue::DeltaFifo;
pub use reflector::{Reflector, ReflectorBuilder};
#[cfg(test)]
pub(crate) use sink::FifoSink;
