//! Objects kept as compressed bytes.

mod codec;
mod delta;
mod dictionary;
mod family;
mod search;
#[cfg(test)]
mod tests;

use std::fmt;

use self::codec::{Codec, Compressed};
use self::family::Family;
use crate::{Decoder, HeadBytes, Meta, Plain};

/// Compresses the objects of one resource against each other. Any number of watches can share one.
///
/// A Secret is compressed by itself, so that none of its bytes is kept once it has gone.
pub struct Packer(Codec);

/// A compressed object. It needs nothing else to be read, and outlives its [`Packer`].
#[derive(Clone)]
pub struct Packed {
    bytes: Compressed,
    decoder: Decoder,
}

impl Default for Packer {
    fn default() -> Self {
        Self(Codec::new())
    }
}

impl Packer {
    /// `meta` is the object's own, and leads to its siblings.
    pub fn pack(&self, meta: &Meta<'_>, object: &Plain) -> Packed {
        let family = (!object.is_secret()).then(|| Family::of(&meta.namespace, &meta.name));
        Packed {
            bytes: self.0.compress(family, &object.bytes, object.head_end()),
            decoder: object.decoder.clone(),
        }
    }
}

impl Packed {
    /// The object as it was packed.
    pub fn unpack(&self) -> Plain {
        Plain { bytes: self.bytes.expand(true), decoder: self.decoder.clone() }
    }

    /// Its head, for a fraction of the work.
    pub fn head(&self) -> HeadBytes {
        Plain::cut_head(self.bytes.expand(false))
    }

    /// Equal for objects that unpack sooner one right after the other.
    pub fn family(&self) -> usize {
        self.bytes.base_address()
    }

    /// Its compressed size in bytes, with its share of what its siblings have in common.
    pub fn size(&self) -> usize {
        self.bytes.size()
    }
}

impl fmt::Debug for Packed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Packed").field("size", &self.size()).finish_non_exhaustive()
    }
}
