//! A manager's tasks: a program's own work, beside its controllers.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use tracing::Instrument;

use crate::controller::ReconcileError;
use crate::election::Leadership;
use crate::error::{Error, ErrorKind, describe};
use crate::panic::panic_message;
use crate::signal::Signal;

/// How long the Lease may stay forbidden.
const LEASE_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) type Work = BoxFuture<'static, Result<(), ReconcileError>>;

/// A future that is ready once the manager has begun to shut down. See
/// [`Manager::graceful_task`](crate::Manager::graceful_task).
#[derive(Clone)]
#[must_use = "a future does nothing until it is awaited"]
pub struct Shutdown(Shared<BoxFuture<'static, ()>>);

impl Shutdown {
    pub(super) fn new(stopping: Arc<Signal<Option<Duration>>>) -> Self {
        Self(async move { _ = stopping.until(|stopping| *stopping).await }.boxed().shared())
    }
}

impl Future for Shutdown {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        // Unlike its inner future, it may be awaited again.
        let inner = &mut self.get_mut().0;
        let kept = inner.clone();
        let polled = inner.poll_unpin(context);
        if polled.is_ready() {
            *inner = kept;
        }
        polled
    }
}

impl fmt::Debug for Shutdown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Shutdown").finish_non_exhaustive()
    }
}

pub(super) struct ManagedTask {
    pub(super) name: String,
    pub(super) start: Start,
    /// It hears of a shutdown, and is waited for.
    pub(super) is_graceful: bool,
}

pub(super) enum Start {
    AtOnce(Box<dyn FnOnce(Shutdown) -> Work + Send>),
    InEachTerm(Box<dyn FnMut(Shutdown) -> Work + Send>),
}

/// Why a manager stops: the words for the member that has ended, and how it did.
pub(super) type Ending = (String, Result<(), Error>);

impl ManagedTask {
    pub(super) fn is_leaders(&self) -> bool {
        matches!(self.start, Start::InEachTerm(_))
    }

    pub(super) fn run(
        self,
        shutdown: Shutdown,
        leadership: Option<Leadership>,
    ) -> impl Future<Output = Ending> + use<> {
        let (span, name) = (
            tracing::error_span!("task", name = self.name, endless = tracing::field::Empty),
            format!("task {}", self.name),
        );
        let work = async move {
            match (self.start, leadership) {
                (Start::AtOnce(start), _) => start(shutdown).await,
                (Start::InEachTerm(mut start), None) => start(shutdown).await,
                (Start::InEachTerm(start), Some(leadership)) => {
                    in_each_term(leadership, start, shutdown).await
                }
            }
        };
        let failed = |how: String| Error::new(ErrorKind::Stopped, how);
        async move {
            let result = match AssertUnwindSafe(work).catch_unwind().instrument(span).await {
                Ok(result) => result.map_err(|error| {
                    failed(format!("{name} has failed: {}", describe(&*error))).with_source(error)
                }),
                Err(panic) => Err(failed(format!("{name} has panicked: {}", panic_message(panic)))),
            };
            (name, result)
        }
    }
}

async fn in_each_term(
    leadership: Leadership,
    mut start: Box<dyn FnMut(Shutdown) -> Work + Send>,
    shutdown: Shutdown,
) -> Result<(), ReconcileError> {
    loop {
        tokio::select! {
            biased;
            () = shutdown.clone() => return Ok(()),
            elected = leadership.elected(LEASE_TIMEOUT) => elected?,
        }
        let term = async {
            start(shutdown.clone()).await?;
            shutdown.clone().await;
            Ok(())
        };
        if let Some(result) = leadership.while_leading(term).await {
            return result;
        }
    }
}
