//! The credentials that have been seen, as hashes in memory: enough to find them again in a text.
//!
//! A search looks each position up by its next eight bytes, so its time does not grow with their number.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use foldhash::{HashMap, HashSet};
use xxhash_rust::xxh3::xxh3_128;

use super::names::{Hint, is_base64, is_setting, is_word, random_parts};
use super::patterns::{self, Span};

/// A shorter value turns up inside other words by chance.
const TELLING: usize = 8;
/// A shorter one is in too many places to be a credential.
const SHORTEST: usize = 4;
/// A longer value is known by this much of its beginning.
const COMPARED: usize = 256;

#[derive(Default)]
pub(super) struct Known {
    /// The entries of Secrets that have been read, which need not be read again.
    entries: HashSet<u128>,
    /// Short credentials that count only as a whole text.
    whole: HashSet<u128>,
    /// Short credentials that count as a word of a text too.
    short: HashSet<Vec<u8>>,
    /// By the first bytes of the long ones, the lengths of their stems, as a set of bits. A stem is the longest
    /// beginning whose length is a power of two, so the many values that begin alike cost only a few looks.
    stems: HashMap<[u8; TELLING], usize>,
    /// By the hash of a stem, how much more than the stem is compared of each value, as a set of bits.
    lengths: HashMap<u128, u128>,
    /// By the hash of that much, the rest of what is known.
    long: HashMap<u128, LongValue>,
    /// The values of Secrets that are no credentials.
    settings: HashSet<u128>,
}

#[derive(Clone, Copy)]
struct LongValue {
    length: usize,
    form: Form,
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Plain,
    /// It is no credential as a part of a longer word.
    Word,
    /// The digits around it hold some of its bits.
    Base64,
}

fn hash(text: &str) -> u128 {
    xxh3_128(text.trim().as_bytes())
}

impl Known {
    /// It grows whenever more would be masked.
    pub(super) fn len(&self) -> usize {
        self.whole.len() + self.short.len() + self.long.len()
    }

    pub(super) fn is_setting(&self, text: &str) -> bool {
        self.settings.contains(&hash(text))
    }

    /// An entry of a Secret's `data`, as it is sent.
    pub(super) fn add_encoded(&mut self, key: &str, sent: &str) {
        match STANDARD.decode(sent).map(String::from_utf8) {
            Ok(Ok(value)) => self.add_entry(key, &value),
            Ok(Err(binary)) if sent.len() > TELLING => self.add_base64(binary.as_bytes()),
            Ok(Err(_)) => {}
            Err(_) => self.add_entry(key, sent),
        }
    }

    /// The value, and the credentials in it if it is a URL or a whole file. A file's other lines are ordinary text.
    pub(super) fn add_entry(&mut self, key: &str, value: &str) {
        let value = value.trim();
        if !self.entries.insert(hash(value) ^ hash(key).rotate_left(1)) {
            return;
        }
        for part in patterns::find(value).into_iter().map(|span| &value[span]) {
            self.add(part);
            self.add_lines(part);
        }
        let is_certificate = value.starts_with("-----BEGIN ") && !value.contains("PRIVATE KEY");
        if is_setting(key, value) || is_certificate {
            self.settings.insert(hash(value));
        } else if Hint::of(key) >= Hint::Vague || value.len() >= TELLING || !is_word(value) {
            self.add(value);
            self.add_lines(value);
        }
    }

    /// YAML indents each line, and a program takes one value out of a file.
    fn add_lines(&mut self, text: &str) {
        let mut is_public = false;
        for line in text.lines().map(str::trim).filter(|line| line.len() >= TELLING) {
            let has_syntax = line.trim_end_matches('=').contains([':', '=', '"', '#', '<', '[', '{', ';']);
            if line.contains("-----BEGIN ") || line.contains("-----END ") {
                is_public = line.contains("-----BEGIN ")
                    && !line.contains("PRIVATE KEY")
                    && !line.contains("-----END ");
            } else if has_syntax || line.starts_with("- ") {
                random_parts(line).for_each(|part| self.add(part));
            } else if !is_public && !is_word(line) {
                self.add(line);
            }
        }
    }

    /// A credential, with the ways in which it may be encoded.
    pub(super) fn add(&mut self, value: &str) {
        if value.len() < SHORTEST || value.contains(super::MASK) {
            return;
        }
        if value.len() >= TELLING {
            self.add_long(value, if is_word(value) { Form::Word } else { Form::Plain });
            return self.add_base64(value.as_bytes());
        }
        if is_word(value) || value.len() < 6 {
            self.whole.insert(hash(value));
        } else {
            self.short.insert(value.into());
        }
        // A label cannot have the padding.
        let encoded = STANDARD.encode(value);
        self.whole.extend([hash(&encoded), hash(encoded.trim_end_matches('='))]);
    }

