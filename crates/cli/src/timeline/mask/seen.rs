//! The values that have been seen, as hashes: enough to find them again in a text, whatever their size.

use std::collections::{BTreeSet, HashMap, HashSet};

use base64::{Engine, engine::general_purpose::STANDARD};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use xxhash_rust::xxh3::xxh3_128;

/// A shorter value turns up inside other text by chance.
const TELLING: usize = 8;
/// A longer value is known by this much of its beginning.
const COMPARED: usize = 256;
const IN_URLS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

#[derive(Default)]
pub(super) struct Seen {
    /// Of the values as they were sent, which need not be added twice.
    sent: HashSet<u128>,
    /// Of the texts that count only as a whole.
    whole: HashSet<u128>,
    /// By the first bytes of the others, how much of each is compared.
    lengths: HashMap<[u8; TELLING], BTreeSet<usize>>,
    /// By the hash of that much, the whole length.
    beginnings: HashMap<u128, usize>,
}

impl Seen {
    /// A value as it is sent, with the ways in which it may be copied.
    pub(super) fn add_value(&mut self, sent: &str) {
        if !self.sent.insert(xxh3_128(sent.as_bytes())) {
            return;
        }
        // A label cannot have the padding.
        self.add(sent.trim_end_matches('='));
        let decoded = STANDARD.decode(sent).ok();
        self.add_inside_base64(decoded.as_deref().unwrap_or(sent.as_bytes()).trim_ascii());
        let decoded = decoded.and_then(|bytes| String::from_utf8(bytes).ok());
        for text in [sent].into_iter().chain(decoded.as_deref()).map(str::trim) {
            let quoted = serde_json::Value::from(text).to_string();
            self.add(text);
            self.add(&quoted[1..quoted.len() - 1]);
            self.add(&utf8_percent_encode(text, IN_URLS).to_string());
            // YAML indents each line.
            text.lines().map(str::trim).filter(|line| line.len() >= TELLING).for_each(|line| self.add(line));
        }
    }

    /// In a longer text, such as `user:password`, it has one of three offsets, and shares its outer digits.
    fn add_inside_base64(&mut self, value: &[u8]) {
        for offset in (0..3).filter(|_| value.len() >= TELLING) {
            let encoded = STANDARD.encode([&[0; 2][..offset], value].concat());
            self.add(&encoded[(offset * 8).div_ceil(6)..(offset + value.len()) * 8 / 6]);
        }
    }

    /// A text that holds some value.
    pub(super) fn add_text(&mut self, text: &str) {
        self.whole.insert(xxh3_128(text.trim().as_bytes()));
    }

    fn add(&mut self, text: &str) {
        let compared = &text.as_bytes()[..text.len().min(COMPARED)];
        let Some(first) = compared.first_chunk() else { return self.add_text(text) };
        self.lengths.entry(*first).or_default().insert(compared.len());
        let length = self.beginnings.entry(xxh3_128(compared)).or_default();
        *length = text.len().max(*length);
    }

    /// The length of the longest value that the bytes begin with.
    fn at_start(&self, bytes: &[u8]) -> Option<usize> {
        let lengths = self.lengths.get(bytes.first_chunk()?)?.range(..=bytes.len());
        lengths.rev().find_map(|length| self.beginnings.get(&xxh3_128(&bytes[..*length])).copied())
    }

    /// Each tool escapes other characters, so the text is also searched without its escapes.
    pub(super) fn is_in(&self, text: &str) -> bool {
        let from_url = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let plain = [from_url(text), from_url(&text.replace('+', " ")), without_optional_escapes(text)];
        self.is_literally_in(text) || plain.iter().any(|it| it != text && self.is_literally_in(it))
    }

    fn is_literally_in(&self, text: &str) -> bool {
        let is_whole = !text.trim().is_empty() && self.whole.contains(&xxh3_128(text.trim().as_bytes()));
        is_whole || (0..text.len()).any(|at| self.at_start(&text.as_bytes()[at..]).is_some())
    }

    pub(super) fn replace_in(&self, mut text: &str, mask: &str) -> String {
        let mut out = String::new();
        while let Some(next) = text.chars().next() {
            let length = self.at_start(text.as_bytes());
            let (part, rest) = text.split_at(text.ceil_char_boundary(length.unwrap_or(next.len_utf8())));
            out += if length.is_some() { mask } else { part };
            text = rest;
        }
        out
    }
}

/// Undoes JSON's `\uXXXX` and `\/` in a text that need not be JSON.
fn without_optional_escapes(text: &str) -> String {
    let mut units: Vec<u16> = Vec::new();
    for (at, part) in text.replace("\\/", "/").split("\\u").enumerate() {
        let unit = part.get(..4).filter(|_| at > 0).and_then(|digits| u16::from_str_radix(digits, 16).ok());
        units.extend(unit.into_iter().chain(part[unit.map_or(0, |_| 4)..].encode_utf16()));
    }
    String::from_utf16_lossy(&units)
}
