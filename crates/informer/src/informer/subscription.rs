//! One subscriber's stream of events.

use std::fmt;
use std::panic::Location;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use futures::Stream;
use futures::stream::FusedStream;
use tokio::task::coop::poll_proceed;
use tokio::time::{Sleep, sleep};

use super::running::Running;
use crate::event::Event;
use crate::store::Subscriber;

/// What a decode or a step through a list costs of tokio's budget, which is 128 for each poll of a task.
const EXPENSIVE_STEP: usize = 15;

/// A stream of [`Event`]s, which never ends. It comes from [`Informer::subscribe`](crate::Informer::subscribe).
///
/// Read it at any pace: what waits is merged per key, so it costs at most the live keys plus the keys that
/// it was told of. `next()` is cancel-safe. It keeps its informer running, and dropping it unsubscribes.
///
/// Its backlog is the metric `kube_informer_subscriber_backlog`, labelled with the place of the call.
///
/// | Meanwhile on the server | The subscriber gets |
/// |---|---|
/// | Several updates | One `Updated`, whose `old` is what it was last given |
/// | An add and a delete | Nothing |
/// | A delete and an add | `Deleted`, then `Added` |
/// | A delete during an outage | `Deleted`, as a tombstone with the last known state |
/// | A relist in which the object's bytes are the same | Nothing |
/// | The object stops matching the selector | `Deleted` |
/// | Its namespace leaves the `NamespaceSet` | `Deleted`, as a tombstone |
#[must_use = "a subscription does nothing unless it is read"]
pub struct Subscription<K> {
    subscriber: Subscriber<K>,
    resync: Option<(Duration, Pin<Box<Sleep>>)>,
    _informer: Arc<Running<K>>,
}

impl<K> Subscription<K> {
    pub(super) fn new(informer: Arc<Running<K>>, caller: &Location<'_>) -> Self
    where
        K: Send + Sync + 'static,
    {
        let subscriber = informer.store.subscribe();
        informer.measure_backlog(subscriber.changes(), format!("{}:{}", caller.file(), caller.line()));
        Self { subscriber, resync: None, _informer: informer }
    }

    /// Repeats every object at this period, as an `Updated` whose `resync` is set. It asks nothing of the
    /// server, and other subscribers do not see it. A period is skipped while the last resync is still being read.
    /// Zero, the default, is never.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn resync(mut self, period: Duration) -> Self {
        self.resync = (!period.is_zero()).then(|| (period, Box::pin(sleep(period))));
        self
    }

    /// The number of keys that have something waiting.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { maps, api, .. }| {
    /// # let flags = map("flags");
    /// let mut events = maps.subscribe();
    /// while events.next().await != Some(Event::Synced) {}
    /// maps.reached(&api.create(&Default::default(), &flags).await?).await?;
    /// assert_eq!(events.backlog(), 1);
    /// # Ok(()) }) }
    /// ```
    pub fn backlog(&self) -> usize {
        self.subscriber.changes().backlog()
    }
}

impl<K> Stream for Subscription<K> {
    type Item = Event<K>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Event<K>>> {
        let this = self.get_mut();
        if let Some((period, timer)) = &mut this.resync
            && timer.as_mut().poll(context).is_ready()
        {
            this.subscriber.changes().resync();
            timer.set(sleep(*period));
            context.waker().wake_by_ref();
        }
        loop {
            // A backlog can be long, and a reader that never waits would keep the watch from running.
            let budget = ready!(poll_proceed(context));
            let (event, was_expensive) = ready!(this.subscriber.poll(context));
            budget.made_progress();
            for _ in 0..if was_expensive { EXPENSIVE_STEP } else { 0 } {
                if let Poll::Ready(budget) = poll_proceed(&mut Context::from_waker(Waker::noop())) {
                    budget.made_progress();
                }
            }
            if event.is_some() {
                return Poll::Ready(event);
            }
        }
    }
}

impl<K> FusedStream for Subscription<K> {
    fn is_terminated(&self) -> bool {
        false
    }
}

impl<K> fmt::Debug for Subscription<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription").field("backlog", &self.backlog()).finish_non_exhaustive()
    }
}
