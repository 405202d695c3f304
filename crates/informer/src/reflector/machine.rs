//! Every recovery rule of the Reflector, with no socket, clock or randomness of its own.
//!
//! The caller makes the request of a [`Step`], reports what happens to it, and gets the next step. The requests go:
//!
//! ```text
//! StreamingList, or List pages ─► Watch ─► Watch …     after a broken one, a Probe first; after a 410, from the start
//!                                                      a while after a broken one, from the start too: see `recheck`
//! WatchAhead ─► List pages ─► CatchUp ─► WatchAhead …  for good, once the server has shown that it cannot resume
//! ```

use std::cmp::Ordering;
use std::time::{Duration, Instant};

use kube_informer_model::resource_version::compare;
use kube_informer_wire::EventType;

use super::backoff::Backoff;
use super::error::RequestError;
use super::paging::Paging;
use super::recheck::Recheck;
use super::request::Request;
use super::streaming::{Snapshot, Streaming};
use crate::error::ErrorKind;
use crate::health::State;
use crate::scope::WatchOptions;

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// The wait for an answer to a watch or a probe, and for the next byte of a streaming list.
const RESPONSE_TIMEOUT: Duration = seconds(10);
/// The same for a page of a list, which the server builds before it answers.
const LIST_RESPONSE_TIMEOUT: Duration = seconds(30);
/// The longest that one page may take, however steadily it trickles.
const PAGE_LIMIT: Duration = seconds(600);
/// How long a watch may overstay its timeout in silence.
const GRACE: Duration = seconds(5);
/// Without pings, only the server's ending of a watch shows that the connection lives, so it ends soon.
const UNPINGED_TIMEOUT: (Duration, Duration) = (seconds(30), seconds(40));
const UNPINGED_SILENCE: Duration = seconds(45);
const PINGED_TIMEOUT: (Duration, Duration) = (seconds(180), seconds(300));
/// A server refuses an old resourceVersion inside a 200, so an accepted watch is not yet proof of health.
const SETTLING: Duration = Duration::from_millis(500);
/// A watch that ends sooner than this, with no event, has failed.
const SHORTEST_WATCH: Duration = seconds(1);
/// The longest wait between a watch that a server ended early, and the list that the next one needs.
const MOST_RELIST_DELAY: Duration = seconds(4);

/// After this many watches in a row that fail without progress, the resourceVersion itself is suspect.
const MOST_FAILED_WATCHES: u32 = 3;
/// How long a first list may fail for passing causes before `synced` stops waiting for it.
const FIRST_SYNC_TIMEOUT: Duration = seconds(30);

/// The longest wait between two questions for an optional type that is not served.
const MOST_UNSERVED_DELAY: Duration = seconds(10);

/// What to do next.
#[derive(Debug, PartialEq)]
pub(crate) struct Step {
    pub(crate) delay: Duration,
    pub(crate) request: Request,
}

/// How a request ended.
#[derive(Debug, PartialEq)]
pub(crate) enum End {
    /// A whole page, or the answer to a probe.
    Page {
        resource_version: String,
        token: Option<String>,
    },
    /// A [`Request::WatchAhead`] was accepted.
    Ahead,
    /// We dropped a watch that did not begin where it was asked to.
    CannotResume,
    /// The server ended a watch between two events.
    Closed,
    Failed(RequestError),
    /// We dropped it, and know of nothing wrong.
    Abandoned,
    /// The same, for a silence that its timeout allows.
    Silent,
    /// We dropped a probe that went on past its one object.
    IgnoresLimit,
    /// The server lacks an optional type, and an empty list was taken in for that.
    NotServed,
    /// We dropped it in order to list again.
    Relist(RelistCause),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum RelistCause {
    Expired,
    /// The server is behind our resourceVersion.
    Restored,
    /// A watch was resumed after a break, in which the server's storage may have been restored.
    Recheck,
    /// No watch could be resumed for some other reason.
    Failed,
    Requested,
    Periodic,
    /// The server cannot resume, so each watch needs a list.
    Unresumable,
    /// Protobuf would have lost a field.
    Encoding,
}

/// Why the state is not live, with the verb of the request that showed it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Cause {
    pub(crate) verb: &'static str,
    pub(crate) error: RequestError,
}

