//! The built command, run as a user or a script would run it.

mod blame;
mod changes;
mod connecting;
mod errors;
mod every_kind;
mod harness;
mod incident;
mod kubeconfig;
mod lab;
mod limits;
mod manners;
mod moments;
mod real;
mod replay;
mod secrets;
mod serve;
mod shard;
mod state;
mod watch;
