use crate::{Encoding, FrameError, Limits, Object, Status, json, protobuf};

/// What happened to an object. List items are `Added`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventType {
    /// `ADDED`
    Added,
    /// `MODIFIED`
    Modified,
    /// `DELETED`
    Deleted,
}

/// One list item or watch event.
#[derive(Debug)]
pub enum Frame<'a> {
    /// An object, and what happened to it.
    Object(EventType, Object<'a>),
    /// The watch has reached this resourceVersion.
    Bookmark {
        /// Where to resume.
        resource_version: String,
        /// This ends the snapshot of a streaming list.
        initial_events_end: bool,
    },
    /// The server gave up on the watch.
    Error(Status),
}

/// A list's own metadata.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ListMeta {
    /// The resourceVersion of the snapshot.
    pub resource_version: String,
    /// Empty on the last page.
    pub continue_token: String,
}

/// The annotation on the bookmark that ends a streaming list.
pub(crate) const INITIAL_EVENTS_END: &str = "k8s.io/initial-events-end";

/// The `type` of a watch event.
pub(crate) enum WatchType {
    Change(EventType),
    Bookmark,
    Error,
}

impl WatchType {
    pub(crate) fn parse(name: &[u8]) -> Result<Self, FrameError> {
        Ok(match name {
            b"ADDED" => Self::Change(EventType::Added),
            b"MODIFIED" => Self::Change(EventType::Modified),
            b"DELETED" => Self::Change(EventType::Deleted),
            b"BOOKMARK" => Self::Bookmark,
            b"ERROR" => Self::Error,
            b"" => return Err(FrameError::new("a watch event has no type")),
            other => {
                let name = other[..other.len().min(40)].escape_ascii();
                return Err(FrameError::new(format!("a watch event has the unknown type \"{name}\"")));
            }
        })
    }
}

/// Cuts one response body into frames, in whatever chunks it arrives. After an error, drop it.
pub struct Framer(Box<Kind>);

enum Kind {
    JsonList(json::ListFramer),
    JsonWatch(json::WatchFramer),
    ProtobufList(protobuf::ListFramer),
    ProtobufWatch(protobuf::WatchFramer),
}

impl Framer {
    /// For the body of a LIST.
    pub fn list(encoding: Encoding, limits: Limits) -> Self {
        Self(Box::new(match encoding {
            Encoding::Json => Kind::JsonList(json::ListFramer::new(limits)),
            Encoding::Protobuf => Kind::ProtobufList(protobuf::ListFramer::new(limits)),
        }))
    }

    /// For the body of a WATCH.
    pub fn watch(encoding: Encoding, limits: Limits) -> Self {
        Self(Box::new(match encoding {
            Encoding::Json => Kind::JsonWatch(json::WatchFramer::new(limits)),
            Encoding::Protobuf => Kind::ProtobufWatch(protobuf::WatchFramer::new(limits)),
        }))
    }

    /// Takes bytes off the front of `input`; `None` once it is used up. Copies only a frame that spans chunks.
    ///
    /// An object beyond the limits still comes as a frame with its `meta`, and fails to decode.
    #[allow(clippy::should_implement_trait, reason = "the frame borrows from the framer")]
    pub fn next<'a, 'i: 'a>(&'a mut self, input: &mut &'i [u8]) -> Result<Option<Frame<'a>>, FrameError> {
        match &mut *self.0 {
            Kind::JsonList(framer) => framer.next(input),
            Kind::JsonWatch(framer) => framer.next(input),
            Kind::ProtobufList(framer) => framer.next(input),
            Kind::ProtobufWatch(framer) => framer.next(input),
        }
    }

    /// Call at the clean end of the body. Fails if that is inside a frame, or if a list was no whole list.
    pub fn finish(self) -> Result<ListMeta, FrameError> {
        match *self.0 {
            Kind::JsonList(framer) => framer.finish(),
            Kind::JsonWatch(framer) => framer.finish(),
            Kind::ProtobufList(framer) => framer.finish(),
            Kind::ProtobufWatch(framer) => framer.finish(),
        }
    }
}
