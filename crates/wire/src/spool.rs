use xxhash_rust::xxh3::Xxh3Default;

use crate::Limits;

/// Bookmarks and errors must get through however low the user sets the size limit.
const ALWAYS_KEPT: usize = 64 << 10;
/// One huge object must not cost memory for the rest of a long watch.
const IDLE_CAPACITY: usize = 256 << 10;

/// Collects a frame that spans chunks. Past the size limit it keeps only a hash.
pub(crate) struct Spool {
    bytes: Vec<u8>,
    len: usize,
    limit: usize,
    overflow: Option<Box<Xxh3Default>>,
}

impl Spool {
    pub(crate) fn new(limits: Limits) -> Self {
        Self { bytes: Vec::new(), len: 0, limit: limits.max_bytes.max(ALWAYS_KEPT), overflow: None }
    }

    /// How much was pushed, kept or not.
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn push(&mut self, piece: &[u8]) {
        self.len = self.len.saturating_add(piece.len());
        if self.len <= self.limit {
            self.bytes.extend_from_slice(piece);
            return;
        }
        let hasher = self.overflow.get_or_insert_default();
        hasher.update(&std::mem::take(&mut self.bytes));
        hasher.update(piece);
    }

    /// The bytes, or their hash if there were too many.
    pub(crate) fn contents(&self) -> Result<&[u8], u128> {
        match &self.overflow {
            None => Ok(&self.bytes),
            Some(hasher) => Err(hasher.digest128()),
        }
    }

    pub(crate) fn clear(&mut self) {
        self.bytes.clear();
        self.bytes.shrink_to(IDLE_CAPACITY);
        self.len = 0;
        self.overflow = None;
    }
}
