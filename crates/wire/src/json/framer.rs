use std::collections::HashMap;

use serde::Deserialize;

use super::peek::Peek;
use super::skip::Skipper;
use super::tokens::{Members, Step, Text, next_token, unexpected};
use crate::frame::{INITIAL_EVENTS_END, WatchType};
use crate::object::Body;
use crate::spool::{Location, Spool};
use crate::{ApiStatus, EventType, Frame, FrameError, Limits, ListMeta, Object};

/// Reads one object after another, borrowing each from its chunk where it can.
struct Objects {
    peek: Peek,
    spool: Spool,
    limits: Limits,
}

impl Objects {
    fn new(limits: Limits) -> Self {
        Self { peek: Peek::default(), spool: Spool::new(limits), limits }
    }

    /// The spool must be cleared before each object.
    fn read<'i>(&mut self, input: &mut &'i [u8]) -> Result<Option<Location<'i>>, FrameError> {
        let start = *input;
        let ended = self.peek.read(input, self.spool.len())?;
        let piece = &start[..start.len() - input.len()];
        if ended && self.spool.len() == 0 {
            return Ok(Some(Location::Chunk(piece)));
        }
        self.spool.push(piece);
        Ok(ended.then_some(Location::Spool))
    }

    fn get<'a>(&'a self, location: Location<'a>) -> Object<'a> {
        let (contents, size) = match location {
            Location::Chunk(bytes) => (Ok(bytes), bytes.len()),
            Location::Spool => (self.spool.contents(), self.spool.len()),
        };
        let body = contents.map_or_else(Body::Dropped, |bytes| Body::Json(bytes, self.peek.layout.clone()));
        Object { meta: self.peek.meta(), body, size, limits: self.limits }
    }
}

pub(crate) struct ListFramer {
    state: ListState,
    list: Members,
    metadata: Members,
    skipper: Skipper,
    objects: Objects,
    kind: Text,
    resource_version: Text,
    continue_token: Text,
    has_items: bool,
}

#[derive(Clone, Copy)]
enum ListState {
    List,
    Kind,
    Other,
    Metadata,
    ResourceVersion,
    Continue,
    OtherMetadata,
    FirstItem,
    NextItem,
    Item,
    AfterItem,
    Done,
}

impl ListFramer {
    pub(crate) fn new(limits: Limits) -> Self {
        Self {
            state: ListState::List,
            list: Members::default(),
            metadata: Members::default(),
            skipper: Skipper::default(),
            objects: Objects::new(limits),
            kind: Text::default(),
            resource_version: Text::default(),
            continue_token: Text::default(),
            has_items: false,
        }
    }

    pub(crate) fn next<'a, 'i: 'a>(
        &'a mut self,
        input: &mut &'i [u8],
    ) -> Result<Option<Frame<'a>>, FrameError> {
        loop {
            if let ListState::Item = self.state {
                let Some(location) = self.objects.read(input)? else { return Ok(None) };
                self.state = ListState::AfterItem;
                return Ok(Some(Frame::Object(EventType::Added, self.objects.get(location))));
            }
            let Some(state) = self.step(input)? else { return Ok(None) };
            self.state = state;
        }
    }

    /// Everything around the items.
    fn step(&mut self, input: &mut &[u8]) -> Result<Option<ListState>, FrameError> {
        use ListState::*;
        let skipper = &mut self.skipper;
        Ok(match self.state {
            List => match self.list.next(input)? {
                None => None,
                Some(Step::KeyStart) => Some(List),
                Some(Step::End) => Some(Done),
                Some(Step::Value(key)) => Some(match (key, input[0]) {
                    (b"items", b'[') => {
                        *input = &input[1..];
                        self.has_items = true;
                        FirstItem
                    }
                    (b"items", b'n') => {
                        self.has_items = true;
                        Other
                    }
                    (b"items", _) => return Err(unexpected(input, "the array of items")),
                    (b"metadata", b'{') => Metadata,
                    (b"kind", _) => Kind,
                    _ => Other,
                }),
            },
            Kind => self.kind.read(skipper, input)?.map(|_| List),
            Other => skipper.skip(input).map(|_| List),
            Metadata => self.metadata.next(input)?.map(|step| match step {
                Step::KeyStart => Metadata,
                Step::End => List,
                Step::Value(b"resourceVersion") => ResourceVersion,
                Step::Value(b"continue") => Continue,
                Step::Value(_) => OtherMetadata,
            }),
            ResourceVersion => self.resource_version.read(skipper, input)?.map(|_| Metadata),
            Continue => self.continue_token.read(skipper, input)?.map(|_| Metadata),
            OtherMetadata => skipper.skip(input).map(|_| Metadata),
            FirstItem | NextItem | Item | AfterItem | Done => {
                let Some(token) = next_token(input) else { return Ok(None) };
                let state = match (self.state, token) {
                    (FirstItem | NextItem, b'{') => {
                        self.objects.spool.clear();
                        return Ok(Some(Item));
                    }
                    (FirstItem | AfterItem, b']') => List,
                    (AfterItem, b',') => NextItem,
                    (AfterItem, _) => return Err(unexpected(input, "`,` or `]`")),
                    (Done, _) => return Err(unexpected(input, "the end of the body")),
                    _ => return Err(unexpected(input, "an item")),
                };
                *input = &input[1..];
                Some(state)
            }
        })
    }

    pub(crate) fn finish(self) -> Result<ListMeta, FrameError> {
        if !matches!(self.state, ListState::Done) {
            return Err(FrameError::new("the body ended before the list did"));
        }
        // An aggregated server may omit empty items, but then it must at least call the body a list.
        let kind = self.kind.get();
        if !self.has_items && !kind.ends_with("List") {
            return Err(FrameError::new(format!(
                "the body is no list: it has no items, and its kind is {kind:?}"
            )));
        }
        Ok(ListMeta {
            resource_version: self.resource_version.get().into_owned(),
            continue_token: self.continue_token.get().into_owned(),
        })
    }
}

