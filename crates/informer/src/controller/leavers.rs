//! Finds the objects that have our finalizer and have left the primary's selectors, so that their deletes do not hang.
//!
//! The finalizer alone would not do. Nothing can select by it, and another instance of the operator, with other
//! selectors, has the same one. So with the finalizer an object gets a label, the *mark*, whose name is a hash of the
//! selectors and whose value is one of the finalizer. For each term of the selectors, an informer watches the objects
//! that have the mark and fail that term. Usually it has none.
//!
//! An edit that replaces all labels takes the mark with it. So when an object goes from the primary or from one of those
//! informers, the server is asked about it, and the mark is put back if need be.

use std::hash::Hasher;
use std::sync::{Arc, OnceLock};

use fnv::FnvHasher;
use kube::Resource;
use kube_informer_model::{FieldSelector, FieldTerm, LabelSelector};
use serde_json::{Value, json};

use super::action::ReconcileError;
use super::context::Services;
use super::json_patch::{self, add, test};
use crate::informer::Informer;
use crate::key::Key;
use crate::table::Head;

/// Marks are stored on users' objects, so neither this nor the hash can ever change.
const PREFIX: &str = "kube-informer-finalizer-";
const LABELS: &str = "/metadata/labels";

fn hash(text: &str) -> String {
    let mut hasher = FnvHasher::default();
    hasher.write(text.as_bytes());
    format!("{:016x}", hasher.finish())
}

pub(super) struct Mark {
    /// Of the label.
    name: String,
    /// From the first call of `finalizer` on.
    value: OnceLock<String>,
}

impl Mark {
    pub(super) fn is_on(&self, object: &impl Resource) -> bool {
        object.meta().labels.as_ref().is_some_and(|labels| labels.contains_key(&self.name))
    }

    pub(super) fn is_for(&self, finalizer: &str) {
        self.value.get_or_init(|| hash(finalizer));
    }

    /// The value that an object should have which has gone from an informer. Its last state there proves little: it
    /// may have got the finalizer since, and have left rather than gone even if it was terminating.
    pub(super) fn on_leaver(&self, head: &Head<'_>) -> Option<Arc<str>> {
        head.label(&self.name).or(self.value.get().map(String::as_str)).map(Arc::from)
    }

    /// Puts the mark back on an object that has lost it in leaving. After an error, call it again.
    pub(super) async fn restore(
        &self,
        key: &Key,
        value: &str,
        services: &Services,
    ) -> Result<(), ReconcileError> {
        let server = services.primary.server();
        let object = server.whole(key).await?.unwrap_or_default();
        let meta = &object["metadata"];
        let mut finalizers = meta["finalizers"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let steps = finalizers.find(|name| hash(name) == value).map(|name| self.steps(&object, name, false));
        let Some(steps) = steps.filter(|steps| !steps.is_empty()) else { return Ok(()) };
        let tests = vec![test("/metadata/uid", &meta["uid"]), test(LABELS, &meta["labels"])];
        match json_patch::send(services.clients.unlogged_sender(), server, key, "", &[tests, steps].concat())
            .await
        {
            // No retry would help, and the key still has to be reconciled as gone.
            Err(kube::Error::Api(status)) if matches!(status.code, 400 | 403) => {
                let why = status.reason;
                tracing::warn!(
                    "{key} has left the selectors and cannot be labelled, so its delete will hang: {why}"
                );
                Ok(())
            }
            result => Ok(result.map(drop)?),
        }
    }

    /// The steps of a JSON patch that puts it on an object. If another instance has marked the object for this finalizer,
    /// the cleanup is that one's, unless we `take_over`.
    pub(super) fn steps(&self, object: &Value, finalizer: &str, take_over: bool) -> Vec<Value> {
        let (labels, value) = (&object["metadata"]["labels"], hash(finalizer));
        let Some(labels) = labels.as_object().filter(|labels| !labels.is_empty()) else {
            return vec![test(LABELS, labels), add(LABELS, &json!({ &self.name: value }))];
        };
        let is_anothers = |(name, held): &(&String, &Value)| name.starts_with(PREFIX) && **held == value;
        let others: Vec<&String> = labels.iter().filter(is_anothers).map(|(name, _)| name).collect();
        if labels.contains_key(&self.name) || (!others.is_empty() && !take_over) {
            return Vec::new();
        }
        let path = |name: &str| format!("{LABELS}/{}", name.replace('/', "~1"));
        let removals = others.into_iter().map(|name| json!({ "op": "remove", "path": path(name) }));
        removals.chain([add(&path(&self.name), &json!(value))]).collect()
    }
}

/// The mark and the informers, unless no object can leave the primary's selectors.
pub(super) fn start<K: Resource + Send + Sync + 'static>(
    primary: &Informer<K>,
) -> Option<(Arc<Mark>, Vec<Informer<K>>)> {
    let cache = primary.cache();
    let (mark, selectors) =
        selectors_of_leavers(&cache.server().options.labels, &cache.server().options.fields)?;
    let informers = selectors.into_iter().map(|(labels, fields)| primary.with_selectors(labels, fields));
    Some((Arc::new(Mark { name: mark, value: OnceLock::new() }), informers.collect()))
}

/// With the mark, the label and the field selector for each informer.
fn selectors_of_leavers(labels: &str, fields: &str) -> Option<(String, Vec<(String, String)>)> {
    let mark = format!("{PREFIX}{}", hash(&format!("{labels};{fields}")));
    let field_selector = FieldSelector::parse(fields).ok()?;
    let (fixed, changing): (Vec<&FieldTerm>, Vec<&FieldTerm>) =
        field_selector.terms().partition(|term| is_fixed(term));
    // They stay in every selector, since the rights may hang on them, and the server finds their objects cheaply.
    let fixed: Vec<String> = fixed.iter().map(ToString::to_string).collect();
    let with = |terms: &[String], more: Option<String>| [terms, more.as_slice()].concat().join(",");

    let marked = std::slice::from_ref(&mark);
    let by_label = LabelSelector::parse(labels).ok()?.negations().into_iter();
    let by_label = by_label.map(|negation| (with(marked, negation), with(&fixed, None)));
    let by_field = changing.iter().map(|term| (mark.clone(), with(&fixed, Some(term.negation()))));
    let selectors: Vec<(String, String)> = by_label.chain(by_field).collect();
    (!selectors.is_empty()).then_some((mark, selectors))
}

/// Whether an object that matches the term always will.
fn is_fixed(term: &FieldTerm) -> bool {
    match term.path() {
        "metadata.name" | "metadata.namespace" => true,
        // A Pod never leaves its node.
        "spec.nodeName" => !term.is_negated() && !term.matches(""),
        _ => false,
    }
}

#[test]
fn each_term_that_can_stop_matching_has_an_informer_and_the_mark_never_changes() {
    let of = |labels: &str, fields: &str| {
        let (mark, selectors) = selectors_of_leavers(labels, fields)?;
        Some(Vec::from_iter(
            selectors.iter().map(|(labels, fields)| format!("{labels} {fields}").replace(&mark, "M")),
        ))
    };
    assert_eq!((of("", ""), of("", "spec.nodeName=n,metadata.name!=a")), (None, None));
    assert_eq!(
        of("team=ads,!old", "spec.nodeName=n,status.phase!=Failed").unwrap(),
        [
            "M,team notin (ads) spec.nodeName=n",
            "M,old spec.nodeName=n",
            "M spec.nodeName=n,status.phase=Failed"
        ]
    );
    assert_eq!(selectors_of_leavers("team=ads", "").unwrap().0, "kube-informer-finalizer-05877f359f167dfc");
}
