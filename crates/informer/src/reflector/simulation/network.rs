//! The driver's stand-in: it carries requests and bytes between the engine and the model, badly.

use std::pin::pin;
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use fastrand::Rng;
use kube_informer_wire::{ApiStatus, Encoding, Framer};

use super::Coverage;
use super::server::{Server, Streaming, error_event};
use crate::error::ErrorKind;
use crate::health::State;
use crate::reflector::engine::{Engine, Fed};
use crate::reflector::error::RequestError;
use crate::reflector::machine::{End, RelistCause, Step};
use crate::reflector::request::Request;
use crate::reflector::{Collection, Sink};
use crate::scope::WatchOptions;

const PING_BOUND: Duration = Duration::from_secs(12);
/// The documented bound for a connection without pings.
const SILENCE_BOUND: Duration = Duration::from_secs(60);

enum Phase {
    Waiting {
        until: Instant,
    },
    /// The request went into a black hole.
    Unanswered {
        until: Instant,
    },
    Reading(Box<Response>),
}

struct Response {
    framer: Framer,
    unread: Vec<u8>,
    /// For a watch that is open: the resourceVersion sent so far, and when it ends.
    watch: Option<(usize, Instant)>,
    silent_since: Option<Instant>,
}

pub(super) struct Client {
    pub(super) engine: Engine,
    pub(super) now: Instant,
    phase: Phase,
    pinged: bool,
    /// The watch that is open and unread: its first bytes, the resourceVersion that it began at, and when it ends.
    ahead: Option<(String, usize, Instant)>,
    /// When bytes last arrived, or were last declined for want of room.
    heard: Instant,
}

/// What other tasks do whenever the Reflector gives way.
type Meanwhile<'a> = &'a mut dyn FnMut();

fn step_through(work: impl Future<Output = ()>, meanwhile: Meanwhile<'_>) {
    let mut work = pin!(work);
    while work.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {
        meanwhile();
    }
}

fn number(version: &str) -> usize {
    version.trim_start_matches("7/").parse().unwrap_or(0)
}

fn status(code: u16) -> End {
    End::Failed(RequestError::from_status(&ApiStatus {
        code,
        retry_after_seconds: (code == 429).then_some(1),
        ..ApiStatus::default()
    }))
}

fn broken(kind: ErrorKind) -> End {
    End::Failed(RequestError::new(kind, "simulated"))
}

impl Client {
    pub(super) fn new(
        collection: Collection,
        options: &WatchOptions,
        protobuf: bool,
        sink: Box<dyn Sink>,
        rng: &mut Rng,
    ) -> Self {
        let (engine, _) = Engine::new(collection, options, protobuf, sink, rng.f64());
        let now = Instant::now();
        Self {
            engine,
            now,
            phase: Phase::Waiting { until: now },
            pinged: rng.bool(),
            ahead: None,
            heard: now,
        }
    }

    fn held(&self) -> usize {
        number(self.engine.machine.resource_version())
    }

    fn end(&mut self, end: End, rng: &mut Rng) {
        let Step { delay, .. } = self.engine.ended(end, self.now, rng.f64());
        assert!(delay <= Duration::from_secs(30), "a wait of {delay:?}");
        self.phase = Phase::Waiting { until: self.now + delay };
    }

    pub(super) fn relist(&mut self, rng: &mut Rng) {
        self.end(End::Relist(RelistCause::Requested), rng);
    }

