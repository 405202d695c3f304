//! The task that follows a fetched name: by a watch if it may have one, and else by polling.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join;
use tokio::sync::SemaphorePermit;
use tokio::time::{Instant, sleep, timeout};

use super::Fetchable;
use super::name::{Mode, Name, Version};
use crate::error::{Error, ErrorKind};
use crate::informer::{Informer, READ_TIMEOUT};

/// The time between two polls of one name, if there are few names.
const POLL_PERIOD: Duration = Duration::from_secs(10);
/// The least and the most time before a watch that has failed is tried again.
const AFTER_FAILURE: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(30)];
/// The same for one that the rights or the type do not allow.
const AFTER_REFUSAL: [Duration; 2] = [Duration::from_secs(10), Duration::from_secs(600)];
/// A watch that has lasted this long has shown that it is allowed, and its next failure is a first one.
const PROVEN: Duration = Duration::from_secs(30);

/// An informer of the one name, which has listed it.
type Watch<'a, T> = (Informer<T>, SemaphorePermit<'a>);

/// When a watch is tried again.
#[derive(Clone, Copy, Default)]
struct WatchBackoff {
    pause: Duration,
    was_refused: bool,
}

impl<T: Fetchable> Name<T> {
    pub(super) async fn follow(self: Arc<Self>) {
        join(self.watch_or_poll(), self.wake_readers()).await;
    }

    async fn watch_or_poll(&self) {
        let mut backoff = WatchBackoff::default();
        let mut started: Option<Watch<'_, T>> = match self.fetches.watches.try_acquire() {
            Ok(permit) => {
                self.start_watch(permit).await.map_err(|error| self.slow(&mut backoff, &error)).ok()
            }
            Err(_) => None,
        };
        loop {
            let (informer, _permit) = match started.take() {
                Some(watch) => watch,
                None => tokio::select! {
                    biased;
                    never = self.poll() => match never {},
                    watch = self.keep_starting_watch(&mut backoff) => watch,
                },
            };
            let listed = Instant::now();
            let Err(error) = self.watch_until_stuck(informer).await;
            if listed.elapsed() >= PROVEN {
                backoff = WatchBackoff::default();
            }
            self.slow(&mut backoff, &error);
            // With only `get`, polling is what was asked for. A right to list and none to watch is more likely a slip.
            if backoff.was_refused {
                self.kind.warning.call_once(|| {
                    let (resource, period) = (&self.collection.resource, POLL_PERIOD.as_secs());
                    tracing::warn!(
                        "fetched {resource} are polled every {period} s where they cannot be watched: {error}"
                    );
                });
            }
        }
    }

    /// Lengthens the pause after a failure.
    fn slow(&self, backoff: &mut WatchBackoff, error: &Error) {
        tracing::debug!("polling {} {}: {error}", self.collection.resource, self.key);
        backoff.was_refused = matches!(error.kind(), ErrorKind::Forbidden | ErrorKind::Invalid);
        let [least, most] = if backoff.was_refused { AFTER_REFUSAL } else { AFTER_FAILURE };
        backoff.pause = (3 * backoff.pause).clamp(least, most);
    }

    async fn keep_starting_watch(&self, backoff: &mut WatchBackoff) -> Watch<'_, T> {
        loop {
            sleep(backoff.pause).await;
            if backoff.was_refused {
                self.fetches.refused_watches.wait().await;
            }
            let permit = self.fetches.watches.acquire().await.expect("the semaphore is never closed");
            self.kind.throttle.ready().await;
            match self.start_watch(permit).await {
                Ok(watch) => return watch,
                Err(error) => self.slow(backoff, &error),
            }
        }
    }

    async fn start_watch<'a>(&self, permit: SemaphorePermit<'a>) -> Result<Watch<'a, T>, Error> {
        let informer = self.fetches.cluster().informer::<T>().only(&self.key).start();
        let late = |_| Error::new(ErrorKind::Timeout, "its watch does not start");
        timeout(READ_TIMEOUT, informer.synced()).await.map_err(late)??;
        Ok((informer, permit))
    }

    async fn watch_until_stuck(&self, informer: Informer<T>) -> Result<Infallible, Error> {
        let key = &self.key;
        self.set_mode(Mode::Watching(informer.clone()));
        let cache = informer.cache();
        loop {
            // Begun before the look, so that no change can fall between the two.
            let mut changed = cache.next_change(key);
            let _ = futures::poll!(&mut changed);
            cache.health().check(key.namespace())?;
            let version = informer.with_head(key, |head| Version::of(key, head));
            if Some(version) != self.last() {
                self.report(version);
            }
            changed.await;
        }
    }

    /// Gives the old one, which is dropped under no lock.
    fn set_mode(&self, mode: Mode<T>) -> Mode<T> {
        self.mode.modify(|old| std::mem::replace(old, mode))
    }

    async fn poll(&self) -> Infallible {
        let is_new = matches!(self.set_mode(Mode::Polling), Mode::Starting);
        let (namespace, resource) = (self.key.namespace(), &self.collection.resource);
        let hint = self.fetches.hints.iter().find(|hint| hint.scope().resource == *resource);
        let (mut is_due, mut is_failing) = (!is_new, false);
        loop {
            // Taken before the request, so that no change can fall between the two.
            let mut changed = hint.map(|hint| hint.next_change(&self.key));
            let is_told = match changed.as_mut().zip(hint) {
                Some((changed, hint)) => {
                    futures::poll!(changed).is_pending() && hint.health().is_live(namespace)
                }
                None => false,
            };
            // A new name's first reader asks by itself, but perhaps before the hint was listened to.
            if is_due || is_told {
                self.fetches.polls.wait().await;
                let failure = self.get(true).await.err();
                if let Some(error) = failure.as_ref().filter(|_| !is_failing) {
                    tracing::warn!("cannot poll for changes of {resource} {}: {error}", self.key);
                }
                is_failing = failure.is_some();
            }
            match changed.filter(|_| is_told && !is_failing) {
                Some(changed) => changed.await,
                None => sleep(POLL_PERIOD).await,
            }
            is_due = true;
        }
    }
}
