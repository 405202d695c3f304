//! Runs an engine on tokio: it makes the requests, reads the bodies and keeps the time.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use kube_informer_connect::Connection;
use kube_informer_wire::{Framer, Inflater};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep};
use tracing::Instrument;

use super::api_reader::is_namespaced;
use super::collection::Collection;
use super::engine::{Engine, Fed};
use super::error::RequestError;
use super::machine::{Cause, End, RelistCause, Step};
use super::metrics::WatchMetrics;
use super::report::{Reporter, error_for};
use super::request::Request;
use super::response::{Response, within};
use super::sink::Sink;
use crate::coop::{time_sliced, yield_if_due};
use crate::error::ErrorKind;
use crate::health::{Moment, State, WatchHealth};
use crate::scope::WatchOptions;

/// A renewal of the credentials that is over within this time is not reported.
const QUICK_LOGIN: Duration = Duration::from_secs(3);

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
    pub(crate) connection: Connection,
    pub(crate) collection: Collection,
    pub(crate) options: WatchOptions,
    pub(crate) protobuf: bool,
    pub(crate) sink: Box<dyn Sink>,
    pub(crate) health: WatchHealth,
    pub(crate) controls: Arc<Controls>,
}

impl Watch {
    /// Lists and watches until the future is dropped.
    pub(crate) fn run(self) -> BoxFuture<'static, ()> {
        let Self { connection, collection, options, protobuf, sink, health, controls } = self;
        let labels = Some(&options.labels).filter(|labels| !labels.is_empty());
        // A parent, such as the reconcile that has started the informer, would stay open for as long as the watch.
        let span = tracing::info_span!(
            parent: None,
            "watch",
            resource = collection.resource,
            namespace = collection.namespace,
            labels,
            endless = tracing::field::Empty
        );
        if let Err(why) = options.validate(collection.namespace.as_deref()) {
            let error = RequestError::new(ErrorKind::Invalid, why);
            let cause = error_for(&Cause { verb: "watch", error }, &collection);
            span.in_scope(|| tracing::warn!("{cause}"));
            health.report(|watch| (watch.state, watch.cause) = (State::Blocked, Some(cause)));
            return Box::pin(async move {
                let _health = health;
                std::future::pending().await
            });
        }
        let metrics = WatchMetrics::new(&collection, &options);
        let stale_clock = metrics.stale_clock();
        let (engine, first) = Engine::new(collection, &options, protobuf, sink, fastrand::f64());
        let reporter = Reporter::new(health, metrics, options.is_fetch);
        let driver = Driver {
            connection,
            options,
            engine,
            reporter,
            controls,
            ahead: None,
            is_unserved: false,
            list_began: (Moment::ORIGIN, Instant::now()),
        };
        Box::pin(
            futures::future::join(time_sliced(driver.run(first)), stale_clock).map(drop).instrument(span),
        )
    }
}

