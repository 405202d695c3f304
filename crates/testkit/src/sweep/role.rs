//! The rights that a controller has, and those that it used. The sweep decides on them itself, for either server.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::path::Path;

use k8s_openapi::api::rbac::v1::PolicyRule;
use serde_json::{Value, json};

use super::manifest;
use crate::error::Result;
use crate::{Error, Request, Verb};

/// What one request needs.
#[derive(Clone)]
pub(super) struct Right {
    verb: String,
    group: String,
    /// With its subresource, as in `pods/status`.
    resource: String,
    name: Option<String>,
    is_in_a_namespace: bool,
}

#[derive(Default)]
pub(super) struct Role {
    /// Each with whether it is a ClusterRole's. A Role's hold in any one namespace: manifests leave that to the installer.
    rules: Vec<(PolicyRule, bool)>,
}

/// The verbs that were used, by API group and resource.
#[derive(Clone, Debug, Default)]
pub(super) struct Rights(BTreeMap<(String, String), BTreeSet<String>>);

impl Right {
    /// None for what every user may do.
    pub(super) fn of(request: &Request) -> Option<Self> {
        let target = request.target.as_ref().filter(|target| !target.plural.starts_with("selfsubject"))?;
        let verb = match request.verb {
            Verb::Delete if target.name.is_none() => "deletecollection".to_owned(),
            verb => verb.to_string(),
        };
        let part = target.subresource.as_ref().map(|part| format!("/{part}")).unwrap_or_default();
        let selected = request.option("fieldSelector").and_then(|fields| {
            let name = fields.split(',').find_map(|term| term.strip_prefix("metadata.name="))?;
            Some(name.trim_start_matches('=').to_owned())
        });
        Some(Self {
            verb,
            group: target.group.clone(),
            resource: format!("{}{part}", target.plural),
            name: target.name.clone().or(selected),
            is_in_a_namespace: target.namespace.is_some()
                || (target.plural == "namespaces" && target.name.is_some()),
        })
    }

    /// What an apply also needs, if the object is not there.
    pub(super) fn to_create(&self) -> Self {
        Self { verb: "create".to_owned(), ..self.clone() }
    }

    /// Such as `create resource "events" in API group ""`.
    pub(super) fn words(&self) -> String {
        let scope = if self.is_in_a_namespace { "" } else { " at the cluster scope" };
        format!("{} resource {:?} in API group {:?}{scope}", self.verb, self.resource, self.group)
    }

    pub(super) fn refusal(&self) -> Value {
        let message = format!("{} is forbidden: User \"controller\" cannot {}", self.resource, self.words());
        super::api::status(403, "Forbidden", &message, json!({"group": self.group, "kind": self.resource}))
    }
}

impl Role {
    pub(super) fn read(&mut self, path: &Path) -> Result<()> {
        let mut documents = manifest::read(path)?;
        documents.retain(|document| matches!(document.kind(), "Role" | "ClusterRole"));
        if documents.is_empty() {
            return Err(Error::Invalid(format!("{} has no Role and no ClusterRole", path.display())));
        }
        for document in documents {
            let rules: Option<Vec<PolicyRule>> = document.field("rules")?;
            self.rules
                .extend(rules.into_iter().flatten().map(|rule| (rule, document.kind() == "ClusterRole")));
        }
        Ok(())
    }

    pub(super) fn allows(&self, right: &Right) -> bool {
        let has = |list: &[String], word: &str| list.iter().any(|item| item == word || item == "*");
        let of_any_resource = right.resource.split_once('/').map(|(_, part)| format!("*/{part}"));
        self.rules.iter().any(|(rule, is_cluster_wide)| {
            let resources = rule.resources.as_deref().unwrap_or_default();
            let names = rule.resource_names.as_deref().unwrap_or_default();
            (*is_cluster_wide || right.is_in_a_namespace)
                && has(&rule.verbs, &right.verb)
                && has(rule.api_groups.as_deref().unwrap_or_default(), &right.group)
                && (has(resources, &right.resource)
                    || of_any_resource.as_ref().is_some_and(|any| has(resources, any)))
                && (names.is_empty() || right.name.as_ref().is_some_and(|name| names.contains(name)))
        })
    }
}

impl Rights {
    pub(super) fn add(&mut self, right: &Right) {
        self.0.entry((right.group.clone(), right.resource.clone())).or_default().insert(right.verb.clone());
    }

    pub(super) fn add_all(&mut self, other: &Self) {
        for (resource, verbs) in &other.0 {
            self.0.entry(resource.clone()).or_default().extend(verbs.iter().cloned());
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// As a ClusterRole in YAML.
    pub(super) fn manifest(&self) -> String {
        let mut rules: BTreeMap<(&String, &BTreeSet<String>), Vec<&String>> = BTreeMap::new();
        for ((group, resource), verbs) in &self.0 {
            rules.entry((group, verbs)).or_default().push(resource);
        }
        let mut text = "apiVersion: rbac.authorization.k8s.io/v1\nkind: ClusterRole\nmetadata:\n  name: controller\nrules:\n"
            .to_owned();
        for ((group, verbs), resources) in rules {
            let (groups, resources, verbs) = (json!([group]), json!(resources), json!(verbs));
            _ = writeln!(text, "- apiGroups: {groups}\n  resources: {resources}\n  verbs: {verbs}");
        }
        text
    }
}
