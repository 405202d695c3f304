//! The model server's watches, each of which lags and breaks on its own.

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Bytes, Frame};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use crate::coverage::Case;
use crate::network::{Reply, reset, respond, status};
use crate::objects::{Kind, NAMESPACES, Object, Objects};
use crate::query::Query;
use crate::world::{Shared, World, ticks};
use crate::{finalizers, ledger};

/// What befalls an open watch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Incident {
    Bookmark,
    Close,
    Disconnect,
    Expire,
    /// The client panics in the watch's task.
    Panic,
}

/// A process has a link for each kind in each namespace, and one for all other reads.
pub(crate) const LINKS: usize = SIDE_LINK + 1;
pub(crate) const SIDE_LINK: usize = Kind::ALL.len() * NAMESPACES.len();

/// A watch of all namespaces has the link of the first.
pub(crate) fn link_of(kind: Kind, namespace: usize) -> usize {
    kind as usize * NAMESPACES.len() + namespace
}

/// The way between a watch and the server.
pub(crate) struct Link {
    pub(crate) rng: Rng,
    /// How long after a write its event is sent.
    pub(crate) lag: Duration,
    /// Events pile up until then.
    pub(crate) stalled_until: Instant,
    /// How many of the next requests get a 5xx.
    pub(crate) refusals: u8,
    pub(crate) incident: Option<Incident>,
    changed: Arc<Notify>,
}

impl Link {
    pub(crate) fn new(mut rng: Rng) -> Self {
        let lag = Self::some_lag(&mut rng);
        Self { rng, lag, stalled_until: Instant::now(), refusals: 0, incident: None, changed: Arc::default() }
    }

    pub(crate) fn some_lag(rng: &mut Rng) -> Duration {
        ticks(rng.choice([0, 0, 0, 2, 2, 10, 30, 80]).unwrap())
    }

    /// Makes its watches look at the server and at this link again.
    pub(crate) fn wake(&self) {
        self.changed.notify_waiters();
    }

    pub(crate) fn suffer(&mut self, incident: Incident) {
        self.incident = Some(incident);
        self.wake();
    }

    pub(crate) fn heal(&mut self) {
        (self.lag, self.stalled_until, self.refusals, self.incident) =
            (Duration::ZERO, Instant::now(), 0, None);
        self.wake();
    }
}

enum Step {
    Send(String),
    Wait(Instant),
    End,
    Break,
    Panic,
}

pub(crate) struct Watch {
    process: usize,
    query: Query,
    /// The resourceVersion up to which events have been sent.
    sent: u32,
    /// What a streaming list has yet to send.
    initial: Option<Objects>,
    expired: bool,
    ends: Instant,
}

impl Watch {
    /// `listed` is what a streaming list begins with.
    pub(crate) fn open(world: Shared, process: usize, query: Query, listed: (u32, Objects)) -> Reply {
        let watch = Self {
            process,
            query,
            sent: query.from.unwrap_or(listed.0),
            initial: query.from.is_none().then_some(listed.1),
            expired: query.from.is_some_and(|from| from < world.lock().server.oldest),
            ends: Instant::now() + query.timeout.unwrap_or_default(),
        };
        let changed = world.lock().processes[process].links[query.link()].changed.clone();
        let frames = futures::stream::unfold((watch, world, changed), |(mut watch, world, changed)| async {
            let frame = loop {
                let step = watch.step(&mut world.lock());
                match step {
                    Step::Send(events) => break Ok(Frame::data(Bytes::from(events))),
                    Step::Wait(until) => drop(timeout_at(until, changed.notified()).await),
                    Step::End => return None,
                    Step::Break => break Err(reset()),
                    Step::Panic => std::panic::resume_unwind(Box::new("the client's own panic")),
                }
            };
            Some((frame, (watch, world, changed)))
        });
        respond(200, StreamBody::new(frames).boxed_unsync())
    }

