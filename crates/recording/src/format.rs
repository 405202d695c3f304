//! What the lines of a recording hold.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

pub(crate) const FORMAT: &str = "kubectl-deltas-recording";
pub(crate) const VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
pub(crate) struct Header {
    pub(crate) format: String,
    pub(crate) version: u64,
}

/// One line of a recording.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Record {
    /// A run of the recorder begins, over these types. A file holds one run after another.
    Run(Vec<Resource>),
    /// One key's deltas.
    Pop(Pop),
}

/// A recorded type.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resource {
    /// The API group, empty for the core group.
    pub group: String,
    /// The version within the group.
    pub version: String,
    /// The kind, such as `ConfigMap`.
    pub kind: String,
    /// The name in URLs, such as `configmaps`.
    pub plural: String,
    /// Whether its objects live in namespaces.
    pub namespaced: bool,
    /// Other names for it, such as `cm`.
    #[serde(default)]
    pub aliases: Vec<String>,
}

impl Resource {
    /// A type without aliases.
    pub fn new(group: &str, version: &str, kind: &str, plural: &str, namespaced: bool) -> Self {
        let [group, version, kind, plural] = [group, version, kind, plural].map(str::to_owned);
        Self { group, version, kind, plural, namespaced, aliases: Vec::new() }
    }
}

/// What one Pop of a DeltaFIFO gave.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pop {
    /// When it was popped.
    #[serde(with = "rfc3339")]
    pub time: SystemTime,
    /// Its type, as a position in the latest [`Record::Run`].
    pub resource: usize,
    /// `namespace/name`, or `name`.
    pub key: String,
    /// Whether it belongs to the run's first list.
    pub initial: bool,
    /// Oldest first.
    pub deltas: Vec<Delta>,
}

impl Pop {
    /// A Pop without deltas, outside the first list.
    pub fn new(time: SystemTime, resource: usize, key: &str) -> Self {
        Self { time, resource, key: key.to_owned(), initial: false, deltas: Vec::new() }
    }
}

/// One change of one object.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Delta {
    /// `Added`, `Updated`, `Replaced`, `Sync` or `Deleted`.
    #[serde(rename = "type")]
    pub kind: String,
    /// A delete that was inferred from a list.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub tombstone: bool,
    /// The recorder did not print it: it is here as the state that later deltas start from.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub hidden: bool,
    /// The object is a Secret whose values read `***`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub masked: bool,
    /// The masked values that differ from the delta before, as `data.KEY`. `*` if that is not known.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changed_values: Vec<String>,
    /// The whole object. It stays text, since a parser may not cope with its depth.
    pub object: Box<RawValue>,
}

impl Delta {
    /// A delta with none of the marks set.
    pub fn new(kind: &str, object: Box<RawValue>) -> Self {
        let kind = kind.to_owned();
        Self { kind, tombstone: false, hidden: false, masked: false, changed_values: Vec::new(), object }
    }
}

mod rfc3339 {
    use std::time::SystemTime;

    use jiff::Timestamp;
    use serde::{Deserialize, Deserializer, Serializer, ser::Error};

    pub(super) fn serialize<S: Serializer>(time: &SystemTime, to: S) -> Result<S::Ok, S::Error> {
        let time = Timestamp::try_from(*time).map_err(S::Error::custom)?;
        to.collect_str(&format_args!("{time:.3}"))
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<SystemTime, D::Error> {
        Timestamp::deserialize(from).map(SystemTime::from)
    }
}
