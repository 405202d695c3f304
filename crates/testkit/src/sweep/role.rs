//! The rights that a controller has, and those that it used. The sweep decides on them itself, for either server.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::path::Path;

use k8s_openapi::api::rbac::v1::PolicyRule;
use serde_json::{Value, json};

use super::manifest::{self, Document};
use crate::embedded::injected;
use crate::error::Result;
use crate::json::meta;
use crate::{Request, Verb};

/// What one request needs.
#[derive(Clone)]
pub(super) struct Right {
    verb: String,
    group: String,
    /// With its subresource, as in `pods/status`.
    resource: String,
    name: Option<String>,
    is_in_a_namespace: bool,
    /// It may be a part of a leader election.
    is_for_election: bool,
}

#[derive(Default)]
pub(super) struct Role {
    rules: Vec<(PolicyRule, Reach)>,
}

#[derive(Clone, Copy)]
enum Reach {
    Cluster,
    /// Any one namespace, since manifests leave that to whoever installs them.
    Namespace,
    /// A Role for leader election is bound in the operator's own namespace. Here that is also the namespace of the
    /// steps, where its rights to ConfigMaps and Events would hide those that the operator lacks.
    Election,
}

/// The verbs that were used, by API group and resource.
#[derive(Clone, Debug, Default)]
pub(super) struct Rights(BTreeMap<(String, String), BTreeSet<String>>);

impl Right {
    /// None for what every user may do.
    pub(super) fn of(request: &Request, body: &[u8]) -> Option<Self> {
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
            is_for_election: target.plural == "leases"
                || request.verb == Verb::Get
                || String::from_utf8_lossy(body).to_lowercase().contains("leader"),
            is_in_a_namespace: target.namespace.is_some()
                || (target.plural == "namespaces" && target.name.is_some()),
        })
    }

    pub(super) fn with_verb(&self, verb: &str) -> Self {
        Self { verb: verb.to_owned(), ..self.clone() }
    }

    /// Such as `create resource "events" in API group ""`.
    pub(super) fn words(&self) -> String {
        let scope = if self.is_in_a_namespace { "" } else { " at the cluster scope" };
        format!("{} resource {:?} in API group {:?}{scope}", self.verb, self.resource, self.group)
    }

    pub(super) fn refusal(&self) -> Value {
        let message = format!("{} is forbidden: User \"controller\" cannot {}", self.resource, self.words());
        injected::forbidden(&message, json!({"group": self.group, "kind": self.resource}))
    }
}

impl Role {
    pub(super) fn read(&mut self, path: &Path) -> Result<()> {
        let documents = manifest::read(path)?;
        let is_role = |document: &&Document| matches!(document.kind(), "Role" | "ClusterRole");
        if !documents.iter().any(|document| is_role(&document)) {
            return Err(manifest::lacks(path, "Role and no ClusterRole"));
        }
        let bindings =
            Vec::from_iter(documents.iter().filter(|document| document.kind().ends_with("RoleBinding")));
        for role in documents.iter().filter(is_role) {
            let name = meta(&role.object, "name");
            let names_it = |binding: &&&Document| {
                binding.object["roleRef"]["kind"] == role.kind() && binding.object["roleRef"]["name"] == name
            };
            // Beside bindings, a role without one is for someone else, such as an editor of the operator's objects.
            let kinds = match bindings.is_empty() {
                true => vec![role.kind()],
                false => bindings.iter().filter(names_it).map(|binding| binding.kind()).collect(),
            };
            let reach = match kinds[..] {
                [] => continue,
                _ if kinds.iter().any(|kind| kind.starts_with("Cluster")) => Reach::Cluster,
                _ if name.contains("leader") => Reach::Election,
                _ => Reach::Namespace,
            };
            let rules: Option<Vec<PolicyRule>> = role.field("rules")?;
            self.rules.extend(rules.into_iter().flatten().map(|rule| (rule, reach)));
        }
        Ok(())
    }

    pub(super) fn allows(&self, right: &Right) -> bool {
        let has = |list: &[String], word: &str| list.iter().any(|item| item == word || item == "*");
        let of_any_resource = right.resource.split_once('/').map(|(_, part)| format!("*/{part}"));
        self.rules.iter().any(|(rule, reach)| {
            let is_reached = match reach {
                Reach::Cluster => true,
                Reach::Namespace => right.is_in_a_namespace,
                Reach::Election => right.is_in_a_namespace && right.is_for_election,
            };
            let resources = rule.resources.as_deref().unwrap_or_default();
            let names = rule.resource_names.as_deref().unwrap_or_default();
            is_reached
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
