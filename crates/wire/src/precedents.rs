//! The quick check that an object will decode. `protobuf/check.rs` says why it is a proof.

use parking_lot::RwLock;

use crate::protobuf::Known;
use crate::{Decoder, Plain};

/// What one Rust type is known to decode, under one set of limits.
pub struct Precedents(RwLock<Known>);

impl Precedents {
    /// None so far. It is only for a type whose `Deserialize` looks at no value, such as those of `k8s-openapi`.
    pub fn new(decoder: &Decoder) -> Self {
        Self(RwLock::new(Known::new(&decoder.0.protobuf)))
    }

    /// `true` is a proof that the object decodes. `false` says nothing.
    pub fn vouch_for(&self, object: &Plain) -> bool {
        object.payload().is_some_and(|payload| self.0.read().covers(payload))
    }

    /// Takes note of an object that has decoded.
    pub fn learn_from(&self, object: &Plain) {
        if let Some(payload) = object.payload() {
            self.0.write().add(payload);
        }
    }
}
