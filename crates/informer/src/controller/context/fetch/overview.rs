//! One watch for many names: it shows which version each object has, in a namespace or in the whole cluster.
//!
//! A fetch is then a tracked read of that informer, with all that such a read promises. The object itself is a
//! `Content`, which is read from the server when the informer shows another version than the one that is kept.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::join;
use imbl::OrdSet;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::backoff::{WatchBackoff, is_refusal};
use super::kind::Kind;
use super::name::Version;
use super::versions::Versions;
use super::{Fetchable, POLL_PERIOD};
use crate::controller::context::Tracked;
use crate::controller::keys::{Cause, Wake};
use crate::controller::sources::Topic;
use crate::coop::{time_sliced, yield_if_due};
use crate::error::Error;
use crate::health::Health;
use crate::informer::{Cache, READ_TIMEOUT};
use crate::key::Key;
use crate::signal::Signal;
use crate::task::Task;

/// With the right to list and none to watch, an informer is live for a moment. So after a refusal it must stay live for
/// this long, or each try would move every reader here and back.
const TRIAL: Duration = Duration::from_secs(3);

/// Its task runs for as long as a key has tried it, also in vain.
pub(super) struct Overview<T: 'static> {
    shared: Arc<Shared<T>>,
    _task: Task,
}

struct Shared<T: 'static> {
    kind: Arc<Kind<T>>,
    /// Empty for the whole cluster.
    namespace: Key,
    state: Signal<Option<State>>,
    /// They are woken when it begins or ceases to work, and so choose anew.
    readers: Mutex<OrdSet<Key>>,
    /// The readers whose fetch has failed or was cancelled, each with one such name. No change need ever wake them.
    unanswered: Signal<BTreeMap<Key, Key>>,
}

#[derive(Clone)]
pub(super) enum State {
    Working(Arc<dyn Versions>),
    /// By the rights, so a narrower watch may work.
    Refused,
    Failing,
}

impl<T: Fetchable> Overview<T> {
    pub(super) fn start(kind: &Arc<Kind<T>>, namespace: &Key) -> Self {
        let (state, readers, unanswered) = Default::default();
        let shared =
            Arc::new(Shared { kind: kind.clone(), namespace: namespace.clone(), state, readers, unanswered });
        let own = shared.clone();
        let work = async move { _ = join(own.keep_watching(), own.wake_the_unanswered()).await };
        Self { _task: Task::spawn(time_sliced(work)), shared }
    }

    pub(super) fn add_reader(&self, reader: &Key) {
        self.shared.readers.lock().insert(reader.clone());
    }

    /// It waits until the first try has ended.
    pub(super) async fn state(&self, reader: &Key, name: &Key) -> State {
        let unanswered = self.unanswered(reader, name);
        let state = self.shared.state.until(Option::clone).await;
        unanswered.answered();
        state
    }

    pub(super) fn unanswered<'a>(&'a self, reader: &'a Key, name: &'a Key) -> Unanswered<'a, T> {
        Unanswered { shared: &self.shared, reader, name }
    }
}

/// If it is dropped, its reader is woken once the name can be read.
pub(super) struct Unanswered<'a, T: 'static> {
    shared: &'a Shared<T>,
    reader: &'a Key,
    name: &'a Key,
}

impl<T> Unanswered<'_, T> {
    pub(super) fn answered(self) {
        std::mem::forget(self);
    }
}

impl<T> Drop for Unanswered<'_, T> {
    fn drop(&mut self) {
        if self.shared.readers.lock().contains(self.reader) {
            self.shared.unanswered.modify(|all| all.insert(self.reader.clone(), self.name.clone()));
        }
    }
}

impl<T: Fetchable> Tracked for Overview<T> {
    fn release(&self, _: Topic, reader: &Key) {
        self.shared.readers.lock().remove(reader);
        self.shared.unanswered.modify(|all| all.remove(reader));
    }

    fn cache(&self) -> Option<Arc<dyn Cache>> {
        None
    }
}

impl<T> Drop for Overview<T> {
    fn drop(&mut self) {
        self.shared.kind.overviews.forget(&self.shared.namespace);
    }
}

/// Why waiting for it is of no use, if that is so.
fn why_stuck(health: &Health) -> Option<Error> {
    let status = health.status();
    status.cause().filter(|_| status.state().is_stuck()).cloned()
}

impl<T: Fetchable> Shared<T> {
    fn namespace(&self) -> Option<&str> {
        Some(self.namespace.as_str()).filter(|namespace| !namespace.is_empty())
    }

