//! What KUTTL does with the objects in its files. Each error begins with the object's file and line.

use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use crate::json::meta;
use crate::sweep::manifest::Document;
use crate::sweep::state;

type Outcome<T = ()> = Result<T, String>;

/// Creates each object, or else merges it into the one that is there.
pub(super) async fn apply(client: &Client, documents: &[Document]) -> Outcome {
    for document in documents {
        let api = api_of(client, document).await?.ok_or_else(|| unknown_kind(document))?;
        if ["name", "generateName"].iter().all(|field| meta(&document.object, field).is_empty()) {
            return Err(at(document, "the object has no metadata.name"));
        }
        let object: DynamicObject =
            serde_json::from_value(document.object.clone()).map_err(|cause| at(document, cause))?;
        let name = meta(&document.object, "name");
        let exists = !name.is_empty() && api.get_opt(name).await.map_err(refused(document))?.is_some();
        let written = match exists {
            true => api.patch(name, &Default::default(), &Patch::Merge(&document.object)).await,
            false => api.create(&Default::default(), &object).await,
        };
        written.map_err(refused(document))?;
    }
    Ok(())
}

pub(super) async fn delete(client: &Client, documents: &[Document]) -> Outcome {
    for document in documents {
        let api = api_of(client, document).await?.ok_or_else(|| unknown_kind(document))?;
        for object in select(&api, document).await? {
            match api.delete(&object.name_any(), &Default::default()).await {
                Err(kube::Error::Api(status)) if status.is_not_found() => {}
                outcome => _ = outcome.map_err(refused(document))?,
            }
        }
    }
    Ok(())
}

/// The controller may have made another of the same name by now.
pub(super) async fn check_gone(client: &Client, documents: &[Document]) -> Outcome {
    for document in documents {
        let Some(api) = api_of(client, document).await? else { continue };
        if let Some(held) =
            select(&api, document).await?.iter().find(|it| it.metadata.deletion_timestamp.is_some())
        {
            let (kind, name, finalizers) = (document.kind(), held.name_any(), held.finalizers());
            return Err(at(
                document,
                format_args!("the deletion of {kind} {name} waits for the finalizers {finalizers:?}"),
            ));
        }
    }
    Ok(())
}

/// Some object must match each of `asserts`, and none may match any of `errors`.
pub(super) async fn check(client: &Client, asserts: &[Document], errors: &[Document]) -> Outcome {
    for document in asserts {
        let api = api_of(client, document).await?.ok_or_else(|| unknown_kind(document))?;
        let found = select(&api, document).await?;
        let mismatches: Option<Vec<String>> = found.iter().map(|object| mismatch(document, object)).collect();
        if let Some(mismatches) = mismatches {
            let none = format!("there is no {} {}", document.kind(), meta(&document.object, "name"));
            return Err(at(document, mismatches.first().map_or(none.trim_end(), String::as_str)));
        }
    }
    for document in errors {
        let Some(api) = api_of(client, document).await? else { continue };
        if let Some(object) =
            select(&api, document).await?.iter().find(|object| mismatch(document, object).is_none())
        {
            return Err(at(
                document,
                format_args!("{} {} matches, and must not", document.kind(), object.name_any()),
            ));
        }
    }
    Ok(())
}

fn mismatch(document: &Document, object: &DynamicObject) -> Option<String> {
    let mut actual = json!(object);
    // The items of a list do not say what they are.
    for field in ["apiVersion", "kind"] {
        actual[field] = document.object[field].clone();
    }
    let (pointer, is, expected) = first_mismatch("", &document.object, &actual)?;
    let found = state::mismatch(document.kind(), &pointer, is, expected);
    Some(format!("{} {}: {found}", document.kind(), object.name_any()))
}

