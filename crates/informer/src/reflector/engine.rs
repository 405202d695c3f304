//! A whole Reflector but for its I/O: bytes go in, and the sink and the machine hear of them.
//!
//! Each request goes [`begin`](Engine::begin), [`open`](Engine::open), [`feed`](Engine::feed) for as long as there
//! are bytes, [`finish`](Engine::finish) and [`ended`](Engine::ended). A failure skips to `ended`. When `feed` or
//! `finish` shows that a list is complete, [`prepare`](Engine::prepare), [`commit`](Engine::commit) and
//! [`settle`](Engine::settle) come next.

use std::time::Instant;

use futures::future::BoxFuture;
use kube_informer_wire::{Encoding, EventType, Frame, Framer, Limits, Object};

use super::collection::Collection;
use super::cut::Cut;
use super::error::RequestError;
use super::machine::{End, Machine, RelistCause, Step};
use super::request::Request;
use super::seen::Seen;
use super::sink::{NeedsJson, Sink};
use crate::error::ErrorKind;
use crate::key::KeyRef;
use crate::scope::WatchOptions;

/// How far one call of [`Engine::feed`] came.
pub(crate) enum Fed {
    /// One object or bookmark. There may be more.
    Frame,
    /// All of the input.
    All,
    /// Up to the end of a list, which is at this resourceVersion.
    List(String),
    /// Nowhere. Go on once this is ready.
    Full(BoxFuture<'static, ()>),
    /// Drop the response.
    End(End),
}

/// What has happened since the caller last took this.
#[derive(Default)]
pub(crate) struct News {
    /// Added, modified and deleted.
    pub(crate) events: [u64; 3],
    pub(crate) relist: Option<RelistCause>,
    /// The table's part of the status has changed.
    pub(crate) content_changed: bool,
}

pub(crate) struct Engine {
    pub(crate) machine: Machine,
    pub(crate) collection: Collection,
    /// Whether to ask for protobuf.
    pub(crate) protobuf: bool,
    pub(crate) listed: usize,
    pub(crate) news: News,
    pub(crate) sink: Box<dyn Sink>,
    pub(crate) cut: Option<Cut>,
    limits: Limits,
    max_objects: usize,
    /// The size of the list so far.
    listed_bytes: u64,
    /// Whether the open response, if it is a probe's, has brought its one object.
    has_probed: bool,
    /// Empty unless the server cannot resume.
    seen: Seen,
}

impl Engine {
    pub(crate) fn new(
        collection: Collection,
        options: &WatchOptions,
        protobuf: bool,
        sink: Box<dyn Sink>,
        jitter: f64,
    ) -> (Self, Step) {
        let (machine, step) = Machine::new(options, jitter);
        let (news, limits) = (News::default(), options.limits);
        let (max_objects, seen) = (options.max_objects, Seen::default());
        (
            Self {
                machine,
                collection,
                protobuf,
                listed: 0,
                news,
                sink,
                cut: Cut::of(options),
                limits,
                max_objects,
                listed_bytes: 0,
                has_probed: false,
                seen,
            },
            step,
        )
    }

    /// Frees any list that was not finished, unless this request goes on with it.
    pub(crate) async fn begin(&mut self) {
        let starts_a_list = self.machine.request().starts_a_list();
        if starts_a_list && let Some(cut) = &mut self.cut {
            cut.begin_list();
        }
        if starts_a_list || !self.machine.is_listing() {
            self.seen.abandon_list();
            self.sink.abandon_list();
            self.sink.writer().abandon_list().await;
        }
    }

    /// The server answered 200. Gives the framer for the body.
    pub(crate) fn open(&mut self, encoding: Encoding, pinged: bool, now: Instant) -> Framer {
        self.machine.opened(now, pinged);
        self.has_probed = false;
        if self.machine.request().starts_a_list() {
            (self.listed, self.listed_bytes) = (0, 0);
        }
        match self.machine.request().timeout() {
            Some(_) => Framer::watch(encoding, self.limits),
            None => Framer::list(encoding, self.limits),
        }
    }