/// The response that is being read.
struct Open {
    since: Instant,
    heard: Instant,
    had_bookmark: bool,
    had_event: bool,
    snapshot: Snapshot,
}

/// How a watch is joined to a list, so that nothing falls between them.
enum WatchStart {
    /// It starts from the list's resourceVersion.
    AtListVersion,
    /// It is opened before the list. This is its timeout, or else why there is none.
    Ahead(Result<Duration, RequestError>),
}

pub(crate) struct Machine {
    page_size: Option<u32>,
    relist_every: Option<Duration>,
    streaming: Streaming,
    paging: Paging,
    watch_start: WatchStart,
    /// Whether the last response came over a connection that is checked by pings.
    pinged: bool,
    /// Whether a probe without selectors was forbidden.
    probe_selects: bool,
    /// Whether the server has sent more than a `limit` allowed. A probe would then fetch everything.
    ignores_limit: bool,
    sends_bookmarks: bool,
    recheck: Recheck,

    request: Request,
    open: Option<Open>,
    /// How long the last response had been silent when it ended, until the next one opens.
    unanswered_for: Duration,
    /// Whether objects belong to a list that is not complete.
    listing: bool,
    resource_version: String,
    /// Where the open watch began.
    watched_from: String,
    listed_at: Option<Instant>,
    /// When the watch was given up for a list that is not complete yet.
    relisting_since: Option<Instant>,
    relist_cause: RelistCause,
    /// When the first response of the latest list came.
    list_began: Option<Instant>,

    backoff: Backoff,
    /// Apart from `backoff`, so that the first relist after a 410 is prompt even after an outage.
    expiry_backoff: Backoff,
    timeouts: u32,
    failed_watches: u32,
    expired_tokens: u32,

    state: State,
    cause: Option<Cause>,
    first_failure: Option<Instant>,
}

impl Machine {
    pub(crate) fn new(options: &WatchOptions, jitter: f64) -> (Self, Step) {
        let mut machine = Self {
            page_size: Some(options.page_size).filter(|size| *size > 0),
            relist_every: options.relist_every,
            streaming: Streaming::new(options.streaming_list),
            paging: Paging::default(),
            watch_start: WatchStart::AtListVersion,
            pinged: false,
            probe_selects: false,
            ignores_limit: false,
            sends_bookmarks: false,
            recheck: Recheck::default(),
            request: Request::Probe,
            open: None,
            unanswered_for: Duration::ZERO,
            listing: true,
            resource_version: String::new(),
            watched_from: String::new(),
            listed_at: None,
            relisting_since: None,
            relist_cause: RelistCause::Failed,
            list_began: None,
            backoff: Backoff::default(),
            expiry_backoff: Backoff::default(),
            timeouts: 0,
            failed_watches: 0,
            expired_tokens: 0,
            state: State::Syncing,
            cause: None,
            first_failure: None,
        };
        machine.request = machine.fresh_list(jitter);
        let step = Step { delay: Duration::ZERO, request: machine.request.clone() };
        (machine, step)
    }

    pub(crate) fn request(&self) -> &Request {
        &self.request
    }

    /// Whether the request carries the selectors. With them, a probe may make the server scan for a match.
    pub(crate) fn selects(&self) -> bool {
        self.request != Request::Probe || self.probe_selects
    }

    pub(crate) fn is_listing(&self) -> bool {
        self.listing
    }

    /// Whether the server is trusted to continue a watch from a resourceVersion.
    pub(crate) fn resumes(&self) -> bool {
        matches!(self.watch_start, WatchStart::AtListVersion)
    }

    /// Whether a last page with this resourceVersion completes a list that is to be applied. A watch from no version,
    /// or from 0, begins at the present, and would lose the deletes since the list.
    pub(crate) fn takes_list_at(&self, version: &str) -> bool {
        self.listing && !(self.resumes() && matches!(version, "" | "0"))
    }

