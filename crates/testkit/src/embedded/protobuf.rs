//! Request bodies in protobuf, which `kubectl create` and client-go's typed clients send for built-in kinds.

use kube_informer_wire::{Decoder, DecoderOptions, Encoding, Limits, Object};
use serde_json::{Value, json};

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
    read_delete_options(body).ok_or_else(|| Failure::new(400, "the body is not DeleteOptions in protobuf"))
}

fn read_delete_options(body: &[u8]) -> Option<Value> {
    let envelope = fields(body.strip_prefix(b"k8s\0")?)?;
    let payload = envelope.iter().find(|(number, ..)| *number == 2).map_or(&[][..], |(.., bytes)| bytes);
    let mut options = json!({});
    for (number, integer, bytes) in fields(payload)? {
        match number {
            1 => options["gracePeriodSeconds"] = integer.cast_signed().into(),
            2 => {
                for (number, _, bytes) in fields(bytes)? {
                    let name = if number == 1 { "uid" } else { "resourceVersion" };
                    options["preconditions"][name] = str::from_utf8(bytes).ok()?.into();
                }
            }
            3 => options["orphanDependents"] = (integer != 0).into(),
            4 => options["propagationPolicy"] = str::from_utf8(bytes).ok()?.into(),
            5 => options["dryRun"] = json!([str::from_utf8(bytes).ok()?]),
            _ => {}
        }
    }
    Some(options)
}

/// Each field's number, its integer or length, and its bytes if it has a length.
fn fields(mut message: &[u8]) -> Option<Vec<(u64, u64, &[u8])>> {
    let mut fields = Vec::new();
    while !message.is_empty() {
        let (tag, integer) = (varint(&mut message)?, varint(&mut message)?);
        let bytes = match tag & 7 {
            0 => &[],
            2 => message.split_off(..usize::try_from(integer).ok()?)?,
            _ => return None,
        };
        fields.push((tag >> 3, integer, bytes));
    }
    Some(fields)
}

fn varint(input: &mut &[u8]) -> Option<u64> {
    let last = input.iter().take(10).position(|byte| byte & 0x80 == 0)?;
    Some(input.split_off(..=last)?.iter().rev().fold(0, |sum, byte| sum << 7 | u64::from(byte & 0x7f)))
}
