//! Label and field selectors, for `replay`, which has no server to apply them.
//!
//! A value that the recording has only as a mask may be anything, so it satisfies every term about its value.

use std::cell::Cell;

use anyhow::Result;
use kube_informer_model::{FieldSelector, FieldTerm, LabelSelector};
use serde_json::Value;

use crate::stderr::say;
use crate::timeline::mask::MASK;

pub(crate) struct Selector {
    /// Each term by itself.
    labels: Vec<LabelSelector>,
    fields: FieldSelector,
    has_met_a_mask: Cell<bool>,
}

impl Selector {
    pub(crate) fn parse(labels: &str, fields: &str) -> Result<Self> {
        Ok(Self {
            labels: LabelSelector::parse(labels)?.terms().collect(),
            fields: FieldSelector::parse(fields)?,
            has_met_a_mask: Cell::new(false),
        })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.labels.is_empty() && self.fields.is_empty()
    }

    pub(crate) fn matches(&self, object: &Value) -> bool {
        // JSON leaves out what is false or zero.
        const ZEROS: [&str; 3] = ["", "false", "0"];
        let field_holds = |term: &FieldTerm| match field(object, term.path()) {
            Value::Null if term.is_negated() => ZEROS.iter().all(|zero| term.matches(zero)),
            Value::Null => ZEROS.iter().any(|zero| term.matches(zero)),
            Value::String(text) if text.contains(MASK) => self.pass_a_mask(),
            Value::String(text) => term.matches(text),
            other => term.matches(&other.to_string()),
        };
        let labels = &object["metadata"]["labels"];
        let has_masked_key =
            || labels.as_object().is_some_and(|all| all.keys().any(|key| key.contains(MASK)));
        let label_holds = |term: &LabelSelector| {
            let is_masked = Cell::new(false);
            let holds = term.matches(|key| {
                let label = labels[key].as_str();
                is_masked.set(label.map_or_else(has_masked_key, |label| label.contains(MASK)));
                label
            });
            holds || (is_masked.get() && !term.asks_only_for_absence() && self.pass_a_mask())
        };
        self.labels.iter().all(label_holds) && self.fields.terms().all(field_holds)
    }

    fn pass_a_mask(&self) -> bool {
        if !self.has_met_a_mask.replace(true) {
            say("the recording has masked a selected label or field, so its object is taken to match");
        }
        true
    }

    /// The selected fields that `object` lacks.
    pub(crate) fn absent_fields(&self, object: &Value) -> Vec<String> {
        self.fields
            .terms()
            .map(FieldTerm::path)
            .filter(|path| field(object, path).is_null())
            .map(String::from)
            .collect()
    }
}

fn field<'a>(object: &'a Value, path: &str) -> &'a Value {
    path.split('.').fold(object, |value, step| &value[step])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selectors_mean_what_they_mean_to_the_server() {
        let pod =
            serde_json::json!({"metadata": {"labels": {"app": "web", "n": "3"}}, "spec": {"nodeName": "a"}});
        let matches = |labels, fields| Selector::parse(labels, fields).unwrap().matches(&pod);
        for labels in ["", "app", "!x", "app == web, x!=y", "app in (db, web),n>2", "x notin (a)"] {
            assert!(matches(labels, ""), "{labels}");
        }
        for labels in ["x", "!app", "app=db", "app notin (web)", "n<3", "x in (a)", "x="] {
            assert!(!matches(labels, ""), "{labels}");
        }
        assert!(matches("", "spec.nodeName=a,spec.hostNetwork=false,status.phase!=Running,status.podIP="));
        for fields in ["spec.nodeName = a", "spec.x!=(b,c)", "spec.x=a=b"] {
            assert!(Selector::parse("", fields).is_err(), "{fields}");
        }
        assert!(!matches("", "spec.nodeName!=a") && !matches("", "status.podIP!="));
        for labels in ["a b", "a in b", "a in (b", "=b", "a=b=c", "a,,b", "a>b", "n>-1"] {
            assert!(Selector::parse(labels, "").is_err(), "{labels}");
        }
    }
}
