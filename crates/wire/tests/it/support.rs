use kube_informer_wire::*;
use serde_json::Value;

pub(crate) fn decoder(api_version: &str, kind: &str) -> Decoder {
    Decoder::new(DecoderOptions { api_version: api_version.into(), kind: kind.into(), ..Default::default() })
}

/// A frame that borrows nothing.
#[derive(Debug, PartialEq)]
pub(crate) enum Seen {
    Object(EventType, Meta<'static>, Result<(u128, Value), DecodeError>),
    Bookmark(String, bool),
    Error(ApiStatus),
}

pub(crate) type Outcome = Result<(Vec<Seen>, ListMeta), FrameError>;

/// Reads a body of ConfigMaps in chunks of one size.
pub(crate) fn read(mut framer: Framer, body: &[u8], chunk: usize) -> Outcome {
    let decoder = decoder("v1", "ConfigMap");
    let mut seen = Vec::new();
    for mut chunk in body.chunks(chunk) {
        while let Some(frame) = framer.next(&mut chunk)? {
            seen.push(match frame {
                Frame::Object(change, object) => {
                    let value = decoder.decode(&object).map(|value| (object.fingerprint(), value));
                    Seen::Object(change, object.meta.into_owned(), value)
                }
                Frame::Bookmark { resource_version, initial_events_end } => {
                    Seen::Bookmark(resource_version, initial_events_end)
                }
                Frame::Error(status) => Seen::Error(status),
            });
        }
        assert!(chunk.is_empty());
    }
    Ok((seen, framer.finish()?))
}

/// Reads in chunks of many sizes, which must all agree.
pub(crate) fn read_every_way(framer: impl Fn() -> Framer, body: &[u8]) -> Outcome {
    let whole = read(framer(), body, usize::MAX);
    for chunk in [1, 2, 3, 5, 7, 16, 63, 64, 65, 200, 4096] {
        assert_eq!(read(framer(), body, chunk), whole, "in chunks of {chunk}");
    }
    whole
}

impl Seen {
    pub(crate) fn name(&self) -> &str {
        let Self::Object(_, meta, _) = self else { panic!("{self:?} is no object") };
        &meta.name
    }

    pub(crate) fn decoded(&self) -> Result<&(u128, Value), &DecodeError> {
        let Self::Object(_, _, decoded) = self else { panic!("{self:?} is no object") };
        decoded.as_ref()
    }
}
