//! One attempt at one key:
//!
//! 1. Find its object, or prove that there is none.
//! 2. Call the reconcile function.
//! 3. Tell the keys how that went, which frees the worker.
//! 4. Wait until the caches are ready for the key's next attempt, and release it.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use kube::Resource;
use tokio::time::{Instant, sleep, timeout};
use tracing::{Instrument, Span};

use super::action::{Action, Failed};
use super::context::{Call, Context, Services};
use super::keys::{Attempt, Outcome, Retry, Stall, UnseenWrite};
use super::sources::Follower;
use super::{report, trace};
use crate::error::{Error, describe, with_missing_rule};
use crate::health::Moment;
use crate::informer::{Cache, Cached, Informer, LOOKUP_INTERVAL};
use crate::key::Key;
use crate::panic::panic_message;
use crate::reflector::Answer;

/// How long a key waits for the cache to show an object that the server has, before the server is asked again.
const LONGEST_LAG: Duration = Duration::from_secs(300);

/// How often a key is tried while an apply must wait, as for a child that is being deleted. The child's end wakes it at once.
const WHILE_WAITING: Duration = Duration::from_secs(30);

/// The user's function, cloned for one call.
pub(super) type Reconcile<K> =
    Box<dyn FnOnce(Key, Context<K>) -> BoxFuture<'static, Result<Action, Failed>> + Send>;
/// Makes those clones.
pub(super) type Reconciler<K> = Box<dyn FnMut() -> Reconcile<K> + Send>;

/// What all the attempts of a controller share.
pub(super) struct Worker<K> {
    pub(super) services: Arc<Services>,
    pub(super) primary: Informer<K>,
    pub(super) primary_follower: Arc<Follower<K>>,
    /// See `leavers`.
    pub(super) leavers: Vec<Informer<K>>,
    /// The informers that the controller was given, and that its keys wait for.
    pub(super) caches: Vec<Arc<dyn Cache>>,
    pub(super) optional_caches: Vec<Arc<dyn Cache>>,
    /// The function is not called for an object that is gone.
    pub(super) must_exist: bool,
    pub(super) reconcile_timeout: Duration,
    pub(super) write_timeout: Duration,
}

/// How steps 1 and 2 have ended.
pub(super) struct Ended {
    outcome: Outcome,
    /// The function was called for an object that is gone.
    is_gone: bool,
    /// See [`Failed::is_ambiguous`].
    is_ambiguous: bool,
    awaits: Awaits,
}

/// What step 4 waits for, besides the reconcile's writes.
pub(super) enum Awaits {
    Nothing,
    /// These have yet to list the key's namespace, or to catch up in it.
    Caches(Vec<Arc<dyn Cache>>),
    /// The server has the object at this resourceVersion, and the cache does not yet.
    Object(String),
    /// The object came from `leavers`. A primary that lags might yet show it as it was before its delete.
    Primary,
}

/// A key's object, and what its next attempt must wait for.
type Found<K> = (Arc<K>, Awaits);

impl From<Outcome> for Ended {
    fn from(outcome: Outcome) -> Self {
        Self { outcome, is_gone: false, is_ambiguous: false, awaits: Awaits::Nothing }
    }
}

impl From<Awaits> for Ended {
    fn from(awaits: Awaits) -> Self {
        Self { awaits, ..Outcome::Interrupted.into() }
    }
}

