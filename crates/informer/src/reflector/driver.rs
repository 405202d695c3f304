//! Runs an engine on tokio: it makes the requests, reads the bodies and keeps the time.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderName, Response, StatusCode};
use http_body_util::BodyExt;
use kube::client::Body;
use kube_informer_wire::{self as wire, Encoding, Framer, Inflater};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};
use tracing::Instrument;

use super::engine::{Engine, Halt};
use super::fault::Fault;
use super::machine::{End, RelistCause, Step, Trouble};
use super::report::Reporter;
use super::request::{Collection, Request};
use super::sink::Sink;
use crate::board::Post;
use crate::error::{ErrorKind, describe};
use crate::metrics::WatchMetrics;
use crate::options::WatchOptions;
use crate::status::State;
use crate::transport::Transport;

/// As much of an error's body as is read.
const ERROR_BODY_LIMIT: usize = 64 * 1024;
/// As much of it as is quoted, when it is not a Status.
const ERROR_TEXT_LIMIT: usize = 300;

/// How a handle steers its watch.
#[derive(Default)]
pub(crate) struct Controls {
    pub(crate) relist: Notify,
    pub(crate) paused: watch::Sender<bool>,
    /// Set before each look at `paused`, so that whoever sets that and then finds this clear has won.
    pub(crate) working: watch::Sender<bool>,
}

/// Everything that one watch needs.
pub(crate) struct Watch {
    pub(crate) transport: Arc<Transport>,
    pub(crate) collection: Collection,
    pub(crate) options: WatchOptions,
    pub(crate) protobuf: bool,
    pub(crate) sink: Box<dyn Sink>,
    pub(crate) post: Post,
    pub(crate) controls: Arc<Controls>,
}

impl Watch {
    /// Lists and watches until the future is dropped.
    pub(crate) fn run(self) -> BoxFuture<'static, ()> {
        let Self { transport, collection, options, protobuf, sink, post, controls } = self;
        let span =
            tracing::info_span!("watch", resource = collection.resource, namespace = collection.namespace);
        if let Some(flaw) = options.flaw(collection.namespace.as_deref()) {
            let text = format!("watch {collection}: {flaw}");
            let cause =
                crate::Error::of_watch(ErrorKind::Invalid, text, None, collection.namespace.as_deref());
            span.in_scope(|| tracing::warn!("{cause}"));
            post.status(|status| (status.state, status.causes) = (State::Blocked, vec![cause]));
            return Box::pin(async move {
                let _post = post;
                std::future::pending().await
            });
        }
        let metrics = WatchMetrics::new(&collection, &options);
        let stale_clock = metrics.stale_clock();
        let (engine, first) = Engine::new(collection, &options, protobuf, sink, fastrand::f64());
        let driver = Driver { transport, options, engine, reporter: Reporter::new(post, metrics), controls };
        Box::pin(futures::future::join(driver.run(first), stale_clock).map(drop).instrument(span))
    }
}

struct Driver {
    transport: Arc<Transport>,
    options: WatchOptions,
    engine: Engine,
    reporter: Reporter,
    controls: Arc<Controls>,
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.controls.working.send_replace(false);
    }
}

/// By tokio's clock, so that tests with paused time work.
fn now() -> std::time::Instant {
    Instant::now().into_std()
}

impl Driver {
    async fn run(mut self, mut step: Step) {
        let mut paused = self.controls.paused.subscribe();
        loop {
            self.controls.working.send_replace(true);
            let end = tokio::select! {
                biased;
                _ = paused.wait_for(|paused| *paused).map(drop) => None,
                end = self.perform(&step) => Some(end),
            };
            if let Some(End::Failed(fault)) = &end {
                tracing::debug!(request = ?step.request, fault.message, "failed");
                self.reporter.metrics.count_error(fault.kind);
                if fault.kind == ErrorKind::Timeout {
                    self.transport.distrust_connections();
                }
            }
            let pausing = end.is_none();
            step = self.engine.ended(end.unwrap_or(End::Abandoned), now(), fastrand::f64());
            if pausing {
                self.engine.machine.suspended(Fault::new(ErrorKind::Paused, "paused"));
            }
            self.reporter.publish(&mut self.engine, None);
            if pausing {
                self.controls.working.send_replace(false);
                // The sender lives in `self.controls`, so this cannot fail.
                let _ = paused.wait_for(|paused| !*paused).await;
            }
        }
    }

    async fn perform(&mut self, step: &Step) -> End {
        let between_pages = matches!(step.request, Request::List { token: Some(_), .. });
        let controls = self.controls.clone();
        if step.request.starts_a_list() && step.delay.is_zero() {
            // This list begins after any call of `relist` so far, and so answers it.
            controls.relist.notified().now_or_never();
        } else if !between_pages || !step.delay.is_zero() {
            tokio::select! {
                biased;
                () = controls.relist.notified(), if !between_pages => return End::Relist(RelistCause::Requested),
                () = sleep(step.delay) => {}
            }
        }
        if step.request.starts_a_list()
            && self.engine.machine.is_synced()
            && let Some(room) = self.engine.sink_full()
        {
            self.hold(room).await;
        }

        tracing::debug!(request = ?step.request, "requesting");
        let patience = self.engine.machine.patience();
        let silent = || Fault::new(ErrorKind::Timeout, format!("no answer within {} s", patience.as_secs()));
        match timeout(patience, self.ask(&step.request)).await.unwrap_or_else(|_| Err(silent())) {
            Ok((response, pinged)) => self.read(response, pinged).await.unwrap_or_else(|end| end),
            Err(fault) => End::Failed(fault),
        }
    }

