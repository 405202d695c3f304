//! A `kube::Client` on a connection, and what it does beyond sending each request once.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use http::header::RETRY_AFTER;
use http::{HeaderMap, Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, BodyStream, StreamBody};
use kube::client::AuthError;
use tokio::time::{sleep, timeout};
use tower::BoxError;

use crate::connection::Connection;
use crate::error::{Error, Kind};
use crate::wire::Body;

/// A patient client sends a request this often at most.
const TRIES: usize = 10;
/// If it is asked to wait for longer, its caller gets the refusal.
const LONGEST_WAIT: Duration = Duration::from_secs(120);

/// How a client behaves.
#[derive(Clone, Default)]
pub struct Manners {
    /// For the writes that name none.
    pub field_manager: Option<Arc<str>>,
    /// It waits as `Retry-After` says, and obeys the configuration's timeouts.
    pub patient: bool,
}

impl Manners {
    /// A client that behaves so.
    pub fn client(self, connection: &Connection) -> kube::Client {
        let (namespace, connection) = (connection.default_namespace(), connection.clone());
        let send = tower::service_fn(move |request: Request<kube::client::Body>| {
            let (manners, connection) = (self.clone(), connection.clone());
            async move { manners.send(&connection, request).await }
        });
        kube::Client::new(send, namespace)
    }

    /// What such a client does with one request.
    pub async fn send(
        &self,
        connection: &Connection,
        mut request: Request<kube::client::Body>,
    ) -> Result<Response<Body>, BoxError> {
        if let Some(name) = &self.field_manager {
            name_manager(&mut request, name)?;
        }
        match self.patient {
            true => send_patiently(connection, request).await,
            false => connection.send(request).await.map_err(for_kube),
        }
    }
}

/// kube passes its own errors on as they are, and makes any other a `Service` error.
fn for_kube(error: Error) -> BoxError {
    match error.kind {
        Kind::Credentials => kube::Error::Auth(AuthError::AuthExec(error.to_string())).into(),
        _ => error.into(),
    }
}

fn name_manager<B>(request: &mut Request<B>, name: &str) -> Result<(), BoxError> {
    let query = request.uri().query().unwrap_or_default();
    let is_named = form_urlencoded::parse(query.as_bytes()).any(|(key, _)| key == "fieldManager");
    if [Method::POST, Method::PUT, Method::PATCH].contains(request.method()) && !is_named {
        let query =
            form_urlencoded::Serializer::new(query.to_owned()).append_pair("fieldManager", name).finish();
        *request.uri_mut() = format!("{}?{query}", request.uri().path()).parse()?;
    }
    Ok(())
}

/// The wait that a response asks for, in seconds or as a date.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    text.parse().ok().map(Duration::from_secs).or_else(|| {
        let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?;
        Some(date.duration_since(jiff::Timestamp::now()).try_into().unwrap_or_default())
    })
}

async fn send_patiently(
    connection: &Connection,
    request: Request<kube::client::Body>,
) -> Result<Response<Body>, BoxError> {
    let (read, write) = connection.timeouts();
    let (head, mut body) = request.into_parts();
    let limit = read.or(write.filter(|_| !head.method.is_safe())).unwrap_or(Duration::MAX);
    let mut tries = 1..TRIES;
    loop {
        let spare = body.try_clone();
        connection.ready().await.map_err(for_kube)?;
        let sending = timeout(limit, connection.send(Request::from_parts(head.clone(), body)));
        let response = sending.await.map_err(|_| timed_out(connection, limit))?.map_err(for_kube)?;
        // Only a 429 shows that a write was not done. After a 504 it may still be under way.
        let may_repeat = response.status() == StatusCode::TOO_MANY_REQUESTS
            || (response.status().is_server_error() && head.method.is_safe());
        let wait = retry_after(response.headers()).filter(|wait| may_repeat && *wait <= LONGEST_WAIT);
        match (wait, spare, tries.next(), read) {
            (Some(wait), Some(spare), Some(_), _) => {
                drop(response);
                sleep(wait).await;
                body = spare;
            }
            (.., Some(limit)) => return Ok(response.map(|body| limit_silence(body, limit))),
            _ => return Ok(response),
        }
    }
}

fn silence(limit: Duration) -> BoxError {
    std::io::Error::new(std::io::ErrorKind::TimedOut, format!("no answer within {limit:?}")).into()
}

fn timed_out(connection: &Connection, limit: Duration) -> BoxError {
    connection.distrust_connections();
    silence(limit)
}

fn limit_silence(body: Body, limit: Duration) -> Body {
    let frames = stream::unfold(Some(BodyStream::new(body)), move |frames| async move {
        let mut frames = frames?;
        match timeout(limit, frames.next()).await {
            Ok(frame) => Some((frame?, Some(frames))),
            Err(_) => Some((Err(silence(limit)), None)),
        }
    });
    BodyExt::boxed_unsync(StreamBody::new(frames.fuse()))
}
