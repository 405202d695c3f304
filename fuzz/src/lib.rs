//! What the fuzz targets share.

use kube_informer_wire::*;
use serde_json::Value;

/// Low enough for the fuzzer to reach.
pub const LIMITS: Limits = Limits { max_bytes: 2000, max_depth: 12 };

pub fn decoder(api_version: &str, kind: &str, managed_fields: bool) -> Decoder {
    let (api_version, kind) = (api_version.into(), kind.into());
    Decoder::new(DecoderOptions { api_version, kind, managed_fields, metadata_only: false })
}

/// A protobuf field with a small number.
pub fn delimited(number: u8, bytes: &[u8]) -> Vec<u8> {
    let (mut field, mut len) = (vec![number << 3 | 2], bytes.len());
    while len >= 0x80 {
        field.push(len as u8 | 0x80);
        len >>= 7;
    }
    [&field, &[len as u8][..], bytes].concat()
}

/// An object's protobuf as a server sends it.
pub fn envelope(api_version: &str, kind: &str, payload: &[u8]) -> Vec<u8> {
    let type_meta = [delimited(1, api_version.as_bytes()), delimited(2, kind.as_bytes())].concat();
    [b"k8s\0".to_vec(), delimited(1, &type_meta), delimited(2, payload)].concat()
}

/// The first byte of `data` chooses the size of the chunks.
pub fn chunks_do_not_matter(encoding: Encoding, data: &[u8]) {
    let Some((chunk, body)) = data.split_first() else { return };
    for framer in [Framer::list, Framer::watch] {
        let whole = transcript(framer(encoding, LIMITS), body, usize::MAX);
        assert_eq!(transcript(framer(encoding, LIMITS), body, usize::from(*chunk) + 1), whole);
    }
}

fn transcript(mut framer: Framer, body: &[u8], chunk: usize) -> (Vec<String>, Result<ListMeta, FrameError>) {
    thread_local!(static DECODER: Decoder = decoder("v1", "ConfigMap", false));
    let mut frames = Vec::new();
    for mut chunk in body.chunks(chunk) {
        loop {
            frames.push(match framer.next(&mut chunk) {
                Ok(None) => break,
                Ok(Some(Frame::Object(change, object))) => {
                    let value = DECODER.with(|decoder| decoder.decode::<Value>(&object));
                    format!("{change:?} {object:?} {} {value:?}", object.fingerprint())
                }
                Ok(Some(frame)) => format!("{frame:?}"),
                Err(error) => return (frames, Err(error)),
            });
        }
        assert!(chunk.is_empty());
    }
    (frames, framer.finish())
}
