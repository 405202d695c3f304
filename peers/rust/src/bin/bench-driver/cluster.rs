//! A real control plane with the benchmark's objects in it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::{StreamExt, TryStreamExt, stream};
use http::{Method, StatusCode};
use http_body_util::BodyExt;
use kube::Client;
use kube_informer_testkit::Server;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use super::apps;
use super::generator::{Generator, Summary, Workload};

const WRITERS: usize = 8;

/// What `cargo xtask bench` has found.
#[derive(clap::Args)]
pub(super) struct Assets {
    #[arg(long, hide = true)]
    api_server: PathBuf,
    #[arg(long, hide = true)]
    etcd: PathBuf,
}

pub(super) struct Cluster {
    pub(super) server: Server,
    generator: Generator,
    /// The Pods as they are now.
    pub(super) summary: Summary,
    pub(super) runtime: Runtime,
    // After the generator, whose etcd writes there.
    _data: TempDir,
}

impl Cluster {
    pub(super) fn start(assets: &Assets, workload: Workload) -> Result<Self> {
        eprintln!("Loading {} Pods", workload.pods);
        let (runtime, data) = (Runtime::new()?, TempDir::with_prefix("bench-")?);
        let arguments = [
            "store".as_ref(),
            "-etcd".as_ref(),
            assets.etcd.as_os_str(),
            "-out".as_ref(),
            data.path().as_os_str(),
        ];
        let (mut generator, greeting) = Generator::start(workload, &arguments)?;
        // A garbage collector would watch every Pod, at the server's cost.
        let builder =
            Server::builder().real(true).garbage_collection(false).programs(&assets.api_server, &assets.etcd);
        let etcd = format!("--etcd-servers-overrides=/pods#{0},apps/replicasets#{0}", greeting.url);
        let server = runtime.block_on(builder.flag(etcd).start())?;
        let summary = generator.ask("describe")?;
        let mut cluster = Self { server, generator, summary, runtime, _data: data };
        let namespace = |number: usize| {
            let metadata = json!({"name": greeting.namespaces[number], "labels": {"holds": "pods"}});
            ("/api/v1/namespaces".into(), json!({"metadata": metadata}))
        };
        cluster.create(greeting.namespaces.len(), namespace)?;
        cluster.await_cache("/apis/apps/v1/replicasets", 0)?;
        cluster.command("describe")?;
        Ok(cluster)
    }

    pub(super) fn kubeconfig(&self) -> &Path {
        self.server.kubeconfig()
    }

    /// The seconds that the API server has used, by its own metrics.
    pub(super) fn server_cpu(&self) -> Result<f64> {
        let request = http::Request::get("/metrics").body(Vec::new())?;
        let page = self.runtime.block_on(async { self.server.client().request_text(request).await })?;
        let line = page.lines().find_map(|line| line.strip_prefix("process_cpu_seconds_total "));
        Ok(line.context("the server does not report its CPU")?.parse()?)
    }

    /// Restarts the server with the feature gate for shards, if its version has that.
    pub(super) fn cut_shards(&mut self) -> Result<bool> {
        let version = self.runtime.block_on(async { self.server.client().apiserver_version().await })?;
        let has_gate = version.git_version.as_str() >= "v1.36";
        if has_gate {
            self.runtime.block_on(self.server.set_server_side_sharding(true))?;
            self.command("describe")?;
        }
        Ok(has_gate)
    }

    /// Has the generator `update` or `replace` the Pods, and waits until the API server knows.
    pub(super) fn command(&mut self, command: &str) -> Result<Summary> {
        self.summary = self.generator.ask(command)?;
        self.await_cache("/api/v1/pods", self.summary.version)?;
        Ok(self.summary)
    }

    /// Gives their number.
    pub(super) fn load_apps(&self) -> Result<usize> {
        let count = self.summary.pods / 2;
        eprintln!("Loading {count} custom resources");
        self.runtime.block_on(self.server.install_crd(&serde_json::from_value(apps::definition())?))?;
        self.create(apps::NAMESPACES, |number| {
            ("/api/v1/namespaces".into(), json!({"metadata": {"name": format!("ns-{number}")}}))
        })?;
        self.create(count, |number| {
            let app = apps::app(number);
            let namespace = app["metadata"]["namespace"].as_str().unwrap_or_default();
            (format!("/apis/bench.example.com/v1/namespaces/{namespace}/apps?fieldManager=deployer"), app)
        })?;
        self.await_cache("/apis/bench.example.com/v1/apps", 0)?;
        Ok(count)
    }

    /// No contender should be the one that waits for the server to fill its cache.
    fn await_cache(&self, collection: &str, version: u64) -> Result<()> {
        let path = format!("{collection}?resourceVersion={version}&labelSelector=none");
        self.runtime.block_on(async { send(&self.server.client(), Method::GET, &path, &Value::Null).await })
    }

    fn create(&self, count: usize, path_and_object: impl Fn(usize) -> (String, Value)) -> Result<()> {
        self.runtime.block_on(async {
            let client = &self.server.client();
            let requests = stream::iter((0..count).map(path_and_object))
                .map(|(path, object)| async move { send(client, Method::POST, &path, &object).await });
            requests.buffer_unordered(WRITERS).try_collect().await
        })
    }
}

async fn send(client: &Client, method: Method, path: &str, body: &Value) -> Result<()> {
    for attempt in 0..120 {
        let request =
            http::Request::builder().method(&method).uri(path).header("content-type", "application/json");
        let request = request.header("accept", "application/vnd.kubernetes.protobuf, application/json");
        let response = client.send(request.body(body.to_string().into_bytes().into())?).await?;
        let (code, answer) = (response.status(), response.collect().await?.to_bytes());
        match code {
            _ if code.is_success() => return Ok(()),
            // On a busy machine a write can time out, and yet have happened.
            StatusCode::CONFLICT if method == Method::POST && attempt > 0 => return Ok(()),
            _ if code == StatusCode::TOO_MANY_REQUESTS || code.is_server_error() => {
                tokio::time::sleep(Duration::from_secs(1)).await
            }
            _ => bail!(
                "{method} {path}: {code}: {}",
                kube_informer_wire::ApiStatus::parse(&answer).unwrap_or_default().message
            ),
        }
    }
    bail!("{method} {path}: the server stays busy")
}
