use serde::Deserialize;

use super::skip::string_end;
use crate::error::at_path;
use crate::{DecodeError, describe_json_error};

/// Any thread's stack has room for this many levels.
pub(crate) const SHALLOW: usize = 32;
/// Enough for the largest recursive type we know, `JSONSchemaProps` in a debug build. Untouched pages are free.
const STACK_PER_LEVEL: usize = 32 << 10;

/// Decodes text whose `depth` was measured and found within the user's limit.
pub(crate) fn decode<'a, K: Deserialize<'a>>(text: &'a [u8], depth: usize) -> Result<K, DecodeError> {
    // One check of the whole text is much faster than one per string.
    let text = str::from_utf8(text).map_err(|error| DecodeError::Invalid(error.to_string()))?;
    with_stack_for(depth, || {
        let mut parser = serde_json::Deserializer::from_str(text);
        parser.disable_recursion_limit();
        let value = K::deserialize(&mut parser).and_then(|value| parser.end().map(|()| value));
        value.map_err(|error| explain(text, &error))
    })
}

/// Serde recurses once per level, partly in code that no deserializer sees (`flatten`), so the room comes first.
pub fn with_stack_for<T>(depth: usize, work: impl FnOnce() -> T) -> T {
    if depth <= SHALLOW {
        return work();
    }
    let room = depth.saturating_mul(STACK_PER_LEVEL);
    stacker::maybe_grow(room, room, work)
}

/// Names the field at fault. A column would be of no use: nobody sees the text.
#[cold]
fn explain(text: &str, error: &serde_json::Error) -> DecodeError {
    let line_start: usize =
        text.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
    let path = path_at_end(&text.as_bytes()[..text.len().min(line_start + error.column())]);
    DecodeError::Invalid(at_path(&path, &describe_json_error(error)))
}

/// The path, like `.spec.containers[0]`, at which a text breaks off. Tracking it while decoding would compile
/// every type's decoder a second time.
fn path_at_end(mut text: &[u8]) -> String {
    enum Segment<'a> {
        Key(Option<&'a [u8]>),
        Index(usize),
    }
    let mut steps = Vec::new();
    while let Some(byte) = text.split_off_first() {
        match (byte, steps.last_mut()) {
            // The parser stops just after the bracket of a value that has the wrong type.
            (b'{' | b'[', _) if text.is_empty() => {}
            (b'{', _) => steps.push(Segment::Key(None)),
            (b'[', _) => steps.push(Segment::Index(0)),
            (b'}' | b']', _) => drop(steps.pop()),
            (b',', Some(Segment::Key(key))) if !text.is_empty() => *key = None,
            (b',', Some(Segment::Index(index))) if !text.is_empty() => *index += 1,
            (b'"', step) => {
                let Some(end) = string_end(text, &mut false) else { break };
                if let Some(Segment::Key(key @ None)) = step {
                    *key = Some(&text[..end - 1]);
                }
                text = &text[end..];
            }
            _ => {}
        }
    }
    let steps = steps.iter().take(SHALLOW).map(|step| match step {
        Segment::Key(Some(key)) => format!(".{}", String::from_utf8_lossy(key)),
        Segment::Key(None) => String::new(),
        Segment::Index(index) => format!("[{index}]"),
    });
    steps.collect()
}
