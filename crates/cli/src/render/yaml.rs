//! YAML scalars that read back as what they are.

use serde_json::Value;

use crate::text::is_unsafe;

/// A value on one line. Anything but a plain word is written as JSON, which is also YAML.
pub(super) fn inline(value: &Value) -> String {
    match value {
        Value::String(text) => string(text),
        other => other.to_string(),
    }
}

pub(super) fn string(text: &str) -> String {
    if is_plain(text) { text.to_owned() } else { Value::from(text).to_string() }
}

/// Whether a string reads better as a block of lines, and loses nothing that way.
pub(super) fn is_block(text: &str) -> bool {
    text.trim_end_matches('\n').contains('\n') && !text.ends_with("\n\n") && !text.starts_with([' ', '\n'])
}

fn is_plain(text: &str) -> bool {
    const KEYWORDS: [&str; 9] = ["true", "false", "null", "yes", "no", "on", "off", "y", "n"];
    let is_numeric = |c: char| c.is_ascii_digit() || "+-._:eETZ".contains(c);
    let like_number = text.starts_with(|c: char| c.is_ascii_digit())
        && (text.chars().all(is_numeric) || ["0x", "0o", "0b"].iter().any(|radix| text.starts_with(radix)));
    text.starts_with(|c: char| c.is_alphanumeric() || c == '/' || c == '_')
        && !text.ends_with([' ', ':'])
        && !text.contains(": ")
        && !text.contains(" #")
        && !text.contains(|c| is_unsafe(c) || c == '\\')
        && !like_number
        && !KEYWORDS.iter().any(|keyword| text.eq_ignore_ascii_case(keyword))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_string_never_looks_like_another_type() {
        for text in
            ["1", "1e3", "0x1f", "True", "null", "", "a: b", "a ", "- a", "{}", "2026-01-05T10:00:04Z"]
        {
            assert_eq!(string(text), format!("\"{text}\""));
        }
        for text in ["nginx:1.27", "500m", "/etc/x", "two words", "é"] {
            assert_eq!(string(text), text);
        }
    }
}
