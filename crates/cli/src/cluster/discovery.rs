//! The server's types, from aggregated discovery or the older kind. A group that fails costs only itself.

use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, stream};
use kube_informer_recording::Resource;
use serde_json::Value;
use tokio::time::Instant;

use super::ApiServer;
use crate::json::{items, text};
use crate::types::{Catalog, CatalogEntry};

const AGGREGATED: &str =
    "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,application/json;q=0.9";
const GROUP_TIMEOUT: Duration = Duration::from_secs(5);

/// A version of a group, with its types once they are known.
struct GroupVersion {
    group: String,
    version: String,
    entries: Option<Vec<CatalogEntry>>,
    stale: bool,
}

impl ApiServer {
    /// Every type, in kubectl's order of priority: the core group first, and preferred versions first.
    pub(crate) async fn discover(&self) -> Result<Catalog> {
        let (core, named) = tokio::join!(
            self.get_despite_throttling::<Value>("/api", AGGREGATED),
            self.get_despite_throttling::<Value>("/apis", AGGREGATED)
        );
        let mut catalog = Catalog::default();
        let mut versions = read_root(&core.map_err(|failure| self.blame(&failure.words))?);
        match named {
            Ok(named) => versions.extend(read_root(&named)),
            Err(failure) => catalog.unavailable.push(format!("all named groups ({})", failure.words)),
        }
        anyhow::ensure!(!versions.is_empty(), "{} ({}) serves no Kubernetes API", self.address, self.origin);

        let deadline = Instant::now() + GROUP_TIMEOUT;
        let fetches = stream::iter(versions.into_iter().enumerate()).map(|(at, mut version)| async move {
            if version.entries.is_none() {
                version.entries = self.fetch(&version, deadline).await;
            }
            (at, version)
        });
        let mut versions: Vec<_> = fetches.buffer_unordered(64).collect().await;
        versions.sort_by_key(|(at, _)| *at);
        for (_, GroupVersion { group, version, entries, stale }) in versions {
            if stale || entries.is_none() {
                catalog.unavailable.push(format!("{group}/{version}").trim_start_matches('/').to_owned());
            }
            catalog.entries.extend(entries.unwrap_or_default());
        }
        Ok(catalog)
    }

    async fn fetch(&self, of: &GroupVersion, deadline: Instant) -> Option<Vec<CatalogEntry>> {
        let GroupVersion { group, version, .. } = of;
        let path =
            if group.is_empty() { format!("/api/{version}") } else { format!("/apis/{group}/{version}") };
        let list = tokio::time::timeout_at(deadline, self.get_once::<Value>(&path, "application/json"));
        let list = list.await.ok()?.ok()?;
        let types = items(&list["resources"]).filter(|item| !text(&item["name"]).contains('/'));
        let read = |item: &Value| {
            let (kind, plural) = (text(&item["kind"]), text(&item["name"]));
            let resource = Resource::new(group, version, kind, plural, item["namespaced"] == true);
            entry(resource, text(&item["singularName"]), item)
        };
        Some(types.map(read).collect())
    }
}

fn read_root(root: &Value) -> Vec<GroupVersion> {
    let unknown = |group: &str, version: &str| GroupVersion {
        group: group.to_owned(),
        version: version.to_owned(),
        entries: None,
        stale: false,
    };
    let mut found: Vec<_> = items(&root["versions"]).map(|version| unknown("", text(version))).collect();
    for group in items(&root["groups"]) {
        let mut versions: Vec<_> =
            items(&group["versions"]).map(|version| text(&version["version"])).collect();
        versions.sort_by_key(|version| *version != text(&group["preferredVersion"]["version"]));
        found.extend(versions.into_iter().map(|version| unknown(text(&group["name"]), version)));
    }
    for group in items(&root["items"]) {
        for listed in items(&group["versions"]) {
            let (group, version) = (text(&group["metadata"]["name"]), text(&listed["version"]));
            let read = |item: &Value| {
                let (kind, plural) = (text(&item["responseKind"]["kind"]), text(&item["resource"]));
                let resource = Resource::new(group, version, kind, plural, item["scope"] == "Namespaced");
                entry(resource, text(&item["singularResource"]), item)
            };
            let entries =
                items(&listed["resources"]).map(read).filter(|entry| !entry.resource.kind.is_empty());
            let stale = listed["freshness"] == "Stale";
            found.push(GroupVersion { entries: Some(entries.collect()), stale, ..unknown(group, version) });
        }
    }
    found
}

fn entry(mut resource: Resource, singular: &str, item: &Value) -> CatalogEntry {
    let strings = |field: &str| items(&item[field]).map(|name| text(name).to_owned()).collect::<Vec<_>>();
    resource.aliases = strings("shortNames");
    if !singular.is_empty() && !singular.eq_ignore_ascii_case(&resource.kind) {
        resource.aliases.push(singular.to_owned());
    }
    let watchable = ["list", "watch"].iter().all(|verb| items(&item["verbs"]).any(|has| has == verb));
    CatalogEntry { resource, categories: strings("categories"), watchable }
}
