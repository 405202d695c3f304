//! From a change to a reconcile, and from its writes back to the next.
//!
//! ```text
//! informers ─changes─► sources ─wake─► keys ─next─► dispatcher ─► worker ─► reconcile(context)
//!     ▲                                  ▲────── finish, release ───┤
//!     └───────────── resolve a key; wait for its writes ────────────┘
//! ```
//!
//! `keys` has the rules of a key's life, and does no I/O. The rest sees an informer only through
//! [`Cache`](crate::informer::Cache) and the methods beside it.

mod action;
mod builder;
mod context;
mod dispatcher;
mod handle;
mod json_patch;
mod keys;
mod leavers;
mod metrics;
mod once;
mod report;
mod runnable;
mod runner;
mod shards;
mod sources;
mod trace;
mod worker;

pub use self::action::{Action, ReconcileError, Terminal};
pub use self::builder::Controller;
pub use self::context::{Context, Phase};
pub(crate) use self::handle::Handle;
pub use self::once::reconcile_once;
pub(crate) use self::runnable::{Environment, Runnable};
pub use self::runner::{Runner, Subject};
pub use self::sources::Source;