    /// One fault that does not wait for a request.
    pub(super) fn suffer(&mut self, server: &mut Server, rng: &mut Rng) {
        let choice = rng.u8(..16);
        match choice {
            0 if server.resumes() => {
                server.restore(rng, self.held());
                // It takes a restart, so whatever request is next or under way fails.
                return self.end(broken(ErrorKind::Unreachable), rng);
            }
            1..=6 => server.compact(),
            7 if !self.engine.machine.is_listing() => return self.relist(rng),
            _ => {}
        }
        let Phase::Reading(response) = &mut self.phase else { return };
        match choice {
            0..=3 | 8..=10 => self.end(broken(ErrorKind::Disconnected), rng),
            11 => self.end(End::Abandoned, rng),
            12 => drop(response.silent_since.get_or_insert(self.now)),
            13 if response.watch.take().is_some() => {
                response.unread.extend(server.spell(error_event(500, "InternalError")))
            }
            14 => response.watch = None,
            // The body ends cleanly, but inside an event.
            15 if response.watch.take().is_some() => {
                response.unread.truncate(rng.usize(..=response.unread.len()))
            }
            _ => {}
        }
    }

    pub(super) fn tick(
        &mut self,
        server: &mut Server,
        rng: &mut Rng,
        faults: f64,
        coverage: &mut Coverage,
        meanwhile: &mut dyn FnMut(&Server),
    ) {
        if server.astray && (1..=server.version()).contains(&self.held()) {
            (server.overtaken, server.ever_overtaken) = (true, true);
        }
        let was_synced = self.engine.machine.is_synced();
        match std::mem::replace(&mut self.phase, Phase::Waiting { until: self.now }) {
            Phase::Waiting { until } => {
                self.now = self.now.max(until);
                step_through(self.engine.begin(), &mut || meanwhile(server));
                self.ask(server, rng, faults);
            }
            Phase::Unanswered { until } => {
                self.now = until;
                self.check_not_silently_stale(server);
                self.end(broken(ErrorKind::Timeout), rng);
            }
            Phase::Reading(response) => {
                self.read(response, server, rng, faults, coverage, &mut || meanwhile(server))
            }
        }
        self.check_not_silently_stale(server);

        let relist = std::mem::take(&mut self.engine.news).relist;
        coverage.unresumable += u64::from(relist == Some(RelistCause::Unresumable));
        coverage.relists += u64::from(relist.is_some());
        coverage.restores_overtaken += u64::from(relist == Some(RelistCause::Recheck) && server.overtaken);
        coverage.restores_noticed += u64::from(relist == Some(RelistCause::Restored));
        if relist.is_some() || (!was_synced && self.engine.machine.is_synced()) {
            (server.astray, server.overtaken) = (false, false);
        }
    }

    fn check_not_silently_stale(&self, server: &Server) {
        let behind = !server.astray && server.has_events_after(self.held());
        if behind && !self.pinged && self.engine.machine.health().0 == State::Live {
            assert!(
                self.now - self.heard <= SILENCE_BOUND,
                "promise 7: live, behind, and unaware of it for {:?}",
                self.now - self.heard
            );
        }
    }

    fn take_in_list(&mut self, resource_version: &str, meanwhile: Meanwhile<'_>) {
        let mut committed = false;
        while !committed {
            step_through(self.engine.prepare(), meanwhile);
            committed = self.engine.commit(resource_version, self.now);
        }
        step_through(self.engine.settle(), meanwhile);
    }

