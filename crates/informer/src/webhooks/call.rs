//! One request, from its body to its answer. Whatever the request or the function does, the answer comes before the
//! API server gives up, and says what went wrong.
//!
//! A failure is an HTTP error and no denial, so that the webhook's `failurePolicy` applies.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use metrics::{counter, histogram};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, timeout_at};

use super::admission::Admission;
use super::conversion::{self, Conversion};
use crate::panic::panic_message;

/// An object and its old state, of at most 3 MiB each.
const MOST_ADMISSION_BYTES: usize = 8 << 20;
/// Of all requests under way. One conversion may take it all, since it can hold a whole list.
const MOST_BYTES: usize = 256 << 20;
/// Functions that block for ever must not take all of tokio's 512 threads.
const MOST_CALLS: usize = 256;
/// The API server's own default and its maximum, in seconds.
const USUAL_TIMEOUT: u64 = 10;
pub(super) const LONGEST_TIMEOUT: u64 = 30;

const REQUESTS: &str = "controller_runtime_webhook_requests_total";
const LATENCY: &str = "controller_runtime_webhook_latency_seconds";

/// From a review to the review that answers it.
pub(super) type Handler =
    Arc<dyn Fn(Vec<u8>) -> LocalBoxFuture<'static, Result<String, Failure>> + Send + Sync>;

pub(super) struct Failure(StatusCode, String);

impl Failure {
    pub(super) fn malformed(why: impl Into<String>) -> Self {
        Self(StatusCode::BAD_REQUEST, why.into())
    }

    /// Of the 5xx codes, only this one has its text passed on to the user.
    pub(super) fn internal(why: impl Into<String>) -> Self {
        Self(StatusCode::INTERNAL_SERVER_ERROR, why.into())
    }
}

pub(super) struct Routes {
    handlers: HashMap<String, Handler>,
    bytes: Arc<Semaphore>,
    calls: Arc<Semaphore>,
}

/// A request's body, with its share of [`MOST_BYTES`].
#[derive(Default)]
struct Body {
    bytes: Vec<u8>,
    share: Option<OwnedSemaphorePermit>,
}

impl Routes {
    pub(super) fn new(admissions: Vec<Admission>, conversions: Vec<Conversion>) -> Self {
        let mut handlers: HashMap<String, Handler> =
            admissions.into_iter().map(|it| (it.path(), it.handler)).collect();
        if !conversions.is_empty() {
            let convert: Handler = Arc::new(move |body| {
                std::future::ready(conversion::answer(&conversions, &body)).boxed_local()
            });
            handlers.insert(conversion::PATH.to_owned(), convert);
        }
        Self { handlers, bytes: Semaphore::new(MOST_BYTES).into(), calls: Semaphore::new(MOST_CALLS).into() }
    }

    pub(super) async fn answer(&self, request: Request<Incoming>) -> Response<String> {
        let (start, (head, mut body)) = (Instant::now(), request.into_parts());
        let (path, time) = (head.uri.path(), time_to_answer(head.uri.query()));
        let late = |what: &str| Err(Failure::internal(format!("{what} after {time:?}")));
        let most_bytes = if path == conversion::PATH { MOST_BYTES } else { MOST_ADMISSION_BYTES };
        let outcome = match self.handlers.get(path) {
            None => Err(Failure(StatusCode::NOT_FOUND, "there is no webhook at this path".to_owned())),
            Some(_) if head.method != Method::POST => {
                Err(Failure(StatusCode::METHOD_NOT_ALLOWED, "a webhook takes only POST".to_owned()))
            }
            Some(handler) => match timeout_at(start + time, self.read(&mut body, most_bytes)).await {
                Ok(Ok(body)) => timeout_at(start + time, self.call(handler.clone(), body))
                    .await
                    .unwrap_or_else(|_| late("the webhook's function has not finished")),
                Ok(Err(failure)) => Err(failure),
                Err(_) => late("the request is not complete"),
            },
        };
        // To close a connection with bytes unread would reset it, and the answer would be lost.
        let _ = timeout_at(start + time, async { while let Some(Ok(_)) = body.frame().await {} }).await;

        let (code, content_type, text) = match outcome {
            Ok(review) => (StatusCode::OK, "application/json", review),
            Err(Failure(code, why)) => (code, "text/plain; charset=utf-8", why),
        };
        if self.handlers.contains_key(path) {
            if code != StatusCode::OK {
                tracing::warn!(webhook = path, "a request has failed: {text}");
            }
            counter!(REQUESTS, "webhook" => path.to_owned(), "code" => code.as_str().to_owned()).increment(1);
            histogram!(LATENCY, "webhook" => path.to_owned()).record(start.elapsed());
        }
        let mut response = Response::new(text);
        *response.status_mut() = code;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        response
    }

    async fn read(&self, incoming: &mut Incoming, most_bytes: usize) -> Result<Body, Failure> {
        let mut body = Body::default();
        while let Some(frame) = incoming.frame().await {
            let frame = frame.map_err(|error| Failure::malformed(format!("the body is broken: {error}")))?;
            let Some(data) = frame.data_ref() else { continue };
            if body.bytes.len() + data.len() > most_bytes {
                let why = format!("the request is larger than {} MiB", most_bytes >> 20);
                return Err(Failure(StatusCode::PAYLOAD_TOO_LARGE, why));
            }
            let length = u32::try_from(data.len()).unwrap_or(u32::MAX);
            let more = self.bytes.clone().try_acquire_many_owned(length).map_err(|_| {
                Failure::internal(format!("the requests under way hold more than {} MiB", MOST_BYTES >> 20))
            })?;
            match &mut body.share {
                Some(share) => share.merge(more),
                None => body.share = Some(more),
            }
            body.bytes.extend_from_slice(data);
        }
        Ok(body)
    }

    /// Runs the handler on a thread of its own. Dropping this cancels it at its next `.await`.
    async fn call(&self, handler: Handler, body: Body) -> Result<String, Failure> {
        let place = self.calls.clone().try_acquire_owned();
        let place = place.map_err(|_| Failure::internal(format!("{MOST_CALLS} calls have not returned")))?;
        let ((mut answer, answered), runtime) = (oneshot::channel(), Handle::current());
        spawn_blocking(move || {
            let _held = (place, body.share);
            let work = AssertUnwindSafe(async { handler(body.bytes).await }).catch_unwind();
            let outcome = runtime.block_on(async {
                tokio::select! {
                    biased;
                    () = answer.closed() => None,
                    outcome = work => Some(outcome),
                }
            });
            if let Some(outcome) = outcome {
                let _ = answer.send(outcome);
            }
        });
        match answered.await {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(panic)) => {
                // Its message may quote what the user must not see.
                tracing::error!("a webhook's function has panicked: {}", panic_message(panic));
                Err(Failure::internal("the webhook's function has panicked: see the operator's log"))
            }
            Err(_) => Err(Failure::internal("the operator is ending")),
        }
    }
}

/// The API server says how long it waits, as in `?timeout=10s`, and rounds that up to a second.
fn time_to_answer(query: Option<&str>) -> Duration {
    let seconds = |pair: &str| pair.strip_prefix("timeout=")?.strip_suffix('s')?.parse::<u64>().ok();
    let seconds = query.and_then(|query| query.split('&').find_map(seconds)).unwrap_or(USUAL_TIMEOUT);
    let timeout = Duration::from_secs(seconds.clamp(1, LONGEST_TIMEOUT));
    timeout - (timeout / 2).min(Duration::from_secs(1))
}
