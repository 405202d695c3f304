//! `peers/go/pods`, which makes the Pods and knows what every store must hold.

use std::ffi::OsStr;
use std::io::Write;
use std::process::Command;

use anyhow::Result;
use serde::Deserialize;
use serde_json::json;
use tempfile::NamedTempFile;

use super::contender::{Process, program};
use super::plan::Workload;

/// `summary.go` explains the fields.
#[derive(Clone, Copy, Deserialize)]
pub(super) struct Summary {
    pub(super) pods: usize,
    pub(super) digest: u32,
    pub(super) written: usize,
    pub(super) version: u64,
}

#[derive(Deserialize)]
pub(super) struct Greeting {
    pub(super) url: String,
    pub(super) namespaces: Vec<String>,
}

pub(super) struct Generator(Process);

impl Generator {
    pub(super) fn start(workload: Workload, arguments: &[&OsStr]) -> Result<(Self, Greeting)> {
        let mut command = Command::new(program("pods")?);
        command
            .args(arguments)
            .args([format!("-pods={}", workload.pods), format!("-seed={}", workload.seed)]);
        let process = Process::start("the generator of Pods".into(), &mut command)?;
        let greeting = process.hear()?;
        Ok((Self(process), greeting))
    }

    /// One that serves its Pods itself, and a kubeconfig for it.
    pub(super) fn replay(workload: Workload, hold: bool) -> Result<(Self, NamedTempFile)> {
        let (generator, greeting) =
            Self::start(workload, &["replay".as_ref(), format!("-hold={hold}").as_ref()])?;
        let mut kubeconfig = NamedTempFile::new()?;
        let config = json!({
            "current-context": "replay",
            "contexts": [{"name": "replay", "context": {"cluster": "replay"}}],
            "clusters": [{"name": "replay", "cluster": {"server": greeting.url}}],
        });
        write!(kubeconfig, "{config}")?;
        Ok((generator, kubeconfig))
    }

    pub(super) fn ask(&mut self, command: &str) -> Result<Summary> {
        self.0.tell(command)?;
        self.0.hear()
    }
}
