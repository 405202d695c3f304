//! A whole Reflector but for its I/O: bytes go in, and the sink and the machine hear of them.

use std::time::Instant;

use futures::future::BoxFuture;
use imbl::OrdMap;
use kube_informer_cache::{Key, KeyRef};
use kube_informer_wire::{Encoding, EventType, Frame, Framer, Limits, Object};

use super::fault::Fault;
use super::machine::{End, Machine, RelistCause, Step};
use super::request::{Collection, Request};
use super::sink::{Refusal, Sink, Staged};
use crate::error::{Error, ErrorKind};
use crate::options::WatchOptions;

/// Why [`Engine::feed`] stopped before the end of its input.
pub(crate) enum Halt {
    /// Feed the rest once this is ready.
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
    pub(crate) set_aside_changed: bool,
}

pub(crate) struct Engine {
    pub(crate) machine: Machine,
    pub(crate) collection: Collection,
    /// Whether to ask for protobuf.
    pub(crate) protobuf: bool,
    pub(crate) set_aside: OrdMap<Key, Error>,
    pub(crate) listed: usize,
    pub(crate) news: News,
    sink: Box<dyn Sink>,
    limits: Limits,

    /// What `set_aside` will be when the list under way is complete.
    staged_aside: OrdMap<Key, Error>,
}

impl Engine {
    pub(crate) fn new(
        collection: Collection,
        options: &WatchOptions,
        protobuf: bool,
        mut sink: Box<dyn Sink>,
        jitter: f64,
    ) -> (Self, Step) {
        let (machine, step) = Machine::new(options, jitter);
        sink.begin_list();
        let engine = Self {
            machine,
            collection,
            protobuf,
            set_aside: OrdMap::new(),
            listed: 0,
            news: News::default(),
            sink,
            limits: options.limits,

            staged_aside: OrdMap::new(),
        };
        (engine, step)
    }

