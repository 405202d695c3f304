//! CustomResourceDefinitions, and the resources that they add.

use std::sync::Arc;

use kube_informer_model::Shape;
use serde_json::{Value, json};

use super::failure::{Failure, Outcome};
use super::field::Field;
use super::object::{Object, text};
use super::resource::{Resource, ScalePaths};
use super::validation::spelling::DNS_1035_LABEL;
use super::{State, builtin, schema};
use crate::json::{items, meta};

/// The annotation that a definition in one of Kubernetes' own groups needs.
const APPROVAL: &str = "api-approved.kubernetes.io";

pub(super) fn check(crd: &Field<'_>) {
    let (name, spec) = (crd.at("metadata.name"), crd.at("spec"));
    if name.text() != format!("{}.{}", spec.at("names.plural").text(), spec.at("group").text()) {
        name.invalid("must be spec.names.plural+\".\"+spec.group");
    }
    if let Some(group) = spec.at("group").required() {
        if !group.text().contains('.') {
            group.invalid("should be a domain with at least one dot");
        }
        let is_protected = ["k8s.io", "kubernetes.io"]
            .iter()
            .any(|it| format!(".{}", group.text()).ends_with(&format!(".{it}")));
        let annotations = crd.at("metadata.annotations");
        if is_protected {
            annotations.keyed(APPROVAL, &annotations.value[APPROVAL]).required();
        }
    }
    if builtin::resources().any(|builtin| builtin.id == name.text()) {
        name.invalid("names a built-in resource");
    }
    spec.at("scope").required().inspect(|scope| scope.one_of(&["Cluster", "Namespaced"]));
    spec.at("names.kind").required();
    DNS_1035_LABEL.require(spec.at("names.plural"));
    spec.at("names.shortNames").items().iter().for_each(|name| DNS_1035_LABEL.check(name));

    let versions = spec.at("versions").items();
    if versions.iter().filter(|version| version.value["storage"] == true).count() != 1 {
        spec.at("versions").invalid("must have exactly one version marked as storage version");
    }
    for stored in crd.at("status.storedVersions").items() {
        if versions.iter().all(|version| version.value["name"] != *stored.value) {
            stored.invalid(
                "missing from spec.versions; it must remain there until it is removed from storedVersions",
            );
        }
    }
    let schemas: Vec<_> =
        versions.iter().filter_map(|it| it.at("schema.openAPIV3Schema").required()).collect();
    match &schemas[..] {
        // A real server checks a schema that all versions share once, under this name.
        [first, others @ ..] if others.iter().all(|other| other.value == first.value) => {
            schema::check_schema(&spec.child("validation.openAPIV3Schema", first.value));
        }
        _ => schemas.iter().for_each(schema::check_schema),
    }
}

/// Fills in a definition's defaults and status. It is established at once.
pub(super) fn complete(crd: &mut Value) -> Outcome<()> {
    let is_map = |value: &Value| value.is_object() || value.is_null();
    if !is_map(&crd["spec"]) || !is_map(&crd["spec"]["names"]) {
        return Err(Failure::new(
            400,
            "the spec of a CustomResourceDefinition and its names must be JSON objects",
        ));
    }
    let (kind, mut stored) =
        (text(&crd["spec"]["names"]["kind"]).to_owned(), items(&crd["status"]["storedVersions"]).to_vec());
    stored.extend(
        storage_version(crd).map(|version| version["name"].clone()).filter(|name| !stored.contains(name)),
    );
    if crd["spec"]["conversion"].is_null() {
        crd["spec"]["conversion"] = json!({"strategy": "None"});
    }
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

fn storage_version(crd: &Value) -> Option<&Value> {
    items(&crd["spec"]["versions"]).iter().find(|version| version["storage"] == true)
}

fn resources(crd: &Value) -> Vec<Arc<Resource>> {
    let (spec, names) = (&crd["spec"], &crd["spec"]["names"]);
    let strings = |list: &Value| items(list).iter().map(|item| text(item).to_owned()).collect();
    let storage = storage_version(crd);
    let other_storage = |version: &Value| storage.filter(|storage| storage["name"] != version["name"]);
    let resource = |version: &Value| Resource {
        stored_schema: other_storage(version)
            .filter(|storage| storage["schema"] != version["schema"])
            .map(|storage| storage["schema"]["openAPIV3Schema"].clone()),
        needs_webhook: other_storage(version).is_some() && spec["conversion"]["strategy"] == "Webhook",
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
        if let Some(resource) = served.first() {
            let schema = resource.stored_schema.as_ref().or(resource.schema.as_ref());
            self.store.recache(resource, |object| {
                let mut value = object.stored_value();
                schema.inspect(|schema| _ = schema::shape(schema, &mut value, schema::Nulls::Drop));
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
