//! A text without the escapes of URLs or of JSON. Each tool escapes other characters, so a copy is sought in this.

use super::patterns::Span;

pub(super) struct Unescaped {
    pub(super) text: String,
    /// After each escape: the position in `text`, and that in the original.
    marks: Vec<(usize, usize)>,
}

/// Reads the escape that the text begins with, and gives its character and its length.
type Decode = fn(&str) -> Option<(char, usize)>;

impl Unescaped {
    /// `None` if there is no `%XX`.
    pub(super) fn from_url(original: &str) -> Option<Self> {
        Self::new(original, &['%'], percent)
    }

    /// As a query has it, with `+` for a space. `None` if there is no `+`.
    pub(super) fn from_query(original: &str) -> Option<Self> {
        let decode: Decode = |text| if text.starts_with('+') { Some((' ', 1)) } else { percent(text) };
        Self::new(original.contains('+').then_some(original)?, &['%', '+'], decode)
    }

    /// `None` if there is no escape with a backslash.
    pub(super) fn from_json(original: &str) -> Option<Self> {
        Self::new(original, &['\\'], backslash)
    }

    fn new(original: &str, signs: &[char], decode: Decode) -> Option<Self> {
        let (mut text, mut marks) = (String::new(), Vec::new());
        let (mut copied, mut at) = (0, 0);
        original.contains(signs[signs.len() - 1]).then_some(())?;
        while let Some(sign) = original[at..].find(signs).map(|it| at + it) {
            at = sign + 1;
            if let Some((character, length)) = decode(&original[sign..]) {
                text.push_str(&original[copied..sign]);
                text.push(character);
                (copied, at) = (sign + length, sign + length);
                marks.push((text.len(), copied));
            }
        }
        (!marks.is_empty()).then(|| Self { text: text + &original[copied..], marks })
    }

    /// Where a part of this text stands in the original.
    pub(super) fn origin(&self, span: Span) -> Span {
        let origin = |at: usize| match self.marks[..self.marks.partition_point(|(here, _)| *here <= at)] {
            [.., (here, there)] => there + (at - here),
            [] => at,
        };
        origin(span.start)..origin(span.end)
    }
}

fn hex(digits: &str) -> Option<u16> {
    u16::from_str_radix(digits, 16).ok().filter(|_| !digits.starts_with('+'))
}

fn percent(text: &str) -> Option<(char, usize)> {
    let mut bytes: Vec<u8> = Vec::new();
    while bytes.len() < 4 {
        let at = bytes.len() * 3;
        bytes.push(hex(text.get(at..at + 3)?.strip_prefix('%')?)?.try_into().ok()?);
        if let Ok(character) = str::from_utf8(&bytes) {
            return Some((character.chars().next()?, at + 3));
        }
    }
    None
}

fn backslash(text: &str) -> Option<(char, usize)> {
    let unit = |at: usize| hex(text.get(at..at + 6)?.strip_prefix("\\u")?);
    match text[1..].chars().next()? {
        'n' => Some(('\n', 2)),
        'r' => Some(('\r', 2)),
        't' => Some(('\t', 2)),
        same @ ('"' | '\'' | '\\' | '/') => Some((same, 2)),
        _ => {
            let character = char::decode_utf16([unit(0)?].into_iter().chain(unit(6))).next()?.ok()?;
            Some((character, 6 * character.len_utf16()))
        }
    }
}
