use std::sync::{Arc, OnceLock};

use serde::de::DeserializeOwned;

use crate::layout::Rewriter;
use crate::object::Body;
use crate::{DecodeError, DecoderOptions, Object, census, json, protobuf};

/// Turns the objects of one resource into Rust values. Cheap to clone.
#[derive(Clone)]
pub struct Decoder(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    pub(crate) json: Rewriter,
    pub(crate) protobuf: protobuf::MessageDecoder,
    pub(crate) is_of_secrets: bool,
    /// Why protobuf has been given up.
    given_up: OnceLock<String>,
    on_giving_up: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

impl Decoder {
    /// For one resource.
    pub fn new(options: DecoderOptions) -> Self {
        Self(Arc::new(Inner {
            is_of_secrets: options.kind == "Secret",
            json: Rewriter::new(&options),
            protobuf: protobuf::MessageDecoder::new(options),
            given_up: OnceLock::new(),
            on_giving_up: OnceLock::new(),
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

    /// Has `relist` called when a reader of kept bytes finds that they cannot give what JSON would.
    pub fn on_giving_up_protobuf(&self, relist: impl Fn() + Send + Sync + 'static) {
        self.0.on_giving_up.get_or_init(|| Box::new(relist));
    }

    pub(crate) fn give_up_protobuf(&self, why: &str) {
        if self.0.given_up.set(why.to_owned()).is_ok() {
            self.0.on_giving_up.get().inspect(|relist| relist());
        }
    }

    /// From then on, fails for any object in protobuf.
    #[inline]
    pub fn check_encoding(&self, object: &Object<'_>) -> Result<(), DecodeError> {
        match (&object.body, self.0.given_up.get()) {
            (Body::Protobuf(..), Some(why)) => Err(DecodeError::NeedsJson(why.clone())),
            _ => Ok(()),
        }
    }

    #[inline]
    pub(crate) fn check_limits(&self, object: &Object<'_>) -> Result<(), DecodeError> {
        object.check_limits()?;
        census::check(object, |payload| self.0.protobuf.weigh(payload))
    }

    /// Decodes one object, whichever its encoding.
    pub fn decode<K: DeserializeOwned>(&self, object: &Object<'_>) -> Result<K, DecodeError> {
        self.check_limits(object)?;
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
