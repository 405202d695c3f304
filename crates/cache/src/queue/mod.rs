//! The two queues that users hold: one with every delta of each key, and one with keys alone.

mod delta_fifo;
mod work_queue;

pub use delta_fifo::{DeltaFifo, Deltas, FifoOptions};
pub use work_queue::{Hold, Ways, Work, WorkQueue, WorkQueueBuilder, discard_old_work};
