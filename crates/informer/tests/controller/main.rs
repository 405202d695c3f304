//! Controllers against the embedded server, and against the real one where that makes a difference.

mod certainty;
mod election;
mod examples;
mod lifecycle;
mod outages;
mod sources;
mod support;
mod writes;
