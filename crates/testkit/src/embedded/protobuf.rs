//! Request bodies in protobuf, which `kubectl create` and client-go's typed clients send for built-in kinds.

use kube_informer_wire::{Decoder, DecoderOptions, Encoding, Limits, Object, parse_delete_options};
use serde_json::Value;

use super::{
    failure::{Failure, Outcome},
    resource::Resource,
};

pub(super) fn object(body: &[u8], resource: &Resource) -> Outcome<Value> {
    if resource.custom {
        return Err(Failure::new(415, "a custom resource cannot be sent as protobuf"));
    }
    let bad = |cause: String| {
        Failure::new(400, format!("the body is not a {} in protobuf: {cause}", resource.kind))
    };
    let decoder = Decoder::new(DecoderOptions {
        api_version: resource.api_version(),
        kind: resource.kind.clone(),
        managed_fields: true,
        ..DecoderOptions::default()
    });
    let object =
        Object::parse(Encoding::Protobuf, body, Limits::default()).map_err(|cause| bad(cause.to_string()))?;
    decoder.decode(&object).map_err(|cause| bad(cause.to_string()))
}

/// DeleteOptions is no object with metadata, so the decoder above cannot read it.
pub(super) fn delete_options(body: &[u8]) -> Outcome<Value> {
    parse_delete_options(body).ok_or_else(|| Failure::new(400, "the body is not DeleteOptions in protobuf"))
}