    /// Whether an event shows that the server has ignored where the watch was to begin, or gives nothing to go on from.
    /// A delete proves neither, since some servers leave the object's last version in it.
    pub(crate) fn shows_no_resuming(&self, event: EventType, version: &str) -> bool {
        self.resumes()
            && event != EventType::Deleted
            && (version.is_empty() || compare(version, &self.watched_from).is_some_and(Ordering::is_le))
    }

    pub(crate) fn is_synced(&self) -> bool {
        self.listed_at.is_some()
    }

    pub(crate) fn resource_version(&self) -> &str {
        &self.resource_version
    }

    /// Whether ours is the later one. Versions without an order never are.
    pub(crate) fn is_past(&self, version: &str) -> bool {
        compare(version, &self.resource_version) == Some(Ordering::Less)
    }

    pub(crate) fn health(&self) -> (State, Option<&Cause>) {
        (self.state, self.cause.as_ref())
    }

    pub(crate) fn relist_cause(&self) -> RelistCause {
        self.relist_cause
    }

    /// How long to wait for the response's head. It doubles with each timeout, for a server that is slow.
    pub(crate) fn response_timeout(&self) -> Duration {
        let usual = if matches!(self.request, Request::List { .. }) {
            LIST_RESPONSE_TIMEOUT
        } else {
            RESPONSE_TIMEOUT
        };
        let timeout = usual * (1 << self.timeouts.min(3));
        // The silence of the last response and of this request add up, and together must keep the bound.
        let left = (UNPINGED_SILENCE + RESPONSE_TIMEOUT).saturating_sub(self.unanswered_for).max(GRACE);
        if self.state == State::Live && !self.pinged { timeout.min(left) } else { timeout }
    }

    /// The server answered 200.
    pub(crate) fn opened(&mut self, now: Instant, pinged: bool) {
        (self.pinged, self.unanswered_for) = (pinged, Duration::ZERO);
        self.watched_from.clone_from(&self.resource_version);
        if self.request.starts_a_list() {
            self.list_began = Some(now);
        } else if self.is_watching() {
            self.recheck.watch_opened(now);
        }
        let snapshot = Snapshot::new(now);
        self.open = Some(Open { since: now, heard: now, had_bookmark: false, had_event: false, snapshot });
    }

    /// An object of a list arrived.
    pub(crate) fn staged(&mut self, resource_version: &str) {
        match (&self.request, &mut self.open) {
            (Request::StreamingList { .. }, Some(open)) => open.snapshot.took(resource_version),
            _ => self.paging.took(),
        }
        self.ignores_limit |=
            matches!(self.request, Request::List { limit: Some(limit), .. } if self.paging.exceeds(limit));
    }

    /// Bytes arrived.
    pub(crate) fn heard(&mut self, now: Instant) {
        if let Some(open) = &mut self.open {
            open.heard = now;
            open.snapshot.heard(now);
        }
    }

    /// A watch's event was applied, or its bookmark arrived.
    pub(crate) fn advanced(&mut self, resource_version: &str, by_event: bool) {
        if !resource_version.is_empty() && !self.is_past(resource_version) {
            resource_version.clone_into(&mut self.resource_version);
        }
        if let Some(open) = &mut self.open {
            open.had_event |= by_event;
            open.had_bookmark |= !by_event;
        }
        self.sends_bookmarks |= !by_event;
        self.failed_watches = 0;
        self.watch_works();
    }

    /// A complete list was applied.
    pub(crate) fn listed(&mut self, resource_version: &str, now: Instant) {
        resource_version.clone_into(&mut self.resource_version);
        resource_version.clone_into(&mut self.watched_from);
        self.streaming.listed(matches!(self.request, Request::StreamingList { .. }));
        let took = self.list_began.map_or(Duration::ZERO, |began| now - began);
        self.recheck.listed(self.relist_cause == RelistCause::Recheck, took, now);
        // Lists may go on working while watches go on failing, and that must not flicker between live and not.
        let unproven =
            self.is_synced() && self.relist_cause == RelistCause::Failed && self.request.timeout().is_none();
        (self.listing, self.listed_at, self.relisting_since) = (false, Some(now), None);
        (self.failed_watches, self.expired_tokens) = (0, 0);
        if !unproven && !matches!(self.watch_start, WatchStart::Ahead(Err(_))) {
            self.watch_works();
        }
    }