/// Its pointer, what is there and what is expected. A map may have more keys than are expected, and a list may not have more items.
fn first_mismatch<'a>(
    pointer: &str,
    expected: &'a Value,
    actual: &'a Value,
) -> Option<(String, &'a Value, &'a Value)> {
    match (expected, actual) {
        (Value::Object(fields), Value::Object(_)) => fields
            .iter()
            .find_map(|(key, value)| first_mismatch(&format!("{pointer}/{key}"), value, &actual[key])),
        (Value::Array(items), Value::Array(found)) if items.len() == found.len() => (0..items.len())
            .find_map(|index| first_mismatch(&format!("{pointer}/{index}"), &items[index], &found[index])),
        _ if expected == actual
            || expected.as_f64().is_some_and(|number| {
                actual.is_f64() != expected.is_f64() && Some(number) == actual.as_f64()
            }) =>
        {
            None
        }
        _ => Some((pointer.to_owned(), actual, expected)),
    }
}

/// The object of that name, or without a name all that have its labels.
async fn select(api: &Api<DynamicObject>, document: &Document) -> Outcome<Vec<DynamicObject>> {
    let name = meta(&document.object, "name");
    if !name.is_empty() {
        return Ok(Vec::from_iter(api.get_opt(name).await.map_err(refused(document))?));
    }
    let labels = &document.object["metadata"]["labels"];
    let mut objects = api.list(&ListParams::default()).await.map_err(refused(document))?.items;
    objects
        .retain(|object| labels.is_null() || first_mismatch("", labels, &json!(object.labels())).is_none());
    Ok(objects)
}

/// None if the server has no such kind.
async fn api_of(client: &Client, document: &Document) -> Outcome<Option<Api<DynamicObject>>> {
    let api_version = document.object["apiVersion"].as_str().unwrap_or_default();
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    let (name, namespace) = (&document.object["metadata"]["name"], meta(&document.object, "namespace"));
    if !name.is_null() && !name.is_string() {
        return Err(at(document, format_args!("the name {name} must be in quotes")));
    }
    let is_plain =
        |part: &str| part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._:".contains(&byte));
    if let Some(part) = [group, version, namespace, name.as_str().unwrap_or_default()]
        .into_iter()
        .find(|part| !is_plain(part))
    {
        return Err(at(document, format_args!("{part:?} is no valid name")));
    }
    let served = match group {
        "" => client.list_core_api_resources(version).await,
        _ => client.list_api_group_resources(api_version).await,
    };
    let resources = match served {
        Err(kube::Error::Api(status)) if status.code == 404 => return Ok(None),
        served => served.map_err(refused(document))?.resources,
    };
    let found =
        resources.iter().find(|it| it.kind.eq_ignore_ascii_case(document.kind()) && !it.name.contains('/'));
    // In an errors file it would match nothing, and so always pass.
    if let Some(found) = found.filter(|found| found.kind != document.kind()) {
        return Err(at(document, format_args!("the kind is {}, and not {}", found.kind, document.kind())));
    }
    Ok(found.map(|found| {
        let resource = ApiResource::from_gvk_with_plural(
            &GroupVersionKind::gvk(group, version, &found.kind),
            &found.name,
        );
        match (found.namespaced, namespace) {
            (false, _) => Api::all_with(client.clone(), &resource),
            (true, "") => Api::default_namespaced_with(client.clone(), &resource),
            (true, namespace) => Api::namespaced_with(client.clone(), namespace, &resource),
        }
    }))
}

fn unknown_kind(document: &Document) -> String {
    let (kind, version) = (document.kind(), &document.object["apiVersion"]);
    at(document, format_args!("the server has no kind {kind} in {version}; is its definition installed?"))
}

fn refused(document: &Document) -> impl Fn(kube::Error) -> String {
    move |error| match error {
        kube::Error::Api(status) => at(document, &status.message),
        other => at(document, other),
    }
}

fn at(document: &Document, what: impl std::fmt::Display) -> String {
    format!("{}: {what}", document.place)
}
