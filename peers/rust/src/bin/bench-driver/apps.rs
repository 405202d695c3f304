//! The benchmark's custom resources. Each depends only on its number.

use fastrand::Rng;
use serde_json::{Value, json};

pub(super) const NAMESPACES: usize = 50;
const TEAMS: &str = "billing catalog search login storage orders video fraud mobile platform";
const ROLES: &str = "api worker gateway importer scheduler frontend consumer cache reporter exporter";
const SETTINGS: &str = "LOG_LEVEL LOG_ENCODING POSTGRES_HOST POSTGRES_MAX_CONNS CACHE_URL QUEUE_BROKERS QUEUE_GROUP \
                        TRACING_COLLECTOR_ENDPOINT TRACING_SERVICE_NAME FEATURE_STORE_URL REQUEST_TIMEOUT REGION RETRY_MAX";

fn one_of(random: &mut Rng, words: &'static str) -> &'static str {
    random.choice(words.split_whitespace().collect::<Vec<_>>()).unwrap_or_default()
}

fn letters(random: &mut Rng, count: usize) -> String {
    std::iter::repeat_with(|| random.digit(36)).take(count).collect()
}

fn hex(random: &mut Rng, count: usize) -> String {
    std::iter::repeat_with(|| random.digit(16)).take(count).collect()
}

fn settings(random: &mut Rng, count: usize) -> Vec<Value> {
    let names = random.choose_multiple(SETTINGS.split_whitespace(), count);
    let setting = |name: &str| {
        let length = random.usize(2..=20);
        json!({"name": name, "value": format!("{}-{}", name.to_lowercase(), letters(random, length))})
    };
    names.into_iter().map(setting).collect()
}

fn resources(millicores: u32, mebibytes: u32) -> Value {
    json!({
        "requests": {"cpu": format!("{millicores}m"), "memory": format!("{mebibytes}Mi")},
        "limits": {"memory": format!("{}Mi", 2 * mebibytes)},
    })
}

pub(super) fn definition() -> Value {
    json!({
        "metadata": {"name": "apps.bench.example.com"},
        "spec": {
            "group": "bench.example.com", "scope": "Namespaced", "names": {"kind": "App", "plural": "apps"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {
                "type": "object",
                "properties": {"spec": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
            }}}],
        },
    })
}

/// A custom resource of about 2 kB, once the server has added its metadata.
pub(super) fn app(number: usize) -> Value {
    let random = &mut Rng::with_seed(number as u64);
    let team = one_of(random, TEAMS);
    let name = format!("{team}-{}-{number}", one_of(random, ROLES));
    let port = |name: &str, port: u16| json!({"name": name, "port": port, "protocol": "TCP"});
    json!({
        "apiVersion": "bench.example.com/v1", "kind": "App",
        "metadata": {
            "name": name, "namespace": format!("ns-{}", number % NAMESPACES),
            "labels": {"app.kubernetes.io/name": name, "team": team},
            "annotations": {"checksum/config": hex(random, 64)},
        },
        "spec": {
            "image": format!("registry.example.com/{team}/{name}:v1.{}", random.u8(..41)),
            "replicas": random.u8(1..20), "zone": format!("zone-{}", random.u8(..12)), "paused": false,
            "hosts": [format!("{name}.example.com"), format!("{name}.internal.example.com")],
            "env": settings(random, 8), "ports": [port("http", 8080), port("metrics", 9090)],
            "resources": resources(50 * random.u32(2..=10), 128 * random.u32(1..=3)),
            "rollout": {"strategy": "Canary", "maxSurge": 25, "steps": [5, 25, 50, 100]},
        },
    })
}
