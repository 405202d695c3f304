//! The task that follows a name which no overview has: by a watch if it may have one, and else by polling.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join;
use tokio::sync::SemaphorePermit;
use tokio::time::{Instant, sleep, timeout};

use super::backoff::WatchBackoff;
use super::name::{Mode, Name};
use super::versions::Versions;
use super::{Fetchable, POLL_PERIOD};
use crate::error::{Error, ErrorKind};
use crate::informer::{Informer, READ_TIMEOUT};

/// An informer of the one name, which has listed it.
type Watch<'a, T> = (Informer<T>, SemaphorePermit<'a>);

impl<T: Fetchable> Name<T> {
    pub(super) async fn follow(self: Arc<Self>) {
        join(self.watch_or_poll(), self.wake_readers()).await;
    }

    async fn watch_or_poll(&self) {
        let mut backoff = WatchBackoff::default();
        let mut started: Option<Watch<'_, T>> = match self.kind.fetches.watches.try_acquire() {
            Ok(permit) => self
                .start_watch(permit)
                .await
                .map_err(|error| self.slow(&mut backoff, &error, Duration::ZERO))
                .ok(),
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
            self.slow(&mut backoff, &error, listed.elapsed());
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

    fn slow(&self, backoff: &mut WatchBackoff, error: &Error, lasted: Duration) {
        tracing::debug!("polling {} {}: {error}", self.collection.resource, self.key);
        backoff.fail(error, lasted);
    }

    async fn keep_starting_watch(&self, backoff: &mut WatchBackoff) -> Watch<'_, T> {
        loop {
            backoff.wait(Some(&self.kind.fetches.refused_names)).await;
            let permit = self.kind.fetches.watches.acquire().await.expect("the semaphore is never closed");
            self.kind.throttle.ready().await;
            match self.start_watch(permit).await {
                Ok(watch) => return watch,
                Err(error) => self.slow(backoff, &error, Duration::ZERO),
            }
        }
    }

    async fn start_watch<'a>(&self, permit: SemaphorePermit<'a>) -> Result<Watch<'a, T>, Error> {
        let informer = self.kind.fetches.cluster().informer::<T>().only(&self.key).start();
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
            let version = informer.shows(key);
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
        // A new name's first reader asks by itself.
        if matches!(self.set_mode(Mode::Polling), Mode::Starting) {
            sleep(POLL_PERIOD).await;
        }
        let mut is_failing = false;
        loop {
            self.kind.fetches.polls.wait().await;
            let failure = self.get(true).await.err();
            if let Some(error) = failure.as_ref().filter(|_| !is_failing) {
                tracing::warn!(
                    "cannot poll for changes of {} {}: {error}",
                    self.collection.resource,
                    self.key
                );
            }
            is_failing = failure.is_some();
            sleep(POLL_PERIOD).await;
        }
    }
}
