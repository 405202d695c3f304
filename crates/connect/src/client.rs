//! A `kube::Client` on a connection: field manager, timeouts and retries.
//!
//! A request fails once the server has been silent for a minute, or for as long as the configuration says. Only a
//! long-running request has no default timeout. It is sent again if `Retry-After` asks for that, and it cannot have had
//! an effect.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use http::header::{RETRY_AFTER, UPGRADE};
use http::{HeaderMap, Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, StreamBody};
use kube::client::AuthError;
use tokio::time::{sleep, timeout};
use tower::BoxError;

use crate::connection::Connection;
use crate::error::{Error, Kind};
use crate::transport::Body;

/// kube-apiserver ends an ordinary request after this long. kube's `Config` has no `read_timeout` by default.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
/// A request is sent this often at most.
const TRIES: usize = 10;
/// If the server asks for a longer wait, the caller gets the refusal.
const LONGEST_WAIT: Duration = Duration::from_secs(120);

impl Connection {
    /// A client that sends each request by [`request`](Self::request).
    pub fn client(&self, field_manager: Option<Arc<str>>) -> kube::Client {
        self.client_with_tries(field_manager, TRIES)
    }

    /// A client that never waits for a `Retry-After`, for a caller with a schedule of its own.
    pub fn client_without_retries(&self, field_manager: Option<Arc<str>>) -> kube::Client {
        self.client_with_tries(field_manager, 1)
    }

    /// Sends a request with timeouts and retries. A write that names no field manager gets this one.
    pub async fn request(
        &self,
        request: Request<kube::client::Body>,
        field_manager: Option<&str>,
    ) -> Result<Response<Body>, BoxError> {
        self.request_with_tries(request, field_manager, TRIES).await
    }

    fn client_with_tries(&self, field_manager: Option<Arc<str>>, tries: usize) -> kube::Client {
        let connection = self.clone();
        let send = tower::service_fn(move |request| {
            let (connection, field_manager) = (connection.clone(), field_manager.clone());
            async move { connection.request_with_tries(request, field_manager.as_deref(), tries).await }
        });
        kube::Client::new(send, self.default_namespace())
    }

    async fn request_with_tries(
        &self,
        mut request: Request<kube::client::Body>,
        field_manager: Option<&str>,
        tries: usize,
    ) -> Result<Response<Body>, BoxError> {
        if let Some(name) = field_manager {
            name_manager(&mut request, name)?;
        }
        let (head_timeout, body_timeout) = self.timeouts_for(&request);
        let (head, mut body) = request.into_parts();
        let mut retries = 1..tries;
        loop {
            let spare = body.try_clone();
            self.ready().await.map_err(for_kube)?;
            let sending = pin!(self.send(Request::from_parts(head.clone(), body)));
            let response = self.within(head_timeout, sending).await?.map_err(for_kube)?;
            // Only a 429 shows that a write was not done. After a 504 it may still be under way.
            let may_repeat = response.status() == StatusCode::TOO_MANY_REQUESTS
                || (response.status().is_server_error() && head.method.is_safe());
            let wait = retry_after(response.headers()).filter(|wait| may_repeat && *wait <= LONGEST_WAIT);
            let (Some(wait), Some(spare), Some(_)) = (wait, spare, retries.next()) else {
                return Ok(response.map(|body| self.clone().limit_silence(body, body_timeout)));
            };
            drop(response);
            sleep(wait).await;
            body = spare;
        }
    }

    /// How long the server may be silent before the head of its response, and then within the body.
    fn timeouts_for<B>(&self, request: &Request<B>) -> (Option<Duration>, Option<Duration>) {
        let (read, write) = self.timeouts();
        if read.is_some() {
            return (read, read);
        }
        let default = (!is_long_running(request)).then_some(DEFAULT_TIMEOUT);
        let write = write.filter(|_| !request.method().is_safe());
        (default.into_iter().chain(write).min(), default)
    }

    async fn within<T>(&self, limit: Option<Duration>, answer: impl Future<Output = T>) -> io::Result<T> {
        let Some(limit) = limit else { return Ok(answer.await) };
        timeout(limit, answer).await.map_err(|_| {
            self.distrust_connections();
            io::Error::new(io::ErrorKind::TimedOut, format!("no answer within {limit:?}"))
        })
    }

    fn limit_silence(self, body: Body, limit: Option<Duration>) -> Body {
        if limit.is_none() {
            return body;
        }
        let frames = stream::try_unfold((self, body), move |(connection, mut body)| async move {
            let frame = connection.within(limit, body.frame()).await?.transpose()?;
            Ok(frame.map(|frame| (frame, (connection, body))))
        });
        BodyExt::boxed_unsync(StreamBody::new(frames.fuse()))
    }
}

/// Whether it may be silent for any time: a watch, a followed log, exec, attach, port-forward, or a proxy.
fn is_long_running<B>(request: &Request<B>) -> bool {
    let is_set = |option: &str| {
        let mut options = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
        options.any(|(name, value)| name == option && value != "0" && !value.eq_ignore_ascii_case("false"))
    };
    let segments: Vec<&str> = request.uri().path().split('/').skip(1).collect();
    let (["api", _, path @ ..] | ["apis", _, _, path @ ..]) = &segments[..] else {
        return request.headers().contains_key(UPGRADE);
    };
    match path.strip_prefix(&["namespaces"]).and_then(|path| path.get(1..)).unwrap_or(path) {
        ["watch", _, ..] | [_, _, "exec" | "attach" | "portforward" | "proxy", ..] => true,
        [_, _, "log"] => is_set("follow"),
        _ => is_set("watch") || request.headers().contains_key(UPGRADE),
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
