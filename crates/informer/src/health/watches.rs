//! Where watches post their status and progress, and where handles read and await them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::Stream;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use crate::error::{Error, ErrorKind};
use crate::reflector::version;
use crate::status::{State, Status};

#[derive(Default)]
pub(crate) struct Board {
    /// By namespace, with "" for all of them.
    watches: Mutex<BTreeMap<String, Arc<Mutex<Status>>>>,
    status_changed: watch::Sender<()>,
    /// For an informer that is dropped while it has no watch to say so.
    stopped: AtomicBool,
    /// Also wakes for every batch of events, which `status_changed` must not.
    anything_changed: Notify,
}

/// One watch's place on a board. Dropping it posts that the watch has stopped.
pub(crate) struct Post {
    board: Arc<Board>,
    status: Arc<Mutex<Status>>,
}

impl Post {
    pub(crate) fn status(&self, edit: impl FnOnce(&mut Status)) {
        edit(&mut self.status.lock());
        self.board.announce();
    }

    /// `applied` says that events have changed the content.
    pub(crate) fn progress(&self, resource_version: &str, listed: usize, applied: bool) {
        let mut status = self.status.lock();
        status.listed = listed;
        // Nobody can see a list that is under way, and waking a thread costs more than decoding an object.
        if applied || status.resource_version != resource_version {
            resource_version.clone_into(&mut status.resource_version);
            drop(status);
            self.board.anything_changed.notify_waiters();
        }
    }
}

impl Drop for Post {
    fn drop(&mut self) {
        self.status(stop);
    }
}

fn stop(status: &mut Status) {
    status.state = State::Stopped;
    status.causes = vec![Error::new(ErrorKind::Stopped, "the watch has ended")];
    if status.synced {
        status.stale_since.get_or_insert_with(std::time::SystemTime::now);
    }
}

impl Board {
    pub(crate) fn add(self: &Arc<Self>, scope: &str) -> Post {
        let status: Arc<Mutex<Status>> = Arc::default();
        self.watches.lock().insert(scope.to_owned(), status.clone());
        self.announce();
        Post { board: self.clone(), status }
    }

    pub(crate) fn remove(&self, scope: &str) {
        self.watches.lock().remove(scope);
        self.announce();
    }

    pub(crate) fn stop(&self) {
        self.stopped.store(true, Ordering::Relaxed);
        self.announce();
    }

    fn announce(&self) {
        self.status_changed.send_replace(());
        self.anything_changed.notify_waiters();
    }

    pub(crate) fn status(&self) -> Status {
        let mut status =
            Status::worst(self.watches.lock().values().map(|status| status.lock().clone()).collect());
        if self.stopped.load(Ordering::Relaxed) {
            stop(&mut status);
        }
        status
    }

    /// The status now, and again after each change. It ends after `Stopped`.
    pub(crate) fn changes(self: &Arc<Self>) -> impl Stream<Item = Status> + Send + Unpin + use<> {
        let mut changed = self.status_changed.subscribe();
        changed.mark_changed();
        Box::pin(futures::stream::unfold(Some((self.clone(), changed)), async |going| {
            let (board, mut changed) = going?;
            changed.changed().await.ok()?;
            let status = board.status();
            let going = (status.state != State::Stopped).then_some((board, changed));
            Some((status, going))
        }))
    }

    /// Waits until `look` gives an answer. It looks again after each change of status or content.
    pub(crate) async fn until<T>(&self, mut look: impl FnMut() -> Option<T>) -> T {
        loop {
            let woken = self.anything_changed.notified();
            if let Some(answer) = look() {
                return answer;
            }
            woken.await;
        }
    }

    pub(crate) async fn synced(&self) -> Result<(), Error> {
        self.until(|| {
            let watches = self.watches.lock();
            let unsynced = || watches.values().map(|status| status.lock()).filter(|status| !status.synced);
            if unsynced().count() == 0 {
                return Some(Ok(()));
            }
            unsynced().find_map(|status| obstacle(&status)).map(Err)
        })
        .await
    }

    /// Looks at the watch that covers a namespace.
    fn covering<T>(&self, namespace: Option<&str>, look: impl FnOnce(&Status) -> T) -> Result<T, Error> {
        let watches = self.watches.lock();
        let namespace = namespace.unwrap_or_default();
        match watches.get("").or_else(|| watches.get(namespace)) {
            Some(status) => Ok(look(&status.lock())),
            None => Err(Error::new(
                ErrorKind::Invalid,
                format!("the informer does not watch namespace {namespace:?}"),
            )),
        }
    }

    /// Why waiting for a change in this namespace is of no use, if it is not.
    pub(crate) fn obstacle(&self, namespace: Option<&str>) -> Option<Error> {
        self.covering(namespace, obstacle).unwrap_or_else(Some)
    }

    /// Whether the watch that covers a namespace has applied everything up to a resourceVersion.
    pub(crate) fn has_reached(&self, namespace: Option<&str>, wanted: &str) -> bool {
        let reached =
            |status: &Status| status.resource_version().is_some_and(|held| version::covers(held, wanted));
        self.covering(namespace, reached).unwrap_or(false)
    }
}

fn obstacle(status: &Status) -> Option<Error> {
    matches!(status.state, State::Blocked | State::Stopped).then(|| status.cause().cloned()).flatten()
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn waiters_wake_for_events_and_bookmarks_but_not_for_a_list_under_way() {
        let board = Arc::new(Board::default());
        let post = board.add("");
        let wakes = |version, listed, applied| {
            let woken = board.anything_changed.notified();
            post.progress(version, listed, applied);
            woken.now_or_never().is_some()
        };
        assert!(!wakes("", 7, false));
        assert_eq!(board.status().listed, 7);
        assert!(wakes("5", 7, false));
        assert!(wakes("5", 7, true));
    }
}
