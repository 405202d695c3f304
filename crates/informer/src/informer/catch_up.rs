//! Brings a store up to the server's present state, for when there may be writes whose resourceVersions nobody knows.
//!
//! 1. A list of one object gives the server's resourceVersion. A busy watch reaches that in a moment.
//! 2. A quiet one would not until its next bookmark, a minute later. So when the wait has cost as much time as a list
//!    does, the watch lists again. Objects that have not changed are not decoded, and nobody hears of them.
//!
//! All who wait for one watch share that work.

use std::convert::Infallible;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::{Instant, sleep, timeout_at};

use super::running::Running;
use crate::error::{Error, ErrorKind};
use crate::health::{Condition, Moment, State};
use crate::queue::backoff;
use crate::store::Awaited;

/// The least and the most time that a watch gets in step 1.
const GRACE: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(5));
/// Between two lists in step 2 lies ten times what one takes, within these bounds. Writes may fail all the time.
const LIST_INTERVAL: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(30));
const PROBE_BACKOFF: (Duration, Duration) = (Duration::from_millis(500), Duration::from_secs(8));
/// For one who waits for all of an informer's namespaces.
const NAMESPACES_AT_ONCE: usize = 32;

/// The last list that step 2 has asked for.
#[derive(Clone, Copy)]
pub(super) struct LastList {
    asked: Moment,
    /// The earliest time for another.
    next: Instant,
}

impl<K> Running<K> {
    pub(super) async fn catch_up(&self, namespace: Option<&str>, since: Moment) {
        if namespace.is_some() {
            return self.catch_up_one(namespace, since).await;
        }
        while !self.health.is_current(None, since) {
            let behind = self.health.behind(since, NAMESPACES_AT_ONCE);
            join_all(behind.iter().map(|namespace| self.catch_up_one(namespace.as_deref(), since))).await;
        }
    }

    async fn catch_up_one(&self, namespace: Option<&str>, since: Moment) {
        tokio::select! {
            biased;
            () = self.until_watch(namespace, |watch| watch.current_as_of > since) => {}
            never = self.hasten(namespace, since) => match never {},
        }
    }

    /// Waits until the watch that sees a namespace is so, or is gone.
    async fn until_watch(&self, namespace: Option<&str>, is_so: impl Fn(&Condition) -> bool) {
        let look = || self.health.watch(namespace, &is_so).unwrap_or(true).then_some(());
        self.store.until(Awaited { namespace, ..Awaited::default() }, look).await;
    }

    /// The two steps. The caller drops this when the store is current, and the next who waits takes over.
    async fn hasten(&self, namespace: Option<&str>, since: Moment) -> Infallible {
        self.until_watch(namespace, Condition::has_listed).await;
        let Some((namespace, watch)) = self.watch_of(namespace) else { return std::future::pending().await };
        let namespace = namespace.as_deref();
        let mut last_list = watch.catching_up.lock().await;
        // Whoever asked for it has stopped waiting, and it is still to come.
        if last_list.is_some_and(|list| list.asked > since) {
            return std::future::pending().await;
        }

        let list_time = self.health.watch(namespace, |watch| watch.list_time).unwrap_or_default();
        let (asked, version) = self.probe(namespace).await;
        let grace = if version.is_some() { list_time.clamp(GRACE.0, GRACE.1) } else { Duration::ZERO };
        let deadline = (Instant::now() + grace).max(last_list.map_or_else(Instant::now, |list| list.next));
        let reached = async {
            let Some(version) = version.as_deref() else { return std::future::pending().await };
            let awaited = Awaited { namespace, resource_version: Some(version), ..Awaited::default() };
            self.store.until(awaited, || self.store.has_reached(namespace, version).then_some(())).await;
        };
        if timeout_at(deadline, reached).await.is_ok() {
            self.health.mark_current(namespace, asked);
        } else {
            let pause = (10 * list_time).clamp(LIST_INTERVAL.0, LIST_INTERVAL.1);
            *last_list = Some(LastList { asked: Moment::now(), next: Instant::now() + list_time + pause });
            watch.controls.relist.notify_one();
        }
        std::future::pending().await
    }

    /// The server's resourceVersion, with the moment when it was asked for. Without one, only a list will do.
    async fn probe(&self, namespace: Option<&str>) -> (Moment, Option<String>) {
        let mut failures: u32 = 0;
        loop {
            let asked = Moment::now();
            let error = match self.server.present_version(namespace).await {
                Ok(version) => return (asked, version),
                Err(error) => error,
            };
            // A server that is down or overloaded is not helped by a list. One that has failed once may do better.
            let is_down = self.health.watch(namespace, |watch| watch.state) == Some(State::Stale);
            let may_pass =
                !matches!(error.kind(), ErrorKind::Forbidden | ErrorKind::Invalid | ErrorKind::NotFound);
            if !(may_pass && (is_down || error.kind() == ErrorKind::Busy || failures < 3)) {
                return (asked, None);
            }
            sleep(backoff(PROBE_BACKOFF, failures).mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            failures = failures.saturating_add(1);
        }
    }

    /// Step 2 at once, for a caller that does not mind what lists cost.
    pub(super) async fn list_again(&self) {
        let now = Moment::now();
        self.relist();
        let is_over = |watch: &Condition| {
            let is_invalid = watch.cause.as_ref().is_some_and(|cause| cause.kind() == ErrorKind::Invalid);
            let has_failed = watch.state == State::Stopped
                || (watch.failed_at > now && (!watch.has_listed() || watch.state.is_stuck()));
            watch.current_as_of > now || has_failed || is_invalid
        };
        // It looks again and again, because a repeated failure is not announced.
        while !self.health.namespaces(|watch| !is_over(watch)).is_empty() {
            sleep(Duration::from_millis(2)).await;
        }
    }

    /// A watch in its backoff knows only why it failed up to half a minute ago.
    pub(super) async fn retry_first_lists(&self) -> Result<(), Error> {
        let now = Moment::now();
        for namespace in self.health.namespaces(|watch| !watch.has_listed() && watch.cause.is_some()) {
            self.watch_of(namespace.as_deref())
                .iter()
                .for_each(|(_, watch)| watch.controls.relist.notify_one());
        }
        let look = || match self.health.has_any_list() {
            true => Some(Ok(())),
            false if self.health.namespaces(|watch| watch.failed_at < now).is_empty() => {
                self.health.status().cause().cloned().map(Err)
            }
            false => None,
        };
        self.health.until(look).await
    }
}
