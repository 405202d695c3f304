//! Watches and streaming lists.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use futures::stream::{self, BoxStream, StreamExt};
use serde_json::json;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};

use super::{
    Shared,
    failure::{Failure, Outcome},
    list::number,
    object::{self, Form, Object},
    resource::Resource,
    selector::Selection,
    store::Change,
};
use crate::{Request, StreamingLists};

/// A reader this many changes behind gets what is queued and then a clean end, as from a real server.
const BACKLOG: usize = 10_000;
const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);

/// The store's end of a watch. Dropping it ends the watch cleanly.
pub(super) struct Watcher {
    pub(super) storage: String,
    changes: mpsc::Sender<(Instant, Change)>,
}

impl Watcher {
    /// False once the watcher is of no more use.
    pub(super) fn offer(&self, storage: &str, change: &Change) -> bool {
        if self.storage == storage {
            self.changes.try_send((Instant::now(), change.clone())).is_ok()
        } else {
            self.is_open()
        }
    }

    pub(super) fn is_open(&self) -> bool {
        !self.changes.is_closed()
    }
}

enum Pending {
    Existing(Arc<Object>),
    InitialEventsEnd,
    Change(Change),
}

struct Watch {
    shared: Arc<Shared>,
    resource: Arc<Resource>,
    form: Form,
    selection: Selection,
    /// Changes up to this revision are not sent.
    from: u64,
    pending: VecDeque<Pending>,
    live: mpsc::Receiver<(Instant, Change)>,
    lag: Duration,
    next_bookmark: Option<Instant>,
    deadline: Instant,
}

pub(super) fn failed(failure: &Failure) -> BoxStream<'static, String> {
    stream::iter([event("ERROR", &failure.status().to_string())]).boxed()
}

pub(super) fn watch(
    shared: &Arc<Shared>,
    request: &Request,
    resource: Arc<Resource>,
    form: Form,
    lag: Duration,
) -> Outcome<BoxStream<'static, String>> {
    let selection = Selection::of(request, &resource, shared.state.lock().cuts_shards)?;
    let timeout = number(request, "timeoutSeconds")?.filter(|&seconds| seconds > 0);
    let timeout = Duration::from_secs(timeout.map_or(1800, i64::unsigned_abs)).min(LONGEST);
    let bookmarks = request.flag("allowWatchBookmarks") == Some(true);
    let asked_initial = check_options(request, shared.streaming_lists)?;
    let version = request.option("resourceVersion").unwrap_or("0");
    let version: u64 =
        version.parse().map_err(|_| Failure::new(500, format!("invalid resource version: {version:?}")))?;
    let initial = asked_initial.unwrap_or(version == 0);
    // With the gate on, a server takes a plain watch from no resourceVersion for a streaming list.
    let streaming = initial && bookmarks && shared.streaming_lists != StreamingLists::GateOff;
    let cached = resource.storage() != "events";
    if streaming && cached && shared.streaming_lists == StreamingLists::OldEtcd {
        let cause = "a watch stream was requested by the client but the required storage feature \
                     RequestWatchProgress is disabled";
        return Ok(failed(&Failure::new(500, cause)));
    }

    let mut state = shared.state.lock();
    let current = state.store.revision;
    let (mut from, mut pending) = (current, VecDeque::new());
    if initial {
        if version > current {
            return Ok(failed(&Failure::too_large(version, current)));
        }
        pending.extend(state.store.all(&resource).cloned().map(Pending::Existing));
        if streaming && shared.streaming_lists != StreamingLists::NeverEnd {
            pending.push_back(Pending::InitialEventsEnd);
        }
    } else if version != 0 {
        from = version;
        match state.store.changes_since(&resource, version) {
            Ok(changes) => pending.extend(changes.into_iter().map(Pending::Change)),
            Err(failure) => return Ok(failed(&failure)),
        }
    }
    let (changes, live) = mpsc::channel(BACKLOG);
    state.watchers.retain(Watcher::is_open);
    state.watchers.push(Watcher { storage: resource.storage().to_owned(), changes });
    drop(state);

    let mut watch = Watch {
        shared: shared.clone(),
        resource,
        form,
        selection,
        from,
        pending,
        live,
        lag: lag.min(LONGEST),
        next_bookmark: None,
        deadline: Instant::now() + timeout,
    };
    if bookmarks && cached {
        watch.plan_bookmark();
    }
    Ok(stream::unfold(watch, async |mut watch| Some((watch.next().await?, watch))).boxed())
}

