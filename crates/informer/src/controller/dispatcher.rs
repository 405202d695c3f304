//! Hands the queue's keys to workers, for as long as this replica leads.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tracing::Instrument;

use super::attempt::{Attempts, Reconcile};
use crate::coop::time_sliced;
use crate::election::Leadership;
use crate::error::{Error, ErrorKind};
use crate::health::Status;
use crate::key::{AsKey, Key};
use crate::queue::discard_old_work;

/// How long a standby remembers a delete, in case the leader is gone and never saw it.
const STANDBY_MEMORY: Duration = Duration::from_secs(600);

pub(super) type Reconciler<K> = Box<dyn FnMut() -> Reconcile<K> + Send>;

pub(super) struct Dispatcher<K> {
    attempts: Arc<Attempts<K>>,
    reconciler: Reconciler<K>,
    leadership: Option<Leadership>,
    workers: u32,
    idle_workers: Arc<Semaphore>,
    tasks: JoinSet<()>,
}

impl<K: Send + Sync + 'static> Dispatcher<K> {
    pub(super) fn new(
        attempts: Attempts<K>,
        reconciler: Reconciler<K>,
        leadership: Option<Leadership>,
        workers: u32,
    ) -> Self {
        let idle_workers = Arc::new(Semaphore::new(workers as usize));
        Self {
            attempts: Arc::new(attempts),
            reconciler,
            leadership,
            workers,
            idle_workers,
            tasks: JoinSet::new(),
        }
    }

    /// Ends only if the election cannot work.
    pub(super) async fn serve(&mut self, patience: Duration) -> Error {
        let Some(leadership) = self.leadership.clone() else { return self.dispatch().await };
        loop {
            tokio::select! {
                biased;
                elected = leadership.elected(patience) => if let Err(error) = elected {
                    return error;
                },
                () = time_sliced(forget_old_deletes(&self.attempts)) => {}
            }
            let term = async {
                catch_up(&self.attempts, patience).await;
                self.dispatch().await
            };
            if let Some(error) = leadership.while_leading(term).await {
                return error;
            }
            // The next leader may act on an older state than we have, and be gone before its cache moves on.
            self.attempts.ledger.wake_everyone();
        }
    }

    async fn dispatch(&mut self) -> Error {
        tracing::info!("starting workers");
        while let Ok(worker) = self.idle_workers.clone().acquire_owned().await
            && let Some((work, why)) = self.attempts.ledger.pop().await
        {
            while self.tasks.try_join_next().is_some() {}
            let span = tracing::error_span!("reconcile", key = work.key().as_str());
            let attempt =
                self.attempts.clone().run(work, why, (self.reconciler)(), self.leadership.clone(), worker);
            self.tasks.spawn(time_sliced(attempt).instrument(span));
        }
        Error::new(ErrorKind::Stopped, "the controller's queue was closed")
    }

    /// Waits for the reconciles under way, cancels those that outlast `limit`, and waits until their tasks have ended.
    pub(super) async fn finish(mut self, limit: Option<Duration>) {
        let idle = self.idle_workers.acquire_many(self.workers);
        if timeout(limit.unwrap_or(Duration::MAX), idle).await.is_err() {
            tracing::warn!("cancelling the reconciles that are still under way");
        }
        self.tasks.shutdown().await;
    }
}

/// Keeps a standby's queue from collecting every key that ever existed. It never ends.
async fn forget_old_deletes<K>(attempts: &Attempts<K>) {
    let Attempts { primary, ledger, .. } = attempts;
    loop {
        sleep(STANDBY_MEMORY / 2).await;
        let gone = |key: &Key| primary.store.read(|table| table.body(key.key_ref()).is_none());
        discard_old_work(&ledger.queue, STANDBY_MEMORY, gone, |key| attempts.forget(key)).await;
    }
}

/// After an outage the lease can be won before the watches are back, with caches that lack the last
/// leader's writes.
async fn catch_up<K>(attempts: &Attempts<K>, patience: Duration) {
    let back = |status: &Status| status.stale_since().is_none();
    if timeout(patience, join_all(attempts.services.all_caches().iter().map(|cache| cache.until(back))))
        .await
        .is_err()
    {
        tracing::warn!("leading with a stale cache");
    }
}
