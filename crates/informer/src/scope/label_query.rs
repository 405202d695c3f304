//! kube's `Selector`, matched against a head.

use std::collections::BTreeMap;

use kube::api::ObjectMeta;
use kube::core::{Expression, Selector, SelectorExt};

use crate::table::Head;
use crate::table::labels::{Required, label_hash};

pub(crate) struct LabelQuery {
    selector: Selector,
    /// The labels that it looks at.
    names: Vec<String>,
    /// For each term that an object cannot meet without a label.
    pub(crate) required: Vec<Required>,
}

impl LabelQuery {
    pub(crate) fn new(selector: &Selector) -> Self {
        use Expression::{DoesNotExist, Equal, Exists, In, NotEqual, NotIn};
        let name = |(In(name, _)
                    | NotIn(name, _)
                    | Equal(name, _)
                    | NotEqual(name, _)
                    | Exists(name)
                    | DoesNotExist(name)): Expression| name;
        let required = |term: Expression| match term {
            Equal(name, value) => Some(vec![label_hash(&name, Some(&value))]),
            In(name, values) => Some(values.iter().map(|value| label_hash(&name, Some(value))).collect()),
            Exists(name) => Some(vec![label_hash(&name, None)]),
            NotEqual(..) | NotIn(..) | DoesNotExist(_) => None,
        };
        Self {
            names: selector.clone().into_iter().map(name).collect(),
            required: selector.clone().into_iter().filter_map(required).collect(),
            selector: selector.clone(),
        }
    }

    pub(crate) fn selector(&self) -> &Selector {
        &self.selector
    }

    pub(crate) fn matches(&self, head: &Head<'_>) -> bool {
        if let Head::Decoded(ObjectMeta { labels: Some(labels), .. }) = head {
            return self.selector.matches(labels);
        }
        // kube wants a map, which need only have the labels that it will look for.
        let label = |name: &String| Some((name.clone(), head.label(name)?.to_owned()));
        self.selector.matches(&self.names.iter().filter_map(label).collect::<BTreeMap<String, String>>())
    }
}
