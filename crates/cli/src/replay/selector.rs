//! Label and field selectors, for `replay`, which has no server to apply them.

use anyhow::Result;
use kube_informer_model::{FieldSelector, FieldTerm, LabelSelector};
use serde_json::Value;

pub(crate) struct Selector {
    labels: LabelSelector,
    fields: FieldSelector,
}

impl Selector {
    pub(crate) fn parse(labels: &str, fields: &str) -> Result<Self> {
        Ok(Self {
            labels: LabelSelector::parse_lenient(labels)?,
            fields: FieldSelector::parse_lenient(fields)?.trimmed(),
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
            Value::String(text) => term.matches(text),
            other => term.matches(&other.to_string()),
        };
        self.labels.matches(|key| object["metadata"]["labels"][key].as_str())
            && self.fields.terms().all(field_holds)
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
        assert!(matches("n>-1", " spec.nodeName = a, spec.x != (b,c)"));
        assert!(!matches("", "spec.nodeName!=a") && !matches("", "status.podIP!="));
        for labels in ["a b", "a in b", "a in (b", "=b", "a=b=c", "a,,b", "a>b"] {
            assert!(Selector::parse(labels, "").is_err(), "{labels}");
        }
    }
}
