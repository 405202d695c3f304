//! The kinds that are written to, each with a [pattern](super::pattern) of few values, so that managers often meet.

use fastrand::Rng;
use serde_json::{Value, json};

use super::pattern::{Purpose, draw};

const CUSTOM: &str = "example.com/v1";

pub(super) struct Kind {
    pub(super) name: &'static str,
    pub(super) path: String,
    pub(super) scales: bool,
    api_version: &'static str,
    body: Value,
    /// Null without the subresource.
    status: Value,
}

impl Kind {
    fn new(api_version: &'static str, name: &'static str, body: Value, status: Value) -> Self {
        let root = if api_version == "v1" { "api" } else { "apis" };
        let path = format!("/{root}/{api_version}/namespaces/default/{}s", name.to_lowercase());
        Self { name, path, scales: api_version != "v1", api_version, body, status }
    }

    pub(super) fn is_custom(&self) -> bool {
        self.api_version == CUSTOM
    }

    pub(super) fn has_status(&self) -> bool {
        !self.status.is_null()
    }

    pub(super) fn valid(&self, name: &str) -> Value {
        self.named(name, draw(&mut Rng::with_seed(0), &self.body, Purpose::Valid))
    }

    /// Mostly what belongs behind the door that it is for, and at times the rest too.
    pub(super) fn random(&self, rng: &mut Rng, purpose: Purpose, for_status: bool) -> Value {
        let mut pattern = json!({});
        if !for_status || rng.f32() < 0.2 {
            pattern = self.body.clone();
            pattern["metadata"] = metadata();
        }
        if self.has_status() && (for_status || rng.f32() < 0.1) {
            pattern["status"] = self.status.clone();
        }
        draw(rng, &pattern, purpose)
    }

    pub(super) fn named(&self, name: &str, mut object: Value) -> Value {
        (object["apiVersion"], object["kind"]) = (self.api_version.into(), self.name.into());
        object["metadata"]["name"] = name.into();
        object
    }
}

fn metadata() -> Value {
    let owner = |uid| json!({"apiVersion": "v1", "kind": "Node", "name": uid, "uid": uid, "blockOwnerDeletion?": "true|false"});
    json!({
        "labels?": {"a?": "x|y", "b?": "x|y"}, "annotations?": {"note?": "x|y"},
        "finalizers?": ["example.com/a", "example.com/b"], "ownerReferences?": [owner("u1"), owner("u2")],
    })
}

fn conditions() -> Value {
    let condition = |kind| json!({"type": kind, "status": "True|False", "reason?": "One|Two", "lastTransitionTime!": "2025-01-01T00:00:00Z"});
    json!([condition("Ready"), condition("Slow"), condition("Old")])
}

pub(super) fn all() -> [Kind; 4] {
    [deployment(), service(), config_map(), widget()]
}

fn deployment() -> Kind {
    let variable = |name| json!({"name": name, "value?": "x|y"});
    let app = json!({
        "name": "app", "image!": "app:1|app:1|app", "args?": ["-a", "-b"],
        "env?": [variable("A"), variable("B"), variable("C")],
        "ports?": [{"containerPort": 80, "name?": "web|http"}, {"containerPort": 53, "protocol?": "UDP|TCP"}],
        "resources?": {"limits?": {"cpu?": "100m|200m", "memory?": "1Gi"}},
    });
    let helper =
        json!({"name": "helper", "image!": "helper:1", "readinessProbe?": {"httpGet": {"port": "80|web"}}});
    let pod = json!({
        "containers!": [app, helper], "nodeSelector?": {"disk?": "ssd|hdd", "zone?": "a"},
        "volumes?": [{"name": "a", "emptyDir?": {}}, {"name": "b", "configMap": {"name": "x|y"}}],
    });
    let spec = json!({
        "replicas?": "0|1|2", "paused?": "true|false", "selector!": {"matchLabels": {"app": "web"}},
        "strategy?": {"type?": "RollingUpdate|RollingUpdate|Recreate"},
        "template!": {"metadata!": {"labels": {"app": "web", "tier?": "x|y"}}, "spec!": pod},
    });
    let status = json!({"replicas?": "0|1|2", "observedGeneration?": "1|2", "conditions?": conditions()});
    Kind::new("apps/v1", "Deployment", json!({"spec!": spec}), status)
}

fn service() -> Kind {
    let spec = json!({
        "ports!": [
            {"name": "web", "port": 80, "protocol?": "TCP", "targetPort?": "8080|http"},
            {"name": "dns", "port": 53, "protocol": "UDP"},
            {"name": "tls|secure", "port": 443, "appProtocol?": "https"},
        ],
        "selector?": {"app?": "x|y", "tier?": "x"}, "sessionAffinity?": "None|ClientIP",
        "publishNotReadyAddresses?": "true|false",
    });
    Kind::new("v1", "Service", json!({"spec!": spec}), json!({"conditions?": conditions()}))
}

fn config_map() -> Kind {
    let body = json!({"data?": {"a?": "x|y", "b?": "x|y", "c?": "x|y"}, "binaryData?": {"d": "eA==|eQ=="}});
    Kind::new("v1", "ConfigMap", body, Value::Null)
}

fn widget() -> Kind {
    let route = |name| json!({"name": name, "zone?": "east|west", "weight?": "1|2", "tags?": ["x", "y"]});
    let pair = json!({"a?": "x|y", "b?": "x|y"});
    let spec = json!({
        "replicas?": "0|1|2", "colour?": "red|blue", "note?": "x|y",
        "set?": ["a", "b", "c", "d"], "list?": ["a", "b"], "keyed?": [route("a"), route("b"), route("c")],
        "map?": pair, "atomicMap?": pair, "struct?": pair, "free?": {"n?": "1|x", "list?": [1, 2], "inner?": pair},
    });
    Kind::new(
        CUSTOM,
        "Widget",
        json!({"spec!": spec}),
        json!({"replicas?": "1|2", "conditions?": conditions()}),
    )
}

pub(super) fn definition() -> Value {
    let (text, number) = (json!({"type": "string"}), json!({"type": "integer"}));
    let object = |properties| json!({"type": "object", "properties": properties});
    let set = json!({"type": "array", "items": text, "x-kubernetes-list-type": "set"});
    let keyed = |keys: &[&str], properties| {
        let item = json!({"type": "object", "required": [keys[0]], "properties": properties});
        json!({"type": "array", "items": item, "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": keys})
    };
    let route =
        json!({"name": text, "zone": {"type": "string", "default": "east"}, "weight": number, "tags": set});
    let spec = object(json!({
        "replicas": number, "colour": {"type": "string", "default": "red"}, "note": {"type": "string", "nullable": true},
        "set": set, "list": {"type": "array", "items": text}, "keyed": keyed(&["name", "zone"], route),
        "map": {"type": "object", "additionalProperties": text},
        "atomicMap": {"type": "object", "additionalProperties": text, "x-kubernetes-map-type": "atomic"},
        "struct": object(json!({"a": text, "b": text})),
        "free": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
    }));
    let condition = json!({"type": text, "status": text, "reason": text, "lastTransitionTime": text});
    let status = object(json!({"replicas": number, "conditions": keyed(&["type"], condition)}));
    let scale = json!({"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"});
    json!({"metadata": {"name": "widgets.example.com"}, "spec": {
        "group": "example.com", "scope": "Namespaced", "names": {"kind": "Widget", "plural": "widgets"},
        "versions": [{
            "name": "v1", "served": true, "storage": true, "subresources": {"status": {}, "scale": scale},
            "schema": {"openAPIV3Schema": object(json!({"spec": spec, "status": status}))},
        }],
    }})
}
