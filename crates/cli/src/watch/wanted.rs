//! From the call and the server's types to the watches that are needed.

use std::collections::BTreeSet;

use anyhow::Result;
use kube_informer::Shard;
use kube_informer_recording::Resource;

use crate::args::{Target, View};
use crate::run_scope::RunScope;
use crate::state::{Selection, sorted_terms};
use crate::stderr::say;
use crate::types::{Catalog, EVERY_TYPE, NAMESPACES, full_name};

/// Why a type is watched. Of several reasons, the first counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reason {
    /// With its version.
    Pinned,
    Named,
    /// By a category or `'*'`. If it fails, that costs only itself.
    Grouped,
    /// Its objects may be children.
    Child,
}

/// One watch.
#[derive(Clone)]
pub(super) struct Spec {
    pub(super) resource: Resource,
    pub(super) selection: Selection,
    pub(super) reason: Reason,
}

pub(super) struct Wanted {
    targets: Vec<Target>,
    excluded: Vec<String>,
    /// Empty for all.
    namespace: String,
    /// `-n` was given.
    is_namespaced: bool,
    /// `'*'` with `-n` takes in that Namespace too.
    wants_the_namespace: bool,
    selectors: [String; 2],
    children: bool,
}

impl Wanted {
    pub(super) fn new(targets: Vec<Target>, namespace: &str, is_namespaced: bool, view: &View) -> Self {
        let selectors =
            [&view.selector, &view.field_selector].map(|it| sorted_terms(it.as_deref().unwrap_or_default()));
        let takes_it =
            |it: &Target| it.type_name == EVERY_TYPE && it.name.as_ref().is_none_or(|it| it == namespace);
        Self {
            wants_the_namespace: is_namespaced && targets.iter().any(takes_it),
            targets,
            excluded: view.exclude.clone(),
            namespace: namespace.to_owned(),
            is_namespaced,
            selectors,
            children: view.children,
        }
    }

    /// Whether it takes in kinds that nobody has named, also later ones.
    pub(super) fn is_wide(&self) -> bool {
        self.children || self.targets.iter().any(|target| target.type_name == EVERY_TYPE)
    }

    /// Whether the Namespace of `-n` is watched although nobody has named it.
    pub(super) fn has_the_namespace(&self, catalog: &Catalog) -> bool {
        self.specs(catalog, false).is_ok_and(|specs| specs.iter().any(|it| it.resource.only.is_some()))
    }

    pub(super) fn leave_out_the_namespace(&mut self) {
        self.wants_the_namespace = false;
    }

    /// Equal for two calls that select the same objects of each type.
    pub(super) fn scope(&self, shard: Option<Shard>) -> String {
        let scope = RunScope {
            namespace: self.namespace.clone(),
            names: self.targets.iter().filter_map(|target| target.name.clone()).collect(),
            selectors: self.selectors.clone(),
            children: self.children,
            shard: shard.map(|it| it.to_string()),
        };
        scope.encode()
    }

    /// What stands for a set of types that can change, for a state file.
    pub(super) fn groups(&self, catalog: &Catalog) -> Vec<String> {
        let targets = self.targets.iter().map(|target| target.type_name.to_lowercase());
        let groups: BTreeSet<String> = targets
            .filter(|name| catalog.is_group(name))
            .chain(self.children.then(|| "--children".into()))
            .collect();
        groups.into_iter().collect()
    }

    /// In an order that does not depend on how the types were spelled. Only at the start is an unknown type an error.
    pub(super) fn specs(&self, catalog: &Catalog, is_start: bool) -> Result<Vec<Spec>> {
        let (excluded, unknown) = catalog.excluded(&self.excluded);
        unknown
            .iter()
            .filter(|_| is_start)
            .for_each(|name| say(format!("--exclude: the server has no resource type {name:?} now")));
        let spec = |resource: Resource,
                    name: &str,
                    namespace: &str,
                    [labels, fields]: [String; 2],
                    reason: Reason| {
            let namespace = if resource.namespaced { namespace.to_owned() } else { String::new() };
            Spec {
                selection: Selection {
                    resource: full_name(&resource),
                    name: name.to_owned(),
                    namespace,
                    labels,
                    fields,
                },
                resource,
                reason,
            }
        };
        let mut specs: Vec<Spec> = Vec::new();
        for Target { type_name, name } in &self.targets {
            let resources = catalog
                .resolve(type_name, "the server")
                .or_else(|error| if is_start { Err(error) } else { Ok(Vec::new()) })?;
            for resource in resources
                .into_iter()
                .filter(|it| it.namespaced || !self.is_namespaced || type_name != EVERY_TYPE)
            {
                let reason = match type_name.split('.').nth(1) {
                    _ if catalog.is_group(type_name) => Reason::Grouped,
                    Some(version) if version == resource.version => Reason::Pinned,
                    _ => Reason::Named,
                };
                specs.push(spec(
                    resource,
                    name.as_deref().unwrap_or_default(),
                    &self.namespace,
                    self.selectors.clone(),
                    reason,
                ));
            }
        }
        if self.wants_the_namespace && !specs.iter().any(|it| it.selection.resource == NAMESPACES) {
            for resource in catalog.resolve("namespaces.v1.", "the server").unwrap_or_default() {
                let resource = Resource { only: Some(self.namespace.clone()), ..resource };
                specs.push(spec(resource, &self.namespace, "", self.selectors.clone(), Reason::Grouped));
            }
        }
        if self.children {
            // Only an object without a namespace can own one in another, or one without.
            let is_everywhere = specs.iter().any(|it| !it.resource.namespaced) && !self.is_namespaced;
            let kinds = catalog.resolve(EVERY_TYPE, "the server")?.into_iter();
            let kinds = kinds.filter(|it| (it.namespaced || is_everywhere) && full_name(it) != "events");
            let namespace = if is_everywhere { "" } else { &self.namespace };
            specs.extend(
                kinds.map(|resource| spec(resource, "", namespace, Default::default(), Reason::Child)),
            );
        }
        specs.retain(|spec| !excluded.contains(&spec.selection.resource));
        specs.sort_by_key(|spec| (spec.selection.clone(), spec.resource.version.clone(), spec.reason));
        specs.dedup_by(|later, first| later.selection == first.selection && later.resource == first.resource);
        anyhow::ensure!(!specs.is_empty() || !is_start, "no type is left to watch");
        Ok(specs)
    }
}
