//! From a type as the user wrote it to the resources that it means.

use std::collections::HashSet;

use anyhow::{Result, bail};
use kube_informer_recording::Resource;

pub(crate) const EVERY_TYPE: &str = "*";
pub(crate) const NAMESPACES: &str = "namespaces";
/// The second name of a kind that two APIs serve, and its first.
const SERVED_TWICE: [&str; 2] = ["events.events.k8s.io", "events"];

pub(crate) struct CatalogEntry {
    pub(crate) resource: Resource,
    pub(crate) categories: Vec<String>,
    pub(crate) watchable: bool,
}

/// The types of a server or a recording, most preferred first.
#[derive(Default)]
pub(crate) struct Catalog {
    pub(crate) entries: Vec<CatalogEntry>,
    /// Group versions whose types could not be learned.
    pub(crate) unavailable: Vec<String>,
}

/// `configmaps`, `deployments.apps`.
pub(crate) fn full_name(resource: &Resource) -> String {
    resource.full_name()
}

pub(crate) fn is_secret(resource: &Resource) -> bool {
    resource.group.is_empty() && resource.plural == "secrets"
}

impl Catalog {
    /// One resource, or for a category such as `all`, several. `holder` names the catalog in an error.
    pub(crate) fn resolve(&self, typed: &str, holder: &str) -> Result<Vec<Resource>> {
        let lower = typed.to_lowercase();
        let (name, qualifier) = lower.split_once('.').unwrap_or((&lower, ""));
        if let Some(entry) = self.find(name, qualifier) {
            if !entry.watchable {
                bail!(
                    "{} cannot be watched: {holder} has no list and watch for it",
                    full_name(&entry.resource)
                );
            }
            return Ok(vec![entry.resource.clone()]);
        }
        let mut names: HashSet<String> = HashSet::new();
        let entries = self
            .entries
            .iter()
            .filter(|it| it.watchable && (typed == EVERY_TYPE || it.categories.contains(&lower)));
        let mut members: Vec<Resource> =
            entries.map(|it| &it.resource).filter(|it| names.insert(full_name(it))).cloned().collect();
        members.retain(|it| {
            typed != EVERY_TYPE || full_name(it) != SERVED_TWICE[0] || !names.contains(SERVED_TWICE[1])
        });
        if !members.is_empty() {
            return Ok(members);
        }
        let mut message = format!("{holder} has no resource type \"{typed}\"");
        if !self.unavailable.is_empty() {
            message += &format!(" (discovery failed for {})", self.unavailable.join(", "));
        }
        if let Some(close) = self.closest(name) {
            message += &format!("; did you mean {}?", full_name(close));
        }
        bail!(message)
    }

    /// Whether it stands for a set of types, and not for one.
    pub(crate) fn is_group(&self, typed: &str) -> bool {
        let lower = typed.to_lowercase();
        let (name, qualifier) = lower.split_once('.').unwrap_or((&lower, ""));
        self.find(name, qualifier).is_none()
    }

