//! The defaults of the built-in kinds that operators commonly make.
//!
//! Whoever creates an object owns its defaults, and a field that an applier gives up returns to its default. So
//! without them an apply would meet other conflicts, and make other generations, than on a real server.

use serde_json::{Value, json};

/// `object` is tidy, so an empty field is absent. A value of the wrong type stays as it is.
pub(super) fn fill_in(resource_id: &str, object: &mut Value) {
    let (path, defaults): (_, fn(&mut Value)) = match resource_id {
        "deployments.apps" => ("spec", deployment),
        "statefulsets.apps" => ("spec", stateful_set),
        "daemonsets.apps" => ("spec", daemon_set),
        "replicasets.apps" => ("spec", replica_set),
        "replicationcontrollers" => ("", replication_controller),
        "jobs.batch" => ("spec", job),
        "cronjobs.batch" => ("spec", cron_job),
        "pods" => ("spec", pod),
        "podtemplates" => ("template.spec", pod_template),
        "services" => ("spec", service),
        "persistentvolumeclaims" => ("spec", claim),
        "secrets" => ("", |secret| fill(secret, json!({"type": "Opaque"}))),
        "persistentvolumes" => ("spec", volume),
        "storageclasses.storage.k8s.io" => ("", storage_class),
        "networkpolicies.networking.k8s.io" => ("spec", network_policy),
        "endpointslices.discovery.k8s.io" => {
            ("ports", |port| fill(port, json!({"name": "", "protocol": "TCP"})))
        }
        "endpoints" => ("subsets.ports", |port| fill(port, json!({"protocol": "TCP"}))),
        "horizontalpodautoscalers.autoscaling" => ("spec", autoscaler),
        "priorityclasses.scheduling.k8s.io" => {
            ("", |class| fill(class, json!({"preemptionPolicy": "PreemptLowerPriority"})))
        }
        "rolebindings.rbac.authorization.k8s.io" | "clusterrolebindings.rbac.authorization.k8s.io" => {
            ("", binding)
        }
        "validatingwebhookconfigurations.admissionregistration.k8s.io" => ("webhooks", webhook),
        "mutatingwebhookconfigurations.admissionregistration.k8s.io" => ("webhooks", mutating_webhook),
        _ => return,
    };
    each(object, path, defaults);
    // A Job without labels has those of its Pods.
    if let Some(labels) =
        object.pointer("/spec/template/metadata/labels").filter(|_| resource_id == "jobs.batch")
        && object["metadata"]["labels"].is_null()
    {
        fill(object, json!({"metadata": {"labels": labels}}));
    }
}

fn replica_set(spec: &mut Value) {
    fill(spec, json!({"replicas": 1}));
    each(spec, "template.spec", pod_template);
}

fn replication_controller(controller: &mut Value) {
    each(controller, "spec", replica_set);
    let labels = controller.pointer("/spec/template/metadata/labels").cloned().unwrap_or_default();
    for (part, field) in [("metadata", "labels"), ("spec", "selector")] {
        if labels.is_object() && controller[part][field].is_null() {
            fill(controller, json!({part: {field: labels}}));
        }
    }
}

fn deployment(spec: &mut Value) {
    replica_set(spec);
    fill(spec, json!({"revisionHistoryLimit": 10, "progressDeadlineSeconds": 600}));
    rolling(spec, "strategy", json!({"maxUnavailable": "25%", "maxSurge": "25%"}));
}

fn daemon_set(spec: &mut Value) {
    fill(spec, json!({"revisionHistoryLimit": 10}));
    rolling(spec, "updateStrategy", json!({"maxUnavailable": 1, "maxSurge": 0}));
    each(spec, "template.spec", pod_template);
}

fn stateful_set(spec: &mut Value) {
    replica_set(spec);
    let retention = json!({"whenDeleted": "Retain", "whenScaled": "Retain"});
    fill(spec, json!({"podManagementPolicy": "OrderedReady", "revisionHistoryLimit": 10}));
    fill(spec, json!({"persistentVolumeClaimRetentionPolicy": retention}));
    // One that names its strategy gets no partition unless it has `rollingUpdate`.
    if spec["updateStrategy"]["type"].is_null() || spec["updateStrategy"]["rollingUpdate"].is_object() {
        rolling(spec, "updateStrategy", json!({"partition": 0}));
    }
    each(spec, "volumeClaimTemplates", |template| {
        fill(
            template,
            json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "status": {"phase": "Pending"}}),
        );
        each(template, "spec", claim);
    });
}

