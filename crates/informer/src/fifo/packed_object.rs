//! An object that stays compressed in a DeltaFIFO and an Indexer.

use std::fmt;
use std::sync::LazyLock;
use std::time::SystemTime;

use kube_informer_wire::{DecodeError, Decoder, DecoderOptions, Encoding, Limits, Object, Packed, Packer};
use serde::de::{DeserializeOwned, IgnoredAny};

use super::keyed::{Keyed, sealed};
use crate::error::{Error, ErrorKind};
use crate::key::Key;

/// Twice what an API server stores. Decoding reserves stack for each level, so there has to be a limit.
const DEEPEST: usize = 20_000;

/// An object's JSON, compressed and never decoded until it is asked for. See
/// [`ReflectorBuilder::spawn_packed`](crate::ReflectorBuilder::spawn_packed).
pub struct PackedObject {
    key: Key,
    uid: Box<str>,
    resource_version: Box<str>,
    packed: Packed,
    arrived: SystemTime,
}

impl PackedObject {
    pub(super) fn pack(
        (decoder, packer): &(Decoder, Packer),
        object: &Object<'_>,
    ) -> Result<Self, DecodeError> {
        let meta = &object.meta;
        Ok(Self {
            packed: packer.pack(meta, &decoder.keep(object)?),
            key: Key::new(Some(&meta.namespace), &meta.name),
            uid: (*meta.uid).into(),
            resource_version: (*meta.resource_version).into(),
            arrived: SystemTime::now(),
        })
    }

    /// When it was packed. For the command, whose Pops can come much later.
    #[doc(hidden)]
    pub fn arrived(&self) -> SystemTime {
        self.arrived
    }

    /// Packs one object, whole, for instance to put saved objects back into an Indexer.
    ///
    /// # Errors
    /// When `json` is not an object with a `metadata.name`, or is nested over 20,000 levels deep.
    pub fn from_json(json: &[u8]) -> Result<Self, Error> {
        // One for all calls, so that siblings find each other. With no type, it changes no object.
        static PACKING: LazyLock<(Decoder, Packer)> = LazyLock::new(|| {
            (
                Decoder::new(DecoderOptions { managed_fields: true, ..DecoderOptions::default() }),
                Packer::default(),
            )
        });
        let unreadable =
            |why: &dyn fmt::Display| Error::new(ErrorKind::Unreadable, format!("not an object: {why}"));
        let limits = Limits { max_bytes: usize::MAX, max_depth: DEEPEST };
        let object = Object::parse(Encoding::Json, json, limits).map_err(|error| unreadable(&error))?;
        if object.meta.name.is_empty() {
            return Err(unreadable(&"it has no metadata.name"));
        }
        serde_json::from_slice::<IgnoredAny>(json).map_err(|error| unreadable(&error))?;
        Self::pack(&PACKING, &object).map_err(|error| unreadable(&error))
    }

    /// `namespace/name`, or `name`.
    pub fn key(&self) -> Key {
        self.key.clone()
    }

    /// `metadata.uid`, or "" if it has none.
    pub fn uid(&self) -> &str {
        &self.uid
    }

    /// `metadata.resourceVersion`, or "" if it has none.
    pub fn resource_version(&self) -> &str {
        &self.resource_version
    }

    /// The object as any type that fits it, with its `apiVersion` and `kind`.
    ///
    /// # Errors
    /// When `T` does not fit.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, Error> {
        let unreadable =
            |error| Error::unreadable(self.key(), format!("cannot decode {}: {error}", self.key));
        self.packed.unpack().decode().map_err(unreadable)
    }
}

impl Keyed for PackedObject {
    fn key(&self) -> Key {
        self.key.clone()
    }
}

impl sealed::Identified for PackedObject {
    fn identity(&self) -> (Option<&str>, Option<&str>) {
        (self.key.namespace(), Some(self.uid()).filter(|uid| !uid.is_empty()))
    }
}

impl fmt::Debug for PackedObject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PackedObject")
            .field("key", &self.key)
            .field("resource_version", &self.resource_version)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn objects_of_any_type_come_back_as_they_went_in() {
        let object = |n: usize| {
            let metadata = json!({"name": format!("o{n}"), "managedFields": [{"manager": "m"}]});
            match n % 3 {
                0 => json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata}),
                1 => json!({"apiVersion": "example.com/v2", "kind": "Widget", "metadata": metadata}),
                _ => json!({"metadata": metadata}),
            }
        };
        // Enough for the compressor to change its dictionary on the way.
        let packed: Vec<_> =
            (0..600).map(|n| PackedObject::from_json(object(n).to_string().as_bytes()).unwrap()).collect();
        for (n, packed) in packed.iter().enumerate() {
            assert_eq!(packed.decode::<Value>().unwrap(), object(n));
        }
    }
}
