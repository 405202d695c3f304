//! Requests on their way through a run, and the run's own.

use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_TYPE, USER_AGENT};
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
use crate::json::meta;
use crate::upstream::{self, Response, Upstream};

pub(super) const JSON: &str = "application/json";
pub(super) const MERGE_PATCH: &str = "application/merge-patch+json";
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
pub(super) fn client(namespace: &str) -> (Client, mpsc::UnboundedReceiver<PendingRequest>) {
    let (run, requests) = mpsc::unbounded_channel();
    let service =
        tower::service_fn(move |request: http::Request<kube::client::Body>| ask(run.clone(), request));
    (Client::new(service, namespace), requests)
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

    /// For tidying up, where the outcome is looked at afterwards.
    pub(super) async fn write(&self, method: Method, path: &str, body: &Value) -> Result<()> {
        let (head, body) = request(method, path, body)?;
        self.pass(head, body).await.map(drop)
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

/// A write of the run's own. A patch is a merge patch.
pub(super) fn request(method: Method, path: &str, body: &Value) -> Result<(Parts, Bytes)> {
    let content_type = if method == Method::PATCH { MERGE_PATCH } else { JSON };
    Ok((head(method, path, content_type)?, body.to_string().into()))
}

pub(super) fn head(method: Method, path: &str, content_type: &str) -> Result<Parts> {
    let request = http::Request::builder().method(method).uri(path).header(CONTENT_TYPE, content_type);
    Ok(request.header(USER_AGENT, "sweep").body(()).map_err(kube::Error::HttpError)?.into_parts().0)
}

/// The same request, with these query parameters in place of any of the same names.
pub(super) fn with_query(mut head: Parts, set: &[(&str, Option<&str>)]) -> Result<Parts> {
    let old = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
    let query = form_urlencoded::Serializer::new(String::new())
        .extend_pairs(old.filter(|(name, _)| set.iter().all(|(replaced, _)| name != replaced)))
        .extend_pairs(set.iter().filter_map(|(name, value)| Some((name, (*value)?))))
        .finish();
    let uri = http::Uri::builder().path_and_query(format!("{}?{query}", head.uri.path())).build();
    head.uri = uri.map_err(kube::Error::HttpError)?;
    Ok(head)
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

/// Both of the testkit's servers count all writes with one number.
pub(super) fn version(object: &Value) -> u64 {
    meta(object, "resourceVersion").parse().unwrap_or(0)
}

/// As reports name an object: `Pod default/web`.
pub(super) fn title(kind: &str, namespace: &str, name: &str) -> String {
    if namespace.is_empty() { format!("{kind} {name}") } else { format!("{kind} {namespace}/{name}") }
}

/// The server's words, if it said no.
pub(super) fn rejection(response: &http::Response<Bytes>) -> Option<String> {
    let code = Some(response.status()).filter(|code| !code.is_success())?.as_u16();
    let status: Value = serde_json::from_slice(response.body()).unwrap_or_default();
    // The message of a 404 or a 409 only repeats the request, unless it names the managers of a field.
    let repeats = matches!(code, 404 | 409) && status["details"]["causes"].is_null();
    let words = status[if repeats { "reason" } else { "message" }].as_str();
    Some(format!("the server answers {code} {}", words.unwrap_or_default()).trim_end().to_owned())
}

/// The objects of a list, each of which then says what it is.
pub(super) fn objects_of(mut list: Value) -> Vec<Value> {
    let kind =
        list["kind"].as_str().and_then(|kind| kind.strip_suffix("List")).unwrap_or_default().to_owned();
    let Some(Value::Array(mut objects)) = list.get_mut("items").map(Value::take) else { return Vec::new() };
    for object in objects.iter_mut().filter_map(Value::as_object_mut) {
        object.insert("apiVersion".to_owned(), list["apiVersion"].clone());
        object.insert("kind".to_owned(), kind.as_str().into());
    }
    objects
}
