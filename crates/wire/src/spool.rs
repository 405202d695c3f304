use xxhash_rust::xxh3::Xxh3Default;

use crate::Limits;

/// Bookmarks and errors must get through however low the user sets the size limit.
pub(crate) const ALWAYS_KEPT: usize = 64 << 10;
/// One huge object must not cost memory for the rest of a long watch.
const IDLE_CAPACITY: usize = 256 << 10;

/// Where a complete frame's bytes are.
#[derive(Clone, Copy)]
pub(crate) enum Location<'i> {
    Chunk(&'i [u8]),
    Spool,
}

/// Collects a frame that spans chunks. Past the size limit it keeps only its start and a hash.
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
        let hasher = self.overflow.get_or_insert_with(|| {
            let mut hasher = Box::new(Xxh3Default::new());
            hasher.update(&self.bytes);
            self.bytes.extend(piece.iter().take(ALWAYS_KEPT));
            self.bytes.truncate(ALWAYS_KEPT);
            self.bytes.shrink_to_fit();
            hasher
        });
        hasher.update(piece);
    }

    /// The bytes, or their hash if there were too many.
    pub(crate) fn contents(&self) -> Result<&[u8], u128> {
        match &self.overflow {
            None => Ok(&self.bytes),
            Some(hasher) => Err(hasher.digest128()),
        }
    }

    /// All the bytes, or the first ones if there were too many.
    pub(crate) fn start(&self) -> &[u8] {
        &self.bytes
    }

    pub(crate) fn clear(&mut self) {
        self.bytes.clear();
        self.bytes.shrink_to(IDLE_CAPACITY);
        self.len = 0;
        self.overflow = None;
    }
}