pub(crate) struct WatchFramer {
    state: WatchState,
    event: Members,
    skipper: Skipper,
    objects: Objects,
    event_type: Text,
    /// The current event's object is complete, in the spool.
    spooled: bool,
}

#[derive(Clone, Copy)]
enum WatchState {
    Event,
    Type,
    Object,
    Other,
}

impl WatchFramer {
    pub(crate) fn new(limits: Limits) -> Self {
        Self {
            state: WatchState::Event,
            event: Members::default(),
            skipper: Skipper::default(),
            objects: Objects::new(limits),
            event_type: Text::default(),
            spooled: false,
        }
    }

    pub(crate) fn next<'a, 'i: 'a>(
        &'a mut self,
        input: &mut &'i [u8],
    ) -> Result<Option<Frame<'a>>, FrameError> {
        if self.event.is_idle() {
            self.objects.spool.clear();
        }
        let mut location = std::mem::take(&mut self.spooled).then_some(Location::Spool);
        loop {
            let state = match self.state {
                WatchState::Event => match self.event.next(input)? {
                    None => None,
                    Some(Step::End) => return self.frame(location).map(Some),
                    Some(Step::KeyStart) => Some(WatchState::Event),
                    Some(Step::Value(b"type")) => Some(WatchState::Type),
                    Some(Step::Value(b"object")) if location.is_none() => Some(WatchState::Object),
                    Some(Step::Value(_)) => Some(WatchState::Other),
                },
                WatchState::Type => {
                    self.event_type.read(&mut self.skipper, input)?.map(|_| WatchState::Event)
                }
                WatchState::Other => self.skipper.skip(input).map(|_| WatchState::Event),
                WatchState::Object => {
                    location = self.objects.read(input)?;
                    location.map(|_| WatchState::Event)
                }
            };
            let Some(state) = state else { break };
            self.state = state;
        }
        // The chunk ended between the object and the end of its event.
        if let Some(Location::Chunk(bytes)) = location {
            self.objects.spool.push(bytes);
        }
        self.spooled = location.is_some();
        Ok(None)
    }

    fn frame<'a>(&'a mut self, location: Option<Location<'a>>) -> Result<Frame<'a>, FrameError> {
        let event_type = WatchType::parse(self.event_type.get().as_bytes())?;
        self.event_type.clear();
        let object =
            self.objects.get(location.ok_or_else(|| FrameError::new("a watch event has no object"))?);
        let bytes = match object.body {
            Body::Json(bytes, _) => bytes,
            _ => &[],
        };
        match event_type {
            WatchType::Change(change) => Ok(Frame::Object(change, object)),
            WatchType::Bookmark => Ok(Frame::Bookmark {
                initial_events_end: ends_initial_events(bytes)?,
                resource_version: object.meta.resource_version.into_owned(),
            }),
            WatchType::Error => ApiStatus::parse(bytes)
                .map(Frame::Error)
                .ok_or_else(|| FrameError::new("an ERROR event holds no Status")),
        }
    }

    pub(crate) fn finish(self) -> Result<ListMeta, FrameError> {
        if !self.event.is_idle() {
            return Err(FrameError::new("the body ended inside a watch event"));
        }
        Ok(ListMeta::default())
    }
}

fn ends_initial_events(bookmark: &[u8]) -> Result<bool, FrameError> {
    #[derive(Deserialize)]
    struct Bookmark {
        metadata: Option<Metadata>,
    }
    #[derive(Deserialize)]
    struct Metadata {
        annotations: Option<HashMap<String, String>>,
    }
    let bookmark: Bookmark = serde_json::from_slice(bookmark).map_err(|error| {
        FrameError::new(format!("a bookmark is malformed: {}", crate::describe_json_error(&error)))
    })?;
    let annotations = bookmark.metadata.and_then(|metadata| metadata.annotations).unwrap_or_default();
    Ok(annotations.get(INITIAL_EVENTS_END).is_some_and(|value| value == "true"))
}
