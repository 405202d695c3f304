//! Requests on their way through a run, and the run's own.

use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_TYPE};
use http::request::Parts;
use http::{HeaderValue, Method};
use http_body_util::BodyExt;
use kube::{Client, Config};
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tower::BoxError;

use super::STUCK_TIMEOUT;
use crate::Error;
use crate::error::Result;
use crate::upstream::{self, Response, Upstream};

const JSON: &str = "application/json";
const METADATA: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";
/// How often to look at something that the server does in its own time.
pub(super) const POLL: Duration = Duration::from_millis(10);

/// A request that waits for the run. Dropping it closes its connection.
pub(super) struct PendingRequest {
    pub(super) head: Parts,
    pub(super) body: Bytes,
    pub(super) answer: oneshot::Sender<Response>,
}

pub(super) async fn ask<B>(
    run: mpsc::UnboundedSender<PendingRequest>,
    request: http::Request<B>,
) -> Result<Response, BoxError>
where
    B: hyper::body::Body<Error: Into<BoxError>>,
{
    let (head, body) = request.into_parts();
    let body = body.collect().await.map_err(Into::into)?.to_bytes();
    let (answer, answered) = oneshot::channel();
    run.send(PendingRequest { head, body, answer }).map_err(|_| "this client's step is over")?;
    Ok(answered.await?)
}

/// A client whose requests come out of the receiver.
pub(super) fn client() -> (Client, mpsc::UnboundedReceiver<PendingRequest>) {
    let (run, requests) = mpsc::unbounded_channel();
    let service =
        tower::service_fn(move |request: http::Request<kube::client::Body>| ask(run.clone(), request));
    (Client::new(service, "default"), requests)
}

pub(super) struct Api(Upstream);

impl Api {
    pub(super) fn new(server: Config) -> Result<Self> {
        Ok(Self(Upstream::new(server)?))
    }

    /// Passes a request on. The answer will be in plain JSON, which the run can read.
    pub(super) async fn open(&self, mut head: Parts, body: Bytes) -> Result<Response> {
        head.headers.remove(ACCEPT_ENCODING);
        if let Some(accept) = head.headers.get(ACCEPT).and_then(|accept| accept.to_str().ok())
            && let Ok(accept) =
                HeaderValue::try_from(accept.replace("application/vnd.kubernetes.protobuf", JSON))
        {
            head.headers.insert(ACCEPT, accept);
        }
        in_time(self.0.send(head, body)).await
    }

    pub(super) async fn pass(&self, head: Parts, body: Bytes) -> Result<http::Response<Bytes>> {
        let (head, body) = self.open(head, body).await?.into_parts();
        Ok(http::Response::from_parts(head, in_time(body.collect()).await?.to_bytes()))
    }

    pub(super) async fn list(&self, path: &str) -> Result<Option<Value>> {
        self.read(path, JSON).await
    }

    pub(super) async fn list_metadata(&self, path: &str) -> Result<Option<Value>> {
        self.read(path, METADATA).await
    }

    /// None if the server has no such list, or none of that age.
    async fn read(&self, path: &str, accept: &str) -> Result<Option<Value>> {
        let answer = self.call(http::Request::get(path).header(ACCEPT, accept), Bytes::new()).await?;
        match answer.status().as_u16() {
            200 => serde_json::from_slice(answer.body()).map(Some).map_err(|cause| unreadable(path, cause)),
            404 | 405 | 410 | 501 => Ok(None),
            code => Err(unreadable(path, format_args!("{code} {}", String::from_utf8_lossy(answer.body())))),
        }
    }

    /// For tidying up, where the outcome is looked at afterwards. A patch is a merge patch.
    pub(super) async fn write(&self, method: Method, path: &str, body: &Value) -> Result<()> {
        let content_type = if method == Method::PATCH { "application/merge-patch+json" } else { JSON };
        let request = http::Request::builder().method(method).uri(path).header(CONTENT_TYPE, content_type);
        self.call(request, body.to_string().into()).await.map(drop)
    }

    async fn call(&self, request: http::request::Builder, body: Bytes) -> Result<http::Response<Bytes>> {
        self.pass(request.body(()).map_err(kube::Error::HttpError)?.into_parts().0, body).await
    }

    /// The resourceVersion of the latest write, of any type.
    pub(super) async fn revision(&self) -> Result<u64> {
        let list = self.list_metadata("/api/v1/namespaces?limit=1").await?;
        Ok(list.as_ref().map_or(0, version))
    }
}

async fn in_time<T>(answer: impl Future<Output = kube::Result<T>>) -> Result<T> {
    let silent = |_| Error::Launch(format!("the API server has not answered in {STUCK_TIMEOUT:?}"));
    Ok(timeout(STUCK_TIMEOUT, answer).await.map_err(silent)??)
}

fn unreadable(path: &str, cause: impl std::fmt::Display) -> Error {
    Error::Launch(format!("cannot read {path}: {cause}"))
}

pub(super) fn whole(answer: http::Response<Bytes>) -> Response {
    answer.map(upstream::whole)
}

pub(super) fn meta<'a>(object: &'a Value, field: &str) -> &'a str {
    object["metadata"][field].as_str().unwrap_or_default()
}

/// Both of the testkit's servers count all writes with one number.
pub(super) fn version(object: &Value) -> u64 {
    meta(object, "resourceVersion").parse().unwrap_or(0)
}

pub(super) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// As reports name an object: `Pod default/web`.
pub(super) fn title(kind: &str, namespace: &str, name: &str) -> String {
    if namespace.is_empty() { format!("{kind} {name}") } else { format!("{kind} {namespace}/{name}") }
}