    /// In a longer text, such as `user:password`, it has one of three offsets, and shares its outer digits.
    fn add_base64(&mut self, value: &[u8]) {
        let value = &value[..value.len().min(COMPARED)];
        for offset in 0..3 {
            let encoded = STANDARD.encode([&[0; 2][..offset], value].concat());
            self.add_long(&encoded[(offset * 8).div_ceil(6)..(offset + value.len()) * 8 / 6], Form::Base64);
        }
    }

    fn add_long(&mut self, text: &str, form: Form) {
        let compared = &text.as_bytes()[..text.len().min(COMPARED)];
        let Some(first) = compared.first_chunk() else { return };
        let stem = 1 << compared.len().ilog2();
        *self.stems.entry(*first).or_default() |= stem;
        *self.lengths.entry(xxh3_128(&compared[..stem])).or_default() |= 1 << (compared.len() - stem);
        let long = self.long.entry(xxh3_128(compared)).or_insert(LongValue { length: 0, form });
        long.length = long.length.max(text.len());
    }

    /// The places of the known credentials.
    pub(super) fn find(&self, text: &str) -> Vec<Span> {
        if self.len() == 0 {
            return Vec::new();
        }
        let whole = text.trim();
        if whole.len() <= 12 && self.whole.contains(&hash(whole)) {
            let start = text.len() - text.trim_start().len();
            return Vec::from_iter(Some(start..start + whole.len()));
        }
        let (mut found, mut at) = (Vec::<Span>::new(), 0);
        let mut encoded_until = 0;
        while at < text.len() {
            match self.long_at(text, at).or_else(|| self.short_at(text, at)) {
                Some((_, Form::Base64)) if at < encoded_until => {}
                Some((end, Form::Base64)) => {
                    let digits =
                        |bytes: &mut dyn Iterator<Item = u8>| bytes.take_while(|it| is_base64(*it)).count();
                    encoded_until = end + digits(&mut text[end..].bytes());
                    let before = digits(&mut text[..at].bytes().rev().take_while(|it| *it != b'='));
                    found.push(at - before..encoded_until);
                }
                // Each line gets its own mask, as it does where YAML has indented them.
                Some((end, _)) => found.extend(lines(text, at..end)),
                None => {}
            }
            at += 1;
        }
        found
    }

    /// The end of the longest one that begins there.
    fn long_at(&self, text: &str, at: usize) -> Option<(usize, Form)> {
        let bytes = &text.as_bytes()[at..];
        let bits = self.stems.get(bytes.first_chunk()?)?;
        let stems =
            (TELLING.ilog2()..=COMPARED.ilog2()).map(|power| 1 << power).filter(|stem| bits & stem != 0);
        let lengths = stems.rev().flat_map(|stem| {
            let more = bytes.get(..stem).and_then(|it| self.lengths.get(&xxh3_128(it)));
            highest_first(more.copied().unwrap_or(0)).map(move |more| stem + more)
        });
        let mut candidates = lengths.filter_map(|length| self.long.get(&xxh3_128(bytes.get(..length)?)));
        let LongValue { length, form } =
            candidates.find(|it| it.form != Form::Word || stands_alone(text, at..at + it.length))?;
        Some((text.ceil_char_boundary(at + length), *form))
    }

    fn short_at(&self, text: &str, at: usize) -> Option<(usize, Form)> {
        let bytes = text.as_bytes();
        if self.short.is_empty() || (at > 0 && bytes[at - 1].is_ascii_alphanumeric()) {
            return None;
        }
        let is_it = |end: &usize| stands_alone(text, at..*end) && self.short.contains(&bytes[at..*end]);
        (at + 6..=bytes.len().min(at + TELLING - 1)).rev().find(is_it).map(|end| (end, Form::Plain))
    }
}

/// The positions of the bits that are set.
fn highest_first(mut bits: u128) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let highest = bits.checked_ilog2()?;
        bits ^= 1 << highest;
        Some(highest as usize)
    })
}

fn lines(text: &str, span: Span) -> impl Iterator<Item = Span> {
    text[span.clone()].split_inclusive('\n').scan(span.start, |start, line| {
        let from = *start + line.len() - line.trim_start().len();
        *start += line.len();
        Some(from..from + line.trim().len())
    })
}

fn stands_alone(text: &str, span: Span) -> bool {
    let neighbours = [span.start.checked_sub(1), Some(span.end)].into_iter().flatten();
    neighbours.filter_map(|at| text.as_bytes().get(at)).all(|byte| !byte.is_ascii_alphanumeric())
}
