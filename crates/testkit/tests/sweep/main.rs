//! The sweep's tests. They run on a real control plane with `KUBE_TESTKIT=real`.

mod app;
mod bugs;
mod public;
mod rules;
mod workloads;
