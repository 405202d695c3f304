//! Faults, and what must hold after each: every copy equals a fresh list, and no delete is lost.
//!
//! Run with `--nocapture` to see what the status showed and how long each mending took.

mod cleartext;
mod credentials;
mod custom;
mod network;
mod scene;
mod soak;
mod storage;
mod streaming;
mod witness;
