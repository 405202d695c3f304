//! The in-memory half of `kube-informer`: keys, deltas, the queues, the store and its indexes.
//!
//! This crate is internal. It has no stable API, and `kube-informer` pins its exact version. It knows
//! neither the network nor Kubernetes' types: keys and uids arrive as values.

#[path = "event/delta.rs"]
mod delta;
#[path = "queue/delta_fifo.rs"]
mod delta_fifo;
mod event;
#[path = "store/writer.rs"]
mod feed;
#[path = "store/index.rs"]
mod index;
#[path = "table/entry.rs"]
mod item;
mod key;
#[path = "key/queue.rs"]
mod key_queue;
mod panic;
#[path = "table/rows.rs"]
mod rows;
#[path = "key/shared_map.rs"]
mod shared_map;
mod store;
#[path = "store/backlog.rs"]
mod subscriber;
#[path = "table/mod.rs"]
mod tables;
#[path = "queue/work_queue/mod.rs"]
mod work_queue;

pub use delta::{Delta, DeltaKind, Gone};
pub use delta_fifo::{DeltaFifo, Deltas, FifoOptions};
pub use event::Event;
pub use feed::{Feed, Reading, Version};
pub use index::Index;
pub use item::{Item, Labels, Unpack};
pub use key::{AsKey, Key, KeyMap, KeyRef};
pub use panic::catch_panic;
pub use store::Store;
pub use subscriber::Subscriber;
pub use tables::{Lookup, LookupError, Tables};
pub use work_queue::{Hold, Work, WorkQueue, WorkQueueBuilder, discard_old_work};
