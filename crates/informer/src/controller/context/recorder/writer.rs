//! Writes the Events of one namespace: at once where that is due, and else from a task of its own.
//!
//! A reconcile waits for its own write, but not while the server fails. Then the task sends what is left, one write at a
//! time and with pauses, until the series is forgotten.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::request::Reporter;
use super::series::{History, Occurrence, Write};
use crate::coop::yield_if_due;
use crate::error::{describe, with_missing_rule};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(10);

/// An object's name and uid.
type ObjectId = Arc<[Option<String>; 2]>;

pub(super) struct Writer {
    reporter: Arc<Reporter>,
    state: Mutex<State>,
    has_new_timer: Notify,
}

#[derive(Default)]
struct State {
    objects: HashMap<ObjectId, (Arc<ObjectReference>, History)>,
    /// The next time of each history.
    timers: BTreeSet<(Instant, ObjectId)>,
    last_time: i64,
    /// Whether the last write has failed in a way that may pass.
    is_failing: bool,
    /// The code of the last write's refusal, so that a run of them is logged once.
    refusal: Option<u16>,
}

/// A write that has begun.
struct Job {
    object: ObjectId,
    about: Arc<ObjectReference>,
    write: Write,
}

impl Writer {
    pub(super) fn new(reporter: Arc<Reporter>) -> Self {
        Self { reporter, state: Mutex::default(), has_new_timer: Notify::new() }
    }

    pub(super) async fn publish(&self, about: ObjectReference, occurrence: Occurrence) {
        if let Some(job) = self.add(about, occurrence, true) {
            self.write(&job).await;
        }
    }

    pub(super) fn publish_later(&self, about: ObjectReference, occurrence: Occurrence) {
        self.add(about, occurrence, false);
    }

    /// Writes all that is waiting, until a write fails.
    pub(super) async fn flush(self: Arc<Self>) {
        let objects: BTreeSet<ObjectId> = self.state.lock().objects.keys().cloned().collect();
        for object in objects {
            while let Some(job) = self.begin(&object, Instant::now() + Duration::from_secs(3600)) {
                if !self.write(&job).await {
                    return;
                }
            }
            yield_if_due().await;
        }
    }

    /// Whether it remembers nothing.
    pub(super) fn is_idle(&self) -> bool {
        self.state.lock().objects.is_empty()
    }

    /// Changes an object's history, and keeps its timer in step. Gives any write that the change has begun.
    fn change(
        &self,
        state: &mut State,
        object: &ObjectId,
        change: impl FnOnce(&mut History) -> Option<Write>,
    ) -> Option<Job> {
        let (about, history) = state.objects.get_mut(object)?;
        if let Some(time) = history.next_time() {
            state.timers.remove(&(time, object.clone()));
        }
        let job = change(history).map(|write| Job { object: object.clone(), about: about.clone(), write });
        if let Some(time) = history.next_time() {
            if state.timers.first().is_none_or(|(first, _)| time < *first) {
                self.has_new_timer.notify_one();
            }
            state.timers.insert((time, object.clone()));
        } else {
            state.objects.remove(object);
            if state.objects.capacity() / 8 > state.objects.len() + 16 {
                state.objects.shrink_to_fit();
            }
        }
        job
    }

    /// Counts an occurrence, and sets its time. Gives its write, if the caller `can_write` and is to do so.
    fn add(&self, about: ObjectReference, mut occurrence: Occurrence, can_write: bool) -> Option<Job> {
        let (state, now) = (&mut *self.state.lock(), Instant::now());
        let object: ObjectId = Arc::new([about.name.clone(), about.uid.clone()]);
        state.objects.entry(object.clone()).or_insert_with(|| (Arc::new(about), History::default()));
        state.last_time = Timestamp::now().as_microsecond().max(state.last_time + 1);
        occurrence.time = state.last_time;
        let is_left_to_the_task = state.is_failing || !can_write;
        self.change(state, &object, |history| {
            let write = history.add(occurrence, now)?;
            if is_left_to_the_task {
                history.put_back(&write, now);
                return None;
            }
            Some(write)
        })
    }

    /// Begins a write about the object that is due by `horizon`.
    fn begin(&self, object: &ObjectId, horizon: Instant) -> Option<Job> {
        self.change(&mut self.state.lock(), object, |history| history.due(horizon, Instant::now()))
    }

    /// Says false if it has failed, and is to be sent again.
    async fn write(&self, Job { object, about, write }: &Job) -> bool {
        let outcome = match timeout(REQUEST_TIMEOUT, Box::pin(self.reporter.send(about, write))).await {
            Ok(Ok(())) => Outcome::Done,
            Ok(Err(error)) => Outcome::of(&error),
            Err(_) => Outcome::Failed(format!("no answer within {REQUEST_TIMEOUT:?}")),
        };
        let (has_failed, now) = (matches!(outcome, Outcome::Failed(_)), Instant::now());
        let refusal = if let Outcome::Refused(code, _) = outcome { Some(code) } else { None };

        let mut state = self.state.lock();
        let is_news = (state.is_failing, state.refusal) != (has_failed, refusal);
        (state.is_failing, state.refusal) = (has_failed, refusal);
        self.change(&mut state, object, |history| {
            match has_failed {
                true => history.put_back(write, now),
                false => history.done(write, now),
            }
            None
        });
        drop(state);

        let reason = &write.event.reason;
        match outcome {
            Outcome::Refused(_, why) if is_news => {
                tracing::warn!("cannot publish the Event {reason:?}: {why}")
            }
            Outcome::Failed(why) if is_news => {
                tracing::warn!("cannot publish the Event {reason:?} yet, and will try again: {why}");
            }
            Outcome::Refused(_, why) | Outcome::Failed(why) => {
                tracing::debug!("cannot publish the Event {reason:?}: {why}");
            }
            Outcome::Done => {}
        }
        !has_failed
    }

    /// It never ends.
    pub(super) async fn write_later(self: Arc<Self>) {
        let mut retry = FIRST_RETRY;
        loop {
            let first = self.state.lock().timers.first().cloned();
            match first {
                None => self.has_new_timer.notified().await,
                Some((time, _)) if Instant::now() < time => {
                    _ = timeout_at(time, self.has_new_timer.notified()).await
                }
                Some((_, object)) => match self.begin(&object, Instant::now()) {
                    None => yield_if_due().await,
                    Some(job) if self.write(&job).await => retry = FIRST_RETRY,
                    Some(_) => {
                        sleep(retry).await;
                        retry = (2 * retry).min(LONGEST_RETRY);
                    }
                },
            }
        }
    }
}

enum Outcome {
    Done,
    /// The same request would get the same answer, with this code.
    Refused(u16, String),
    Failed(String),
}

impl Outcome {
    fn of(error: &kube::Error) -> Self {
        let why = with_missing_rule(describe(error), &["create", "patch"]);
        let kube::Error::Api(status) = error else { return Self::Failed(why) };
        let mut causes = status.details.iter().flat_map(|details| &details.causes);
        match status.code {
            // Its Events are being deleted too, and every cleanup in it would warn.
            403 if causes.any(|cause| cause.reason == "NamespaceTerminating") => Self::Done,
            401 | 408 | 409 | 429 | 500.. => Self::Failed(why),
            code => Self::Refused(code, why),
        }
    }
}
