//! The sweep's tests. They run on a real control plane with `KUBE_TESTKIT=real`.

mod app;
mod bugs;
mod cases;
mod public;
mod reports;
mod rules;
mod step_files;
mod workloads;
