//! What the driver writes, as a path and a body. Each object depends only on its number and the seed.

use std::collections::BTreeMap;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::contender::program;

/// As many as the generator of Deployments has.
pub(super) const NAMESPACES: usize = 100;
const WORDS: [&str; 11] = [
    "billing", "catalog", "search", "login", "storage", "orders", "video", "fraud", "mobile", "maps", "chat",
];
const ROLES: [&str; 7] = ["api", "worker", "gateway", "importer", "frontend", "reporter", "admin"];

type Write = (String, Value);

fn name(number: usize) -> String {
    format!("{}-{}-{number}", WORDS[number % WORDS.len()], ROLES[number % ROLES.len()])
}

fn path(api: &str, resource: &str, number: usize) -> String {
    format!("{api}/namespaces/team-{}/{resource}", number % NAMESPACES)
}

fn replicas(number: usize) -> usize {
    1 + number % 3
}

fn text(random: &mut Rng, length: usize) -> String {
    std::iter::repeat_with(|| random.digit(36)).take(length).collect()
}

pub(super) fn namespace(number: usize) -> Write {
    ("/api/v1/namespaces".into(), json!({"metadata": {"name": format!("team-{number}")}}))
}

pub(super) fn app(number: usize) -> Write {
    let name = name(number);
    let image = format!("registry.example.com/{name}:v1.{}", number % 41);
    let spec = json!({"image": image, "replicas": replicas(number), "secretName": format!("{name}-env")});
    let app =
        json!({"apiVersion": "example.com/v1", "kind": "WebApp", "metadata": {"name": name}, "spec": spec});
    (path("/apis/example.com/v1", "webapps", number), app)
}

/// One to five passwords and tokens.
pub(super) fn secret(number: usize, seed: u64) -> Write {
    let random = &mut Rng::with_seed((seed << 32) ^ number as u64);
    let setting = |word: &&str| {
        let length = random.usize(16..=200);
        (format!("{}_TOKEN", word.to_uppercase()), text(random, length))
    };
    let data: BTreeMap<_, _> = WORDS[..1 + number % 5].iter().map(setting).collect();
    let metadata =
        json!({"name": format!("{}-env", name(number)), "labels": {"app.kubernetes.io/name": name(number)}});
    (path("/api/v1", "secrets", number), json!({"metadata": metadata, "stringData": data}))
}

/// A tenth of them also hold something as large as a certificate with its key.
pub(super) fn other_secret(number: usize, seed: u64) -> Write {
    let (path, mut secret) = secret(number, !seed);
    let random = &mut Rng::with_seed(!seed ^ number as u64);
    secret["metadata"]["name"] = format!("{}-{}", name(number), text(random, 5)).into();
    if random.usize(..10) == 0 {
        secret["stringData"]["bundle.pem"] = text(random, 4000).into();
    }
    (path, secret)
}

pub(super) fn other_deployments(count: usize, seed: u64) -> Result<Vec<Write>> {
    let mut generator = Command::new(program("pods")?);
    generator.args(["deployments", &format!("-pods={count}"), &format!("-seed={seed}")]);
    let output = generator.stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "the generator of Deployments has failed");
    let write = |deployment: serde_json::Result<Value>| {
        let deployment = deployment?;
        let namespace = deployment["metadata"]["namespace"].as_str().unwrap_or_default();
        Ok((format!("/apis/apps/v1/namespaces/{namespace}/deployments"), deployment))
    };
    serde_json::Deserializer::from_slice(&output.stdout).into_iter().map(write).collect()
}

fn status(api: &str, resource: &str, number: usize, status: Value) -> Write {
    (format!("{}/{}/status", path(api, resource, number), name(number)), json!({"status": status}))
}

fn conditions(type_: &str, reason: &str) -> Value {
    let time = "2026-01-01T00:00:00Z";
    json!([{"type": type_, "status": "True", "reason": reason, "message": "", "lastTransitionTime": time}])
}

pub(super) fn deployment_ready(number: usize) -> Write {
    let count = replicas(number);
    let ready = json!({
        "observedGeneration": 1, "conditions": conditions("Progressing", "ReplicaSetUpdated"),
        "replicas": count, "updatedReplicas": count, "readyReplicas": count, "availableReplicas": count,
    });
    status("/apis/apps/v1", "deployments", number, ready)
}

/// Neither change alters what the operator wants.
pub(super) fn deployment_change(number: usize) -> Write {
    status(
        "/apis/apps/v1",
        "deployments",
        number,
        json!({"conditions": conditions("Progressing", "NewReplicaSetAvailable")}),
    )
}

pub(super) fn service_change(number: usize) -> Write {
    status("/api/v1", "services", number, json!({"conditions": conditions("Programmed", "Synced")}))
}
