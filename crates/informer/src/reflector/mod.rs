//! List, then watch. Both wirings run this, and differ only in their [`Sink`].

mod backoff;
mod driver;
mod engine;
#[path = "../transport/error.rs"]
mod fault;
mod machine;
mod report;
mod request;
#[cfg(test)]
mod simulation;
mod sink;
pub(crate) mod version;

pub(crate) use driver::{Controls, Watch};
pub(crate) use engine::News;
pub(crate) use fault::Fault;
pub(crate) use machine::RelistCause;
pub(crate) use request::Collection;
pub(crate) use sink::{Refusal, Sink, Staged, decode, decoder_for};
