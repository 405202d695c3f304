use serde::de::DeserializeOwned;

use crate::DecodeError;

/// Any thread's stack has room for this many levels.
const SHALLOW: usize = 32;
/// Enough for the largest recursive type we know, `JSONSchemaProps` in a debug build. Untouched pages are free.
const STACK_PER_LEVEL: usize = 32 << 10;

/// Decodes text whose `depth` was measured and found within the user's limit.
pub(crate) fn decode<K: DeserializeOwned>(text: &[u8], depth: usize) -> Result<K, DecodeError> {
    // One check of the whole text is much faster than one per string.
    let text = str::from_utf8(text).map_err(|error| DecodeError::Invalid(error.to_string()))?;
    with_stack_for(depth, || {
        let mut parser = serde_json::Deserializer::from_str(text);
        parser.disable_recursion_limit();
        let value = K::deserialize(&mut parser).and_then(|value| parser.end().map(|()| value));
        value.map_err(|error| explain::<K>(text, &error))
    })
}

/// Serde recurses once per level, partly in code that no deserializer sees (`flatten`), so the room comes first.
pub(crate) fn with_stack_for<T>(depth: usize, work: impl FnOnce() -> T) -> T {
    if depth <= SHALLOW {
        return work();
    }
    let room = depth.saturating_mul(STACK_PER_LEVEL);
    stacker::maybe_grow(room, room, work)
}

/// Names the field at fault. A column would be of no use: nobody sees the text.
#[cold]
fn explain<K: DeserializeOwned>(text: &str, error: &serde_json::Error) -> DecodeError {
    let message = error.to_string();
    let position = format!(" at line {} column {}", error.line(), error.column());
    let message = message.strip_suffix(&position).unwrap_or(&message);
    let mut parser = serde_json::Deserializer::from_str(text);
    parser.disable_recursion_limit();
    DecodeError::Invalid(match serde_path_to_error::deserialize::<_, K>(&mut parser) {
        Err(located) if located.path().iter().len() > 0 => format!("{}: {message}", located.path()),
        _ => message.to_owned(),
    })
}
