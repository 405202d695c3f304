//! An object on its way to an output. It stays bytes until something needs its content.

use std::{collections::BTreeMap, sync::Arc};

use kube_informer::{Key, PackedObject};
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, IgnoredAny, MapAccess, Visitor},
};
use serde_json::{
    Value, json,
    value::{RawValue, to_raw_value},
};

use crate::{managers::Stamp, stderr::say};

const PLACEHOLDER: &str = "in the state file";

#[derive(Clone)]
pub(crate) enum Object {
    Packed(Arc<PackedObject>),
    Text(Arc<Text>),
}

pub(crate) struct Text {
    json: String,
    identity: Identity,
    masked: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Identity {
    name: Option<String>,
    namespace: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Outline<T> {
    metadata: T,
}

impl Identity {
    /// Reads no further than `metadata`, which leaves out most of an object.
    fn of(json: &str) -> Self {
        struct Finder<'a>(&'a mut Identity);
        impl<'de> Visitor<'de> for Finder<'_> {
            type Value = ();

            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
                while let Some(name) = fields.next_key::<String>()? {
                    if name == "metadata" {
                        *self.0 = fields.next_value()?;
                        break;
                    }
                    fields.next_value::<IgnoredAny>()?;
                }
                Ok(())
            }
        }
        let mut identity = Self::default();
        // To stop early is an error to the parser.
        let _ = serde_json::Deserializer::from_str(json).deserialize_map(Finder(&mut identity));
        identity
    }
}

impl Object {
    /// `masked` says that these are not a Secret's real values.
    pub(crate) fn from_json(json: String, masked: bool) -> Self {
        let identity = Identity::of(&json);
        Self::Text(Arc::new(Text { json, identity, masked }))
    }

    pub(crate) fn uid(&self) -> &str {
        match self {
            Self::Packed(packed) => packed.uid(),
            Self::Text(text) => text.identity.uid.as_deref().unwrap_or_default(),
        }
    }

    pub(crate) fn resource_version(&self) -> &str {
        match self {
            Self::Packed(packed) => packed.resource_version(),
            Self::Text(text) => text.identity.resource_version.as_deref().unwrap_or_default(),
        }
    }

    pub(crate) fn is_masked(&self) -> bool {
        matches!(self, Self::Text(text) if text.masked)
    }

    /// The whole object. One that is framed like JSON but does not parse must not end the command, so it is
    /// reported and gives its outline.
    pub(crate) fn value(&self) -> Value {
        self.decode().filter(Value::is_object).unwrap_or_else(|| {
            let outline = self.outline();
            // The parser's own message could quote a Secret.
            say(format!("{} is not valid JSON; only its identity is shown", outline["metadata"]["name"]));
            outline
        })
    }

    /// The whole object on one line. Only its top and its metadata are taken apart, which is quick, keeps every
    /// number as the server wrote it, and gives the same text for a listed and a watched object.
    pub(crate) fn json(&self, managed_fields: bool) -> String {
        type Fields = BTreeMap<String, Box<RawValue>>;
        let rewritten = self.decode::<Fields>().and_then(|mut fields| {
            if let Some(raw) = fields.get_mut("metadata")
                && let Ok(mut metadata) = serde_json::from_str::<Fields>(raw.get())
            {
                metadata.retain(|name, _| managed_fields || name != "managedFields");
                *raw = to_raw_value(&metadata).ok()?;
            }
            serde_json::to_string(&fields).ok()
        });
        rewritten.map_or_else(|| self.value().to_string(), compact)
    }

    /// Only what identifies the object, marked as not being all of it.
    pub(crate) fn outline(&self) -> Value {
        let key = match self {
            Self::Packed(packed) => packed.key(),
            Self::Text(text) => Key::new(
                text.identity.namespace.as_deref(),
                text.identity.name.as_deref().unwrap_or_default(),
            ),
        };
        let mut metadata =
            json!({"name": key.name(), "uid": self.uid(), "resourceVersion": self.resource_version()});
        if let Some(namespace) = key.namespace() {
            metadata["namespace"] = namespace.into();
        }
        json!({"metadata": metadata, "unreadable": true})
    }

    /// Stands in the Indexer for an object of the state file, which keeps the content until it is needed.
    pub(crate) fn placeholder(&self) -> anyhow::Result<PackedObject> {
        let mut outline = self.outline();
        outline["metadata"]["resourceVersion"] = PLACEHOLDER.into();
        Ok(PackedObject::from_json(outline.to_string().as_bytes())?)
    }

    pub(crate) fn is_placeholder(&self) -> bool {
        self.resource_version() == PLACEHOLDER
    }

    /// Reads only metadata.
    pub(crate) fn stamps(&self) -> Vec<Stamp> {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Managed {
            managed_fields: Vec<Stamp>,
        }
        self.decode::<Outline<Managed>>().unwrap_or_default().metadata.managed_fields
    }

    fn decode<T: DeserializeOwned>(&self) -> Option<T> {
        match self {
            Self::Packed(packed) => packed.decode().ok(),
            Self::Text(text) => {
                // Whatever comes from a file has passed `is_deeper_than`, and the stack is made for that depth.
                let mut parser = serde_json::Deserializer::from_str(&text.json);
                parser.disable_recursion_limit();
                T::deserialize(&mut parser).ok()
            }
        }
    }
}

/// JSON without the white space that a proxy may have put in.
fn compact(mut json: String) -> String {
    // One at a time, since that is a `memchr` each.
    if ['\n', '\r', '\t'].into_iter().any(|space| json.contains(space)) {
        // Inside a string these are always escaped.
        json.retain(|c| !matches!(c, '\n' | '\r' | '\t'));
    }
    json
}

/// The stack on which objects of `max_depth` levels can be parsed, compared, printed and dropped.
pub(crate) fn stack_for(max_depth: usize) -> usize {
    (8 << 20) + max_depth * (8 << 10)
}

pub(crate) fn is_deeper_than(json: &str, limit: usize) -> bool {
    let (mut depth, mut in_string, mut bytes) = (0usize, false, json.bytes());
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => _ = bytes.next(),
            b'{' | b'[' if !in_string && depth == limit => return true,
            b'{' | b'[' if !in_string => depth += 1,
            b'}' | b']' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_is_one_line_with_the_servers_own_numbers() {
        let sent = "{\"spec\":[\n1e999,\n0.30000000000000004441],\"metadata\":{\"managedFields\":[],\"name\":\"a\"}}";
        let expected = r#"{"metadata":{"name":"a"},"spec":[1e999,0.30000000000000004441]}"#;
        assert_eq!(Object::from_json(sent.into(), false).json(false), expected);
    }

    #[test]
    fn identity_is_that_of_the_top_level_metadata_wherever_it_stands() {
        let json =
            r#"{"a":{"metadata":{"uid":"inner"}},"metadata":{"uid":"u","resourceVersion":"7"},"z":[]}"#;
        let object = Object::from_json(json.into(), false);
        assert_eq!((object.uid(), object.resource_version()), ("u", "7"));
    }

    #[test]
    fn brackets_in_strings_are_no_depth() {
        assert!(!is_deeper_than(r#"{"a":["[[\"[[\\"]}"#, 2));
        assert!(is_deeper_than(r#"{"a":["\\",[]]}"#, 2));
    }
}
