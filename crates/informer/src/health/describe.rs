//! An error of kube's or of the program's as one line, without the values that it quotes from an object.
//!
//! Two sorts of error do so: serde's, about what does not fit a type, and the server's, about a write that is invalid.

use std::error::Error;

use kube_informer_wire::describe_json_error;

/// In the server's message, the value of the field at fault follows these.
const BEFORE_A_VALUE: [&str; 4] =
    ["Invalid value: ", "Unsupported value: ", "Duplicate value: ", "Not found: "];
/// The same for a server-side apply with a field of the wrong type. Nothing shows where this value ends.
const BEFORE_AN_UNQUOTED_VALUE: &str = ", got &";

/// The error and its sources.
pub(crate) fn describe(error: &(dyn Error + 'static)) -> String {
    let mut line = kube_informer_connect::describe(error);
    let causes = std::iter::successors(Some(error), |&error| error.source());
    for error in causes.filter_map(|cause| cause.downcast_ref::<serde_json::Error>()) {
        line = line.replace(&error.to_string(), &describe_json_error(error));
    }
    // A program may have made text of the server's error, so this goes by the words and not by the type.
    if let Some(at) = line.find(BEFORE_AN_UNQUOTED_VALUE) {
        line.replace_range(at.., ", got …");
    }
    match line.split_once(" is invalid: ") {
        Some((object, causes)) => format!("{object} is invalid: {}", without_values(causes)),
        None => line,
    }
}

fn without_values(mut causes: &str) -> String {
    let mut kept = String::new();
    while let Some(end) = causes.find(": ").map(|at| at + ": ".len()) {
        let (part, rest) = causes.split_at(end);
        kept.push_str(part);
        causes = rest;
        if BEFORE_A_VALUE.iter().any(|words| part.ends_with(words)) {
            kept.push('…');
            causes = &rest[value_length(rest)..];
        }
    }
    kept + causes
}

/// The server writes a value as JSON or as Go does. It ends at the first separator outside all quotes and brackets.
fn value_length(text: &str) -> usize {
    let (mut depth, mut is_quoted, mut bytes) = (0_usize, false, text.bytes().enumerate());
    while let Some((at, byte)) = bytes.next() {
        match byte {
            b'\\' if is_quoted => drop(bytes.next()),
            b'"' => is_quoted = !is_quoted,
            _ if is_quoted => {}
            b'{' | b'[' | b'(' => depth += 1,
            b'}' | b']' | b')' if depth > 0 => depth -= 1,
            b':' | b',' | b']' if depth == 0 => return at,
            _ => {}
        }
    }
    text.len()
}
