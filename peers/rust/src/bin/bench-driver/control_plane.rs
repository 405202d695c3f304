//! A real kube-apiserver and etcd, and the driver's own requests to them.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use futures::{StreamExt, TryStreamExt, stream};
use http::{Method, StatusCode};
use http_body_util::BodyExt;
use kube::Client;
use kube_informer_testkit::Server;
use serde_json::Value;
use tokio::runtime::Runtime;

const WRITERS: usize = 8;

/// What `cargo xtask bench` has found.
#[derive(clap::Args)]
pub(super) struct Assets {
    #[arg(long, hide = true)]
    pub(super) api_server: PathBuf,
    #[arg(long, hide = true)]
    pub(super) etcd: PathBuf,
}

pub(super) struct ControlPlane {
    pub(super) server: Server,
    pub(super) runtime: Runtime,
}

impl ControlPlane {
    pub(super) fn start(assets: &Assets, flags: &[String]) -> Result<Self> {
        let runtime = Runtime::new()?;
        // A garbage collector would watch every object, at the server's cost.
        let builder = Server::builder().real(true).garbage_collection(false);
        let builder = builder.programs(&assets.api_server, &assets.etcd);
        let server =
            runtime.block_on(flags.iter().fold(builder, |builder, flag| builder.flag(flag)).start())?;
        Ok(Self { server, runtime })
    }

    /// Sends each body to its path, a few at a time. A patch is a merge patch.
    pub(super) fn send_all(
        &self,
        method: Method,
        requests: impl IntoIterator<Item = (String, Value)>,
    ) -> Result<()> {
        self.runtime.block_on(async {
            let (client, method) = (&self.server.client(), &method);
            let sent = stream::iter(requests)
                .map(|(path, body)| async move { send(client, method, &path, &body).await });
            sent.buffer_unordered(WRITERS).try_collect().await
        })
    }

    pub(super) fn text(&self, method: Method, path: &str, body: &Value) -> Result<String> {
        let request =
            http::Request::builder().method(method).uri(path).header("content-type", "application/json");
        let request = request.body(body.to_string().into_bytes())?;
        Ok(self.runtime.block_on(async { self.server.client().request_text(request).await })?)
    }

    /// No contender should be the one that waits for the server to fill its cache.
    pub(super) fn await_cache(&self, collection: &str, version: u64) -> Result<()> {
        self.send_all(
            Method::GET,
            [(format!("{collection}?resourceVersion={version}&labelSelector=none"), Value::Null)],
        )
    }
}

async fn send(client: &Client, method: &Method, path: &str, body: &Value) -> Result<()> {
    let format = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
    for attempt in 0..120 {
        let request = http::Request::builder().method(method).uri(path).header("content-type", format);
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
