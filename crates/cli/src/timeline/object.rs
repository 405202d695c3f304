//! An object on its way to an output. It stays bytes until something needs its content.

use std::collections::BTreeMap;
use std::sync::Arc;

use kube_informer::{Key, PackedObject};
use kube_informer_wire::{self as wire, Encoding, Limits, Meta};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use crate::stderr::say;

/// Stands for a credential. It is not base64, so the server refuses a masked Secret that is applied by mistake.
pub(crate) const MASK: &str = "***";
const PLACEHOLDER: &str = "in the state file";

#[derive(Clone)]
pub(crate) enum Object {
    Packed(Arc<PackedObject>),
    Text(Arc<Text>),
}

pub(crate) struct Text {
    json: String,
    meta: Meta<'static>,
    masked: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Outline<T> {
    metadata: T,
}

/// It can be read on a small stack, since whatever else an object has is skipped without recursion.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct SecretValues {
    data: Option<BTreeMap<String, Box<RawValue>>>,
    string_data: Option<BTreeMap<String, Box<RawValue>>>,
}

impl SecretValues {
    /// The entries of `data`.
    pub(crate) fn encoded(&self) -> impl Iterator<Item = (&str, String)> {
        Self::texts(self.data.as_ref())
    }

    /// The entries of `stringData`.
    pub(crate) fn plain(&self) -> impl Iterator<Item = (&str, String)> {
        Self::texts(self.string_data.as_ref())
    }

    fn texts(entries: Option<&BTreeMap<String, Box<RawValue>>>) -> impl Iterator<Item = (&str, String)> {
        entries
            .into_iter()
            .flatten()
            .filter_map(|(key, value)| Some((&**key, serde_json::from_str(value.get()).ok()?)))
    }
}

impl Object {
    /// `masked` says that a [`MASK`] in it may stand for a credential.
    pub(crate) fn from_json(json: String, masked: bool) -> Self {
        let parsed = wire::Object::parse(Encoding::Json, json.as_bytes(), Limits::default());
        let meta = parsed.map(|object| object.meta.into_owned()).unwrap_or_default();
        Self::Text(Arc::new(Text { json, meta, masked }))
    }

    pub(crate) fn uid(&self) -> &str {
        match self {
            Self::Packed(packed) => packed.uid(),
            Self::Text(text) => &text.meta.uid,
        }
    }

    pub(crate) fn resource_version(&self) -> &str {
        match self {
            Self::Packed(packed) => packed.resource_version(),
            Self::Text(text) => &text.meta.resource_version,
        }
    }

    pub(crate) fn is_masked(&self) -> bool {
        matches!(self, Self::Text(text) if text.masked)
    }

    /// The whole object. One that is framed like JSON but does not parse must not end the command, so it is
    /// reported and gives its outline.
    pub(crate) fn value(&self) -> Value {
        self.parsed().unwrap_or_else(|| {
            let outline = self.outline();
            // The parser's own message could quote a Secret.
            say(format!("{} is not valid JSON; only its identity is shown", outline["metadata"]["name"]));
            outline
        })
    }

    /// As [`Self::value`], but `None` and silent if it does not parse.
    pub(crate) fn parsed(&self) -> Option<Value> {
        self.decode().filter(Value::is_object)
    }

    /// As it came, which works for some objects that do not parse.
    pub(crate) fn text(&self) -> Option<String> {
        self.decode::<Box<RawValue>>().map(|raw| raw.get().to_owned())
    }

    /// The whole object on one line. Only its top and its metadata are taken apart, which is quick, keeps every
    /// number as the server wrote it, and gives the same text for a listed and a watched object.
    pub(crate) fn json(&self, managed_fields: bool) -> String {
        type Members = BTreeMap<String, Box<RawValue>>;
        let rewritten = self.decode::<Members>().and_then(|mut fields| {
            if let Some(raw) = fields.get_mut("metadata")
                && let Ok(mut metadata) = serde_json::from_str::<Members>(raw.get())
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
            Self::Text(text) => Key::new(Some(&text.meta.namespace), &text.meta.name),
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

    /// Whether both are the very same value in memory.
    pub(crate) fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Packed(one), Self::Packed(other)) => Arc::ptr_eq(one, other),
            (Self::Text(one), Self::Text(other)) => Arc::ptr_eq(one, other),
            _ => false,
        }
    }

    /// The uids of its owners. An Event belongs to the object that it is about.
    pub(crate) fn owners(&self) -> Vec<String> {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Metadata {
            owner_references: Vec<Owner>,
        }
        #[derive(Deserialize)]
        struct Owner {
            uid: String,
        }
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Links {
            kind: String,
            metadata: Metadata,
            #[serde(alias = "regarding")]
            involved_object: Option<Box<RawValue>>,
        }
        let Links { kind, metadata, involved_object } = self.decode().unwrap_or_default();
        let about =
            involved_object.filter(|_| kind == "Event").and_then(|it| serde_json::from_str(it.get()).ok());
        metadata.owner_references.into_iter().chain(about).map(|owner| owner.uid).collect()
    }

    /// The field managers whose entries have the latest time, but for those of subresources.
    pub(crate) fn latest_managers(&self) -> Vec<String> {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Metadata {
            managed_fields: Vec<Entry>,
        }
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Entry {
            manager: String,
            subresource: String,
            /// In UTC, so it sorts as text.
            time: Option<String>,
        }
        let entries = self.decode::<Outline<Metadata>>().unwrap_or_default().metadata.managed_fields;
        let latest = entries.iter().filter_map(|entry| entry.time.clone()).max();
        let is_latest = |entry: &Entry| entry.time == latest && entry.subresource.is_empty();
        entries.into_iter().filter(is_latest).map(|entry| entry.manager).collect()
    }

    /// Those of `data` and `stringData`.
    pub(crate) fn secret_values(&self) -> SecretValues {
        self.decode().unwrap_or_default()
    }

    fn decode<T: DeserializeOwned>(&self) -> Option<T> {
        match self {
            Self::Packed(packed) => packed.decode().ok(),
            Self::Text(text) => {
                // Whatever comes from a file has passed `fits_depth`, and the stack is made for that depth.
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

/// Whether the text is safe to parse on that stack. One whose depth cannot be told is not.
pub(crate) fn fits_depth(json: &str, max_depth: usize) -> bool {
    wire::json_depth(json.as_bytes()).is_some_and(|depth| depth <= max_depth)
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
        assert!(fits_depth(r#"{"a":["[[\"[[\\"]}"#, 2));
        assert!(!fits_depth(r#"{"a":["\\",[]]}"#, 2));
    }
}