impl<K: Resource + Send + Sync + 'static> Worker<K> {
    /// Steps 1 and 2.
    pub(super) async fn attempt(self: Arc<Self>, call: Arc<Call>, reconcile: Reconcile<K>) -> Ended {
        let metrics = &self.services.metrics;
        let _active = metrics.activate();
        let mut awaits = None;
        let attempt = async {
            let object;
            (object, awaits) = match self.find(&call).await {
                Ok(found) => found.unzip(),
                Err(ended) => return ended,
            };
            tracing::debug!("woken by: {}", call.why);
            let (is_gone, context) = (object.is_none(), Context { object, call: call.clone() });
            let work = with_children(context, |context| reconcile(call.key.clone(), context));
            let ended = match timeout(self.reconcile_timeout, work).await {
                Ok(Ok(Ok(action))) => Outcome::Succeeded { requeue: action.again_after }.into(),
                Ok(Ok(Err(failed))) => ending_of(failed, &call),
                Ok(Err(error)) => ending_of(Failed::of(&error), &call),
                Err(_) => {
                    metrics.timeouts.increment(1);
                    retry(format!("it was cancelled at its timeout of {:?}", self.reconcile_timeout))
                }
            };
            Ended { is_gone, ..ended }
        };
        let ended = AssertUnwindSafe(attempt).catch_unwind().await.unwrap_or_else(|panic| {
            metrics.panics.increment(1);
            retry(format!("it panicked: {}", panic_message(panic)))
        });
        Ended { awaits: awaits.unwrap_or(ended.awaits), ..ended }
    }

    /// The key's object, or `None` if it is certainly gone.
    async fn find(&self, call: &Call) -> Result<Option<Found<K>>, Ended> {
        let (key, keys) = (&call.key, &self.services.keys);
        let mut cached = self.cached(call)?;
        if self.restore_mark(key).await? {
            cached = self.cached(call)?;
        }
        if cached.is_some() {
            return Ok(cached);
        }
        let (primary, selection) = (&self.services.primary, &self.primary.scope().selection);
        if self.must_exist {
            // An object that is only late will wake its key.
            return Err(self
                .primary
                .misfit(key)
                .map_or(Outcome::Skipped.into(), |why| self.impossible(key, why)));
        }
        // Its object may live on in another version.
        if primary.server().options.is_optional && !primary.health().is_served() {
            return Err(Outcome::Skipped.into());
        }
        let is_live = primary.health().is_live(key.namespace());
        let has_left = keys.with(|keys, _| keys.take_departure(key, is_live));
        // What has left our shard may have been made again in another.
        let shard = selection.shard.filter(|_| selection.may_not_hear_of(key));
        if has_left && shard.is_none() {
            // Taking the departure has used up the wake-ups so far, and one may have come from `leavers`.
            return self.cached(call);
        }
        let has_claim = shard.is_none() || keys.with(|keys, now| keys.has_claim(key, now));
        // A name that has had no object in any shard falls to the one that its key hashes to.
        if !has_claim && shard.is_some_and(|shard| shard.by_namespace || !shard.holds("", key.as_str())) {
            return Err(self.not_ours());
        }
        Box::pin(self.confirm_absence(key)).await?;
        if !has_claim {
            return Err(Outcome::Unclaimed.into());
        }
        // Its namespace may have gone meanwhile, or a new object have come.
        self.cached(call)
    }

    /// Whether that took requests, during which the caches may have changed.
    async fn restore_mark(&self, key: &Key) -> Result<bool, Ended> {
        let Services { mark: Some(mark), keys, .. } = &*self.services else { return Ok(false) };
        let Some(value) = keys.with(|keys, _| keys.mark(key)) else { return Ok(false) };
        Box::pin(mark.restore(key, &value, &self.services)).await.map_err(|error| {
            retry(format!("it has left the selectors, and cannot be labelled: {}", describe(&*error)))
        })?;
        keys.with(|keys, _| keys.forget_mark(key, &value));
        Ok(true)
    }

    /// The key's object, or `None` if the caches lack it, which proves nothing yet.
    pub(super) fn cached(&self, call: &Call) -> Result<Option<Found<K>>, Ended> {
        let (key, namespace) = (&call.key, call.key.namespace());
        let is_behind = |cache: &Arc<dyn Cache>| !cache.health().is_current(namespace, call.term_began);
        // Children that are not listed yet would look missing.
        let (behind, cached) = self.primary.resolve_after(key, || {
            self.caches.iter().filter(|cache| is_behind(cache)).cloned().collect::<Vec<Arc<dyn Cache>>>()
        });
        match cached {
            Cached::Unwatched if namespace.is_none() => return Err(self.impossible(key, Answer::NAMESPACED)),
            Cached::Unwatched => return Err(self.not_ours()),
            _ if !behind.is_empty() => return Err(Awaits::Caches(behind).into()),
            Cached::Unlisted => return Err(Awaits::Caches(vec![self.primary.cache()]).into()),
            Cached::Found(object) => return Ok(Some((object, Awaits::Nothing))),
            Cached::Unreadable(reason) => return Err(self.unreadable(&reason)),
            Cached::Missing => {}
        }
        for leavers in &self.leavers {
            let is_marked = |object: &K| self.services.mark.as_ref().is_some_and(|mark| mark.is_on(object));
            match leavers.resolve(key) {
                Cached::Found(object) if object.meta().deletion_timestamp.is_some() && is_marked(&object) => {
                    let is_ready = !is_behind(&leavers.cache());
                    return if is_ready {
                        Ok(Some((object, Awaits::Primary)))
                    } else {
                        Err(Awaits::Caches(vec![leavers.cache()]).into())
                    };
                }
                Cached::Unreadable(reason)
                    if leavers.with_head(key, |head| head?.deletion_time()).is_some() =>
                {
                    return Err(self.unreadable(&reason));
                }
                _ => {}
            }
        }
        Ok(None)
    }

    async fn confirm_absence(&self, key: &Key) -> Result<(), Ended> {
        if self.primary_follower.is_about_to_hear_of(key) {
            return Err(Outcome::Overtaken.into());
        }
        self.services.metrics.absence_checks.increment(1);
        match self.primary.ask(key).await {
            Ok(Answer::Nothing) => Ok(()),
            Ok(Answer::Object(version)) => Err(Awaits::Object(version).into()),
            Ok(Answer::OtherShard) => Err(self.not_ours()),
            Ok(Answer::Impossible(why)) => Err(self.impossible(key, why)),
            Err(error) => Err(retry(format!("the cache lacks it, and the server does not say why: {error}"))),
        }
    }

    fn not_ours(&self) -> Ended {
        tracing::debug!("skipped: the key is in another shard or an unwatched namespace");
        Outcome::Skipped.into()
    }

    fn impossible(&self, key: &Key, why: &str) -> Ended {
        tracing::warn!("dropping the key {key:?} for {}: {why}", self.primary.scope().resource);
        Outcome::Skipped.into()
    }

    fn unreadable(&self, reason: &str) -> Ended {
        self.services.metrics.unreadable.increment(1);
        Outcome::Failed { error: format!("it is unreadable: {reason}"), retry: Retry::Unreadable }.into()
    }

    /// Steps 3 and 4. The span ends between them, since the wait is no part of the reconcile.
    pub(super) async fn conclude(&self, call: Arc<Call>, ended: Ended, began: Instant, span: Span) {
        let Ended { outcome, is_gone, is_ambiguous, awaits } = ended;
        let Services { keys, metrics, .. } = &*self.services;
        let (key, term_began) = (call.key.clone(), call.term_began);
        let (reads, writes, write_waits) = call.end(is_ambiguous).instrument(span.clone()).await;
        let is_cleaning_up = call.is_cleaning_up.load(Ordering::Relaxed);
        let result = trace::result_of(&outcome);

        metrics.count(&outcome, began.elapsed());
        let error = if let Outcome::Failed { error, retry } = &outcome {
            Some((error.clone(), *retry))
        } else {
            None
        };
        let attempt = Attempt { outcome, is_gone, is_cleaning_up, reads: reads.all, writes };
        let plan = keys.change(|keys, now| keys.finish(&key, attempt, now));
        plan.unneeded_reads.into_iter().for_each(|read| read.release(&key));
        span.in_scope(|| match &error {
            Some((error, Retry::Waiting(_))) if plan.report.is_none() => {
                tracing::debug!("{key} waits: {error}")
            }
            // These are retried like any other, and say nothing new then.
            Some((error, Retry::UntilAdopted)) if plan.report.is_none() && plan.is_same_error => {
                tracing::debug!("cannot reconcile {key}: {error}")
            }
            Some((error, Retry::Unreadable)) if plan.report.is_none() => {
                tracing::debug!("cannot reconcile {key}: {error}")
            }
            Some((error, _)) => tracing::warn!(failures = plan.failures, "cannot reconcile {key}: {error}"),
            None => {}
        });
        plan.report.into_iter().for_each(|stall| span.in_scope(|| self.report(&key, stall)));
        let error = error.filter(|(_, retry)| !matches!(retry, Retry::Waiting(_)));
        trace::end(span, &call.why, result, error.as_ref().map(|(text, _)| text.as_str()));
        drop(call);

        if !matches!(awaits, Awaits::Nothing) {
            Box::pin(self.wait_for(awaits, &key, term_began)).await;
        }
        let unseen = write_waits.wait(&key, self.write_timeout, metrics).await;
        let were_merged = reads.merge_times.iter().any(|(clock, then)| clock.has_merged_since(*then));
        let unseen_write = unseen.as_ref().map(|(unseen, _)| *unseen);
        let is_repeat = keys.change(|keys, now| keys.release(&key, unseen_write, were_merged, now));
        if let Some((UnseenWrite::Vanished(_), what)) = unseen.filter(|_| is_repeat) {
            tracing::warn!(%key, "a write is noted on an informer that does not hold it: {what}");
        }
    }

    async fn wait_for(&self, awaits: Awaits, key: &Key, term_began: Moment) {
        match awaits {
            Awaits::Nothing => {}
            Awaits::Primary => self.primary.cache().catch_up(key.namespace(), Moment::now()).await,
            Awaits::Caches(caches) => {
                tracing::debug!(%key, "waiting until every informer is up to date in the key's namespace");
                let caught_up =
                    join_all(caches.iter().map(|cache| cache.catch_up(key.namespace(), term_began)));
                // A namespace that the primary no longer watches may stay forbidden to another informer for ever.
                tokio::select! {
                    biased;
                    _ = caught_up => {}
                    () = self.primary.until_unwatched(key.namespace()) => {}
                }
            }
            Awaits::Object(version) => {
                tracing::debug!(%key, "waiting for the cache: the server has the object at {version:?}");
                if timeout(LONGEST_LAG, self.primary.arrival(key, &version)).await != Ok(true) {
                    sleep(LOOKUP_INTERVAL).await;
                }
            }
        }
    }

    fn holders(&self) -> impl Iterator<Item = &Informer<K>> {
        std::iter::once(&self.primary).chain(&self.leavers)
    }

    pub(super) fn has_object(&self, key: &Key) -> bool {
        self.holders().any(|informer| informer.cache().contains(key))
    }

    pub(super) fn report(&self, key: &Key, stall: Stall) {
        let why_unreadable = |informer: &Informer<K>| match informer.resolve(key) {
            Cached::Unreadable(reason) => Some(reason.to_string()),
            _ => None,
        };
        let detail = match stall {
            Stall::Unreadable => self.holders().find_map(why_unreadable).unwrap_or_default(),
            Stall::Waiting => report::explain_wait(&self.services.followers.caches(), key),
            Stall::Looping => {
                let (earlier, later) = self.services.keys.with(|keys, _| keys.last_writes(key));
                report::explain_loop(&earlier, &later)
            }
            _ => String::new(),
        };
        report::stall(
            &self.services,
            &Vec::from_iter(self.holders().map(Informer::cache)),
            key,
            stall,
            &detail,
        );
    }
}