    async fn keep_watching(&self) {
        let (fetches, mut backoff) = (&self.kind.fetches, WatchBackoff::default());
        loop {
            let permit = match self.namespace().map(|_| fetches.namespace_watches.try_acquire()) {
                Some(Err(_)) => {
                    self.set(State::Failing).await;
                    fetches.namespace_watches.acquire().await.ok()
                }
                permit => permit.and_then(Result::ok),
            };
            let began = Instant::now();
            let Err(error) = self.work_until_stuck().await;
            drop(permit);
            tracing::debug!("cannot watch the metadata of {} for fetch: {error}", self.kind.resource);
            self.set(if is_refusal(&error) { State::Refused } else { State::Failing }).await;
            backoff.fail(&error, began.elapsed());
            backoff.wait(self.namespace().map(|_| &fetches.refused_namespaces)).await;
        }
    }

    async fn work_until_stuck(&self) -> Result<Infallible, Error> {
        let namespace = self.namespace();
        let versions: Arc<dyn Versions> =
            self.kind.given.clone().filter(|_| namespace.is_none()).unwrap_or_else(|| {
                let all = self.kind.fetches.shared_cluster().informer::<T>().only_versions();
                Arc::new(namespace.into_iter().fold(all, |all, namespace| all.namespace(namespace)).start())
            });
        let cache = versions.cache();
        let health = cache.health();
        let mut live = pin!(health.until(|| if health.is_live(None) {
            Some(Ok(()))
        } else {
            why_stuck(health).map(Err)
        }));
        match timeout(READ_TIMEOUT, &mut live).await {
            Ok(result) => result?,
            // A long list goes on, and readers need not wait for it.
            Err(_) => {
                self.set(State::Failing).await;
                live.await?;
            }
        }
        let mut stuck = pin!(health.until(|| why_stuck(health)));
        if self.state.read(|state| matches!(state, Some(State::Refused)))
            && let Ok(error) = timeout(TRIAL, &mut stuck).await
        {
            return Err(error);
        }
        let mut changes = versions.changes();
        self.set(State::Working(versions)).await;
        self.take_over().await;
        loop {
            let change = tokio::select! {
                biased;
                error = &mut stuck => return Err(error),
                change = changes.next() => change.flatten(),
            };
            if let Some((content, version)) =
                change.and_then(|(key, version)| Some((self.kind.contents.get(&key)?, version)))
            {
                content.forget_unless(version).await;
            }
            yield_if_due().await;
        }
    }

    fn covers(&self, key: &Key) -> bool {
        self.namespace().is_none() || key.namespace() == self.namespace()
    }

    async fn set(&self, new: State) {
        let is_working = matches!(new, State::Working(_));
        let old = self.state.modify(|state| state.replace(new));
        let was_working = matches!(old, Some(State::Working(_)));
        if old.is_some() && is_working != was_working {
            self.wake(self.readers()).await;
        }
        if was_working {
            for (_, content) in self.kind.contents.all().into_iter().filter(|(key, _)| self.covers(key)) {
                content.forget_unless(Version::Absent).await;
                yield_if_due().await;
            }
        }
    }

    /// Wakes those who have a narrower watch, or none. That ends when the last of them has come here.
    async fn take_over(&self) {
        for (_, followed) in self.kind.followed.all().into_iter().filter(|(key, _)| self.covers(key)) {
            self.wake(followed.name.readers()).await;
        }
        for (_, other) in self.kind.overviews.all() {
            if self.namespace().is_none() && other.shared.namespace().is_some() {
                self.wake(other.shared.readers()).await;
            }
        }
    }

    /// It tries one of their names from time to time, so an outage does not run them all again and again.
    async fn wake_the_unanswered(&self) {
        for turn in 0_usize.. {
            self.unanswered.until(|all| (!all.is_empty()).then_some(())).await;
            sleep(POLL_PERIOD).await;
            let name = self.unanswered.read(|all| all.values().nth(turn % all.len().max(1)).cloned());
            if let (Some(name), State::Working(versions)) = (name, self.state.until(Option::clone).await)
                && self.kind.request(&name, &*versions.cache()).await.is_err()
            {
                continue;
            }
            let readers = self.unanswered.modify(std::mem::take).into_keys();
            self.kind.fetches.waker.wake_each(readers, &Wake::Urgent(Cause::Readable)).await;
        }
    }

    fn readers(&self) -> OrdSet<Key> {
        self.readers.lock().clone()
    }

    async fn wake(&self, readers: OrdSet<Key>) {
        self.kind.fetches.waker.wake_each(readers, &Wake::Low).await;
    }
}