    fn step(&mut self, world: &mut World) -> Step {
        let (now, kind, mut out) = (Instant::now(), self.query.kind, String::new());
        if now >= self.ends || world.refusal(self.process, kind, self.query.namespace).is_some() {
            return Step::End;
        }
        if let Some(objects) = self.initial.take() {
            objects.iter().flatten().for_each(|object| self.event("ADDED", object, &mut out));
            ledger::listed(world, self.process, &self.query, &objects);
            return Step::Send(
                out + &self.bookmark(r#","annotations":{"k8s.io/initial-events-end":"true"}"#),
            );
        }
        let process = &mut world.processes[self.process];
        let link = &mut process.links[self.query.link()];
        let (lag, resumes) = (link.lag, link.stalled_until.max(process.cut_off_until));
        let one_by_one = link.rng.bool();
        if let Some(incident) = if self.expired { Some(Incident::Expire) } else { link.incident.take() } {
            return self.suffer(incident, world);
        }

        let mut next = world.server.history(kind).partition_point(|revision| revision.version <= self.sent);
        let mut wakes = self.ends;
        while let Some([before, after]) = world.server.history(kind).get(next - 1..=next) {
            let due = resumes.max(after.at + lag);
            if due > now || (one_by_one && !out.is_empty()) {
                wakes = wakes.min(due);
                break;
            }
            (self.sent, next) = (after.version, next + 1);
            let (name, stored) = (after.name, after.objects[after.name]);
            let [old, new] = [before.objects[name], stored].map(|it| it.filter(|it| self.query.matches(it)));
            match (old, new) {
                (None, None) => continue,
                (None, Some(new)) => self.event("ADDED", &new, &mut out),
                (Some(_), Some(new)) => self.event("MODIFIED", &new, &mut out),
                (Some(old), None) => self.event("DELETED", &Object { version: self.sent, ..old }, &mut out),
            }
            world.trace(format_args!("process {} is sent {kind:?} rv {}", self.process, self.sent));
            world.last_activity = now;
            world.coverage.count_if(new.is_none() && stored.is_some(), Case::DepartureBySelector);
            if kind == Kind::App && self.query.feeds_informer() {
                ledger::sent(world, self.process, name, new);
            } else if let (Kind::App, Some(old), None) = (kind, old, new) {
                finalizers::departed(world, self.process, old);
            }
        }
        if out.is_empty() { Step::Wait(wakes) } else { Step::Send(out) }
    }

    fn suffer(&mut self, incident: Incident, world: &mut World) -> Step {
        let Query { kind, namespace, .. } = self.query;
        world.trace(format_args!(
            "process {}'s watch of {kind:?}s in {namespace:?}: {incident:?}",
            self.process
        ));
        match incident {
            Incident::Bookmark => {
                if world.server.history(kind).last().is_some_and(|last| last.version <= self.sent) {
                    self.sent = world.server.version;
                }
                Step::Send(self.bookmark(""))
            }
            Incident::Close => Step::End,
            Incident::Disconnect => {
                world.coverage.count(Case::Disconnect);
                Step::Break
            }
            Incident::Expire => {
                world.coverage.count(Case::Expiry);
                self.ends = Instant::now();
                Step::Send(format!("{{\"type\":\"ERROR\",\"object\":{}}}\n", status(410)))
            }
            Incident::Panic => {
                world.processes[self.process].has_dead_watch = true;
                Step::Panic
            }
        }
    }

    fn event(&self, change: &str, object: &Object, out: &mut String) {
        out.reserve(320);
        let _ = write!(out, r#"{{"type":"{change}","object":"#);
        object.write_json(self.query.kind, out);
        out.push_str("}\n");
    }

    fn bookmark(&self, annotations: &str) -> String {
        let metadata = format_args!(r#"{{"resourceVersion":"{}"{annotations}}}"#, self.sent);
        format!("{{\"type\":\"BOOKMARK\",\"object\":{{\"metadata\":{metadata}}}}}\n")
    }
}