/// Calls the function, with the controller's own work on children before and after it. The outer error is of that work.
pub(super) async fn with_children<K, E, R>(
    context: Context<K>,
    reconcile: impl FnOnce(Context<K>) -> R,
) -> Result<Result<Action, E>, Error>
where
    K: Resource + Send + Sync,
    R: Future<Output = Result<Action, E>>,
{
    let call = context.call.clone();
    if context.release_remote_children().await? {
        return Ok(Ok(Action::done()));
    }
    let result = reconcile(context).await;
    if result.is_ok() {
        call.prune().await?;
    }
    Ok(result)
}

fn retry(error: String) -> Ended {
    Outcome::Failed { error, retry: Retry::WithBackoff }.into()
}

fn ending_of(Failed { text, is_terminal, is_waiting, is_ambiguous, action }: Failed, call: &Call) -> Ended {
    let retry = match action {
        Some(Action { again_after: Some(delay) }) if is_waiting => Retry::Waiting(delay),
        Some(Action { again_after: Some(delay) }) => Retry::After(delay),
        Some(Action { again_after: None }) => Retry::OnChange,
        None if is_terminal => Retry::Terminal,
        None if is_waiting => Retry::Waiting(WHILE_WAITING),
        None if call.has_met_stranger() => Retry::UntilAdopted,
        None => Retry::WithBackoff,
    };
    Ended { is_ambiguous, ..Outcome::Failed { error: with_missing_rule(text, &[]), retry }.into() }
}
