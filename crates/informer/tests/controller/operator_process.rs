//! An operator in a process of its own, for tests of what belongs to a process: its limits, logs and metrics.
//!
//! The process is this test program again. It runs the same test, which finds that it is to be the operator.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::support::{Process, until};

const VARIABLE: &str = "OPERATOR_PROCESS";

/// In the operator's process, what the test has given it. All that the library logs then goes to standard output.
pub(crate) fn orders() -> Option<Value> {
    let orders = serde_json::from_str(&std::env::var(VARIABLE).ok()?).unwrap();
    let ours = Targets::new().with_target("kube_informer", LevelFilter::TRACE);
    tracing_subscriber::registry().with(ours).with(tracing_subscriber::fmt::layer().with_ansi(false)).init();
    Some(orders)
}

pub(crate) struct OperatorProcess {
    child: Process,
    folder: TempDir,
    /// Where its manager serves, which it must do on `127.0.0.1:0`.
    pub(crate) address: String,
}

impl OperatorProcess {
    /// Call it on the test's own thread, which has the test's name.
    pub(crate) async fn start(orders: Value, most_files: usize) -> Self {
        let (folder, thread) = (tempfile::tempdir().unwrap(), std::thread::current());
        let file = |name: &str| File::create(folder.path().join(name)).unwrap();
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!(r#"ulimit -n {most_files} && exec "$@""#), "sh"]);
        shell.arg(std::env::current_exe().unwrap());
        shell.args(["--exact", thread.name().unwrap(), "--include-ignored", "--nocapture"]);
        shell.env(VARIABLE, orders.to_string()).current_dir(folder.path());
        let child = shell.stdin(Stdio::null()).stdout(file("log")).stderr(file("stderr")).spawn().unwrap();
        let mut process = Self { child: Process(child), folder, address: String::new() };
        let address = |process: &Self| {
            Some(process.read("log").split_once("serving on http://")?.1.split_once('\n')?.0.to_owned())
        };
        until(async || {
            assert!(process.child.0.try_wait().unwrap().is_none(), "{}", process.read("stderr"));
            address(&process).is_some()
        })
        .await;
        process.address = address(&process).unwrap();
        process
    }

    /// In its current folder, which also has its `log` and its `stderr`.
    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap()).into_owned()
    }
}
