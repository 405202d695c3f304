//! Tells whether an informer's watch will show an object, so that nobody waits for one that it hides.

use kube::api::ObjectMeta;
use kube_informer_model::{FieldSelector, FieldTerm, LabelSelector};
use serde_json::Value;

use super::options::WatchOptions;
use super::shard::Shard;
use crate::key::Key;
use crate::table::Head;

/// The selectors and the shard.
///
/// What cannot be judged from metadata counts as shown: that costs a wait, and the opposite a duplicate.
pub(crate) struct Selection {
    /// `None` for a selector that only the server can read.
    labels: Option<LabelSelector>,
    fields: Option<FieldSelector>,
    /// `None` also for the only shard of one.
    pub(crate) shard: Option<Shard>,
}

impl Selection {
    pub(super) fn of(options: &WatchOptions) -> Self {
        Self {
            labels: LabelSelector::parse(&options.labels).ok(),
            fields: FieldSelector::parse(&options.fields).ok(),
            shard: options.partial_shard(),
        }
    }

    /// Whether the object is certainly outside.
    pub(crate) fn hides(&self, key: &Key, object: &ObjectMeta) -> bool {
        let head = Head::Decoded(object);
        let label = |name: &str| head.label(name);
        self.hides_key(key)
            || self.shard.is_some_and(|shard| !shard.holds(key.namespace().unwrap_or_default(), head.uid()))
            || self.labels.as_ref().is_some_and(|labels| !labels.matches(label))
    }

    /// Whether the field selector leaves out any object with this key.
    pub(crate) fn hides_key(&self, key: &Key) -> bool {
        self.fields.iter().flat_map(FieldSelector::terms).any(|term| judge(term, key) == Some(false))
    }

    /// Whether a field selector on more than the key may leave out this object. With `None`, any object.
    pub(crate) fn may_hide_by_fields(&self, key: &Key, object: Option<&Value>) -> bool {
        let Some(fields) = &self.fields else { return true };
        let holds = |term: &FieldTerm, object: &Value| {
            match term.path().split('.').try_fold(object, Value::get) {
                Some(Value::String(text)) => term.matches(text),
                Some(other) => term.matches(&other.to_string()),
                // The server compares the zero of the field's type, and the term's own value shows which that is.
                None => {
                    ["", "false", "0"].iter().any(|zero| term.matches(zero) != term.is_negated())
                        != term.is_negated()
                }
            }
        };
        let mut unjudged = fields.terms().filter(|term| judge(term, key).is_none());
        unjudged.any(|term| object.is_none_or(|object| !holds(term, object)))
    }

    /// Whether every object with this key belongs to another shard.
    pub(crate) fn is_another_shards(&self, key: &Key) -> bool {
        self.shard.is_some_and(|shard| shard.by_namespace && shard.may_lack(key.namespace()))
    }

    /// Whether another shard may have an object with this key, of which the watch is not told.
    pub(crate) fn may_not_hear_of(&self, key: &Key) -> bool {
        self.shard.is_some_and(|shard| shard.may_lack(key.namespace()))
    }

    /// Whether an object that is not [hidden](Self::hides) is certainly shown.
    pub(crate) fn is_exact(&self) -> bool {
        let is_judged =
            |fields: &FieldSelector| fields.terms().all(|term| judge(term, &"any".into()).is_some());
        self.labels.is_some() && self.fields.as_ref().is_some_and(is_judged)
    }
}

fn judge(term: &FieldTerm, key: &Key) -> Option<bool> {
    match term.path() {
        "metadata.name" => Some(term.matches(key.name())),
        "metadata.namespace" => Some(term.matches(key.namespace().unwrap_or_default())),
        _ => None,
    }
}

#[test]
fn labels_and_the_fields_of_a_key_are_judged_and_other_fields_are_not() {
    let object = ObjectMeta { labels: Some([("team".into(), "ads".into())].into()), ..ObjectMeta::default() };
    let judged = |labels: &str, fields: &str| {
        let options =
            WatchOptions { labels: labels.into(), fields: fields.into(), ..WatchOptions::default() };
        let selection = Selection::of(&options);
        (selection.hides(&"ns/a,b".into(), &object), selection.is_exact())
    };
    assert_eq!(judged("team in (ads, web)", r"metadata.name=a\,b,metadata.namespace!=x"), (false, true));
    assert_eq!(judged("team!=ads", ""), (true, true));
    assert_eq!(judged("", "metadata.namespace=x"), (true, true));
    assert_eq!(judged("", "spec.nodeName=n"), (false, false));
    assert_eq!(judged("team ~ x", "spec.nodeName=n,metadata.name=c"), (true, false));
}

#[test]
fn other_fields_are_judged_from_the_whole_object() {
    let pod = serde_json::json!({ "spec": { "nodeName": "n", "hostNetwork": true } });
    let hides = |fields: &str, object| {
        let options = WatchOptions { fields: fields.into(), ..WatchOptions::default() };
        Selection::of(&options).may_hide_by_fields(&"ns/a".into(), object)
    };
    for shown in
        ["spec.nodeName=n", "spec.hostNetwork=true", "status.phase=", "status.phase!=Failed", "spec.x=false"]
    {
        assert!(!hides(shown, Some(&pod)) && hides(shown, None), "{shown}");
    }
    for hidden in
        ["spec.nodeName=", "spec.nodeName!=n", "status.phase=Running", "status.phase!=", "spec.x!=false"]
    {
        assert!(hides(hidden, Some(&pod)), "{hidden}");
    }
    assert!(!hides("metadata.name=a", None));
}
