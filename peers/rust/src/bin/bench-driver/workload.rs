//! A real control plane with the benchmark's objects in it.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::{Result, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use http::{Method, StatusCode};
use http_body_util::BodyExt;
use kube::Client;
use kube_informer_testkit::Server;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::objects::{self, DEPLOYMENTS, NAMESPACES};

pub(super) const PODS: usize = 20_000;
pub(super) const APPS: usize = 10_000;
pub(super) const UPDATES: usize = 5_000;
/// Change it with the objects, so that no run finds the old ones.
const DATA_FOLDER: &str = "bench-data-1";
const WRITERS: usize = 8;

pub(super) struct Cluster {
    pub(super) server: Server,
    _data: TempDir,
}

/// What `cargo xtask bench` has found.
#[derive(clap::Args)]
pub(super) struct Assets {
    #[arg(long, hide = true)]
    api_server: PathBuf,
    #[arg(long, hide = true)]
    etcd: PathBuf,
    #[arg(long, hide = true)]
    cache: PathBuf,
}

impl Assets {
    async fn start_in(&self, folder: &Path) -> Result<Server> {
        Ok(Server::builder()
            .real(true)
            .programs(&self.api_server, &self.etcd)
            .data_dir(folder)
            .start()
            .await?)
    }
}

impl Cluster {
    /// Runs on a copy of the loaded data, so that every run starts from the same objects.
    pub(super) async fn start(assets: &Assets) -> Result<Self> {
        let loaded = assets.cache.join(DATA_FOLDER);
        if !loaded.exists() {
            eprintln!("Loading {PODS} Pods and {APPS} custom resources into {}, once", loaded.display());
            let loading = TempDir::with_prefix_in("loading-", &assets.cache)?;
            let server = assets.start_in(loading.path()).await?;
            load(&server).await?;
            drop(server);
            super::etcd::copy_pods(&assets.etcd, &loading.path().join("etcd")).await?;
            fs::rename(loading.path().join("etcd"), &loaded)?;
        }
        let data = TempDir::with_prefix("bench-")?;
        let copied = Command::new("cp").arg("-a").arg(&loaded).arg(data.path().join("etcd")).status()?;
        ensure!(copied.success(), "cannot copy {}", loaded.display());
        let server = assets.start_in(data.path()).await?;
        // No contender should be the one that waits for the server to fill its caches.
        for path in ["/api/v1/pods", "/apis/bench.example.com/v1/apps"] {
            send(
                &server.client(),
                Method::GET,
                &format!("{path}?resourceVersion=0&labelSelector=none"),
                &Value::Null,
            )
            .await?;
        }
        Ok(Self { server, _data: data })
    }

    /// Changes the status of `UPDATES` different Pods, as their kubelets would.
    pub(super) async fn update_statuses(&self, round: usize) -> Result<()> {
        let client = self.server.client();
        each(UPDATES, async |number| {
            let (pod, _) = objects::pod((round * UPDATES + number) % PODS);
            let ready = json!({"type": "Ready", "status": "False", "lastTransitionTime": objects::time(3_000_000 + round)});
            set_status(&client, &pod, json!({"conditions": [ready]})).await
        })
        .await
    }
}

async fn load(server: &Server) -> Result<()> {
    let client = server.client();
    let create = async |prefix: &str, plural: &str, manager: &str, object: &Value| {
        let path =
            format!("{prefix}/namespaces/{}/{plural}?fieldManager={manager}", text(object, "namespace"));
        send(&client, Method::POST, &path, object).await
    };
    server.install_crd(&serde_json::from_value(objects::app_definition())?).await?;
    each(NAMESPACES, async |number| {
        send(
            &client,
            Method::POST,
            "/api/v1/namespaces",
            &json!({"metadata": {"name": format!("ns-{number}")}}),
        )
        .await
    })
    .await?;
    each(DEPLOYMENTS, async |number| {
        let (pod, status) = objects::pod(number);
        create("/api/v1", "pods", "kube-controller-manager", &pod).await?;
        set_status(&client, &pod, status).await
    })
    .await?;
    each(APPS, async |number| {
        create("/apis/bench.example.com/v1", "apps", "deployer", &objects::app(number)).await
    })
    .await
}

pub(super) fn text<'a>(object: &'a Value, field: &str) -> &'a str {
    object["metadata"][field].as_str().unwrap_or_default()
}

async fn each(count: usize, write: impl AsyncFn(usize) -> Result<()>) -> Result<()> {
    stream::iter(0..count).map(|number| write(number)).buffer_unordered(WRITERS).try_collect().await
}

async fn set_status(client: &Client, pod: &Value, status: Value) -> Result<()> {
    let path = format!(
        "/api/v1/namespaces/{}/pods/{}/status?fieldManager=kubelet",
        text(pod, "namespace"),
        text(pod, "name")
    );
    send(client, Method::PATCH, &path, &json!({"status": status})).await
}

async fn send(client: &Client, method: Method, path: &str, body: &Value) -> Result<()> {
    let content_type =
        if method == Method::PATCH { "application/strategic-merge-patch+json" } else { "application/json" };
    for attempt in 0..120 {
        let request = http::Request::builder().method(&method).uri(path).header("content-type", content_type);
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
