//! The testkit's tests. Those under `protocol` run against both servers, so that the embedded one cannot drift.

mod control_plane;
mod differential;
mod embedded;
mod kubectl;
mod protocol;
mod proxy;
mod relay;
mod support;
