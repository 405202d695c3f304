use std::sync::Arc;

use serde::de::DeserializeOwned;

use crate::layout::Rewriter;
use crate::object::Body;
use crate::{DecodeError, DecoderOptions, Object, json, protobuf};

/// Turns the objects of one resource into Rust values. Cheap to clone.
#[derive(Clone)]
pub struct Decoder(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    pub(crate) json: Rewriter,
    pub(crate) protobuf: protobuf::MessageDecoder,
    pub(crate) is_of_secrets: bool,
}

impl Decoder {
    /// For one resource.
    pub fn new(options: DecoderOptions) -> Self {
        Self(Arc::new(Inner {
            is_of_secrets: options.kind == "Secret",
            json: Rewriter::new(&options),
            protobuf: protobuf::MessageDecoder::new(options),
        }))
    }

    /// Whether to ask the server for protobuf.
    pub fn reads_protobuf<K: DeserializeOwned>(&self) -> bool {
        self.0.protobuf.suits::<K>()
    }

    /// Whether the field table has the kind, whatever type it is read as.
    pub fn is_built_in(&self) -> bool {
        self.0.protobuf.is_built_in()
    }

    /// Decodes one object, whichever its encoding.
    pub fn decode<K: DeserializeOwned>(&self, object: &Object<'_>) -> Result<K, DecodeError> {
        object.check_limits()?;
        match &object.body {
            Body::Json(bytes, layout) => {
                let mut text = Vec::new();
                self.0.json.rewrite(bytes, layout, &mut text);
                json::decode(&text, layout.depth)
            }
            Body::Protobuf(payload, type_meta) => {
                self.0.protobuf.check_type(*type_meta)?;
                self.0.protobuf.decode(payload, object.limits.max_depth)
            }
            Body::Dropped(_) => Err(object.too_large()),
        }
    }
}
