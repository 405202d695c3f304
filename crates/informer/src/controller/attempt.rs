//! One key's turn: judge what the caches know of it, reconcile, and hold it back for its writes.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use kube_informer_cache::{Hold, Key, Lookup, Work, WorkQueue, catch_panic};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, timeout};

use super::context::{Action, Context, ReconcileError};
use super::election::Standing;
use super::metrics::ControllerMetrics;
use super::source::Cache;
use super::writes::{Pending, Seen, Writes};
use crate::Informer;
use crate::error::describe;

/// The user's function, cloned for one call.
pub(super) type Reconcile<K> =
    Box<dyn FnOnce(Key, Context<K>) -> BoxFuture<'static, Result<Action, ReconcileError>> + Send>;

/// What all the attempts of a controller share.
pub(super) struct Attempts<K> {
    pub(super) primary: Informer<K>,
    /// The primary too.
    pub(super) caches: Vec<Box<dyn Cache>>,
    pub(super) queue: WorkQueue,
    pub(super) metrics: Arc<ControllerMetrics>,
    pub(super) write_timeout: Duration,
}

enum Ending {
    Succeeded(Action),
    Failed(String),
    /// The key is another replica's, or nobody's.
    NotOurs,
    /// An informer has yet to list the key's namespace.
    TooEarly,
    LostLease,
}

impl<K: Send + Sync + 'static> Attempts<K> {
    /// Gives back `worker` when the reconcile is over, and only then begins any waiting.
    pub(super) async fn run(
        self: Arc<Self>,
        work: Work,
        reconcile: Reconcile<K>,
        standing: Option<Standing>,
        worker: OwnedSemaphorePermit,
    ) {
        let (key, writes, began) = (work.key().clone(), Writes::default(), Instant::now());
        let ending = {
            let _active = self.metrics.activate();
            let attempt = self.attempt(&key, reconcile, &writes);
            match standing {
                Some(standing) => standing.while_leading(attempt).await.unwrap_or(Ending::LostLease),
                None => attempt.await,
            }
        };
        let too_early = matches!(ending, Ending::TooEarly);
        let _hold = Hold::after(work, |work| self.conclude(work, ending, began));
        drop(worker);
        if too_early {
            for cache in &self.caches {
                cache.listed(key.namespace()).await;
            }
        }
        self.await_writes(&key, writes.take()).await;
    }

    async fn attempt(&self, key: &Key, reconcile: Reconcile<K>, writes: &Writes) -> Ending {
        let object = match self.find(key) {
            Ok(object) => object,
            Err(ending) => return ending,
        };
        let context = Context { object, writes: writes.clone() };
        match AssertUnwindSafe(async { reconcile(key.clone(), context).await }).catch_unwind().await {
            Ok(Ok(action)) => Ending::Succeeded(action),
            Ok(Err(error)) => Ending::Failed(describe(&*error)),
            Err(panic) => {
                self.metrics.panics.increment(1);
                let message =
                    catch_panic(|| std::panic::resume_unwind(panic)).unwrap_or_else(|message| message);
                Ending::Failed(format!("it panicked: {message}"))
            }
        }
    }

    /// The key's object, or `None` if that is certainly gone.
    fn find(&self, key: &Key) -> Result<Option<Arc<K>>, Ending> {
        let origin = self.primary.origin();
        let (lookup, too_early) = origin.between_namespace_changes(|| {
            (self.primary.lookup(key), self.caches.iter().any(|cache| cache.awaits_list(key.namespace())))
        });
        match lookup {
            Lookup::Unwatched => Err(Ending::NotOurs),
            Lookup::Unreadable { reason, .. } => Err(Ending::Failed(format!("it is unreadable: {reason}"))),
            // Children that are not listed yet would look missing.
            _ if too_early => Err(Ending::TooEarly),
            Lookup::Found(object) => Ok(Some(object)),
            // The shard that has the namespace reconciles the delete.
            Lookup::Absent
                if origin.is_sharded_by_namespace() && !origin.shard_holds(key.namespace(), None) =>
            {
                Err(Ending::NotOurs)
            }
            Lookup::Absent => Ok(None),
            _ => Err(Ending::TooEarly),
        }
    }

    fn conclude(&self, work: Work, ending: Ending, began: Instant) {
        if matches!(ending, Ending::Succeeded(_) | Ending::Failed(_)) {
            self.metrics.time.record(began.elapsed());
        }
        match ending {
            Ending::Succeeded(Action { again_after: None }) => {
                self.metrics.succeeded.increment(1);
                work.done();
            }
            Ending::Succeeded(Action { again_after: Some(delay) }) => {
                self.metrics.requeued.increment(1);
                work.requeue_after(delay);
            }
            Ending::Failed(why) => {
                self.metrics.failed.iter().for_each(|counter| counter.increment(1));
                tracing::warn!(failures = work.failures(), "cannot reconcile {}: {why}", work.key());
                work.retry();
            }
            Ending::NotOurs => {
                tracing::debug!("skipped: the key is in another shard or an unwatched namespace");
                work.done();
            }
            Ending::TooEarly | Ending::LostLease => Hold::put_back(work),
        }
    }

    async fn await_writes(&self, key: &Key, writes: Vec<Pending>) {
        let began = Instant::now();
        for Pending { what, seen } in writes {
            match timeout(self.write_timeout.saturating_sub(began.elapsed()), seen).await {
                Ok(Seen::Shown) => {}
                Ok(Seen::Vanished) => self.queue.add(key),
                Err(_) => {
                    self.metrics.write_timeouts.increment(1);
                    tracing::warn!(
                        "the cache still lacks our write to {what} after {:?}",
                        self.write_timeout
                    );
                }
            }
        }
    }
}
