//! kube's `Selector`, matched against a head.

use std::collections::BTreeMap;

use kube::api::ObjectMeta;
use kube::core::{Expression, Selector, SelectorExt};

use crate::table::Head;

pub(crate) struct LabelQuery {
    selector: Selector,
    /// The labels that it looks at.
    names: Vec<String>,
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
        Self { names: selector.clone().into_iter().map(name).collect(), selector: selector.clone() }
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
