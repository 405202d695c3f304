//! The built command, run as a user or a script would run it.

mod connecting;
mod errors;
mod harness;
mod kubeconfig;
mod lab;
mod limits;
mod manners;
mod real;
mod replay;
mod secrets;
mod serve;
mod state;
mod watch;
