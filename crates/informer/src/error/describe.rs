//! An error of kube's or of the program's as one line, without the values that it quotes from an object.
//!
//! Two sorts of error do so: serde's, about what does not fit a type, and the server's, about a write that is invalid.

use std::collections::BTreeSet;
use std::error::Error;

use kube_informer_connect::{causes, describe_causes, sources_up_to, without_plugin_output};
use kube_informer_wire::describe_json_error;

/// In the server's message, the value of the field at fault follows these.
const BEFORE_A_VALUE: [&str; 4] =
    ["Invalid value: ", "Unsupported value: ", "Duplicate value: ", "Not found: "];
/// The same for a server-side apply with a field of the wrong type. Nothing shows where this value ends.
const BEFORE_AN_UNQUOTED_VALUE: &str = ", got &";
/// A custom resource's schema repeats the value, after these words and the name of a format.
const BEFORE_A_FORMAT: &str = " must be of type ";
/// A strategic merge patch's list item without its key stands between these.
const AROUND_AN_ITEM: [&str; 2] = ["map: map[", "] does not contain declared merge key"];

/// The error and its sources.
pub(crate) fn describe(error: &(dyn Error + 'static)) -> String {
    let mut line = describe_causes(sources_up_to::<super::Error>(error));
    for error in causes(error).filter_map(|cause| cause.downcast_ref::<serde_json::Error>()) {
        line = line.replace(&error.to_string(), &describe_json_error(error));
    }
    without_refused_values(line)
}

/// Whether printing the error or a source of it would show what [`describe`] hides.
pub(super) fn quotes_private_text(error: &(dyn Error + 'static)) -> bool {
    causes(error).any(|cause| {
        let text = cause.to_string();
        cause.downcast_ref().is_some_and(serde_json::Error::is_data)
            || without_refused_values(without_plugin_output(text.clone())) != text
    })
}

/// A Status has the value only within its messages, and a program may have made text of it. So this goes by the words.
fn without_refused_values(mut line: String) -> String {
    if let Some(at) = line.find(BEFORE_AN_UNQUOTED_VALUE) {
        line.replace_range(at.., ", got …");
    }
    if let (Some(start), Some(end)) = (line.find(AROUND_AN_ITEM[0]), line.rfind(AROUND_AN_ITEM[1]))
        && start < end
    {
        line.replace_range(start + AROUND_AN_ITEM[0].len()..end, "…");
    }
    match line.split_once(" is invalid: ") {
        Some((object, causes)) => format!("{object} is invalid: {}", without_values(&without_diffs(causes))),
        None => line,
    }
}

/// The refusal to change a Pod or a volume ends in a diff of the two specs. Only the names of the changed fields stay.
fn without_diffs(causes: &str) -> String {
    let is_of_a_diff = |line: &&str| line.starts_with(|c: char| c.is_whitespace() || "+-@\\".contains(c));
    let (mut kept, mut lines) = (String::new(), causes.split('\n').peekable());
    while let Some(line) = lines.next() {
        kept.push_str(line);
        let diff = std::iter::from_fn(|| lines.next_if(is_of_a_diff));
        let fields = Vec::from_iter(diff.filter_map(changed_field).collect::<BTreeSet<&str>>());
        if !fields.is_empty() {
            kept.push_str(&format!(" (changed: {})", fields.join(", ")));
        }
    }
    kept
}

/// From a line such as `+  "Value": "x",`. Older servers write the name without quotes.
fn changed_field(line: &str) -> Option<&str> {
    let (name, _) = line.strip_prefix(['+', '-'])?.trim_start().split_once(':')?;
    let name = name.strip_prefix('"').and_then(|name| name.strip_suffix('"')).unwrap_or(name);
    name.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c)).then_some(name)
}

fn without_values(mut causes: &str) -> String {
    let mut kept = String::new();
    while let Some(end) = causes.find(": ").map(|at| at + ": ".len()) {
        let (part, rest) = causes.split_at(end);
        kept.push_str(part);
        causes = rest;
        if part.contains(BEFORE_A_FORMAT) || BEFORE_A_VALUE.iter().any(|words| part.ends_with(words)) {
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

#[test]
fn the_server_s_words_keep_their_fields_and_lose_their_values() {
    for (words, expected) in [
        (
            "Pod \"p\" is invalid: [spec: Forbidden: no\n@@ -1,2 +1,2 @@\n  \"Name\": \"private\",\n\
             -  \"Value\": \"private\",\n+  \"Value\": \"private: 2\",\n+  \"private: 3\"\n, a: Invalid value: 7: odd]",
            "Pod \"p\" is invalid: [spec: Forbidden: no (changed: Value), a: Invalid value: …: odd]",
        ),
        (
            "Pod \"p\" is invalid: spec: Forbidden: no\n\u{a0}\u{a0}core.PodSpec{\n-\u{a0}\tValue: \"private\",\n  }\n",
            "Pod \"p\" is invalid: spec: Forbidden: no (changed: Value)",
        ),
        (
            r#"X.a.io "x" is invalid: b: Invalid value: "private!": b in body must be of type byte: "private!""#,
            r#"X.a.io "x" is invalid: b: Invalid value: …: b in body must be of type byte: …"#,
        ),
        (
            "map: map[env:[map[name:A value:private]]] does not contain declared merge key: name",
            "map: map[…] does not contain declared merge key: name",
        ),
    ] {
        let refusal = kube::Error::Api(kube::core::Status::failure(words, "Invalid").boxed());
        assert_eq!(describe(&refusal), format!("ApiError: {expected}: Invalid"));
    }
}
