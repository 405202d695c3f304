//! The built command, run as a user or a script would run it.

mod blame;
mod changes;
mod connecting;
mod departures;
mod errors;
mod every_kind;
mod gaps;
mod harness;
mod html;
mod incident;
mod kubeconfig;
mod lab;
mod limits;
mod moments;
mod real;
mod recorder;
mod replay;
mod secrets;
mod serve;
mod shard;
mod shell;
mod state;
mod story;
mod sweep;
mod watch;
