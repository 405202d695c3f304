//! An object that stays compressed in a DeltaFIFO and an Indexer.

use std::fmt;

use kube_informer_cache::Key;
use kube_informer_wire::{DecodeError, Decoder, DecoderOptions, Encoding, Limits, Object, Packed, Packer};
use serde::de::DeserializeOwned;

use super::fifo::{Keyed, sealed};
use crate::error::{Error, ErrorKind};

/// An object's JSON, compressed and never decoded until it is asked for. See
/// [`ReflectorBuilder::spawn_packed`](crate::ReflectorBuilder::spawn_packed).
pub struct PackedObject {
    key: Key,
    uid: Box<str>,
    resource_version: Box<str>,
    packed: Packed,
}

impl PackedObject {
    pub(super) fn pack(packer: &mut Packer, object: &Object<'_>) -> Result<Self, DecodeError> {
        let meta = &object.meta;
        Ok(Self {
            packed: packer.pack(object)?,
            key: Key::new(Some(&meta.namespace), &meta.name),
            uid: (*meta.uid).into(),
            resource_version: (*meta.resource_version).into(),
        })
    }

    /// Packs one object, whole, for instance to put saved objects back into an Indexer.
    ///
    /// # Errors
    /// When `json` is not an object with a `metadata.name`.
    pub fn from_json(json: &[u8]) -> Result<Self, Error> {
        #[derive(serde::Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Type {
            api_version: Option<String>,
            kind: Option<String>,
        }
        let unreadable =
            |why: &dyn fmt::Display| Error::new(ErrorKind::Unreadable, format!("not an object: {why}"));
        let unlimited = Limits { max_bytes: usize::MAX, max_depth: usize::MAX };
        let object = Object::parse(Encoding::Json, json, unlimited).map_err(|error| unreadable(&error))?;
        if object.meta.name.is_empty() {
            return Err(unreadable(&"it has no metadata.name"));
        }
        let Type { api_version, kind } = serde_json::from_slice(json).map_err(|error| unreadable(&error))?;
        let (api_version, kind) = (api_version.unwrap_or_default(), kind.unwrap_or_default());
        let decoder =
            Decoder::new(DecoderOptions { api_version, kind, managed_fields: true, metadata_only: false });
        Self::pack(&mut Packer::new(decoder), &object).map_err(|error| unreadable(&error))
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
        self.packed.decode().map_err(unreadable)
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