    /// Takes at most one frame off the front of `input`, so that the caller can give way in between.
    pub(crate) fn feed(&mut self, framer: &mut Framer, input: &mut &[u8]) -> Fed {
        if !self.machine.is_listing()
            && !input.is_empty()
            && let Some(room) = self.sink.full()
        {
            return Fed::Full(room);
        }
        match framer.next(input) {
            Ok(Some(frame)) => self.take(frame).unwrap_or_else(|needs_json| Fed::End(self.leave(needs_json))),
            Ok(None) => Fed::All,
            Err(error) => broken(error),
        }
    }

    /// The body ended cleanly. With the end comes the resourceVersion of the list that it completes, if any.
    pub(crate) fn finish(&mut self, framer: Framer) -> (End, Option<String>) {
        let page = match framer.finish() {
            Ok(_) if self.machine.request().timeout().is_some() => return (End::Closed, None),
            Ok(page) => page,
            Err(error) => {
                return (End::Failed(RequestError::caused_by(ErrorKind::Disconnected, error)), None);
            }
        };
        let token = Some(page.continue_token).filter(|token| !token.is_empty());
        let complete = (token.is_none() && self.machine.takes_list_at(&page.resource_version))
            .then(|| page.resource_version.clone());
        (End::Page { resource_version: page.resource_version, token }, complete)
    }

    /// Does the long part of taking in a complete list.
    pub(crate) async fn prepare(&mut self) {
        self.sink.writer().prepare().await;
        self.sink.publish_list().await;
    }

    /// Makes the list visible, in one short step. Says `false` if it has to be prepared once more.
    pub(crate) fn commit(&mut self, resource_version: &str, now: Instant) -> bool {
        let committed = self.sink.writer().commit(resource_version);
        if committed {
            self.seen.commit();
            self.cut.iter_mut().for_each(Cut::listed);
            self.news.content_changed = true;
            self.news.relist = self.machine.is_synced().then(|| self.machine.relist_cause());
            self.machine.listed(resource_version, now);
        }
        committed
    }

    /// Frees what the list has replaced.
    pub(crate) async fn settle(&mut self) {
        self.sink.writer().settle().await;
    }

    /// The request is over, in whatever way.
    pub(crate) fn ended(&mut self, end: End, now: Instant, jitter: f64) -> Step {
        let step = self.machine.ended(end, now, jitter);
        if self.machine.resource_version().is_empty() {
            self.sink.writer().forget_version();
        }
        step
    }

    fn take(&mut self, frame: Frame<'_>) -> Result<Fed, NeedsJson> {
        match (frame, self.machine.is_listing()) {
            (Frame::Error(status), _) => {
                return Ok(Fed::End(End::Failed(RequestError::from_status(&status))));
            }
            (Frame::Object(..), _) if *self.machine.request() == Request::Probe => {
                if std::mem::replace(&mut self.has_probed, true) {
                    return Ok(Fed::End(End::IgnoresLimit));
                }
            }
            (Frame::Object(EventType::Added, object), true) => {
                return self.stage(&object);
            }
            // A server that ignores `sendInitialEvents` would keep a busy watch going without any marker.
            (Frame::Object(..), true) => {
                return Ok(broken("a change came before the end of the streaming list"));
            }
            (Frame::Object(event, object), false) => {
                if self.machine.shows_no_resuming(event, &object.meta.resource_version) {
                    return Ok(Fed::End(End::CannotResume));
                }
                let is_other_shards = self.drops(event, &object);
                if is_other_shards || self.is_of_a_predecessor(event, &object) {
                    // A watch that was opened ahead of its list repeats what the list has overtaken.
                    if self.machine.resumes() {
                        let version = &object.meta.resource_version;
                        match is_other_shards && event != EventType::Deleted {
                            true => self.news.content_changed |= self.sink.displace(key_of(&object), version),
                            false => self.pass_over(version),
                        }
                        self.machine.advanced(version, true);
                    }
                    return Ok(Fed::Frame);
                }
                let news = if self.machine.resumes() {
                    Some(event)
                } else {
                    self.seen.sift(event, key_of(&object), &object)
                };
                let Some(event) = news else { return Ok(Fed::Frame) };
                self.news.content_changed |= self.sink.apply(event, key_of(&object), &object)?;
                self.machine.advanced(&object.meta.resource_version, true);
                self.news.events[match event {
                    EventType::Added => 0,
                    EventType::Modified => 1,
                    EventType::Deleted => 2,
                }] += 1;
            }
            (Frame::Bookmark { resource_version, initial_events_end: true }, true) => {
                return Ok(match resource_version.is_empty() {
                    true => broken("the end of the streaming list has no resourceVersion"),
                    false => Fed::List(resource_version.to_string()),
                });
            }
            (Frame::Bookmark { .. }, true) => {}
            (Frame::Bookmark { resource_version, .. }, false) => {
                self.sink.writer().advance(&resource_version);
                self.machine.advanced(&resource_version, false);
            }
        }
        Ok(Fed::Frame)
    }

