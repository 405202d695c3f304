//! Text from files, and text for messages.

use std::error::Error as StdError;
use std::path::Path;
use std::{fs, io};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::error::Error;

/// UTF-8, or what its byte order mark says.
pub(crate) fn decode(bytes: &[u8]) -> io::Result<String> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text.into_owned()),
        (_, encoding, true) => Err(io::Error::other(format!("not valid {}", encoding.name()))),
    }
}

pub(crate) fn read(path: impl AsRef<Path>) -> io::Result<String> {
    decode(&fs::read(path)?)
}

/// The PEM text that a kubeconfig's field holds in base64, or else names the file of.
pub(crate) fn pem(field: &str, data: Option<&str>, file: Option<&str>) -> Result<Option<String>, String> {
    let bytes = match (data, file) {
        // The decoder's error would quote a part of a key.
        (Some(data), _) => BASE64_STANDARD
            .decode(data.split_whitespace().collect::<String>())
            .map_err(|_| format!("{field}-data is not base64"))?,
        (None, Some(file)) => fs::read(file).map_err(|error| format!("{field} {file}: {error}"))?,
        (None, None) => return Ok(None),
    };
    // What stands between the blocks may be in any encoding.
    Ok(Some(encoding_rs::UTF_8.decode(&bytes).0.into_owned()))
}

/// Someone else's words as one short line, on which no terminal acts.
pub fn line(words: &str) -> String {
    const LONGEST: usize = 1000;
    let words = words.split_whitespace().collect::<Vec<&str>>().join(" ");
    let plain = |c: char| if c.escape_debug().len() > 2 { c.escape_debug().collect() } else { c.to_string() };
    words.chars().take(LONGEST).map(|c| if c == '\0' { String::new() } else { plain(c) }).collect()
}

/// The error and its sources, up to the first `E`, whose text is known to cover its own sources. So does [`Error`]'s.
pub fn sources_up_to<'a, E: StdError + 'static>(
    error: &'a (dyn StdError + 'static),
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    std::iter::successors(Some(error), |&error| {
        error.source().filter(|_| !error.is::<E>() && !error.is::<Error>())
    })
}

/// An error and its sources on one line.
pub fn describe(error: &(dyn StdError + 'static)) -> String {
    describe_causes(sources_up_to::<Error>(error))
}

/// These errors on one line. Many errors quote their source, so repeats are left out.
///
/// Two of kube's errors quote what must not be logged. That is cut out by its wording and not by its type, because a
/// program may have made text of the error already.
pub fn describe_causes<'a>(causes: impl Iterator<Item = &'a (dyn StdError + 'static)>) -> String {
    let mut line = String::new();
    for cause in causes {
        let mut text = cause.to_string();
        // kube follows a refusal's words with a dump of the whole Status.
        if let (Some(start), Some(end)) = (text.find(" (Status { status: "), text.rfind(" })")) {
            text.replace_range(start..start.max(end + " })".len()), "");
        }
        if line.is_empty() {
            line = text;
        } else if !line.contains(&text) {
            line = format!("{line}: {text}");
        }
    }
    without_plugin_output(line)
}

/// kube quotes what a credential plugin printed, and that may be a token.
pub fn without_plugin_output(mut line: String) -> String {
    for (before, quoted) in [("", ": Output {"), ("failed to parse auth exec output", ": ")] {
        if let Some(at) = line.find(&format!("{before}{quoted}")) {
            line.truncate(at + before.len());
        }
    }
    line
}

#[test]
fn foreign_words_become_one_harmless_line() {
    assert_eq!(line(" é \"a\"\r\n\u{1b}[2J\u{202e}b "), r#"é "a" \u{1b}[2J\u{202e}b"#);
}

#[test]
fn a_refusal_is_told_once() {
    let refusal = kube::Error::Api(kube::core::Status::failure("no", "Forbidden").boxed());
    assert_eq!(describe(&refusal), "ApiError: no: Forbidden");
}
