use crate::{Encoding, Frame, FrameError, Limits, ListMeta, json, protobuf};

/// Cuts one response body into frames, in whatever chunks it arrives. After an error, drop it.
pub struct Framer(Box<Variant>);

enum Variant {
    JsonList(json::ListFramer),
    JsonWatch(json::WatchFramer),
    ProtobufList(protobuf::ListFramer),
    ProtobufWatch(protobuf::WatchFramer),
}

impl Framer {
    /// For the body of a LIST.
    pub fn list(encoding: Encoding, limits: Limits) -> Self {
        Self(Box::new(match encoding {
            Encoding::Json => Variant::JsonList(json::ListFramer::new(limits)),
            Encoding::Protobuf => Variant::ProtobufList(protobuf::ListFramer::new(limits)),
        }))
    }

    /// For the body of a WATCH.
    pub fn watch(encoding: Encoding, limits: Limits) -> Self {
        Self(Box::new(match encoding {
            Encoding::Json => Variant::JsonWatch(json::WatchFramer::new(limits)),
            Encoding::Protobuf => Variant::ProtobufWatch(protobuf::WatchFramer::new(limits)),
        }))
    }

    /// Takes bytes off the front of `input`; `None` once it is used up. Copies only a frame that spans chunks.
    ///
    /// An object beyond the limits still comes as a frame with its `meta`, and fails to decode.
    #[allow(clippy::should_implement_trait, reason = "the frame borrows from the framer")]
    pub fn next<'a, 'i: 'a>(&'a mut self, input: &mut &'i [u8]) -> Result<Option<Frame<'a>>, FrameError> {
        match &mut *self.0 {
            Variant::JsonList(framer) => framer.next(input),
            Variant::JsonWatch(framer) => framer.next(input),
            Variant::ProtobufList(framer) => framer.next(input),
            Variant::ProtobufWatch(framer) => framer.next(input),
        }
    }

    /// Call at the clean end of the body. Fails if that is inside a frame, or if a list was no whole list.
    pub fn finish(self) -> Result<ListMeta, FrameError> {
        match *self.0 {
            Variant::JsonList(framer) => framer.finish(),
            Variant::JsonWatch(framer) => framer.finish(),
            Variant::ProtobufList(framer) => framer.finish(),
            Variant::ProtobufWatch(framer) => framer.finish(),
        }
    }
}
