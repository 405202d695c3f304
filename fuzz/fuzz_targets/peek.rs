#![no_main]

use kube_informer_fuzz::{LIMITS, decoder};
use kube_informer_wire::*;
use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    thread_local!(static DECODER: Decoder = decoder("", "", false));
    let _ = ApiStatus::parse(data);
    let _ = Object::parse(Encoding::Protobuf, data, LIMITS);
    let object = Object::parse(Encoding::Json, data, Limits { max_bytes: usize::MAX, ..LIMITS });
    let decoded = object.as_ref().map(|object| DECODER.with(|decoder| decoder.decode::<Value>(object)));

    let (Ok(mut expected @ Value::Object(_)), Ok(Depth(depth))) =
        (serde_json::from_slice(data), serde_json::from_slice(data))
    else {
        return;
    };
    let Meta { name, namespace, uid, resource_version } = &object.as_ref().unwrap().meta;
    for (key, found) in
        [("name", name), ("namespace", namespace), ("uid", uid), ("resourceVersion", resource_version)]
    {
        assert_eq!(found, expected["metadata"][key].as_str().unwrap_or_default());
    }
    if let Some(Value::Object(metadata)) = expected.get_mut("metadata") {
        metadata.remove("managedFields");
    }
    let limit = LIMITS.max_depth;
    assert_eq!(
        decoded.unwrap(),
        if depth > limit { Err(DecodeError::TooDeep { depth, limit }) } else { Ok(expected) }
    );
});

/// Refuses a repeated key, on whose meaning JSON parsers differ.
struct Depth(usize);

impl<'de> Deserialize<'de> for Depth {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Depth(0))
    }
}

macro_rules! scalars {
    ($($method:ident($($value:ty)?))*) => { $(fn $method<E>(self $(, _: $value)?) -> Result<Self, E> { Ok(self) })* };
}

impl<'de> Visitor<'de> for Depth {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("JSON")
    }

    scalars!(visit_unit() visit_bool(bool) visit_i64(i64) visit_u64(u64) visit_f64(f64) visit_str(&str));

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(Depth(depth)) = items.next_element()? {
            self.0 = self.0.max(depth);
        }
        Ok(Depth(self.0 + 1))
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        let mut keys = std::collections::HashSet::<String>::new();
        while let Some((key, Depth(depth))) = entries.next_entry()? {
            if !keys.insert(key) {
                return Err(A::Error::custom("a repeated key"));
            }
            self.0 = self.0.max(depth);
        }
        Ok(Depth(self.0 + 1))
    }
}
