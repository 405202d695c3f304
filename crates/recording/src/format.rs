//! What the lines of a recording hold.

use std::borrow::Cow;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::cluster::ClusterId;

/// What a recording tells, in order.
#[derive(Clone, Debug)]
pub enum Record {
    /// A run of the recorder begins, over these types. A file holds one run after another.
    Run(Vec<Resource>),
    /// The run goes on with these types. Each earlier one has its position still, perhaps with another version.
    Types(SystemTime, Vec<Resource>),
    /// One key's deltas.
    Pop(Pop),
    /// Something about the watch of the type at this position.
    Note(SystemTime, usize, Note),
    /// A line is lost here. The words name it, and quote nothing of it.
    Damaged(String),
}

impl Record {
    /// When it was made, for those that say so.
    pub fn time(&self) -> Option<SystemTime> {
        match self {
            Self::Pop(Pop { time, .. }) | Self::Note(time, ..) | Self::Types(time, _) => Some(*time),
            Self::Run(_) | Self::Damaged(_) => None,
        }
    }
}

/// What happened to a watch, or to the whole run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", tag = "is")]
pub enum Note {
    /// The run has begun.
    Started {
        /// Equal for two runs that select the same objects of a type.
        scope: String,
        /// Its first list is told as the difference from a state file.
        resumed: bool,
        /// The first writers of this version left it out.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        cluster: Option<ClusterId>,
        /// The group versions whose types it wanted, and could not look up.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        undiscovered: Vec<String>,
        /// The run masks the credentials in objects of every kind.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        masked: bool,
    },
    /// The type's first list has arrived.
    Listed,
    /// Its changes have not arrived since then.
    Stale,
    /// They do again.
    Live,
    /// An object is beyond the recorder's limits, so its changes are missing until its next Pop.
    SetAside {
        /// `namespace/name`, or `name`.
        key: String,
    },
    /// The run has recorded all that had arrived by then, and has ended.
    Stopped,
    /// The next line is a [`Record::Types`].
    Continued,
    /// One of a later release.
    #[serde(other)]
    Unknown,
}

/// One line of a file. A note is a Pop without deltas, which the first readers of this version pass over.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Line<'a> {
    Run(Cow<'a, [Resource]>),
    Pop(Cow<'a, Pop>),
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
    /// The name of the one object of this type that the run selects, where its scope does not say so.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub only: Option<String>,
}

impl Resource {
    /// A type without aliases.
    pub fn new(group: &str, version: &str, kind: &str, plural: &str, namespaced: bool) -> Self {
        let [group, version, kind, plural] = [group, version, kind, plural].map(str::to_owned);
        Self { group, version, kind, plural, namespaced, aliases: Vec::new(), only: None }
    }

    /// `configmaps`, `deployments.apps`.
    pub fn full_name(&self) -> String {
        format!("{}.{}", self.plural, self.group).trim_end_matches('.').to_owned()
    }

    /// Where the line with a run's types is lost, a position has no type until its first object tells it.
    pub fn is_known(&self) -> bool {
        !self.kind.is_empty()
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) note: Option<Note>,
    /// The line is there only because the run goes on in another file.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) rotation: bool,
}

impl Pop {
    /// A Pop without deltas, outside the first list.
    pub fn new(time: SystemTime, resource: usize, key: &str) -> Self {
        let key = key.to_owned();
        Self { time, resource, key, initial: false, deltas: Vec::new(), note: None, rotation: false }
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
    /// A delete of an object that still exists, outside the selectors.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub left: bool,
    /// A delete of which it is not known whether the object only left the selectors. Every delete has it, but
    /// for those of the first writers of this version, which did not always ask.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub may_have_left: Option<bool>,
    /// When it came from the server, which can be long before its Pop.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "optional_rfc3339")]
    pub arrived: Option<SystemTime>,
    /// The masked values that differ from the delta before, as `data.KEY`. `*` if that is not known.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changed_values: Vec<String>,
    /// The whole object. It stays text, since a parser may not cope with its depth.
    pub object: Box<RawValue>,
}

impl Delta {
    /// A delta with none of the marks set.
    pub fn new(kind: &str, object: Box<RawValue>) -> Self {
        let (kind, [tombstone, hidden, masked, left]) = (kind.to_owned(), [false; 4]);
        let (may_have_left, arrived, changed_values) = Default::default();
        Self { kind, tombstone, hidden, masked, left, may_have_left, arrived, changed_values, object }
    }
}

mod rfc3339 {
    use std::time::SystemTime;

    use jiff::Timestamp;
    use serde::ser::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub(super) fn serialize<S: Serializer>(time: &SystemTime, to: S) -> Result<S::Ok, S::Error> {
        let time = Timestamp::try_from(*time).map_err(S::Error::custom)?;
        to.collect_str(&format_args!("{time:.3}"))
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<SystemTime, D::Error> {
        Timestamp::deserialize(from).map(SystemTime::from)
    }
}

mod optional_rfc3339 {
    use std::time::SystemTime;

    use jiff::Timestamp;
    use serde::{Deserialize, Deserializer, Serializer};

    pub(super) fn serialize<S: Serializer>(time: &Option<SystemTime>, to: S) -> Result<S::Ok, S::Error> {
        match time {
            Some(time) => super::rfc3339::serialize(time, to),
            None => to.serialize_none(),
        }
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<SystemTime>, D::Error> {
        Ok(Option::<Timestamp>::deserialize(from)?.map(SystemTime::from))
    }
}
