//! The in-memory half of `kube-informer`: keys, the table of entries, the store around it, and the queues.
//!
//! This crate is internal. It has no stable API, and `kube-informer` pins its exact version. It knows no
//! network, and of Kubernetes' types only the metadata.

mod event;
mod key;
mod panic;
mod queue;
mod store;
mod table;
mod turn;

pub use event::{Delta, DeltaKind, Event, Gone};
pub use key::{AsKey, Key, KeyMap, KeyRef, shrink};
pub use panic::catch_panic;
pub use queue::{DeltaFifo, Deltas, FifoOptions};
pub use queue::{Hold, Ways, Work, WorkQueue, WorkQueueBuilder, discard_old_work};
pub use store::{
    Awaited, ChangeStream, Changes, Closed, Index, MergeClock, Origin, Store, Subscriber, Writer,
};
pub use table::{Body, Change, Fingerprint, Head, Packed, head_of};
pub use table::{Lookup, LookupError, SetAside, Table, Unreadable};
pub use turn::{give_way, in_turns, set_turn_length};