    /// A successful response, and whether pings check its connection.
    async fn ask(&mut self, request: &Request) -> Result<(Response<Body>, bool), Fault> {
        let request = self.engine.collection.http(
            request,
            &self.options,
            self.engine.protobuf,
            self.engine.machine.selects(),
        );
        let request = request.map_err(|error| Fault::new(ErrorKind::Invalid, describe(&error)))?;
        let (response, pinged) =
            self.transport.send(request).await.map_err(|error| self.transport.explain(&error))?;
        if response.status() == StatusCode::OK {
            Ok((response, pinged))
        } else {
            Err(refusal(response).await)
        }
    }

    async fn read(&mut self, response: Response<Body>, pinged: bool) -> Result<End, End> {
        let (head, mut body) = response.into_parts();
        let content_type = header(&head.headers, CONTENT_TYPE);
        let encoding = Encoding::from_content_type(content_type)
            .ok_or_else(|| End::Failed(Fault::protocol(format!("its Content-Type is {content_type:?}"))))?;
        let mut inflater = inflater_for(&head.headers).map_err(End::Failed)?;
        let mut framer = self.engine.open(encoding, pinged, now());

        let controls = self.controls.clone();
        let mut relist = pin!(controls.relist.notified());
        let mut timer = pin!(sleep(Duration::ZERO));
        loop {
            // Arming a timer is dear, so one that would fire early is left to do so.
            if let Some(due) = self.engine.machine.deadline().map(Instant::from_std)
                && (timer.is_elapsed() || due < timer.deadline())
            {
                timer.as_mut().reset(due);
            }
            tokio::select! {
                biased;
                () = &mut relist, if !self.engine.machine.is_listing() => return Ok(End::Relist(RelistCause::Requested)),
                frame = body.frame() => {
                    let Some(frame) = frame else { return Ok(self.engine.finish(framer, now())) };
                    let broken = |error: kube::Error| Fault::new(ErrorKind::Disconnected, self.transport.explain(&error).message);
                    if let Ok(chunk) = frame.map_err(broken).map_err(End::Failed)?.into_data() {
                        self.consume(&mut framer, inflater.as_mut(), &chunk).await?;
                    }
                }
                () = &mut timer => {}
            }
            if let Some(end) = self.engine.machine.expire(now()) {
                return Ok(end);
            }
            self.reporter.publish(&mut self.engine, None);
            tokio::task::coop::consume_budget().await;
        }
    }

    async fn consume(
        &mut self,
        framer: &mut Framer,
        inflater: Option<&mut Inflater>,
        mut chunk: &[u8],
    ) -> Result<(), End> {
        match inflater {
            None => self.feed(framer, chunk).await?,
            Some(inflater) => {
                while let Some(plain) =
                    inflater.next(&mut chunk).map_err(|error| End::Failed(Fault::protocol(error)))?
                {
                    self.feed(framer, plain).await?;
                }
            }
        }
        self.engine.machine.heard(now());
        Ok(())
    }

    async fn feed(&mut self, framer: &mut Framer, mut bytes: &[u8]) -> Result<(), End> {
        loop {
            match self.engine.feed(framer, &mut bytes, now()) {
                Ok(()) => return Ok(()),
                Err(Halt::Full(room)) => self.hold(room).await,
                Err(Halt::End(end)) => return Err(end),
            }
        }
    }

    async fn hold(&mut self, room: BoxFuture<'static, ()>) {
        let fault = Fault::new(ErrorKind::QueueFull, "the queue is full, and waits for its consumer");
        self.reporter.publish(&mut self.engine, Some(&Trouble { verb: "watch", fault }));
        room.await;
    }
}

fn header(headers: &HeaderMap, name: HeaderName) -> &str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

fn inflater_for(headers: &HeaderMap) -> Result<Option<Inflater>, Fault> {
    match header(headers, CONTENT_ENCODING) {
        "" | "identity" => Ok(None),
        gzip if gzip.eq_ignore_ascii_case("gzip") => Ok(Some(Inflater::new())),
        other => Err(Fault::protocol(format!("its Content-Encoding is {other:?}"))),
    }
}

/// The fault in an HTTP error, whose body may be a Status, plain text, or cut short.
async fn refusal(response: Response<Body>) -> Fault {
    let (head, mut body) = response.into_parts();
    let mut bytes: Vec<u8> = Vec::new();
    while bytes.len() < ERROR_BODY_LIMIT
        && let Some(Ok(frame)) = body.frame().await
    {
        bytes.extend(frame.into_data().unwrap_or_default());
    }
    let mut status = wire::Status::parse(&bytes).unwrap_or_else(|| {
        let words = String::from_utf8_lossy(&bytes).split_whitespace().collect::<Vec<&str>>().join(" ");
        wire::Status { message: words.chars().take(ERROR_TEXT_LIMIT).collect(), ..wire::Status::default() }
    });
    status.code = head.status.as_u16();
    if status.reason.is_empty() {
        head.status.canonical_reason().unwrap_or_default().clone_into(&mut status.reason);
    }
    status.retry_after_seconds =
        header(&head.headers, RETRY_AFTER).trim().parse().ok().or(status.retry_after_seconds);
    Fault::from_status(&status)
}