    pub(crate) fn sink_full(&self) -> Option<BoxFuture<'static, ()>> {
        self.sink.full()
    }

    /// The server answered 200. Gives the framer for the body.
    pub(crate) fn open(&mut self, encoding: Encoding, pinged: bool, now: Instant) -> Framer {
        self.machine.opened(now, pinged);
        match self.machine.request().timeout() {
            Some(_) => Framer::watch(encoding, self.limits),
            None => Framer::list(encoding, self.limits),
        }
    }

    /// Takes bytes off the front of `input`.
    pub(crate) fn feed(&mut self, framer: &mut Framer, input: &mut &[u8], now: Instant) -> Result<(), Halt> {
        loop {
            if !self.machine.is_listing()
                && !input.is_empty()
                && let Some(room) = self.sink.full()
            {
                return Err(Halt::Full(room));
            }
            match framer.next(input) {
                Ok(Some(frame)) => self.take(frame, now).map_err(Halt::End)?,
                Ok(None) => return Ok(()),
                Err(error) => return Err(Halt::End(End::Failed(Fault::protocol(error)))),
            }
        }
    }

    /// The body ended cleanly.
    pub(crate) fn finish(&mut self, framer: Framer, now: Instant) -> End {
        let page = match framer.finish() {
            Ok(_) if self.machine.request().timeout().is_some() => return End::Closed,
            Ok(page) => page,
            Err(error) => return End::Failed(Fault::new(ErrorKind::Disconnected, error.to_string())),
        };
        let token = Some(page.continue_token).filter(|token| !token.is_empty());
        if self.machine.is_listing() && token.is_none() {
            self.replace(&page.resource_version, now);
        }
        End::Page { resource_version: page.resource_version, token }
    }

    /// The request is over, in whatever way.
    pub(crate) fn ended(&mut self, end: End, now: Instant, jitter: f64) -> Step {
        let step = self.machine.ended(end, now, jitter);
        if step.request.starts_a_list() {
            self.sink.begin_list();
            (self.listed, self.staged_aside) = (0, OrdMap::new());
        }
        step
    }

    fn take(&mut self, frame: Frame<'_>, now: Instant) -> Result<(), End> {
        let broken = |what: &str| Err(End::Failed(Fault::protocol(what)));
        match (frame, self.machine.is_listing()) {
            (Frame::Error(status), _) => return Err(End::Failed(Fault::from_status(&status))),
            (Frame::Object(..), _) if *self.machine.request() == Request::Probe => {}
            (Frame::Object(EventType::Added, object), true) => self.stage(&object)?,
            // A server that ignores `sendInitialEvents` would keep a busy watch going without any marker.
            (Frame::Object(..), true) => return broken("a change came before the end of the streaming list"),
            (Frame::Object(event, object), false) => {
                self.apply(event, &object)?;
                self.machine.advanced(&object.meta.resource_version, true);
            }
            (Frame::Bookmark { resource_version, initial_events_end: true }, true) => {
                if resource_version.is_empty() {
                    return broken("the end of the streaming list has no resourceVersion");
                }
                self.replace(&resource_version, now);
            }
            (Frame::Bookmark { .. }, true) => {}
            (Frame::Bookmark { resource_version, .. }, false) => {
                self.machine.advanced(&resource_version, false)
            }
        }
        Ok(())
    }

    fn stage(&mut self, object: &Object<'_>) -> Result<(), End> {
        self.listed += 1;
        let key = key_of(object);
        let error = match named(object).and_then(|()| self.sink.stage(key, object)) {
            Ok(Staged::Read) => None,
            Ok(Staged::Unchanged) if self.set_aside.is_empty() => None,
            Ok(Staged::Unchanged) => self.set_aside.get(&key.to_key()).cloned(),
            Err(refusal) => Some(self.refused(key, refusal)?),
        };
        self.staged_aside.extend(error.map(|error| (key.to_key(), error)));
        Ok(())
    }

    fn replace(&mut self, resource_version: &str, now: Instant) {
        self.sink.replace();
        self.set_aside = std::mem::take(&mut self.staged_aside);
        self.news.set_aside_changed = true;
        self.news.relist = self.machine.is_synced().then(|| self.machine.relist_cause());
        self.machine.listed(resource_version, now);
    }

    fn apply(&mut self, event: EventType, object: &Object<'_>) -> Result<(), End> {
        let key = key_of(object);
        match named(object).and_then(|()| self.sink.apply(event, key, object)) {
            Ok(()) if self.set_aside.is_empty() => {}
            Ok(()) => self.news.set_aside_changed |= self.set_aside.remove(&key.to_key()).is_some(),
            Err(refusal) => {
                let error = self.refused(key, refusal)?;
                self.news.set_aside_changed |=
                    self.set_aside.insert(key.to_key(), error.clone()) != Some(error);
            }
        }
        let position = match event {
            EventType::Added => 0,
            EventType::Modified => 1,
            EventType::Deleted => 2,
        };
        self.news.events[position] += 1;
        Ok(())
    }

    /// The error under which the object is set aside, or the end of this response.
    fn refused(&mut self, key: KeyRef<'_>, refusal: Refusal) -> Result<Error, End> {
        let reason = match refusal {
            Refusal::NeedsJson(why) if self.protobuf => {
                tracing::info!(why, "switching from protobuf to JSON");
                self.protobuf = false;
                return Err(End::Relist(RelistCause::Encoding));
            }
            Refusal::NeedsJson(_) => {
                return Err(End::Failed(Fault::protocol("it is protobuf, and JSON was asked for")));
            }
            Refusal::Unreadable(reason) => reason,
        };
        let key = key.to_key();
        let text = format!("{} {key} is set aside: {reason}", self.collection.resource);
        if !self.set_aside.contains_key(&key) {
            tracing::warn!("{text}");
        }
        Ok(Error::unreadable(key, text))
    }
}

fn key_of<'a>(object: &'a Object<'_>) -> KeyRef<'a> {
    KeyRef::new(Some(&object.meta.namespace), &object.meta.name)
}

fn named(object: &Object<'_>) -> Result<(), Refusal> {
    if object.meta.name.is_empty() { Err(Refusal::Unreadable("it has no name".into())) } else { Ok(()) }
}