struct Driver {
    connection: Connection,
    options: WatchOptions,
    engine: Engine,
    reporter: Reporter,
    controls: Arc<Controls>,
    /// The response to [`Request::WatchAhead`], until it is read.
    ahead: Option<Response>,
    /// When the first request of the latest list was made.
    list_began: (Moment, Instant),
    is_unserved: bool,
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
            let mut began = Moment::ORIGIN;
            let end = tokio::select! {
                biased;
                _ = paused.wait_for(|paused| *paused).map(drop) => None,
                end = self.perform(&step, &mut began) => Some(end),
            };
            if let Some(End::Failed(error)) = &end {
                tracing::debug!(request = ?step.request, error.message, "failed");
                self.reporter.metrics.count_error(error.kind);
                if error.kind == ErrorKind::Timeout {
                    self.connection.distrust_connections();
                }
            }
            let (pausing, has_failed) = (end.is_none(), matches!(end, Some(End::Failed(_))));
            step = self.engine.ended(end.unwrap_or(End::Abandoned), now(), fastrand::f64());
            if pausing {
                self.ahead = None;
                self.engine.machine.suspended(RequestError::new(ErrorKind::Paused, "paused"));
            }
            self.reporter.publish(&mut self.engine, None);
            if has_failed && !step.delay.is_zero() {
                match self.engine.machine.is_synced() {
                    true => self.reporter.watch.note_failure(began),
                    false => self.reporter.watch.report(|watch| watch.failed_at = began),
                }
            }
            if pausing {
                self.controls.working.send_replace(false);
                // The sender lives in `self.controls`, so this cannot fail.
                let _ = paused.wait_for(|paused| !*paused).await;
            }
        }
    }

    /// Sets `began` when the waiting is over, and the request is made.
    async fn perform(&mut self, step: &Step, began: &mut Moment) -> End {
        self.engine.begin().await;
        let between_pages = matches!(step.request, Request::List { token: Some(_), .. });
        let controls = self.controls.clone();
        // A recheck may be given up, and so answers no call of `relist`.
        let is_recheck = self.engine.machine.relist_cause() == RelistCause::Recheck;
        if step.request.starts_a_list() && step.delay.is_zero() && !is_recheck {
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
            && let Some(room) = self.engine.sink.full()
        {
            self.hold(room).await;
        }

        *began = Moment::now();
        if step.request.starts_a_list() {
            self.list_began = (*began, Instant::now());
        }
        tracing::debug!(request = ?step.request, "requesting");
        match (self.response_to(&step.request).await, &step.request) {
            (Ok(response), Request::WatchAhead { .. }) => {
                self.ahead = Some(response);
                End::Ahead
            }
            (Ok(response), _) => self.read(response).await.unwrap_or_else(|end| end),
            (Err(error), _) if self.options.is_optional && self.shows_no_type(&error).await => {
                self.take_in_nothing().await
            }
            (Err(error), _) => End::Failed(error),
        }
    }

    /// The server checks the rights first, and they may well be missing where the type is.
    async fn shows_no_type(&mut self, error: &RequestError) -> bool {
        if error.kind != ErrorKind::Forbidden {
            return error.kind == ErrorKind::NotFound;
        }
        let discovery = is_namespaced(&self.connection, &self.engine.collection);
        let answer = within(self.engine.machine.response_timeout(), discovery).await;
        if answer.is_ok() && std::mem::take(&mut self.is_unserved) {
            self.reporter.watch.report(|watch| watch.is_unserved = false);
        }
        answer.is_err_and(|error| error.kind == ErrorKind::NotFound)
    }

    /// For an optional type that is not served.
    async fn take_in_nothing(&mut self) -> End {
        if !self.engine.machine.is_listing() {
            return End::Relist(RelistCause::Failed);
        }
        if self.is_unserved {
            let (moment, _) = self.list_began;
            self.reporter.watch.report(|watch| watch.current_as_of = watch.current_as_of.max(moment));
        } else {
            tracing::info!("the server does not serve the type, which is optional");
            self.engine.sink.writer().abandon_list().await;
            self.take_in_list(None).await;
        }
        End::NotServed
    }

    async fn response_to(&mut self, request: &Request) -> Result<Response, RequestError> {
        let ahead = self.ahead.take_if(|_| request.timeout().is_some());
        if let Request::CatchUp { .. } = request {
            return ahead.ok_or_else(|| RequestError::new(ErrorKind::Disconnected, "the watch was dropped"));
        }
        drop(ahead);
        self.await_credentials().await?;
        within(self.engine.machine.response_timeout(), self.ask(request)).await
    }

    /// A login takes as long as the user does, so no deadline runs meanwhile. The status says what is awaited.
    async fn await_credentials(&mut self) -> Result<(), RequestError> {
        let connection = self.connection.clone();
        let mut ready = pin!(connection.ready());
        if let Ok(outcome) = tokio::time::timeout(QUICK_LOGIN, &mut ready).await {
            return Ok(outcome?);
        }
        if self.engine.machine.health().1.is_none() {
            self.engine
                .machine
                .suspended(RequestError::new(ErrorKind::Timeout, "waiting for new credentials"));
            self.reporter.publish(&mut self.engine, None);
        }
        Ok(ready.await?)
    }

    async fn ask(&mut self, request: &Request) -> Result<Response, RequestError> {
        let Engine { collection, protobuf, machine, cut, .. } = &self.engine;
        let shard = cut.as_ref().map(|cut| &cut.range);
        let request = collection.http(request, &self.options, *protobuf, machine.selects(), shard);
        let mut error = match Response::to(&self.connection, request).await {
            Err(error) if error.kind == ErrorKind::NotFound && collection.namespace.is_some() => error,
            outcome => return outcome,
        };
        // The server has the same words for a type that it lacks and for one that is in no namespace.
        if is_namespaced(&self.connection, collection).await == Ok(false) {
            error.kind = ErrorKind::Invalid;
            "the type is cluster-scoped, so watch it without a namespace".clone_into(&mut error.message);
        }
        Err(error)
    }

    async fn read(&mut self, mut response: Response) -> Result<End, End> {
        let mut framer = self.engine.open(response.encoding, response.pinged, now());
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
                chunk = response.chunk(&self.connection) => match chunk.map_err(End::Failed)? {
                    Some(chunk) => self.consume(&mut framer, response.inflater.as_mut(), &chunk).await?,
                    None => break,
                },
                () = &mut timer => {}
            }
            if let Some(end) = self.engine.machine.expire(now()) {
                return Ok(end);
            }
            self.reporter.publish(&mut self.engine, None);
            // Bytes that complete no frame take time too.
            yield_if_due().await;
            tokio::task::coop::consume_budget().await;
        }
        let (end, complete) = self.engine.finish(framer);
        if let Some(resource_version) = complete {
            self.take_in_list(Some(&resource_version)).await;
        }
        Ok(end)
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
                    inflater.next(&mut chunk).map_err(|error| End::Failed(error.into()))?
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
            match self.engine.feed(framer, &mut bytes) {
                Fed::Frame => yield_if_due().await,
                Fed::All => return Ok(()),
                Fed::List(resource_version) => self.take_in_list(Some(&resource_version)).await,
                Fed::Full(room) => self.hold(room).await,
                Fed::End(end) => return Err(end),
            }
        }
    }

    /// Without a resourceVersion, it stands for a type that is not served.
    async fn take_in_list(&mut self, resource_version: Option<&str>) {
        self.is_unserved = resource_version.is_none();
        let health = self.reporter.watch.health.clone();
        let mut committed = false;
        while !committed {
            self.engine.prepare().await;
            // Whoever sees the list in the store finds it in the status too.
            health.atomically(|| {
                committed = self.engine.commit(resource_version.unwrap_or_default(), now());
                if committed {
                    let (moment, instant) = self.list_began;
                    self.reporter.watch.report(|watch| {
                        watch.current_as_of = watch.current_as_of.max(moment);
                        (watch.listed_at, watch.list_time) = (Moment::now(), instant.elapsed());
                        (watch.worked_at, watch.is_unserved) = (Some(Instant::now()), self.is_unserved);
                    });
                }
                self.reporter.publish(&mut self.engine, None);
            });
        }
        self.engine.settle().await;
    }

    async fn hold(&mut self, room: BoxFuture<'static, ()>) {
        let error = RequestError::new(ErrorKind::QueueFull, "the queue is full, and waits for its consumer");
        self.reporter.publish(&mut self.engine, Some(&Cause { verb: "watch", error }));
        room.await;
    }
}