/// Gives `sendInitialEvents`, if the options that go with it are right.
fn check_options(request: &Request, answer: StreamingLists) -> Outcome<Option<bool>> {
    let initial = request.flag("sendInitialEvents");
    let forbidden = |why| Err(Failure::invalid_option("resourceVersionMatch", why));
    match (initial, request.option("resourceVersionMatch")) {
        (Some(_), _) if answer == StreamingLists::GateOff => Err(Failure::invalid_option(
            "sendInitialEvents",
            "sendInitialEvents is forbidden for watch unless the WatchList feature gate is enabled",
        )),
        (Some(_), Some("NotOlderThan")) if request.option("continue").is_some() => {
            forbidden("resourceVersionMatch cannot go with continue")
        }
        (Some(_), Some("NotOlderThan")) | (None, None) => Ok(initial),
        (Some(_), _) => forbidden("sendInitialEvents needs resourceVersionMatch=NotOlderThan"),
        (None, Some(_)) => forbidden("a watch takes resourceVersionMatch only with sendInitialEvents"),
    }
}

impl Watch {
    async fn next(&mut self) -> Option<String> {
        loop {
            let line = match self.pending.pop_front() {
                Some(Pending::Existing(object)) => {
                    self.selection.matches(&object).then(|| self.show("ADDED", &object))
                }
                Some(Pending::InitialEventsEnd) => Some(self.bookmark(self.from, true)),
                Some(Pending::Change(change)) => self.translate(&change),
                None => tokio::select! {
                    biased;
                    () = sleep_until(self.deadline) => return None,
                    next = self.live.recv() => {
                        let (made, change) = next?;
                        if !self.lag.is_zero() {
                            sleep_until(made + self.lag).await;
                        }
                        self.translate(&change)
                    }
                    () = sleep_until(self.next_bookmark.unwrap_or(self.deadline)) => self.progress(),
                },
            };
            if line.is_some() {
                return line;
            }
        }
    }

    /// One every period, and one shortly before the timeout.
    fn plan_bookmark(&mut self) {
        let now = Instant::now();
        let periodic = now + self.shared.bookmark_every.min(LONGEST);
        let last = self.deadline.checked_sub(Duration::from_secs(2)).filter(|&last| last > now);
        self.next_bookmark = Some(last.map_or(periodic, |last| last.min(periodic)));
    }

    fn progress(&mut self) -> Option<String> {
        self.next_bookmark?;
        self.plan_bookmark();
        // Under the lock, an empty and open queue proves that everything up to this revision was sent.
        let state = self.shared.state.lock();
        let caught_up = self.live.is_empty() && !self.live.is_closed() && state.store.revision >= self.from;
        caught_up.then(|| self.bookmark(state.store.revision, false))
    }

    fn translate(&self, change: &Change) -> Option<String> {
        if change.revision <= self.from {
            return None;
        }
        let before = change.old.as_ref().filter(|old| self.selection.matches(old));
        match (before, !change.deleted && self.selection.matches(&change.new)) {
            (None, false) => None,
            (None, true) => Some(self.show("ADDED", &change.new)),
            (Some(_), true) => Some(self.show("MODIFIED", &change.new)),
            (Some(_), false) if change.deleted => Some(self.show("DELETED", &change.new)),
            // It left the selection, and is shown as it last matched.
            (Some(old), false) => {
                Some(self.show(
                    "DELETED",
                    &Object::new(&self.resource, old.value(&self.resource), change.revision),
                ))
            }
        }
    }

    fn show(&self, kind: &str, object: &Object) -> String {
        event(kind, &object.render(&self.resource, self.form))
    }

    fn bookmark(&self, revision: u64, initial_events_end: bool) -> String {
        let mut object = json!({
            "kind": self.resource.kind,
            "apiVersion": self.resource.api_version(),
            "metadata": {"resourceVersion": revision.to_string()},
        });
        if initial_events_end {
            object["metadata"]["annotations"] = json!({"k8s.io/initial-events-end": "true"});
        }
        event("BOOKMARK", &object::render(&object, self.form))
    }
}

fn event(kind: &str, object: &str) -> String {
    format!("{{\"type\":\"{kind}\",\"object\":{object}}}\n")
}