    fn watch_works(&mut self) {
        (self.state, self.cause, self.timeouts) = (State::Live, None, 0);
    }

    /// When [`expire`](Self::expire) is due for the open response, if nothing more arrives.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        let open = self.open.as_ref()?;
        let relists_at = self.next_relist().map(|(due, _)| due);
        [Some(self.silence_deadline(open)), self.settles_at(open), relists_at, self.goes_stale_at()]
            .into_iter()
            .flatten()
            .min()
    }

    fn is_watching(&self) -> bool {
        !self.listing && self.request.timeout().is_some()
    }

    fn silence_deadline(&self, open: &Open) -> Instant {
        let overdue = open.since + self.request.timeout().unwrap_or(PAGE_LIMIT) + GRACE;
        if !self.is_watching() {
            return overdue.min(open.snapshot.advanced() + self.response_timeout());
        }
        // A reader that was held up may be past the timeout with events still to read.
        let overdue = overdue.max(open.heard + GRACE);
        if self.pinged { overdue } else { overdue.min(open.heard + UNPINGED_SILENCE) }
    }

    fn settles_at(&self, open: &Open) -> Option<Instant> {
        (self.is_watching() && self.state != State::Live).then(|| open.since + SETTLING)
    }

    fn next_relist(&self) -> Option<(Instant, RelistCause)> {
        let periodic = self.listed_at.zip(self.relist_every).and_then(|(at, period)| at.checked_add(period));
        let both =
            [periodic.zip(Some(RelistCause::Periodic)), self.recheck.due().zip(Some(RelistCause::Recheck))];
        both.into_iter().flatten().min_by_key(|(due, _)| *due).filter(|_| self.is_watching())
    }

    /// No change is heard during a relist, so a long one is not live.
    fn goes_stale_at(&self) -> Option<Instant> {
        self.relisting_since.filter(|_| self.state == State::Live).map(|since| since + RESPONSE_TIMEOUT)
    }

    fn notice_long_relist(&mut self, now: Instant) {
        if self.goes_stale_at().is_some_and(|due| now >= due) {
            let why = format!("a relist has taken more than {} s so far", RESPONSE_TIMEOUT.as_secs());
            self.suspended(RequestError::new(ErrorKind::Timeout, why));
        }
    }

    /// Acts on whatever deadline has passed, and says if the response is to be dropped.
    pub(crate) fn expire(&mut self, now: Instant) -> Option<End> {
        self.notice_long_relist(now);
        let open = self.open.as_ref()?;
        if now >= self.silence_deadline(open) {
            // A streaming list has the long timeout even without pings, so there silence may be innocent.
            let innocent =
                self.is_watching() && self.request.timeout().is_some_and(|limit| now < open.since + limit);
            let silence = match self.request {
                Request::StreamingList { .. } if self.listing => {
                    "the streaming list does not come to its end".to_owned()
                }
                _ => format!("no answer for {} s", (now - open.heard).as_secs()),
            };
            return Some(if innocent {
                End::Silent
            } else {
                End::Failed(RequestError::new(ErrorKind::Timeout, silence))
            });
        }
        if let Some((_, cause)) = self.next_relist().filter(|(due, _)| now >= *due) {
            return Some(End::Relist(cause));
        }
        if self.settles_at(open).is_some_and(|due| now >= due) {
            self.watch_works();
        }
        None
    }

    /// The caller stops making requests for a while, so the state is not live until a watch works again.
    pub(crate) fn suspended(&mut self, error: RequestError) {
        self.state = if self.is_synced() { State::Stale } else { State::Syncing };
        self.cause = Some(Cause { verb: "watch", error });
    }

    /// The request is over. `jitter` is a random number in `0.0..1.0`.
    pub(crate) fn ended(&mut self, end: End, now: Instant, jitter: f64) -> Step {
        let open = self.open.take();
        if let Some(open) = &open {
            self.unanswered_for = now - open.heard;
        }
        if let Some(open) = open.as_ref().filter(|_| self.is_watching()) {
            // Time spent on a streaming list's objects says nothing about the watch after them.
            let healthy = now - self.listed_at.map_or(open.since, |listed| listed.max(open.since));
            self.backoff.was_healthy_for(healthy);
            self.expiry_backoff.was_healthy_for(healthy);
        }
        let is_unserved = end == End::NotServed;
        let (delay, request) = match end {
            End::NotServed => {
                self.watch_works();
                (
                    self.backoff.next(jitter).min(MOST_UNSERVED_DELAY),
                    self.relist(RelistCause::Requested, jitter),
                )
            }
            End::Page { resource_version, token } => self.after_page(&resource_version, token, now, jitter),
            End::Ahead => {
                self.watch_start = WatchStart::Ahead(Ok(self.request.timeout().unwrap_or_default()));
                (Duration::ZERO, self.first_page())
            }
            End::CannotResume => (Duration::ZERO, self.stop_resuming(RelistCause::Unresumable, jitter)),
            End::Closed => self.after_close(open, now, jitter),
            End::Failed(error) => self.after_error(error, now, jitter),
            End::Abandoned if self.listing => (Duration::ZERO, self.fresh_list(jitter)),
            End::Abandoned => (Duration::ZERO, self.resume_after_break(jitter)),
            End::Silent => {
                self.recheck.watch_was_silent(jitter);
                (Duration::ZERO, self.resume(jitter))
            }
            End::IgnoresLimit => {
                self.ignores_limit = true;
                (Duration::ZERO, self.watch(jitter))
            }
            End::Relist(cause) => {
                if cause == RelistCause::Encoding && self.is_synced() {
                    let why = "protobuf would lose a field, so everything is listed again as JSON";
                    self.report(RequestError::new(ErrorKind::Server, why), now);
                }
                (Duration::ZERO, self.relist(cause, jitter))
            }
        };
        if request.starts_a_list() {
            self.paging = Paging::default();
            // No change can be missed while there is no type.
            self.relisting_since = self.relisting_since.or(Some(now)).filter(|_| !is_unserved);
        }
        self.notice_long_relist(now);
        self.request = request.clone();
        Step { delay, request }
    }

    fn after_page(
        &mut self,
        version: &str,
        token: Option<String>,
        now: Instant,
        jitter: f64,
    ) -> (Duration, Request) {
        match (&self.request, token, &self.watch_start) {
            (&Request::List { limit, .. }, Some(token), _) => match self.paging.next_page(limit, &token) {
                Ok(delay) => (delay, Request::List { limit, token: Some(token) }),
                Err(why) => self.after_error(RequestError::protocol(why), now, jitter),
            },
            (Request::List { .. }, None, WatchStart::AtListVersion) if self.listing => {
                (Duration::ZERO, self.stop_resuming(self.relist_cause, jitter))
            }
            (Request::List { .. }, None, WatchStart::AtListVersion) => (Duration::ZERO, self.watch(jitter)),
            (_, _, &WatchStart::Ahead(Ok(timeout))) => (Duration::ZERO, Request::CatchUp { timeout }),
            // All that is left is to poll.
            (_, _, WatchStart::Ahead(Err(refusal))) => {
                let refusal = refusal.clone();
                self.request = self.relist(RelistCause::Failed, jitter);
                (self.fail(refusal, now, jitter), self.request.clone())
            }
            _ if !self.is_past(version) => (Duration::ZERO, self.watch(jitter)),
            _ => {
                let message = format!(
                    "the server is at resourceVersion {version}, behind our {}",
                    self.resource_version
                );
                self.after_expiry(
                    RequestError::new(ErrorKind::Expired, message),
                    RelistCause::Restored,
                    now,
                    jitter,
                )
            }
        }
    }

    fn after_close(&mut self, open: Option<Open>, now: Instant, jitter: f64) -> (Duration, Request) {
        let Some(open) = open.filter(|_| !self.listing) else {
            let error =
                RequestError::new(ErrorKind::Disconnected, "the streaming list ended before its last object");
            return self.after_error(error, now, jitter);
        };
        let lasted = now - open.since;
        if lasted < SHORTEST_WATCH && !open.had_event {
            self.failed_watches += 1;
            let error = RequestError::new(ErrorKind::Disconnected, "the server ended the watch at once");
            return self.after_error(error, now, jitter);
        }
        // Only a watch that ended when it was asked to shows that this is still the same server.
        let on_time = self.request.timeout().is_some_and(|timeout| lasted + GRACE >= timeout);
        if !self.resumes() {
            let delay =
                if on_time { Duration::ZERO } else { self.backoff.next(jitter).min(MOST_RELIST_DELAY) };
            return (delay, self.relist(RelistCause::Unresumable, jitter));
        }
        if on_time {
            // A watch from beyond the server's resourceVersion gets not even a bookmark.
            let is_suspect = self.sends_bookmarks && !open.had_event && !open.had_bookmark;
            return (Duration::ZERO, if is_suspect { self.resume(jitter) } else { self.watch(jitter) });
        }
        // A server that shuts down ends all of its watches at once, and they should not come back at once.
        (SHORTEST_WATCH.mul_f64(0.1 + 0.9 * jitter), self.resume_after_break(jitter))
    }

    fn after_error(&mut self, error: RequestError, now: Instant, jitter: f64) -> (Duration, Request) {
        use ErrorKind::{
            Busy, Config, Disconnected, Expired, Forbidden, Invalid, NotFound, Server, Timeout, Unauthorized,
            Unreachable,
        };
        let kind = error.kind;
        let streaming_list = self.listing && matches!(self.request, Request::StreamingList { .. });
        if streaming_list && !matches!(kind, Busy | Config | Unauthorized | Unreachable) {
            // The plain list either works, or fails in words that do not mention streaming.
            self.streaming.failed(kind);
            if matches!(kind, Disconnected | Timeout) || error.retry_after.is_some() {
                self.report(error.clone(), now);
            }
            return (error.retry_after.unwrap_or_default(), self.first_page());
        }
        self.timeouts += u32::from(kind == Timeout);
        if matches!(self.request, Request::WatchAhead { .. })
            && matches!(kind, Forbidden | Invalid | NotFound | Server | Timeout)
        {
            if self.is_synced() {
                self.report(error.clone(), now);
            }
            self.watch_start = WatchStart::Ahead(Err(error));
            return (Duration::ZERO, self.first_page());
        }

        if self.listing {
            let token_expired =
                kind == Expired && matches!(self.request, Request::List { token: Some(_), .. });
            self.expired_tokens += u32::from(token_expired);
            // A server that is too busy for a list may well serve the watch, which is worth more.
            if self.relist_cause == RelistCause::Recheck && self.resumes() {
                self.recheck.failed(now);
                (self.listing, self.relisting_since) = (false, None);
                return (self.fail(error, now, jitter), self.resume(jitter));
            }
            if token_expired {
                return (self.fail(error, now, jitter), self.first_page());
            }
            // A 429 comes before the first byte of a page, so the pages so far still hold.
            let request =
                if error.code == Some(429) { self.request.clone() } else { self.fresh_list(jitter) };
            return (self.fail(error, now, jitter), request);
        }
        if kind == Expired {
            return self.after_expiry(error, RelistCause::Expired, now, jitter);
        }
        self.failed_watches += u32::from(kind == Server);
        let probing = self.request == Request::Probe;
        if probing && kind == Forbidden {
            // Rights may hang on the selectors, or be only to watch. The list will say if there are none.
            let tried_selectors = std::mem::replace(&mut self.probe_selects, true);
            let request =
                if tried_selectors { self.relist(RelistCause::Failed, jitter) } else { Request::Probe };
            return (Duration::ZERO, request);
        }
        let request = if !self.resumes()
            || matches!(kind, NotFound | Invalid)
            || self.failed_watches >= MOST_FAILED_WATCHES
        {
            self.relist(RelistCause::Failed, jitter)
        } else if error.code == Some(429) && !probing {
            self.watch(jitter)
        } else {
            self.resume_after_break(jitter)
        };
        (self.fail(error, now, jitter), request)
    }

    fn after_expiry(
        &mut self,
        error: RequestError,
        cause: RelistCause,
        now: Instant,
        jitter: f64,
    ) -> (Duration, Request) {
        self.report(error, now);
        // After a restore it is higher than that of new writes, and would seem to include them.
        self.resource_version.clear();
        let first = self.expiry_backoff.is_fresh();
        let delay = self.expiry_backoff.next(jitter);
        (if first { Duration::ZERO } else { delay }, self.relist(cause, jitter))
    }

    /// Reports an error, and gives the wait that it calls for.
    fn fail(&mut self, error: RequestError, now: Instant, jitter: f64) -> Duration {
        let asked = error.retry_after.unwrap_or_default();
        self.report(error, now);
        self.backoff.next(jitter).max(asked)
    }

    fn report(&mut self, error: RequestError, now: Instant) {
        let failing_for = now - *self.first_failure.get_or_insert(now);
        let unanswered = error.kind == ErrorKind::Timeout && matches!(self.request, Request::List { .. });
        let no_server = error.kind == ErrorKind::Unreachable || unanswered;
        self.state = match self.is_synced() {
            _ if error.needs_a_person() => State::Blocked,
            true => State::Stale,
            false if no_server || failing_for >= FIRST_SYNC_TIMEOUT => State::Blocked,
            false => State::Syncing,
        };
        // One cause meets the watch, the probe and the list in turn, and is still one piece of news.
        let same = |known: &Cause| (known.error.kind, known.error.code) == (error.kind, error.code);
        if !self.cause.as_ref().is_some_and(same) {
            self.cause = Some(Cause { verb: self.request.verb(), error });
        }
    }

    fn relist(&mut self, cause: RelistCause, jitter: f64) -> Request {
        (self.listing, self.relist_cause) = (true, cause);
        self.fresh_list(jitter)
    }

    fn stop_resuming(&mut self, cause: RelistCause, jitter: f64) -> Request {
        tracing::info!("the server cannot resume a watch, so each is now opened ahead of a list");
        self.watch_start = WatchStart::Ahead(Ok(Duration::ZERO));
        self.relist(cause, jitter)
    }

    fn fresh_list(&mut self, jitter: f64) -> Request {
        if !self.resumes() {
            Request::WatchAhead { timeout: self.watch_timeout(jitter) }
        } else if self.expired_tokens == 0 && !self.pages_a_recheck() && self.streaming.is_tried() {
            Request::StreamingList { timeout: spread(PINGED_TIMEOUT, jitter) }
        } else {
            self.first_page()
        }
    }

    /// Without pings, the watch of a streaming list would fall silent and call for the next recheck.
    fn pages_a_recheck(&self) -> bool {
        self.relist_cause == RelistCause::Recheck && !self.pinged
    }

    fn first_page(&self) -> Request {
        Request::List { limit: self.page_size.filter(|_| self.expired_tokens < 2), token: None }
    }

    fn resume_after_break(&mut self, jitter: f64) -> Request {
        self.recheck.watch_broke(jitter);
        self.resume(jitter)
    }

    /// The way back to watching when the server may have changed under us.
    fn resume(&mut self, jitter: f64) -> Request {
        if self.resource_version.is_empty() || !self.resumes() {
            self.relist(RelistCause::Failed, jitter)
        } else if self.ignores_limit {
            self.watch(jitter)
        } else {
            Request::Probe
        }
    }

    fn watch(&self, jitter: f64) -> Request {
        Request::Watch { from: self.resource_version.clone(), timeout: self.watch_timeout(jitter) }
    }

    fn watch_timeout(&self, jitter: f64) -> Duration {
        spread(if self.pinged { PINGED_TIMEOUT } else { UNPINGED_TIMEOUT }, jitter)
    }
}

/// Whole seconds within a range, so that watches which began together do not end together.
fn spread((least, most): (Duration, Duration), jitter: f64) -> Duration {
    seconds((least + (most - least).mul_f64(jitter)).as_secs())
}

#[cfg(test)]
mod tests;