    /// The full names of these types, and the words that name none.
    pub(crate) fn excluded<'a>(&self, typed: &'a [String]) -> (HashSet<String>, Vec<&'a str>) {
        let (mut names, mut unknown) = (HashSet::new(), Vec::new());
        for word in typed.iter().map(|word| word.trim()).filter(|word| !word.is_empty()) {
            match self.resolve(word, "") {
                Ok(found) => names.extend(found.iter().map(full_name)),
                Err(_) => unknown.push(word),
            }
        }
        if SERVED_TWICE.iter().any(|name| names.contains(*name)) {
            names.extend(SERVED_TWICE.map(str::to_owned));
        }
        (names, unknown)
    }

    /// The same type, in the version that the server likes best now.
    pub(crate) fn preferred(&self, like: &Resource) -> Option<&Resource> {
        let watchable = self.entries.iter().filter(|entry| entry.watchable).map(|entry| &entry.resource);
        watchable.into_iter().find(|it| it.group == like.group && it.plural == like.plural)
    }

    /// Whether its absence here means that the server lacks it.
    pub(crate) fn knows_group_of(&self, resource: &Resource) -> bool {
        // What has no slash is the core group, or the list of all the others.
        !self.unavailable.iter().any(|it| {
            it.split_once('/').is_none_or(|(group, _)| group == resource.group || group.contains(' '))
        })
    }

    fn find(&self, name: &str, qualifier: &str) -> Option<&CatalogEntry> {
        let (version, group) = qualifier.split_once('.').unwrap_or((qualifier, ""));
        let places: [&dyn Fn(&Resource) -> bool; 3] = [
            &|it| it.version == version && it.group == group,
            &|it| qualifier.is_empty() || it.group == qualifier,
            &|it| it.group.starts_with(qualifier),
        ];
        // A real name wins over another type's short name.
        let names: [&dyn Fn(&Resource) -> bool; 2] =
            [&|it| it.plural == name || it.kind.eq_ignore_ascii_case(name), &|it| {
                it.aliases.iter().any(|alias| alias == name)
            }];
        let mut rules = places.iter().flat_map(|place| names.iter().map(move |named| (place, named)));
        rules.find_map(|(place, named)| {
            self.entries.iter().find(|it| place(&it.resource) && named(&it.resource))
        })
    }

    fn closest(&self, name: &str) -> Option<&Resource> {
        let distance = |it: &Resource| {
            let kind = it.kind.to_lowercase();
            let names = [&it.plural, &kind].into_iter().chain(&it.aliases);
            names.map(|known| strsim::damerau_levenshtein(name, known)).min().unwrap_or(usize::MAX)
        };
        let watchable = self.entries.iter().filter(|entry| entry.watchable).map(|entry| &entry.resource);
        watchable.min_by_key(|it| distance(it)).filter(|it| distance(it) <= (name.len() / 3).clamp(1, 3))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(typed: &str) -> String {
        let entry = |group, version, kind, plural, alias: &str, category: &str| {
            let mut resource = Resource::new(group, version, kind, plural, true);
            resource.aliases.push(alias.into());
            CatalogEntry { resource, categories: vec![category.into()], watchable: plural != "bindings" }
        };
        let entries = vec![
            entry("", "v1", "Pod", "pods", "po", "all"),
            entry("", "v1", "Event", "events", "ev", "-"),
            entry("", "v1", "Binding", "bindings", "widget", "-"),
            entry("apps", "v1", "Deployment", "deployments", "deploy", "all"),
            entry("apps", "v1beta1", "Deployment", "deployments", "deploy", "all"),
            entry("events.k8s.io", "v1", "Event", "events", "ev", "-"),
            entry("example.com", "v1", "Widget", "widgets", "w", "-"),
        ];
        let catalog = Catalog { entries, unavailable: vec!["metrics.k8s.io/v1beta1".into()] };
        match catalog.resolve(typed, "the server") {
            Ok(found) => found.iter().map(|it| format!("{}/{} ", full_name(it), it.version)).collect(),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn every_spelling_that_kubectl_takes_is_found() {
        for typed in [
            "deploy",
            "Deployment",
            "DEPLOYMENTS",
            "deploy.apps",
            "deployments.v1.apps",
            "Deployment.v1.apps",
        ] {
            assert_eq!(resolve(typed), "deployments.apps/v1 ");
        }
        assert_eq!(resolve("deployments.v1beta1.apps"), "deployments.apps/v1beta1 ");
        assert_eq!(resolve("events"), "events/v1 ");
        assert_eq!(resolve("events.v1."), "events/v1 ");
        assert_eq!(resolve("events.events"), "events.events.k8s.io/v1 ");
        assert_eq!(resolve("widget"), "widgets.example.com/v1 ");
        assert_eq!(resolve("all"), "pods/v1 deployments.apps/v1 ");
    }

    #[test]
    fn a_typo_gets_a_suggestion_and_a_broken_group_is_named() {
        assert!(resolve("deplyoments").ends_with("did you mean deployments.apps?"));
        assert!(resolve("deployments.v9.apps").ends_with("did you mean deployments.apps?"));
        assert!(resolve("zebras").ends_with("\"zebras\" (discovery failed for metrics.k8s.io/v1beta1)"));
        assert!(resolve("bindings").contains("cannot be watched"));
    }
}
