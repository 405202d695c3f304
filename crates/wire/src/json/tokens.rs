//! The two resumable readers that the peek and the framers are made of. Each returns `None` for "more input".

use std::borrow::Cow;

use super::skip::{Skipper, string_end};
use crate::FrameError;

/// Longer than any key we look for, even with every letter escaped.
const MAX_KEY: usize = 128;
/// Far more than any name, resourceVersion or continue token.
const MAX_TEXT: usize = 64 << 10;

/// Skips whitespace and shows the next byte without taking it.
pub(super) fn next_token(input: &mut &[u8]) -> Option<u8> {
    *input = input.trim_ascii_start();
    input.first().copied()
}

#[cold]
pub(super) fn unexpected(input: &[u8], wanted: &str) -> FrameError {
    // One byte only: what follows may be a Secret's data.
    let found = input[..input.len().min(1)].escape_ascii();
    FrameError::new(format!("malformed JSON: found `{found}` where {wanted} should be"))
}

/// Walks the members of one JSON object. The caller reads each value itself.
#[derive(Default)]
pub(super) struct Members {
    state: MembersState,
    key: Vec<u8>,
    escaped: bool,
}

#[derive(Clone, Copy, Default)]
enum MembersState {
    #[default]
    Open,
    FirstKey,
    NextKey,
    KeyStart,
    InKey,
    Colon,
    Value,
    Comma,
}

pub(super) enum Step<'k> {
    /// The input is just past a key's opening quote.
    KeyStart,
    /// The input is at the first byte of this key's value.
    Value(&'k [u8]),
    /// The input is past the closing brace, and the walker is ready for another object.
    End,
}

impl Members {
    pub(super) fn is_idle(&self) -> bool {
        matches!(self.state, MembersState::Open)
    }

    #[inline]
    pub(super) fn next<'k, 'i: 'k>(
        &'k mut self,
        input: &mut &'i [u8],
    ) -> Result<Option<Step<'k>>, FrameError> {
        // What a server writes: no spaces, and a plain key that is all in this chunk.
        match (self.state, *input) {
            (MembersState::Comma, [b',', b'"', rest @ ..]) => {
                (self.state, *input) = (MembersState::KeyStart, rest);
                return Ok(Some(Step::KeyStart));
            }
            (MembersState::KeyStart, text) => {
                let len = text.iter().take_while(|byte| !matches!(byte, b'"' | b'\\')).count();
                if let (key, [b'"', b':', b'"' | b'{' | b'[' | b'0'..=b'9', ..]) = text.split_at(len) {
                    (self.state, *input) = (MembersState::Comma, &text[len + 2..]);
                    return Ok(Some(Step::Value(key)));
                }
                self.key.clear();
                self.key.push(b'"');
                self.state = MembersState::InKey;
            }
            _ => {}
        }
        self.next_in_any_form(input)
    }

    fn next_in_any_form(&mut self, input: &mut &[u8]) -> Result<Option<Step<'_>>, FrameError> {
        loop {
            if let MembersState::InKey = self.state {
                let end = string_end(input, &mut self.escaped);
                let (piece, rest) = input.split_at(end.unwrap_or(input.len()));
                self.key.extend_from_slice(&piece[..piece.len().min(MAX_KEY - self.key.len())]);
                *input = rest;
                if end.is_none() {
                    return Ok(None);
                }
                self.state = MembersState::Colon;
            }
            let Some(token) = next_token(input) else { return Ok(None) };
            let (state, step) = match (self.state, token) {
                (MembersState::Open, b'{') => (MembersState::FirstKey, None),
                (MembersState::FirstKey | MembersState::NextKey, b'"') => {
                    (MembersState::KeyStart, Some(Step::KeyStart))
                }
                (MembersState::FirstKey | MembersState::Comma, b'}') => (MembersState::Open, Some(Step::End)),
                (MembersState::Colon, b':') => (MembersState::Value, None),
                (MembersState::Comma, b',') => (MembersState::NextKey, None),
                (MembersState::Value, b',' | b':' | b'}' | b']') => return Err(unexpected(input, "a value")),
                (MembersState::Value, _) => {
                    self.state = MembersState::Comma;
                    if self.key.contains(&b'\\') {
                        self.key = format!("\"{}\"", unquote(&self.key)).into_bytes();
                    }
                    return Ok(Some(Step::Value(&self.key[1..self.key.len() - 1])));
                }
                (MembersState::Open, _) => return Err(unexpected(input, "an object")),
                (MembersState::Colon, _) => return Err(unexpected(input, "`:`")),
                (MembersState::Comma, _) => return Err(unexpected(input, "`,` or `}`")),
                _ => return Err(unexpected(input, "a key")),
            };
            *input = &input[1..];
            self.state = state;
            if step.is_some() {
                return Ok(step);
            }
        }
    }
}

/// Keeps one short string value. Any other kind of value reads as empty.
#[derive(Default)]
pub(super) struct Text(Vec<u8>);

impl Text {
    pub(super) fn clear(&mut self) {
        self.0.clear();
    }

    /// Like [`Skipper::skip`], but keeps what it passes.
    pub(super) fn read(
        &mut self,
        skipper: &mut Skipper,
        input: &mut &[u8],
    ) -> Result<Option<usize>, FrameError> {
        let start = *input;
        let depth = skipper.skip(input);
        let piece = &start[..start.len() - input.len()];
        match self.0.first().or(piece.first()) {
            Some(b'"') if self.0.len() + piece.len() > MAX_TEXT => {
                return Err(FrameError::new(format!(
                    "a name, version or token is over {MAX_TEXT} bytes long"
                )));
            }
            Some(b'"') => self.0.extend_from_slice(piece),
            Some(&other) if self.0.is_empty() => self.0.push(other),
            _ => {}
        }
        Ok(depth)
    }

    pub(super) fn get(&self) -> Cow<'_, str> {
        unquote(&self.0)
    }
}

/// Lossy, so that an object with a broken name can still be reported by something like its name.
fn unquote(quoted: &[u8]) -> Cow<'_, str> {
    let [b'"', inner @ .., b'"'] = quoted else { return Cow::Borrowed("") };
    if inner.contains(&b'\\')
        && let Ok(text) = serde_json::from_slice::<String>(quoted)
    {
        return text.into();
    }
    str::from_utf8(inner).map_or_else(|_| String::from_utf8_lossy(inner), Cow::Borrowed)
}
