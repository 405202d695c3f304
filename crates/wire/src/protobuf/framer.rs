use super::peek::{self, MAGIC, text};
use super::reader::{self, DELIMITED, Extent, Malformed, VARINT, pick};
use crate::frame::WatchType;
use crate::object::{Body, TypeMeta};
use crate::spool::{ALWAYS_KEPT, Location, Spool};
use crate::{EventType, Frame, FrameError, Limits, ListMeta, Object};

/// Reads values whose length is known beforehand, borrowing each from its chunk where it can.
struct Values {
    spool: Spool,
    limits: Limits,
    len: usize,
}

impl Values {
    fn new(limits: Limits) -> Self {
        Self { spool: Spool::new(limits), limits, len: 0 }
    }

    /// Nothing is allocated on the word of `len`.
    fn expect(&mut self, len: usize) {
        self.spool.clear();
        self.len = len;
    }

    fn read<'i>(&mut self, input: &mut &'i [u8]) -> Option<Location<'i>> {
        let (piece, rest) = input.split_at(input.len().min(self.len - self.spool.len()));
        *input = rest;
        if piece.len() == self.len {
            return Some(Location::Chunk(piece));
        }
        self.spool.push(piece);
        (self.spool.len() == self.len).then_some(Location::Spool)
    }

    fn bytes<'a>(&'a self, location: Location<'a>) -> (&'a [u8], Extent) {
        match location {
            Location::Chunk(bytes) => (bytes, Extent::Whole),
            Location::Spool if self.spool.contents().is_ok() => (self.spool.start(), Extent::Whole),
            Location::Spool => (self.spool.start(), Extent::Start),
        }
    }

    fn object<'a>(
        &'a self,
        payload: &'a [u8],
        type_meta: TypeMeta<'a>,
        extent: Extent,
    ) -> Result<Object<'a>, Malformed> {
        let body = self.spool.contents().map_or_else(Body::Dropped, |_| Body::Protobuf(payload, type_meta));
        Ok(Object { meta: peek::identity(payload, extent)?, body, size: self.len, limits: self.limits })
    }
}

/// A list is the magic number, then an envelope {1: type, 2: {1: list metadata, 2: item, repeated}}.
pub(crate) struct ListFramer {
    state: ListState,
    /// The tag and length read so far.
    header: Vec<u8>,
    values: Values,
    /// The bytes of the payload still to come, while inside it.
    payload_left: Option<usize>,
    has_payload: bool,
    api_version: Vec<u8>,
    /// The items' kind, once the envelope has named a list of them.
    kind: Option<Vec<u8>>,
    meta: ListMeta,
}

#[derive(Clone, Copy, PartialEq)]
enum ListState {
    Magic,
    Header,
    Type,
    Metadata,
    Item,
    Other,
}

impl ListFramer {
    pub(crate) fn new(limits: Limits) -> Self {
        let mut values = Values::new(limits);
        values.expect(MAGIC.len());
        Self {
            state: ListState::Magic,
            header: Vec::new(),
            values,
            payload_left: None,
            has_payload: false,
            api_version: Vec::new(),
            kind: None,
            meta: ListMeta::default(),
        }
    }

