//! The `scale` subresource: a view of an object's replicas as an `autoscaling/v1` Scale.

use std::sync::LazyLock;

use kube_informer_model::Shape;
use kube_informer_model::apply::Place;
use serde_json::{Value, json};

use super::failure::{Failure, Outcome};
use super::field::find;
use super::intent::Write;
use super::object::{carry, take, text};
use super::patch::Patch;
use super::resource::{Resource, ScalePaths};
use super::{State, admission, managed};
use crate::json::{items, meta};

const IN_VIEW: Place<'static> = Place { api_version: "autoscaling/v1", path: &["spec", "replicas"] };

pub(super) static SCALE: LazyLock<Resource> = LazyLock::new(|| {
    let part = |properties| json!({"type": "object", "properties": properties});
    let (count, selector) = (json!({"type": "integer"}), json!({"type": "string"}));
    let schema = part(json!({
        "spec": part(json!({"replicas": count})),
        "status": part(json!({"replicas": count, "selector": selector})),
    }));
    Resource {
        has_status: true,
        shape: Some(Shape::of_schema(&schema)),
        ..Resource::new("autoscaling", "v1", "Scale", "scale", true)
    }
});

pub(super) enum Rescale {
    Replace(Value),
    Patch(Patch),
}

impl State {
    pub(super) fn scale(&self, write: Write<'_>, paths: &ScalePaths, name: &str) -> Outcome<Value> {
        let object = self.current(write.resource, write.namespace, name)?;
        if write.resource.custom && find(&object, &paths.wanted).is_null() {
            let why = format!("the spec replicas field \".{}\" does not exist", paths.wanted);
            return Err(Failure::new(500, why));
        }
        Ok(view(write.resource, paths, &object))
    }

    pub(super) fn rescale(
        &mut self,
        write: Write<'_>,
        paths: &ScalePaths,
        name: &str,
        change: Rescale,
    ) -> Outcome<Value> {
        let resource = write.resource;
        let mut object = self.current(resource, write.namespace, name)?;
        let path: Vec<&str> = paths.wanted.split('.').collect();
        let applies = matches!(change, Rescale::Patch(Patch::Apply(_)));
        self.complete_if_loaded(resource, &mut object);
        let mut managers = managed::take_managers(&mut object);

        let field = Place { api_version: &resource.api_version(), path: &path };
        let (old, on_view) = (view(resource, paths, &object), Write { resource: &SCALE, ..write });
        let mut owners = managers.of_view(field, IN_VIEW);
        let mut new = match change {
            Rescale::Replace(new) => new,
            Rescale::Patch(Patch::Apply(apply)) => {
                let mut new = apply.to(on_view, &old, owners)?;
                owners = managed::take_managers(&mut new);
                new
            }
            Rescale::Patch(Patch::Edit(edit)) => edit.to(&SCALE, old.clone())?,
        };
        let replicas = checked_replicas(name, &new)?;
        if !applies && !owners.is_empty() {
            let spec = |scale: &Value| json!({"spec": scale["spec"]});
            new["spec"] = spec_of(replicas);
            managed::as_writer(on_view, |writer| {
                owners.update(SCALE.shape(), writer, &spec(&old), &spec(&new))
            });
        }
        managers.follow_view(&owners, field, IN_VIEW);
        managed::put_managers(&mut object, &managers);

        for field in ["uid", "resourceVersion"].into_iter().filter(|field| !meta(&new, field).is_empty()) {
            carry(&new["metadata"], &mut object["metadata"], field);
        }
        *make(&mut object, &path)? = replicas.into();
        let saved = self.update(Write { recorded: true, ..write }, name, object)?;
        Ok(view(resource, paths, &saved))
    }
}

fn checked_replicas(name: &str, scale: &Value) -> Outcome<i64> {
    let bad = |why| Failure::new(400, format!("the body cannot be handled as a Scale: {why}"));
    SCALE.shape().check_types(scale).map_err(|mismatch| bad(mismatch.to_string()))?;
    if scale.get("kind").is_some_and(|kind| kind != "Scale") {
        return Err(bad(format!("its kind is {}", scale["kind"])));
    }
    admission::check_url_name(scale, name)?;
    let replicas = &scale["spec"]["replicas"];
    match if replicas.is_null() {
        Some(0)
    } else {
        replicas.as_i64().and_then(|count| i32::try_from(count).ok())
    } {
        None => Err(bad(format!("spec.replicas is {replicas}, which is no 32-bit integer"))),
        Some(..0) => {
            Err(Failure::invalid("Scale", name, "spec.replicas", "must be greater than or equal to 0"))
        }
        Some(count) => Ok(count.into()),
    }
}

fn view(resource: &Resource, paths: &ScalePaths, object: &Value) -> Value {
    // One is what a real server would have filled in.
    let wanted = find(object, &paths.wanted).as_i64().unwrap_or((!resource.custom).into());
    let mut scale = json!({
        "apiVersion": "autoscaling/v1", "kind": "Scale", "metadata": {}, "spec": spec_of(wanted),
        "status": {"replicas": find(object, &paths.actual).as_i64().unwrap_or(0)},
    });
    for field in ["name", "namespace", "uid", "resourceVersion", "creationTimestamp"] {
        carry(&object["metadata"], &mut scale["metadata"], field);
    }
    scale["status"]["selector"] = match find(object, &paths.selector) {
        selector if resource.custom => text(selector).to_owned(),
        labels if resource.id == "replicationcontrollers" => spell_selector(labels, &[]),
        selector => spell_selector(&selector["matchLabels"], items(&selector["matchExpressions"])),
    }
    .into();
    if scale["status"]["selector"] == "" {
        take(&mut scale["status"], "selector");
    }
    scale
}

fn spec_of(replicas: i64) -> Value {
    if replicas == 0 { json!({}) } else { json!({"replicas": replicas}) }
}

fn spell_selector(labels: &Value, expressions: &[Value]) -> String {
    let labels = labels.as_object().into_iter().flatten();
    let mut terms: Vec<_> =
        labels.map(|(key, value)| (key.as_str(), format!("{key}={}", text(value)))).collect();
    for expression in expressions {
        let mut values: Vec<&str> = items(&expression["values"]).iter().map(text).collect();
        values.sort_unstable();
        let (key, values) = (text(&expression["key"]), values.join(","));
        let term = match text(&expression["operator"]) {
            "In" => format!("{key} in ({values})"),
            "NotIn" => format!("{key} notin ({values})"),
            "DoesNotExist" => format!("!{key}"),
            _ => key.to_owned(),
        };
        terms.push((key, term));
    }
    terms.sort_by_key(|(key, _)| *key);
    terms.into_iter().map(|(_, term)| term).collect::<Vec<_>>().join(",")
}

fn make<'a>(object: &'a mut Value, path: &[&str]) -> Outcome<&'a mut Value> {
    path.iter().try_fold(object, |value, name| match value {
        Value::Object(_) | Value::Null => Ok(&mut value[name]),
        _ => Err(Failure::new(500, format!("cannot set .{}: what holds {name} is no map", path.join(".")))),
    })
}
