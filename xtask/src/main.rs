//! Development tasks: `cargo xtask --help`.

mod api_server;
mod assets;
mod bench;
mod conformance;
mod connecting;
mod costs;
mod e2e;
mod features;
mod outside;
mod schema;
mod soak;
mod workspace;

use std::env;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use clap::Parser;

/// Kubernetes 1.38 needs it, and the go command fetches it. `peers/schema/go.mod` and `.ci/run` name the same.
const NEW_GO: &str = "go1.27.3";

/// Development tasks.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Check each feature set, and each library by itself
    Features,
    /// Compare our DeltaFIFO and Indexer with client-go's on seeded operation sequences
    Conformance(conformance::Args),
    /// Run the tests that need a real etcd and kube-apiserver
    E2e(e2e::Args),
    /// Run churn and faults against a real server for minutes
    Soak(soak::Args),
    /// Measure kube-informer against controller-runtime, client-go and kube-rs
    Bench(bench::Args),
    /// Check that no cost grows faster than its job
    Costs(costs::Args),
    /// Regenerate the tables of protobuf fields and of list keys from k8s.io/api
    Schema(schema::Args),
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Features => features::run(),
        Task::Conformance(args) => conformance::run(&args),
        Task::E2e(args) => e2e::run(&args),
        Task::Soak(args) => soak::run(&args),
        Task::Bench(args) => bench::run(&args),
        Task::Costs(args) => costs::run(&args),
        Task::Schema(args) => schema::run(&args),
    }
}

/// The repository's top folder.
fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is a folder of the repository")
}

/// The cargo that runs this task, in the top folder.
fn cargo() -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.current_dir(root());
    // Build scripts watch these, so inheriting xtask's own would rebuild what plain `cargo` has just built.
    for (name, _) in env::vars_os() {
        if name
            .to_str()
            .is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
        {
            command.env_remove(name);
        }
    }
    command
}

/// Runs a command, which must succeed.
fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().display().to_string();
    let status = command.status().with_context(|| format!("cannot run {program}"))?;
    ensure!(status.success(), "{program} failed: {status}");
    Ok(())
}

/// Runs a command, which must succeed, and gives its standard output.
fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.stdin(Stdio::null()).output().with_context(|| format!("cannot run {program}"))?;
    ensure!(output.status.success(), "{program} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
