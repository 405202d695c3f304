//! The paths that describe the server: version, discovery, and as much OpenAPI as kubectl needs.

use kube::core::Version;
use serde_json::{Map, Value, json};

use super::resource::{ACCESS_REVIEWS, Resource};
use super::{Store, patch};

const VERBS: [&str; 8] = ["create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"];

pub(super) fn describe(store: &Store, path: &str) -> Option<Value> {
    let parts: Vec<&str> = path.trim_matches('/').split('/').collect();
    match parts.as_slice() {
        ["version"] => Some(json!({
            "major": "1", "minor": "34", "gitVersion": "v1.34.0+testkit", "gitCommit": "", "gitTreeState": "",
            "buildDate": "", "goVersion": "", "compiler": "rustc", "platform": "",
        })),
        ["api"] => Some(json!({"kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": []})),
        ["apis"] => {
            let names = distinct(store.resources.iter().map(|resource| resource.group.as_str()));
            let groups: Vec<Value> = names.into_iter().filter_map(|name| group(store, name)).collect();
            Some(json!({"kind": "APIGroupList", "apiVersion": "v1", "groups": groups}))
        }
        ["apis", name] => group(store, name),
        ["api", version] => resource_list(store, "", version),
        ["apis", group, version] => resource_list(store, group, version),
        ["openapi", "v3"] => {
            let entry = |prefix: String| {
                (prefix.clone(), json!({"serverRelativeURL": format!("/openapi/v3/{prefix}")}))
            };
            let paths: Map<String, Value> =
                store.resources.iter().map(|resource| entry(prefix(resource))).collect();
            Some(json!({"paths": paths}))
        }
        ["openapi", "v3", rest @ ..] => open_api(store, &rest.join("/")),
        _ => None,
    }
}

/// A document without types, and its content type. kubectl fetches it to validate a `List` by itself, and leaves each
/// type that it does not find there to the server.
pub(super) fn open_api_v2(accept: &str) -> (&'static str, &'static str) {
    if accept.contains("protobuf") {
        // Field 1, `swagger`, of 3 bytes.
        ("application/com.github.proto-openapi.spec.v2.v1.0+protobuf", "\x0a\x032.0")
    } else {
        (
            "application/json",
            r#"{"swagger":"2.0","info":{"title":"Kubernetes","version":"testkit"},"paths":{}}"#,
        )
    }
}

fn distinct<'a>(names: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let mut seen = Vec::new();
    for name in names {
        if !seen.contains(&name) {
            seen.push(name);
        }
    }
    seen
}

fn group(store: &Store, name: &str) -> Option<Value> {
    let members = store.resources.iter().filter(|resource| !name.is_empty() && resource.group == name);
    let mut versions = distinct(members.map(|resource| resource.version.as_str()));
    versions.sort_by_cached_key(|version| std::cmp::Reverse(Version::parse(version).priority()));
    let versions: Vec<Value> = versions
        .iter()
        .map(|version| json!({"groupVersion": format!("{name}/{version}"), "version": version}))
        .collect();
    let preferred = versions.first()?;
    Some(
        json!({"kind": "APIGroup", "apiVersion": "v1", "name": name, "versions": versions, "preferredVersion": preferred}),
    )
}

fn resource_list(store: &Store, group: &str, version: &str) -> Option<Value> {
    let members: Vec<_> = store
        .resources
        .iter()
        .filter(|resource| resource.group == group && resource.version == version)
        .collect();
    let api_version = members.first()?.api_version();
    let mut resources = Vec::new();
    for resource in members {
        resources.push(json!({
            "name": resource.plural, "singularName": resource.singular, "kind": resource.kind,
            "namespaced": resource.namespaced, "verbs": if resource.id == ACCESS_REVIEWS { &["create"] } else { &VERBS[..] },
            "shortNames": resource.short_names, "categories": resource.categories,
        }));
        if resource.has_status {
            resources.push(json!({
                "name": format!("{}/status", resource.plural), "singularName": "", "kind": resource.kind,
                "namespaced": resource.namespaced, "verbs": ["get", "patch", "update"],
            }));
        }
        if resource.scale.is_some() {
            resources.push(json!({
                "name": format!("{}/scale", resource.plural), "singularName": "", "kind": "Scale",
                "group": "autoscaling", "version": "v1",
                "namespaced": resource.namespaced, "verbs": ["get", "patch", "update"],
            }));
        }
    }
    Some(
        json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": api_version, "resources": resources}),
    )
}

fn prefix(resource: &Resource) -> String {
    format!("{}/{}", if resource.group.is_empty() { "api" } else { "apis" }, resource.api_version())
}

/// kubectl reads three things here: that it can leave validation to the server, which patches `apply` may send, and
/// how a strategic one merges each list.
fn open_api(store: &Store, wanted: &str) -> Option<Value> {
    let (mut paths, mut schemas) = (Map::new(), Map::new());
    for resource in store.resources.iter().filter(|resource| prefix(resource) == wanted) {
        let kind = json!({"group": resource.group, "version": resource.version, "kind": resource.kind});
        let shape = resource.builtin_shape();
        let patches = patch::content_types(resource)
            .iter()
            .filter(|name| shape.is_some() || **name != patch::STRATEGIC);
        let patches: Map<String, Value> = patches.map(|name| ((*name).to_owned(), json!({}))).collect();
        let operation = json!({
            "x-kubernetes-group-version-kind": kind,
            "parameters": [{"name": "fieldValidation", "in": "query", "schema": {"type": "string"}}],
            "requestBody": {"content": patches},
            "responses": {"200": {"description": "OK"}},
        });
        let scope = if resource.namespaced { "namespaces/{namespace}/" } else { "" };
        paths.insert(format!("/{wanted}/{scope}{}/{{name}}", resource.plural), json!({"patch": operation}));
        if let Some(shape) = shape {
            let mut schema = shape.to_schema();
            schema["x-kubernetes-group-version-kind"] = json!([kind]);
            schemas.insert(resource.kind.clone(), schema);
        }
    }
    if paths.is_empty() {
        return None;
    }
    let mut document =
        json!({"openapi": "3.0.0", "info": {"title": "Kubernetes", "version": "testkit"}, "paths": paths});
    document["components"]["schemas"] = schemas.into();
    Some(document)
}
