//! `shardSelector`: half-open ranges of the 64-bit FNV-1a hash of an object's uid or namespace.

use std::{fmt, hash::Hasher, ops::Range};

use super::ParseError;

const FIELDS: [&str; 2] = ["object.metadata.uid", "object.metadata.namespace"];

/// One range of a shard selector.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ShardRange {
    by_namespace: bool,
    hashes: Range<u128>,
}

impl ShardRange {
    /// One of `count` equal ranges. It is empty if there is no such.
    pub fn new(index: u32, count: u32, by_namespace: bool) -> Self {
        let bound = |index: u128| (index << 64).checked_div(count.into()).unwrap_or_default();
        Self { by_namespace, hashes: bound(index.into())..bound(u128::from(index) + 1) }
    }

    /// The ranges of a selector, of which an object must match any. Of CEL it reads what clients write: calls of
    /// `shardRange`, with `||` between them.
    ///
    /// # Errors
    /// For any other text, an empty range, or ranges of different fields.
    pub fn parse(selector: &str) -> Result<Vec<Self>, ParseError> {
        let mut ranges: Vec<Self> = Vec::new();
        for term in selector.split("||").map(str::trim) {
            let is_alike = |range: &Self| ranges.iter().all(|it| it.by_namespace == range.by_namespace);
            let range = Self::parse_call(term).filter(is_alike);
            ranges.push(range.ok_or_else(|| ParseError { language: "shard", term: term.to_owned() })?);
        }
        Ok(ranges)
    }

    fn parse_call(term: &str) -> Option<Self> {
        let arguments = term.strip_prefix("shardRange(")?.strip_suffix(')')?.split(',').map(str::trim);
        let [field, start, end] = Vec::from_iter(arguments).try_into().ok()?;
        let bound = |text: &str| {
            let digits = text.trim_matches(['\'', '"']).strip_prefix("0x")?;
            u128::from_str_radix(digits, 16)
                .ok()
                .filter(|it| *it <= 1 << 64 && format!("{it:016x}") == digits)
        };
        let (by_namespace, hashes) =
            (FIELDS.iter().position(|it| *it == field)? == 1, bound(start)?..bound(end)?);
        (!hashes.is_empty()).then_some(Self { by_namespace, hashes })
    }

    /// Whether an object with this metadata is in the range.
    pub fn matches(&self, namespace: &str, uid: &str) -> bool {
        let mut hasher = fnv::FnvHasher::default();
        hasher.write(if self.by_namespace { namespace } else { uid }.as_bytes());
        self.hashes.contains(&hasher.finish().into())
    }
}

impl fmt::Display for ShardRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (field, Range { start, end }) = (FIELDS[usize::from(self.by_namespace)], &self.hashes);
        write!(f, "shardRange({field}, '0x{start:016x}', '0x{end:016x}')")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hash_is_64_bit_fnv_1a() {
        for (uid, hash) in [("", 0xcbf2_9ce4_8422_2325), ("foobar", 0x8594_4171_f739_67e8)] {
            assert!(ShardRange { by_namespace: false, hashes: hash..hash + 1 }.matches("other", uid));
        }
    }

    #[test]
    fn the_ranges_join_up_and_read_back() {
        for count in [1, 3, 7, 100] {
            let ranges = Vec::from_iter((0..count).map(|index| ShardRange::new(index, count, true)));
            let end = ranges.iter().try_fold(0, |end, it| (it.hashes.start == end).then_some(it.hashes.end));
            let text = Vec::from_iter(ranges.iter().map(ShardRange::to_string)).join(" || ");
            assert_eq!((end, ShardRange::parse(&text)), (Some(1 << 64), Ok(ranges)));
        }
        let last = "shardRange(object.metadata.uid, '0xc000000000000000', '0x10000000000000000')";
        assert_eq!(ShardRange::new(3, 4, false).to_string(), last);
        for (from, to) in [("uid", "name"), ("0xc", "0xC"), ("0xc0", "0xc"), ("0x10", "0x"), ("0x10", "0x11")]
        {
            assert!(ShardRange::parse(&last.replace(from, to)).is_err(), "{to}");
        }
    }
}
