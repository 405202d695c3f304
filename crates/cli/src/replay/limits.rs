//! What a run did not select, of the objects that a replay asks for.

use std::collections::BTreeSet;

use crate::args::{Target, View};
use crate::run_scope::RunScope;
use crate::state::sorted_terms;
use crate::types::EVERY_TYPE;

/// What the replay selects.
pub(super) struct Requested {
    scope: RunScope,
    /// `-A` was given. Without it and `-n`, the recorded namespaces are meant.
    all_namespaces: bool,
    all_types: bool,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Limits {
    pub(super) words: String,
    /// Not so for a recording of named objects, unless others are named: then those are the ones that are meant.
    pub(super) may_hide_a_change: bool,
}

impl Requested {
    pub(super) fn new(targets: &[Target], namespace: Option<&str>, view: &View) -> Self {
        let names: Option<BTreeSet<String>> = targets.iter().map(|target| target.name.clone()).collect();
        let scope = RunScope {
            namespace: namespace.filter(|_| !view.all_namespaces).unwrap_or_default().to_owned(),
            names: names.unwrap_or_default(),
            selectors: [&view.selector, &view.field_selector]
                .map(|it| sorted_terms(it.as_deref().unwrap_or_default())),
            children: view.children,
            shard: None,
        };
        let is_any = |target: &Target| [EVERY_TYPE, "all"].contains(&&*target.type_name);
        let all_types = targets.is_empty() || targets.iter().any(is_any) || view.children;
        Self { scope, all_namespaces: view.all_namespaces, all_types }
    }

    /// For the group versions that a run could not look up.
    pub(super) fn undiscovered(&self, groups: &[String]) -> Option<Limits> {
        let words =
            format!("the watch began without the types of {}, whose discovery had failed", groups.join(", "));
        (self.all_types && !groups.is_empty()).then_some(Limits { words, may_hide_a_change: true })
    }

    /// `None` if the run selects all that is asked for.
    pub(super) fn limits_of(&self, run: &RunScope) -> Option<Limits> {
        let (asked, mut limits) = (&self.scope, Vec::<String>::new());
        let wants_another =
            self.all_namespaces || (!asked.namespace.is_empty() && asked.namespace != run.namespace);
        if !run.namespace.is_empty() && wants_another {
            limits.push(format!("namespace {}", run.namespace));
        }
        if !run.names.is_empty() && (asked.names.is_empty() || !asked.names.is_subset(&run.names)) {
            let names = Vec::from_iter(run.names.iter().map(String::as_str));
            limits.push(format!("the name {}", names.join(" or ")));
        }
        for (at, kind) in ["label", "field"].into_iter().enumerate() {
            if !run.selectors[at].is_empty() && run.selectors[at] != asked.selectors[at] {
                limits.push(format!("the {kind} selector {}", run.selectors[at]));
            }
        }
        limits.extend(run.shard.iter().map(|shard| format!("shard {shard}")));
        let children = if run.children { ", and what they own" } else { "" };
        let are_only_names = limits.len() == 1 && !run.names.is_empty() && asked.names.is_empty();
        let words = format!("the watch saw only the objects of {}{children}", limits.join(" and "));
        (!limits.is_empty()).then_some(Limits { words, may_hide_a_change: !are_only_names })
    }
}
