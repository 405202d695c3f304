//! What a `Deserialize` says, without the value that it says it of. An object of any kind may hold a secret.
//!
//! serde gives only text. So this keeps the parts of serde's own messages that come from the Rust type, and nothing of
//! any other message.

/// In serde's words, what a value can be. For the first few, the value itself follows.
const CLASSES: [&str; 9] =
    ["string", "integer", "floating point", "boolean", "character", "byte array", "null", "map", "sequence"];
/// Only a name from the Rust type follows these.
const ABOUT_THE_TYPE: [&str; 3] =
    ["missing field `", "duplicate field `", "data did not match any variant of untagged enum "];
const OTHERWISE: &str = "the Rust type refuses the value";

pub(crate) fn without_value(message: &str) -> String {
    if ABOUT_THE_TYPE.iter().any(|start| message.starts_with(start)) {
        return message.to_owned();
    }
    let starts = ["invalid type", "invalid value", "invalid length", "unknown variant", "unknown field"];
    let Some((start, rest)) = starts.iter().find_map(|start| Some((start, message.strip_prefix(start)?)))
    else {
        return OTHERWISE.to_owned();
    };
    // The value comes first, and may hold the separator too. For a type without variants or fields, only it can.
    let has_expectation =
        !rest.ends_with(", there are no variants") && !rest.ends_with(", there are no fields");
    let Some((found, expected)) = rest.rsplit_once(", expected ").filter(|_| has_expectation) else {
        return (*start).to_owned();
    };
    match CLASSES.iter().find(|class| found.strip_prefix(": ").is_some_and(|found| found.starts_with(*class)))
    {
        Some(class) => format!("{start}: {class}, expected {expected}"),
        None => format!("{start}, expected {expected}"),
    }
}

/// A JSON error's words, without its position and without any value.
pub fn describe_json_error(error: &serde_json::Error) -> String {
    let message = error.to_string();
    let position = format!(" at line {} column {}", error.line(), error.column());
    let message = message.strip_suffix(&position).unwrap_or(&message);
    if error.is_data() { without_value(message) } else { message.to_owned() }
}
