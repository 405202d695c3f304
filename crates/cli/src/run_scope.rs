//! Which objects of its types a run of the recorder selects. It is the `scope` of a recording's `started` note.

use std::collections::BTreeSet;

use kube_informer_model::FieldSelector;

/// An empty text or set is no restriction.
#[derive(Default)]
pub(crate) struct RunScope {
    pub(crate) namespace: String,
    pub(crate) names: BTreeSet<String>,
    /// By labels and by fields, each with its terms sorted.
    pub(crate) selectors: [String; 2],
    pub(crate) children: bool,
    pub(crate) shard: Option<String>,
}

impl RunScope {
    /// Runs are compared by this text, so it is part of the format.
    pub(crate) fn encode(&self) -> String {
        let Self { namespace, names, selectors, children, shard } = self;
        serde_json::json!([namespace, names, selectors, children, shard]).to_string()
    }

    pub(crate) fn decode(text: &str) -> Option<Self> {
        let (namespace, names, selectors, children, shard) = serde_json::from_str(text).ok()?;
        Some(Self { namespace, names, selectors, children, shard })
    }
}

/// Whether an object can stop matching these selectors, and go on existing. Its name and namespace never change.
pub(crate) fn can_be_left(labels: &str, fields: &str) -> bool {
    let is_fixed = |path: &str| matches!(path, "metadata.name" | "metadata.namespace");
    !labels.is_empty()
        || !FieldSelector::parse(fields).is_ok_and(|it| it.terms().all(|term| is_fixed(term.path())))
}