fn rolling(spec: &mut Value, strategy: &str, parameters: Value) {
    fill(spec, json!({strategy: {"type": "RollingUpdate"}}));
    if spec[strategy]["type"] == "RollingUpdate" {
        fill(spec, json!({strategy: {"rollingUpdate": parameters}}));
    }
}

fn job(spec: &mut Value) {
    if spec["parallelism"].is_null() {
        fill(spec, json!({"completions": 1, "parallelism": 1}));
    }
    let retries = if spec["backoffLimitPerIndex"].is_null() { 6 } else { i32::MAX };
    let replaced = if spec["podFailurePolicy"].is_null() { "TerminatingOrFailed" } else { "Failed" };
    fill(spec, json!({"backoffLimit": retries, "podReplacementPolicy": replaced}));
    fill(spec, json!({"completionMode": "NonIndexed", "suspend": false, "manualSelector": false}));
    each(spec, "template.spec", pod_template);
}

fn cron_job(spec: &mut Value) {
    fill(spec, json!({"concurrencyPolicy": "Allow", "suspend": false}));
    fill(spec, json!({"successfulJobsHistoryLimit": 3, "failedJobsHistoryLimit": 1}));
    each(spec, "jobTemplate.spec.template.spec", pod_template);
}

fn pod(spec: &mut Value) {
    pod_template(spec);
    fill(spec, json!({"enableServiceLinks": true}));
    if spec["hostNetwork"] == true {
        each(spec, "containers,initContainers.ports", |port| {
            fill(port, json!({"hostPort": port["containerPort"]}))
        });
    }
    each(spec, "containers,initContainers.resources", |resources| {
        if let Some(limits) = resources.get("limits") {
            fill(resources, json!({"requests": limits}));
        }
    });
}

fn pod_template(spec: &mut Value) {
    fill(
        spec,
        json!({"dnsPolicy": "ClusterFirst", "restartPolicy": "Always", "schedulerName": "default-scheduler"}),
    );
    fill(spec, json!({"securityContext": {}, "terminationGracePeriodSeconds": 30}));
    // The field has an older name, which a server keeps equal.
    if let Some(account) = spec.get("serviceAccountName").or(spec.get("serviceAccount")).cloned() {
        (spec["serviceAccount"], spec["serviceAccountName"]) = (account.clone(), account);
    }
    each(spec, "containers,initContainers,ephemeralContainers", container);
    each(spec, "volumes", |volume| {
        if volume.as_object().is_some_and(|fields| fields.len() == 1) {
            fill(volume, json!({"emptyDir": {}}));
        }
        fill_each(volume, "secret,configMap,downwardAPI,projected", json!({"defaultMode": 0o644}));
        fill_each(volume, "hostPath", json!({"type": ""}));
        fill_each(volume, "projected.sources.serviceAccountToken", json!({"expirationSeconds": 3600}));
        each(volume, "downwardAPI.items", field_references);
        each(volume, "projected.sources.downwardAPI.items", field_references);
        each(volume, "ephemeral.volumeClaimTemplate.spec", claim);
    });
}

fn container(container: &mut Value) {
    let last_part =
        container["image"].as_str().and_then(|image| image.rsplit('/').next()).unwrap_or_default();
    let floats = match last_part.split('@').next().and_then(|name| name.split_once(':')) {
        Some((_, tag)) => tag == "latest",
        None => !last_part.is_empty() && !last_part.contains('@'),
    };
    fill(container, json!({"imagePullPolicy": if floats { "Always" } else { "IfNotPresent" }}));
    fill(
        container,
        json!({"terminationMessagePath": "/dev/termination-log", "terminationMessagePolicy": "File"}),
    );
    let http = json!({"path": "/", "scheme": "HTTP"});
    each(container, "livenessProbe,readinessProbe,startupProbe", |probe| {
        fill(
            probe,
            json!({"timeoutSeconds": 1, "periodSeconds": 10, "successThreshold": 1, "failureThreshold": 3}),
        );
        fill_each(probe, "httpGet", http.clone());
        fill_each(probe, "grpc", json!({"service": ""}));
    });
    fill_each(container, "lifecycle.postStart,preStop.httpGet", http);
    each(container, "env.valueFrom", field_references);
}

fn field_references(source: &mut Value) {
    fill_each(source, "fieldRef", json!({"apiVersion": "v1"}));
    fill_each(source, "resourceFieldRef", json!({"divisor": "0"}));
}

