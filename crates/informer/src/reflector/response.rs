//! Sends one request, and reads the head of its response.

use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, StatusCode};
use http_body_util::BodyExt;
use kube_informer_connect::{Body, Connection, Pinged, retry_after};
use kube_informer_wire::{self as wire, Encoding, Inflater};
use tokio::time::timeout;

use super::error::RequestError;
use crate::error::ErrorKind;

/// As much of an error's body as is read.
const ERROR_BODY_LIMIT: usize = 64 * 1024;
/// As much of it as is quoted, when it is not a Status.
const ERROR_TEXT_LIMIT: usize = 300;

/// A response with the status 200.
pub(super) struct Response {
    pub(super) encoding: Encoding,
    pub(super) inflater: Option<Inflater>,
    /// Whether pings check its connection.
    pub(super) pinged: bool,
    body: Body,
}

impl Response {
    pub(super) async fn to(
        connection: &Connection,
        request: Result<http::Request<kube::client::Body>, http::Error>,
    ) -> Result<Self, RequestError> {
        let request = request.map_err(|error| RequestError::caused_by(ErrorKind::Invalid, error))?;
        let response = connection.send(request).await?;
        if response.status() != StatusCode::OK {
            return Err(error_in(response).await);
        }
        let (head, body) = response.into_parts();
        let content_type = header(&head.headers, CONTENT_TYPE);
        let pinged = head.extensions.get::<Pinged>().is_some();
        // client-go too takes a body without a type for JSON.
        let encoding = Encoding::from_content_type(content_type)
            .or(content_type.is_empty().then_some(Encoding::Json))
            .ok_or_else(|| RequestError::protocol(format!("its Content-Type is {content_type:?}")))?;
        Ok(Self { encoding, inflater: inflater_for(&head.headers)?, pinged, body })
    }

    /// The body's next bytes, or `None` at its end. It is cancel-safe.
    pub(super) async fn chunk(&mut self, connection: &Connection) -> Result<Option<Bytes>, RequestError> {
        let broken =
            |error| RequestError { kind: ErrorKind::Disconnected, ..connection.explain(error).into() };
        let frame = self.body.frame().await.transpose().map_err(broken)?;
        Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
    }
}

/// The body of an answer that is one object.
pub(super) async fn read_whole(
    connection: &Connection,
    request: Result<http::Request<kube::client::Body>, http::Error>,
) -> Result<Vec<u8>, RequestError> {
    let (mut response, mut bytes) = (Response::to(connection, request).await?, Vec::new());
    let limit = wire::Limits::default().max_bytes;
    while let Some(chunk) = response.chunk(connection).await? {
        bytes.extend_from_slice(&chunk);
        if bytes.len() > limit {
            return Err(RequestError::new(ErrorKind::Unreadable, format!("it is larger than {limit} bytes")));
        }
    }
    Ok(bytes)
}

pub(super) async fn within<T>(
    limit: Duration,
    asking: impl Future<Output = Result<T, RequestError>>,
) -> Result<T, RequestError> {
    let silent = || RequestError::new(ErrorKind::Timeout, format!("no answer within {} s", limit.as_secs()));
    timeout(limit, asking).await.unwrap_or_else(|_| Err(silent()))
}

fn header(headers: &HeaderMap, name: HeaderName) -> &str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

fn inflater_for(headers: &HeaderMap) -> Result<Option<Inflater>, RequestError> {
    match header(headers, CONTENT_ENCODING) {
        "" | "identity" => Ok(None),
        gzip if gzip.eq_ignore_ascii_case("gzip") => Ok(Some(Inflater::new())),
        other => Err(RequestError::protocol(format!("its Content-Encoding is {other:?}"))),
    }
}

/// What an HTTP error says. Its body may be a Status, plain text, or cut short.
async fn error_in(response: http::Response<Body>) -> RequestError {
    let (head, mut body) = response.into_parts();
    let mut bytes: Vec<u8> = Vec::new();
    while bytes.len() < ERROR_BODY_LIMIT
        && let Some(Ok(frame)) = body.frame().await
    {
        bytes.extend(frame.into_data().unwrap_or_default());
    }
    let mut status = wire::ApiStatus::parse(&bytes).unwrap_or_else(|| {
        let words = String::from_utf8_lossy(&bytes).split_whitespace().collect::<Vec<&str>>().join(" ");
        wire::ApiStatus {
            message: words.chars().take(ERROR_TEXT_LIMIT).collect(),
            ..wire::ApiStatus::default()
        }
    });
    status.code = head.status.as_u16();
    if status.reason.is_empty() {
        head.status.canonical_reason().unwrap_or_default().clone_into(&mut status.reason);
    }
    RequestError::from_status(&status).asking_for(retry_after(&head.headers))
}
