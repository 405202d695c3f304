//! CustomResourceDefinitions, and the resources that they add.

use std::sync::Arc;

use kube_informer_model::Shape;
use serde_json::{Value, json};

use super::{
    State,
    failure::{Failure, Outcome},
    object::{Object, items, meta, text},
    resource::{Resource, ScalePaths},
    schema,
};

/// Checks a definition and fills in its defaults and status. It is established at once.
pub(super) fn admit(crd: &mut Value) -> Outcome<()> {
    let name = meta(crd, "name").to_owned();
    let invalid = |field, why| Err(Failure::invalid("CustomResourceDefinition", &name, field, why));
    let spec = &crd["spec"];
    let (kind, versions) = (text(&spec["names"]["kind"]).to_owned(), items(&spec["versions"]));
    let stored: Vec<Value> = versions
        .iter()
        .filter(|version| version["storage"] == true)
        .map(|version| version["name"].clone())
        .collect();
    if kind.is_empty() {
        return invalid("spec.names.kind", "Required value");
    }
    if !text(&spec["group"]).contains('.') {
        return invalid("spec.group", "should be a domain with at least one dot");
    }
    if name != format!("{}.{}", text(&spec["names"]["plural"]), text(&spec["group"])) {
        return invalid("metadata.name", "must be spec.names.plural+\".\"+spec.group");
    }
    if !matches!(text(&spec["scope"]), "Namespaced" | "Cluster") {
        return invalid("spec.scope", "must be Namespaced or Cluster");
    }
    if stored.len() != 1 {
        return invalid("spec.versions", "must have exactly one version marked as storage version");
    }
    if versions.iter().any(|version| !version["schema"]["openAPIV3Schema"].is_object()) {
        return invalid("spec.versions", "Required value: schemas are required");
    }
    if spec["conversion"]["strategy"] == "Webhook" {
        return Err(Failure::unimplemented("conversion webhooks"));
    }
    if super::builtin::resources().any(|builtin| builtin.id == name) {
        return invalid("metadata.name", "names a built-in resource");
    }

    crd["spec"]["conversion"] = json!({"strategy": "None"});
    let names = &mut crd["spec"]["names"];
    for (field, default) in [("singular", kind.to_lowercase()), ("listKind", format!("{kind}List"))] {
        if text(&names[field]).is_empty() {
            names[field] = default.into();
        }
    }
    let since = &crd["metadata"]["creationTimestamp"];
    let holds =
        |kind, reason| json!({"type": kind, "status": "True", "reason": reason, "lastTransitionTime": since});
    crd["status"] = json!({
        "acceptedNames": crd["spec"]["names"],
        "storedVersions": stored,
        "conditions": [holds("NamesAccepted", "NoConflicts"), holds("Established", "InitialNamesAccepted")],
    });
    Ok(())
}

fn resources(crd: &Value) -> Vec<Arc<Resource>> {
    let (spec, names) = (&crd["spec"], &crd["spec"]["names"]);
    let strings = |list: &Value| items(list).iter().map(|item| text(item).to_owned()).collect();
    let resource = |version: &Value| Resource {
        singular: text(&names["singular"]).to_owned(),
        short_names: strings(&names["shortNames"]),
        categories: strings(&names["categories"]),
        has_status: version["subresources"]["status"].is_object(),
        has_generation: true,
        custom: true,
        selectable: (items(&version["selectableFields"]).iter())
            .map(|field| text(&field["jsonPath"]).trim_start_matches('.').to_owned())
            .collect(),
        schema: version["schema"].get("openAPIV3Schema").cloned(),
        shape: version["schema"].get("openAPIV3Schema").map(Shape::of_schema),
        scale: version["subresources"].get("scale").filter(|scale| scale.is_object()).map(|scale| {
            let [wanted, actual, selector] = ["specReplicasPath", "statusReplicasPath", "labelSelectorPath"]
                .map(|path| text(&scale[path]).trim_start_matches('.').to_owned());
            ScalePaths { wanted, actual, selector }
        }),
        ..Resource::new(
            text(&spec["group"]),
            text(&version["name"]),
            text(&names["kind"]),
            text(&names["plural"]),
            spec["scope"] == "Namespaced",
        )
    };
    items(&spec["versions"])
        .iter()
        .filter(|version| version["served"] == true)
        .map(resource)
        .map(Arc::new)
        .collect()
}

impl State {
    /// A changed definition ends its watches, and its new defaults show in objects whose resourceVersion is the same.
    pub(super) fn serve_crd(&mut self, crd: &Value) {
        let (id, served) = (meta(crd, "name"), resources(crd));
        if self.store.resources.iter().filter(|resource| resource.id == id).eq(&served) {
            return;
        }
        self.stop_serving(id);
        let stored = items(&crd["spec"]["versions"]).iter().find(|version| version["storage"] == true);
        let stored =
            served.iter().find(|resource| stored.is_some_and(|stored| stored["name"] == resource.version));
        if let Some(resource) = stored.or(served.first()) {
            self.store.recache(resource, |object| {
                let mut value = object.value(resource);
                if let Some(schema) = &resource.schema {
                    schema::shape(schema, &mut value, schema::Nulls::Drop);
                }
                let revision = meta(&value, "resourceVersion").parse().unwrap_or_default();
                Object::new(resource, value, revision)
            });
        }
        self.store.resources.extend(served);
    }

    pub(super) fn stop_serving(&mut self, id: &str) {
        self.store.resources.retain(|resource| !resource.custom || resource.id != id);
        self.watchers.retain(|watcher| watcher.storage != id);
    }
}