    fn stage(&mut self, object: &Object<'_>) -> Result<Fed, NeedsJson> {
        (self.listed, self.listed_bytes) = (self.listed + 1, self.listed_bytes + object.size() as u64);
        let max_objects = self.max_objects.saturating_mul(self.cut.as_ref().map_or(1, Cut::shards_listed));
        let max_bytes = (max_objects as u64).saturating_mul(8 << 10).max(16 << 30);
        if self.listed > max_objects || self.listed_bytes > max_bytes {
            let words = format!(
                "the list goes beyond {max_objects} objects or {} GiB; if it does end, raise max_objects",
                max_bytes >> 30
            );
            return Ok(Fed::End(End::Failed(RequestError::new(ErrorKind::Invalid, words))));
        }
        self.machine.staged(&object.meta.resource_version);
        if self.drops(EventType::Added, object) {
            return Ok(Fed::Frame);
        }
        let key = key_of(object);
        if !self.machine.resumes() {
            self.seen.stage(key, object);
        }
        // A list that is made only to be sure must not repeat what has not changed.
        let repeats = match self.machine.relist_cause() {
            RelistCause::Requested | RelistCause::Periodic => true,
            RelistCause::Recheck => false,
            _ => self.machine.resumes(),
        };
        self.sink.stage(key, object, repeats)?;
        Ok(Fed::Frame)
    }

    /// Some servers tell of a name's new object first, and only then of the old one's last change or its delete.
    fn is_of_a_predecessor(&mut self, event: EventType, object: &Object<'_>) -> bool {
        let is_late = event == EventType::Deleted || self.machine.is_past(&object.meta.resource_version);
        is_late && !object.meta.uid.is_empty() && self.sink.holds_another(key_of(object), object)
    }

    /// Moves on to an event's resourceVersion, unless that is behind ours.
    fn pass_over(&mut self, version: &str) {
        if !self.machine.is_past(version) {
            self.sink.writer().advance(version);
        }
    }

    fn drops(&mut self, event: EventType, object: &Object<'_>) -> bool {
        self.cut.as_mut().is_some_and(|cut| cut.drops(event, object))
    }

    /// Leaves protobuf for good.
    fn leave(&mut self, NeedsJson(why): NeedsJson) -> End {
        // It may have noted the object that the sink did not take.
        self.seen = Seen::default();
        if !std::mem::take(&mut self.protobuf) {
            return End::Failed(RequestError::protocol("it is protobuf, and JSON was asked for"));
        }
        tracing::info!(why, "switching from protobuf to JSON");
        End::Relist(RelistCause::Encoding)
    }
}

fn broken(what: impl std::fmt::Display) -> Fed {
    Fed::End(End::Failed(RequestError::protocol(what)))
}

fn key_of<'a>(object: &'a Object<'_>) -> KeyRef<'a> {
    KeyRef::new(Some(&object.meta.namespace), &object.meta.name)
}
