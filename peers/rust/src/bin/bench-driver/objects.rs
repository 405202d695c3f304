//! The benchmark's objects. Each depends only on its number.

use fastrand::Rng;
use serde_json::{Value, json};

pub(super) const NAMESPACES: usize = 50;
pub(super) const DEPLOYMENTS: usize = 200;
const NODES: usize = 500;
const EPOCH: usize = 1_790_000_000;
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

pub(super) fn time(seconds: usize) -> String {
    jiff::Timestamp::constant((EPOCH + seconds) as i64, 0).to_string()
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

/// What tells a Pod from the others of its Deployment. Each value has the same length in every Pod.
pub(super) struct Own {
    pub(super) suffix: String,
    /// The API server makes up its own for a Pod that is created through it.
    pub(super) uid: String,
    pub(super) token_volume: String,
    pub(super) node: String,
    pub(super) host_ip: String,
    pub(super) pod_ip: String,
    pub(super) container_ids: [String; 2],
    /// Scheduled, sandbox ready, started, and ready.
    pub(super) times: [usize; 4],
}

impl Own {
    pub(super) fn of(number: usize) -> Self {
        let random = &mut Rng::with_seed((DEPLOYMENTS + number) as u64);
        let address = |net: u8, host: usize| format!("10.{net}.{}.{}", 100 + host / 150, 100 + host % 150);
        let (host_ip, born) = (address(0, random.usize(..NODES)), random.usize(..2_000_000));
        Self {
            suffix: format!("-{}", letters(random, 5)),
            uid: uid(random),
            token_volume: format!("kube-api-access-{}", letters(random, 5)),
            node: format!("ip-{}.ec2.internal", host_ip.replace('.', "-")),
            host_ip,
            pod_ip: address(1, number),
            container_ids: [(); 2].map(|()| format!("containerd://{}", hex(random, 64))),
            times: [0, 2, 3, 12].map(|delay| born + delay),
        }
    }

    /// Each value as protobuf has it.
    pub(super) fn as_stored(&self) -> Vec<Vec<u8>> {
        let texts = [&self.suffix, &self.uid, &self.token_volume, &self.node, &self.host_ip, &self.pod_ip];
        let texts = texts.into_iter().chain(&self.container_ids).map(|text| text.clone().into_bytes());
        let varint = |seconds| {
            (0..5).map(|at| ((EPOCH + seconds) >> (7 * at)) as u8 & 0x7f | u8::from(at < 4) << 7).collect()
        };
        texts.chain(self.times.map(varint)).collect()
    }
}

fn uid(random: &mut Rng) -> String {
    [8, 4, 4, 4, 12].map(|count| hex(random, count)).join("-")
}

/// A Deployment's Pod with a sidecar, and the status that its kubelet gives it.
pub(super) fn pod(number: usize) -> (Value, Value) {
    let deployment = number % DEPLOYMENTS;
    let shared = &mut Rng::with_seed(deployment as u64);
    let Own { suffix, token_volume, node, host_ip, pod_ip, container_ids, times, .. } = Own::of(number);
    let team = one_of(shared, TEAMS);
    let app = format!("{team}-{}-{deployment}", one_of(shared, ROLES));
    let (template_hash, port) = (letters(shared, 10), shared.u16(8000..8444));
    let version = format!("{}.{}.{}", shared.u8(1..5), shared.u8(..41), shared.u8(..10));
    let replica_set = format!("{app}-{template_hash}");

    let downward = |path: &str| json!({"apiVersion": "v1", "fieldPath": path});
    let probe = |path: &str, port: u16| json!({"httpGet": {"path": path, "port": port}, "periodSeconds": 10});
    let token = json!({"name": token_volume, "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount", "readOnly": true});
    let count = shared.usize(2..=10);
    let mut env = settings(shared, count);
    env.push(json!({"name": "POD_NAME", "valueFrom": {"fieldRef": downward("metadata.name")}}));
    env.push(json!({"name": "API_KEY", "valueFrom": {"secretKeyRef": {"name": app, "key": "api-key"}}}));
    let containers = [
        json!({
            "name": "app", "image": format!("registry.example.com/{team}/{app}:v{version}"), "env": env,
            "ports": [{"name": "http", "containerPort": port}],
            "resources": resources(50 * shared.u32(2..=10), 128 * shared.u32(1..=3)),
            "livenessProbe": probe("/healthz", port), "readinessProbe": probe("/readyz", port),
            "volumeMounts": [{"name": "config", "mountPath": "/etc/app", "readOnly": true}, token],
        }),
        json!({
            "name": "proxy", "image": format!("registry.example.com/platform/proxy:v1.{}.2", shared.u8(29..32)),
            "args": ["--service-cluster", app], "resources": resources(50, 64),
            "env": [{"name": "POD_IP", "valueFrom": {"fieldRef": downward("status.podIP")}}],
            "readinessProbe": probe("/ready", 15021), "volumeMounts": [token],
        }),
    ];

    let owner_uid = uid(shared);
    let pod = json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {
            "name": format!("{replica_set}{suffix}"), "generateName": format!("{replica_set}-"),
            "namespace": format!("ns-{}", deployment % NAMESPACES),
            "labels": {
                "app.kubernetes.io/name": app, "app.kubernetes.io/version": version,
                "team": team, "pod-template-hash": template_hash,
            },
            "annotations": {
                "checksum/config": hex(shared, 64),
                "prometheus.io/scrape": "true", "prometheus.io/port": port.to_string(),
            },
            "ownerReferences": [{
                "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": replica_set, "uid": owner_uid,
                "controller": true, "blockOwnerDeletion": true,
            }],
        },
        "spec": {
            "containers": containers, "serviceAccountName": app,
            "nodeName": node,
            "securityContext": {"runAsNonRoot": true, "runAsUser": 1000},
            "tolerations": [{"key": "dedicated", "operator": "Equal", "value": team, "effect": "NoSchedule"}],
            "volumes": [
                {"name": "config", "configMap": {"name": format!("{app}-config")}},
                {"name": token_volume, "projected": {"sources": [
                    {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
                    {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
                    {"downwardAPI": {"items": [{"path": "namespace", "fieldRef": downward("metadata.namespace")}]}},
                ]}},
            ],
        },
    });

    let conditions = ["PodScheduled", "Initialized", "PodReadyToStartContainers", "ContainersReady", "Ready"];
    let conditions = conditions.iter().zip([0, 0, 1, 3, 3]).map(|(condition, moment)| {
        json!({"type": condition, "status": "True", "lastTransitionTime": time(times[moment])})
    });
    let container_statuses = containers.iter().zip(container_ids).map(|(container, id)| {
        let repository = container["image"].as_str().and_then(|image| image.split(':').next()).unwrap_or_default();
        json!({
            "name": container["name"], "image": container["image"], "volumeMounts": container["volumeMounts"],
            "imageID": format!("{repository}@sha256:{}", hex(shared, 64)),
            "containerID": id,
            "ready": true, "started": true, "restartCount": 0, "state": {"running": {"startedAt": time(times[2])}},
        })
    });
    let status = json!({
        "phase": "Running", "startTime": time(times[0]),
        "hostIP": host_ip, "hostIPs": [{"ip": host_ip}], "podIP": pod_ip, "podIPs": [{"ip": pod_ip}],
        "conditions": conditions.collect::<Vec<_>>(), "containerStatuses": container_statuses.collect::<Vec<_>>(),
    });
    (pod, status)
}

pub(super) fn app_definition() -> Value {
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