fn service(spec: &mut Value) {
    fill(spec, json!({"type": "ClusterIP", "sessionAffinity": "None"}));
    if spec["sessionAffinity"] == "ClientIP" {
        fill(spec, json!({"sessionAffinityConfig": {"clientIP": {"timeoutSeconds": 10_800}}}));
    } else if let Some(fields) = spec.as_object_mut() {
        fields.remove("sessionAffinityConfig");
    }
    each(spec, "ports", |port| {
        if port["targetPort"].is_null() || port["targetPort"] == 0 || port["targetPort"] == "" {
            port["targetPort"] = port["port"].clone();
        }
    });
    if spec["type"] != "ExternalName" {
        fill(spec, json!({"internalTrafficPolicy": "Cluster"}));
    }
    let has_external_addresses = spec["type"] == "ClusterIP" && !spec["externalIPs"].is_null();
    if spec["type"] == "NodePort" || spec["type"] == "LoadBalancer" || has_external_addresses {
        fill(spec, json!({"externalTrafficPolicy": "Cluster"}));
    }
    if spec["type"] == "LoadBalancer" {
        fill(spec, json!({"allocateLoadBalancerNodePorts": true}));
    }
}

fn claim(spec: &mut Value) {
    fill(spec, json!({"volumeMode": "Filesystem"}));
}

fn volume(spec: &mut Value) {
    fill(spec, json!({"volumeMode": "Filesystem", "persistentVolumeReclaimPolicy": "Retain"}));
    fill_each(spec, "hostPath", json!({"type": ""}));
}

fn storage_class(class: &mut Value) {
    fill(class, json!({"reclaimPolicy": "Delete", "volumeBindingMode": "Immediate"}));
}

fn network_policy(spec: &mut Value) {
    let types = if spec["egress"].is_null() { json!(["Ingress"]) } else { json!(["Ingress", "Egress"]) };
    fill(spec, json!({"policyTypes": types}));
    fill_each(spec, "ingress,egress.ports", json!({"protocol": "TCP"}));
}

fn autoscaler(spec: &mut Value) {
    let cpu = json!({"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 80}});
    fill(spec, json!({"minReplicas": 1, "metrics": [{"type": "Resource", "resource": cpu}]}));
    let policy = |kind, value| json!({"type": kind, "value": value, "periodSeconds": 15});
    let up = [policy("Pods", 4), policy("Percent", 100)];
    let behavior = json!({
        "scaleUp": {"stabilizationWindowSeconds": 0, "selectPolicy": "Max", "policies": up},
        "scaleDown": {"selectPolicy": "Max", "policies": [policy("Percent", 100)]},
    });
    fill_each(spec, "behavior", behavior);
}

fn binding(binding: &mut Value) {
    let name_the_group = |reference: &mut Value| {
        if reference["kind"] != "ServiceAccount" && reference["apiGroup"].as_str().is_none_or(str::is_empty) {
            reference["apiGroup"] = "rbac.authorization.k8s.io".into();
        }
    };
    each(binding, "roleRef,subjects", name_the_group);
}

fn webhook(webhook: &mut Value) {
    fill(webhook, json!({"failurePolicy": "Fail", "matchPolicy": "Equivalent", "timeoutSeconds": 10}));
    fill(webhook, json!({"namespaceSelector": {}, "objectSelector": {}}));
    fill_each(webhook, "rules", json!({"scope": "*"}));
    fill_each(webhook, "clientConfig.service", json!({"port": 443}));
}

fn mutating_webhook(mutating: &mut Value) {
    webhook(mutating);
    fill(mutating, json!({"reinvocationPolicy": "Never"}));
}

/// Adds what `value` lacks, at any depth.
fn fill(value: &mut Value, defaults: Value) {
    match (value, defaults) {
        (value @ Value::Null, defaults) => *value = defaults,
        (Value::Object(fields), Value::Object(defaults)) => {
            defaults
                .into_iter()
                .for_each(|(name, default)| fill(fields.entry(name).or_insert(Value::Null), default));
        }
        _ => {}
    }
}

fn fill_each(value: &mut Value, path: &str, defaults: Value) {
    each(value, path, |found| fill(found, defaults.clone()));
}

/// Visits the maps at a dotted path. A step may have several names, with commas, and goes to every item of a list.
fn each(value: &mut Value, path: &str, visit: impl Fn(&mut Value) + Copy) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| each(item, path, visit)),
        Value::Object(_) if path.is_empty() => visit(value),
        Value::Object(fields) => {
            let (names, rest) = path.split_once('.').unwrap_or((path, ""));
            for name in names.split(',') {
                if let Some(field) = fields.get_mut(name) {
                    each(field, rest, visit);
                }
            }
        }
        _ => {}
    }
}
