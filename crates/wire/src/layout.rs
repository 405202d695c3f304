//! Where a JSON object's removable members are, and what the object looks like without them.

use std::ops::Range;

use xxhash_rust::xxh3::{Xxh3Default, xxh3_128};

use crate::DecoderOptions;

/// Byte ranges that can each be cut out, comma included, leaving valid JSON. Empty when the member is absent.
#[derive(Clone, Default)]
pub(crate) struct Layout {
    pub(crate) api_version: Range<usize>,
    pub(crate) kind: Range<usize>,
    pub(crate) managed_fields: Range<usize>,
    pub(crate) depth: usize,
}

impl Layout {
    /// Leaves out `apiVersion` and `kind`, which list items lack.
    pub(crate) fn fingerprint(&self, bytes: &[u8]) -> u128 {
        let mut pieces = remainder(bytes, [&self.api_version, &self.kind]);
        let first = pieces.next().unwrap_or_default();
        let Some(second) = pieces.next() else { return xxh3_128(first) };
        let mut hasher = Xxh3Default::new();
        [first, second].into_iter().chain(pieces).for_each(|piece| hasher.update(piece));
        hasher.digest128()
    }
}

/// What follows the opening brace, less the cuts.
fn remainder<'a, const N: usize>(
    bytes: &'a [u8],
    cuts: [&Range<usize>; N],
) -> impl Iterator<Item = &'a [u8]> {
    let mut cuts = cuts.map(Range::clone);
    cuts.sort_unstable_by_key(|cut| cut.start);
    let mut from = 1;
    let cuts =
        cuts.into_iter().filter(|cut| !cut.is_empty()).chain(std::iter::once(bytes.len()..bytes.len()));
    cuts.map(move |cut| &bytes[std::mem::replace(&mut from, cut.end)..cut.start])
        .filter(|piece| !piece.is_empty())
}

/// Gives each object its type, and drops `managedFields` before any parser sees it.
pub(crate) struct Rewriter {
    /// Whole members, each with a comma after it. Empty when unknown.
    api_version: String,
    kind: String,
    replace_type: bool,
    managed_fields: bool,
}

impl Rewriter {
    pub(crate) fn new(options: &DecoderOptions) -> Self {
        let member = |key: &str, value: &str| match value {
            "" => String::new(),
            _ => format!("\"{key}\":{},", serde_json::Value::from(value)),
        };
        Self {
            api_version: member("apiVersion", &options.api_version),
            kind: member("kind", &options.kind),
            replace_type: options.metadata_only && !options.kind.is_empty(),
            managed_fields: options.managed_fields,
        }
    }

    pub(crate) fn rewrite(&self, bytes: &[u8], layout: &Layout, out: &mut Vec<u8>) {
        const NOTHING: &Range<usize> = &(0..0);
        let managed_fields = if self.managed_fields { NOTHING } else { &layout.managed_fields };
        out.reserve(bytes.len() - managed_fields.len() + self.api_version.len() + self.kind.len());
        out.push(b'{');
        let mut cuts = [NOTHING, NOTHING, managed_fields];
        let types = [(&layout.api_version, &self.api_version), (&layout.kind, &self.kind)];
        for (cut, (found, member)) in cuts.iter_mut().zip(types) {
            if found.is_empty() || self.replace_type {
                out.extend_from_slice(member.as_bytes());
                *cut = found;
            }
        }
        let mut pieces = remainder(bytes, cuts).peekable();
        let is_empty = pieces.peek().is_some_and(|piece| piece.trim_ascii_start().starts_with(b"}"));
        if is_empty && out.ends_with(b",") {
            out.pop();
        }
        pieces.for_each(|piece| out.extend_from_slice(piece));
    }
}