    pub(crate) fn next<'a, 'i: 'a>(
        &'a mut self,
        input: &mut &'i [u8],
    ) -> Result<Option<Frame<'a>>, FrameError> {
        loop {
            while self.state == ListState::Header {
                let Some(byte) = input.split_off_first() else { return Ok(None) };
                self.header.push(*byte);
                self.read_header()?;
            }
            let Some(location) = self.values.read(input) else { return Ok(None) };
            let state = std::mem::replace(&mut self.state, ListState::Header);
            if state == ListState::Item {
                let (payload, extent) = self.values.bytes(location);
                let type_meta = TypeMeta {
                    api_version: &self.api_version,
                    kind: self.kind.as_deref().unwrap_or_default(),
                };
                return Ok(Some(Frame::Object(
                    EventType::Added,
                    self.values.object(payload, type_meta, extent)?,
                )));
            }
            let (bytes, _) = self.values.bytes(location);
            match state {
                ListState::Magic if bytes != MAGIC => return Err(peek::no_magic()),
                ListState::Type => {
                    let TypeMeta { api_version, kind } = TypeMeta::parse(bytes)?;
                    let no_list =
                        || FrameError::new(format!("the body is no list: its kind is {:?}", text(kind)));
                    self.kind = Some(kind.strip_suffix(b"List").ok_or_else(no_list)?.to_vec());
                    self.api_version = api_version.to_vec();
                }
                ListState::Metadata => {
                    let [resource_version, continue_token] =
                        pick(bytes, [2, 3], Extent::Whole)?.map(|bytes| text(bytes).into());
                    self.meta = ListMeta { resource_version, continue_token };
                }
                _ => {}
            }
        }
    }

    /// Moves on from `ListState::Header` once `header` is complete.
    fn read_header(&mut self) -> Result<(), FrameError> {
        const LONGEST: usize = 20;
        let mut bytes = &self.header[..];
        let (Ok(tag), Ok(value)) = (reader::varint(&mut bytes), reader::varint(&mut bytes)) else {
            return if self.header.len() < LONGEST { Ok(()) } else { Err(Malformed.into()) };
        };
        let len = match tag & 7 {
            DELIMITED => usize::try_from(value).map_err(|_| Malformed)?,
            VARINT => 0,
            _ => return Err(Malformed.into()),
        };
        self.payload_left = self.payload_left.filter(|left| *left > 0);
        if let Some(left) = &mut self.payload_left {
            *left = left.checked_sub(len.saturating_add(self.header.len())).ok_or(Malformed)?;
        }
        self.header.clear();
        self.state = match (self.payload_left.is_some(), tag >> 3) {
            (_, 0..=2) if tag & 7 != DELIMITED => return Err(Malformed.into()),
            (_, 1) if len > ALWAYS_KEPT => {
                return Err(FrameError::new("the list's own metadata is too large"));
            }
            (false, 1) => ListState::Type,
            (false, 2) if self.kind.is_none() => {
                return Err(FrameError::new("the body is no list: it has no kind"));
            }
            (false, 2) => {
                (self.payload_left, self.has_payload) = (Some(len), true);
                return Ok(());
            }
            (true, 1) => ListState::Metadata,
            (true, 2) => ListState::Item,
            _ => ListState::Other,
        };
        self.values.expect(len);
        Ok(())
    }

    pub(crate) fn finish(self) -> Result<ListMeta, FrameError> {
        let between_fields = self.state == ListState::Header && self.header.is_empty();
        if !between_fields || !self.has_payload || self.payload_left.is_some_and(|left| left > 0) {
            return Err(FrameError::new("the body ended before the list did"));
        }
        Ok(self.meta)
    }
}

/// Each event is a 4-byte length, then {1: type, 2: {1: the object in its envelope}}.
pub(crate) struct WatchFramer {
    values: Values,
    length: [u8; 4],
    /// How many bytes of `length` have come. With all four, the event itself is being read.
    filled: usize,
}

impl WatchFramer {
    pub(crate) fn new(limits: Limits) -> Self {
        Self { values: Values::new(limits), length: [0; 4], filled: 0 }
    }

    pub(crate) fn next<'a, 'i: 'a>(
        &'a mut self,
        input: &mut &'i [u8],
    ) -> Result<Option<Frame<'a>>, FrameError> {
        if self.filled < self.length.len() {
            self.values.spool.clear();
            while self.filled < self.length.len() {
                let Some(byte) = input.split_off_first() else { return Ok(None) };
                self.length[self.filled] = *byte;
                self.filled += 1;
            }
            // Any text would pass for the length of a huge event, and the watch would hang waiting for it.
            if self.length[0] >= b' ' {
                return Err(FrameError::new(
                    "malformed protobuf: a watch event claims to be 512 MiB or more",
                ));
            }
            self.values.expect(u32::from_be_bytes(self.length) as usize);
        }
        let Some(location) = self.values.read(input) else { return Ok(None) };
        self.filled = 0;

        let (event, extent) = self.values.bytes(location);
        let [event_type, wrapper] = pick(event, [1, 2], extent)?;
        let event_type = WatchType::parse(event_type)?;
        let [enveloped] = pick(wrapper, [1], extent)?;
        let (type_meta, payload) = peek::open_envelope(enveloped, extent)?;
        Ok(Some(match event_type {
            WatchType::Change(change) => {
                Frame::Object(change, self.values.object(payload, type_meta, extent)?)
            }
            WatchType::Bookmark => Frame::Bookmark {
                resource_version: peek::identity(payload, extent)?.resource_version.into_owned(),
                initial_events_end: peek::ends_initial_events(payload)?,
            },
            WatchType::Error => Frame::Error(
                peek::parse_status(enveloped)
                    .ok_or_else(|| FrameError::new("an ERROR event holds no Status"))?,
            ),
        }))
    }

    pub(crate) fn finish(self) -> Result<ListMeta, FrameError> {
        if self.filled > 0 {
            return Err(FrameError::new("the body ended inside a watch event"));
        }
        Ok(ListMeta::default())
    }
}