    fn ask(&mut self, server: &Server, rng: &mut Rng, faults: f64) {
        if rng.f64() < 2.0 * faults {
            let end = match rng.u8(..10) {
                0 => {
                    return self.phase =
                        Phase::Unanswered { until: self.now + self.engine.machine.response_timeout() };
                }
                1..=3 => broken(ErrorKind::Unreachable),
                _ => status(rng.choice([401, 403, 404, 429, 429, 500, 503]).unwrap()),
            };
            return self.end(end, rng);
        }
        let request = self.engine.machine.request().clone();
        let mut ends = self.now + request.timeout().unwrap_or_default();
        let (body, watch) = match (&request, server.streaming) {
            (Request::StreamingList { .. }, Streaming::GateOff) => return self.end(status(422), rng),
            (Request::StreamingList { .. }, Streaming::OldEtcd) => (error_event(500, "InternalError"), None),
            (Request::StreamingList { .. }, Streaming::NeverEnds) => {
                (server.initial_events(), Some(server.version()))
            }
            (Request::StreamingList { .. }, Streaming::Accepted) => {
                (server.initial_events() + &server.bookmark(true), Some(server.version()))
            }
            (Request::List { limit, token }, _) => match server.page(*limit, token.as_deref()) {
                Some(page) => (page, None),
                None => return self.end(status(410), rng),
            },
            (Request::Probe, _) => (server.page(Some(1), None).unwrap(), None),
            (Request::WatchAhead { .. }, _) => {
                assert!(!server.resumes(), "a server that resumes is taken for one that does not");
                self.ahead = Some((server.opening_events(), server.version(), ends));
                return self.end(End::Ahead, rng);
            }
            (Request::CatchUp { .. }, _) => {
                let (opening, began, until) = self.ahead.take().expect("a watch was opened ahead");
                ends = until;
                (opening, Some(began))
            }
            (Request::Watch { .. }, _) if !server.resumes() => {
                (server.opening_events(), Some(server.version()))
            }
            (Request::Watch { from, .. }, _) => match number(from) {
                from if server.has_expired(from) => (error_event(410, "Expired"), None),
                from => (String::new(), Some(from)),
            },
        };
        let encoding = if server.is_protobuf { Encoding::Protobuf } else { Encoding::Json };
        let framer = self.engine.open(encoding, self.pinged, self.now);
        self.heard = self.now;
        let watch = watch.map(|sent| (sent, ends));
        self.phase = Phase::Reading(Box::new(Response {
            framer,
            unread: server.spell(body),
            watch,
            silent_since: None,
        }));
    }

    fn read(
        &mut self,
        mut response: Box<Response>,
        server: &Server,
        rng: &mut Rng,
        faults: f64,
        coverage: &mut Coverage,
        meanwhile: Meanwhile<'_>,
    ) {
        let deadline = self.engine.machine.deadline().expect("an open response has a deadline");
        if let Some((sent, ends)) = &mut response.watch {
            response.unread.extend(server.spell(server.events_after(*sent)));
            let caught_up = server.version() >= *sent;
            *sent = server.version().max(*sent);
            if self.now >= *ends {
                if server.bookmarks && caught_up {
                    response.unread.extend(server.spell(server.bookmark(false)));
                }
                response.watch = None;
            }
        }

        if let Some(since) = response.silent_since {
            coverage.silences += 1;
            if self.pinged && since + PING_BOUND <= deadline {
                self.now = self.now.max(since + PING_BOUND);
                return self.end(broken(ErrorKind::Disconnected), rng);
            }
            self.now = self.now.max(deadline);
        } else if !response.unread.is_empty() {
            let size = if rng.bool() { response.unread.len() } else { rng.usize(1..=response.unread.len()) };
            let mut input = &response.unread[..size];
            let fed = loop {
                match self.engine.feed(&mut response.framer, &mut input) {
                    Fed::Frame => {}
                    Fed::List(resource_version) => self.take_in_list(&resource_version, meanwhile),
                    other => break other,
                }
            };
            let taken = size - input.len();
            response.unread.drain(..taken);
            self.now += Duration::from_millis(rng.u64(..20));
            self.engine.machine.heard(self.now);
            self.heard = self.now;
            if let Fed::End(end) = fed {
                return self.end(end, rng);
            }
        } else if let Some((_, ends)) = response.watch {
            let idle =
                if faults > 0.0 { Duration::from_millis(rng.u64(..3000)) } else { Duration::from_secs(3600) };
            self.now = (self.now + idle).min(deadline).min(ends).max(self.now);
        } else {
            let (end, complete) = self.engine.finish(response.framer);
            complete.inspect(|resource_version| self.take_in_list(resource_version, meanwhile));
            return self.end(end, rng);
        }
        self.check_not_silently_stale(server);
        match self.engine.machine.expire(self.now) {
            Some(end) => self.end(end, rng),
            None => self.phase = Phase::Reading(response),
        }
    }
}
