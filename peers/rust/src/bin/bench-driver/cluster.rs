//! A real control plane with the benchmark's Pods in it.

use std::path::Path;

use anyhow::{Context, Result};
use http::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::control_plane::{Assets, ControlPlane};
use super::generator::{Generator, Summary};
use super::plan::Workload;

pub(super) struct Cluster {
    pub(super) plane: ControlPlane,
    generator: Generator,
    /// The Pods as they are now.
    pub(super) summary: Summary,
    // After the generator, whose etcd writes there.
    _data: TempDir,
}

impl Cluster {
    /// The flags are the API server's.
    pub(super) fn start(assets: &Assets, workload: Workload, flags: &[&str]) -> Result<Self> {
        eprintln!("Loading {} Pods", workload.pods);
        let data = TempDir::with_prefix("bench-")?;
        let arguments = [
            "store".as_ref(),
            "-etcd".as_ref(),
            assets.etcd.as_os_str(),
            "-out".as_ref(),
            data.path().as_os_str(),
        ];
        let (mut generator, greeting) = Generator::start(workload, &arguments)?;
        let mut flags = Vec::from_iter(flags.iter().map(|flag| flag.to_string()));
        flags.push(format!("--etcd-servers-overrides=/pods#{}", greeting.url));
        let plane = ControlPlane::start(assets, &flags)?;
        let namespace = |name| {
            ("/api/v1/namespaces".into(), json!({"metadata": {"name": name, "labels": {"holds": "pods"}}}))
        };
        plane.send_all(Method::POST, greeting.namespaces.iter().map(namespace))?;
        let summary = generator.ask("describe")?;
        plane.await_cache("/api/v1/pods", summary.version)?;
        Ok(Self { plane, generator, summary, _data: data })
    }

    pub(super) fn kubeconfig(&self) -> &Path {
        self.plane.server.kubeconfig()
    }

    /// The seconds that the API server has used, by its own metrics.
    pub(super) fn server_cpu(&self) -> Result<f64> {
        let page = self.plane.text(Method::GET, "/metrics", &Value::Null)?;
        let line = page.lines().find_map(|line| line.strip_prefix("process_cpu_seconds_total "));
        Ok(line.context("the server does not report its CPU")?.parse()?)
    }

    /// Restarts the server with the feature gate for shards, if its version has that.
    pub(super) fn cut_shards(&mut self) -> Result<bool> {
        let ControlPlane { server, runtime } = &self.plane;
        let version = runtime.block_on(async { server.client().apiserver_version().await })?;
        let has_gate = version.git_version.as_str() >= "v1.36";
        if has_gate {
            runtime.block_on(server.set_server_side_sharding(true))?;
            self.command("describe")?;
        }
        Ok(has_gate)
    }

    /// Has the generator `update`, `trickle` or `replace` the Pods, and waits until the API server knows.
    pub(super) fn command(&mut self, command: &str) -> Result<Summary> {
        self.summary = self.generator.ask(command)?;
        self.plane.await_cache("/api/v1/pods", self.summary.version)?;
        Ok(self.summary)
    }
}
