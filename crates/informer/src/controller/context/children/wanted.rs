//! From what a reconcile wants to the body of an apply.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::hash;
use super::owner::{OWNER, Owner};
use crate::informer::{RECEIPT, Receipt, Writer};
use crate::key::Key;
use crate::scope::{Scope, check_key};

pub(super) struct Wanted {
    pub(super) key: Key,
    /// With its owner and its receipt.
    pub(super) body: Value,
}

impl Wanted {
    /// Or why it cannot be applied.
    pub(super) fn new(
        mut body: Value,
        scope: &Scope,
        is_namespaced: bool,
        owner: &Owner<'_>,
        writer: Writer,
    ) -> Result<Self, String> {
        remove_nulls(&mut body);
        let Some(fields) = body.as_object_mut() else { return Err("it is not an object".to_owned()) };
        fields.remove("status");
        for (name, ours) in [("apiVersion", &scope.api_version), ("kind", &scope.kind)] {
            let given = fields.entry(name).or_insert(ours.as_str().into());
            if given != ours.as_str() {
                return Err(format!("its {name} is {given}, and the informer's is {ours:?}"));
            }
        }
        let given = ObjectMeta::deserialize(fields.get("metadata").unwrap_or(&json!({})));
        let given = given.map_err(|error| {
            format!("its metadata is malformed: {}", kube_informer_wire::describe_json_error(&error))
        })?;
        let name = given.name.as_deref().filter(|name| !name.is_empty()).ok_or("it has no name")?;
        let namespace = given.namespace.as_deref().filter(|name| !name.is_empty()).or(owner.key.namespace());
        if is_namespaced && namespace.is_none() {
            return Err(format!("{name:?} needs a namespace, since its owner has none"));
        }
        let key = Key::new(namespace.filter(|_| is_namespaced), name);
        if key.name() != name {
            return Err(format!("{name:?} is no name of an object"));
        }
        check_key(&key).map_err(|why| format!("{key:?}: {why}"))?;
        body["metadata"] = metadata(given, &key, owner)?;

        let is_secret = scope.resource == "secrets";
        if is_secret {
            encode_string_data(&mut body)?;
        }
        // A `HashMap` gives its entries in any order.
        body.sort_all_objects();
        let content = if is_secret { without_values(body.clone()).to_string() } else { body.to_string() };
        let receipt = Receipt { writer, owner: owner.hash_with(&key), content: hash(&[&content]) };
        body["metadata"]["annotations"][RECEIPT] = receipt.to_string().into();
        Ok(Self { key, body })
    }

    /// With one more field in its metadata.
    pub(super) fn to_json_with(&self, (name, value): (&str, &str)) -> serde_json::Result<String> {
        #[derive(Serialize)]
        struct Body<'a> {
            metadata: BTreeMap<&'a str, &'a Value>,
            #[serde(flatten)]
            rest: BTreeMap<&'a str, &'a Value>,
        }
        fn fields(object: &Value) -> impl Iterator<Item = (&str, &Value)> {
            object.as_object().into_iter().flatten().map(|(name, value)| (name.as_str(), value))
        }
        let value = Value::from(value);
        let metadata = fields(&self.body["metadata"]).chain([(name, &value)]).collect();
        serde_json::to_string(&Body {
            metadata,
            rest: fields(&self.body).filter(|(name, _)| *name != "metadata").collect(),
        })
    }

    /// Why the informer would not show it, if that is so.
    pub(super) fn why_hidden(&self, scope: &Scope) -> Option<&'static str> {
        let (selection, labels) = (&scope.selection, self.body["metadata"].get("labels"));
        let meta = ObjectMeta {
            labels: labels.and_then(|it| BTreeMap::deserialize(it).ok()),
            ..ObjectMeta::default()
        };
        if selection.may_not_hear_of(&self.key) {
            return Some("it may be in another shard: start the informer from the unsharded Cluster");
        }
        let is_hidden =
            selection.hides(&self.key, &meta) || selection.may_hide_by_fields(&self.key, Some(&self.body));
        is_hidden.then_some("the informer's selectors would hide it: give it what they select")
    }
}

/// Only what a client may set, since what is wanted is often a copy of another object.
fn metadata(given: ObjectMeta, key: &Key, owner: &Owner<'_>) -> Result<Value, String> {
    let (mut labels, mut annotations) =
        (given.labels.unwrap_or_default(), given.annotations.unwrap_or_default());
    annotations.retain(|name, _| name != RECEIPT && name != OWNER);
    labels.remove(OWNER);
    let others = given.owner_references.into_iter().flatten().filter(|other| other.uid != owner.uid);
    let mut references: Vec<Value> = others.map(|other| json!(other)).collect();
    if references.iter().any(|other| other["controller"] == true) {
        return Err(format!("{key} has a controller reference to another object than {}", owner.name()));
    }
    if owner.is_remote(key) {
        labels.insert(OWNER.to_owned(), owner.uid.to_owned());
        annotations.insert(OWNER.to_owned(), owner.name());
    } else {
        references.push(owner.reference());
    }
    let mut meta = json!({
        "name": key.name(),
        "namespace": key.namespace(),
        "labels": (!labels.is_empty()).then_some(labels),
        "annotations": annotations,
        "finalizers": given.finalizers.filter(|all| !all.is_empty()),
    });
    if !references.is_empty() {
        meta["ownerReferences"] = references.into();
    }
    remove_nulls(&mut meta);
    Ok(meta)
}

/// An `Option` that is `None` has no opinion. To the server a null would say that we own the field's absence.
fn remove_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(remove_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(remove_nulls),
        _ => {}
    }
}

/// The server moves `stringData` into `data` without giving those fields an owner, so it would never remove one.
fn encode_string_data(secret: &mut Value) -> Result<(), String> {
    let Some(texts) = secret.as_object_mut().and_then(|fields| fields.remove("stringData")) else {
        return Ok(());
    };
    let texts = texts.as_object().filter(|_| secret.get("data").is_none_or(Value::is_object));
    for (name, text) in texts.ok_or("its data and its stringData must be maps")? {
        let text =
            text.as_str().ok_or_else(|| format!("stringData.{} is not a string", name.escape_debug()))?;
        secret["data"][name] = json!(ByteString(text.into()));
    }
    Ok(())
}

fn without_values(mut secret: Value) -> Value {
    let data = secret.get_mut("data").and_then(Value::as_object_mut);
    data.into_iter().flat_map(|data| data.values_mut()).for_each(|value| *value = Value::Null);
    secret
}
