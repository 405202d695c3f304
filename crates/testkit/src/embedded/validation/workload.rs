//! The kinds that make Pods.

use serde_json::{Value, json};

use super::spelling::{self, DNS_LABEL};
use super::{changed_fields, pod, storage};
use crate::embedded::field::Field;
use crate::json::{items, meta};

pub(super) fn replica_set(spec: &Field<'_>) {
    spec.at("replicas").at_least(0);
    spec.at("minReadySeconds").at_least(0);
    if selector(spec) {
        pod::template(&spec.at("template"), &[]);
        check_restarts_always(spec);
    }
}

/// False if it cannot be read.
fn selector(spec: &Field<'_>) -> bool {
    let (selector, labels) = (spec.at("selector"), spec.at("template.metadata.labels"));
    selector.clone().required();
    let before = spec.causes_so_far();
    spelling::selector(&selector);
    if spec.causes_so_far() > before {
        selector.invalid("invalid label selector");
        return false;
    }
    if *selector.value == json!({}) {
        selector.invalid("empty selector is invalid");
    } else if !selector.is_set() || !spelling::selects(selector.value, labels.value) {
        labels.invalid("`selector` does not match template `labels`");
    }
    true
}

fn check_restarts_always(spec: &Field<'_>) {
    spec.at("template.spec.restartPolicy").one_of(&["Always"]);
    if let Some(deadline) = spec.at("template.spec.activeDeadlineSeconds").optional() {
        deadline.forbidden("is not supported for Pods that are restarted");
    }
}

pub(super) fn deployment(spec: &Field<'_>) {
    replica_set(spec);
    spec.at("revisionHistoryLimit").at_least(0);
    let (kind, rolling) = (spec.at("strategy.type"), spec.at("strategy.rollingUpdate"));
    match kind.text() {
        "RollingUpdate" => rolling_update(&rolling),
        "Recreate" if rolling.is_set() => {
            rolling.forbidden("may not be specified when strategy `type` is 'Recreate'")
        }
        _ => spec.at("strategy").holding(kind.value).one_of(&["Recreate", "RollingUpdate"]),
    }
    let deadline = spec.at("progressDeadlineSeconds");
    if deadline
        .value
        .as_i64()
        .is_some_and(|seconds| seconds <= spec.value["minReadySeconds"].as_i64().unwrap_or(0))
    {
        deadline.invalid("must be greater than minReadySeconds");
    }
}

fn rolling_update(rolling: &Field<'_>) {
    let unavailable = rolling.at("maxUnavailable");
    if (spelling::share(&unavailable), spelling::count_or_percent(&rolling.at("maxSurge")))
        == (Some(0), Some(0))
    {
        unavailable.invalid("may not be 0 when `maxSurge` is 0");
    }
}

pub(super) fn daemon_set(spec: &Field<'_>) {
    // Here a missing selector only fails to match.
    if spec.at("selector").is_set() {
        selector(spec);
    } else {
        spec.at("template.metadata.labels").invalid("`selector` does not match template `labels`");
    }
    pod::template(&spec.at("template"), &[]);
    check_restarts_always(spec);
}

pub(super) fn stateful_set(spec: &Field<'_>) {
    spec.at("replicas").at_least(0);
    DNS_LABEL.check(&spec.at("serviceName"));
    let policy = spec.at("podManagementPolicy");
    if !matches!(policy.text(), "OrderedReady" | "Parallel") {
        policy.invalid("must be 'OrderedReady' or 'Parallel'");
    }
    let rolling = spec.at("updateStrategy.rollingUpdate");
    if spec.value["updateStrategy"]["type"] == "OnDelete" && rolling.is_set() {
        rolling.invalid("only allowed for updateStrategy 'RollingUpdate'");
    }
    spec.at("volumeClaimTemplates").items().iter().for_each(|claim| storage::claim(&claim.at("spec")));
    if selector(spec) {
        let claims: Vec<&str> =
            items(&spec.value["volumeClaimTemplates"]).iter().map(|it| meta(it, "name")).collect();
        // Its controller sets these in each Pod, whatever the template says.
        let mut template = spec.value["template"].clone();
        if let Some(pod) = template.get_mut("spec").and_then(Value::as_object_mut) {
            pod.retain(|field, _| field != "hostname" && field != "subdomain");
            let volumes = pod.get_mut("volumes").and_then(Value::as_array_mut);
            volumes
                .into_iter()
                .for_each(|all| all.retain(|it| claims.iter().all(|claim| it["name"] != *claim)));
        }
        pod::template(&spec.at("template").holding(&template), &claims);
    }
    check_restarts_always(spec);
}

pub(super) fn stateful_set_change(spec: &Field<'_>, old: &Value) {
    let mutable = [
        "replicas",
        "ordinals",
        "template",
        "updateStrategy",
        "revisionHistoryLimit",
        "persistentVolumeClaimRetentionPolicy",
        "minReadySeconds",
    ];
    let changed = changed_fields(spec.value, old, &mutable);
    if !changed.is_empty() {
        spec.forbidden(format_args!(
            "updates to statefulset spec for fields other than '{}' are forbidden; this one changes {}",
            mutable.join("', '"),
            changed.join(", ")
        ));
    }
}

pub(super) fn job(spec: &Field<'_>) {
    job_template(spec);
    let (selector, labels) = (spec.at("selector"), spec.at("template.metadata.labels"));
    if !selector.is_set() {
        selector.missing("");
    }
    if !selector.is_set() || !spelling::selects(selector.value, labels.value) {
        labels.invalid("`selector` does not match template `labels`");
    }
}

fn job_template(spec: &Field<'_>) {
    for count in
        ["parallelism", "completions", "activeDeadlineSeconds", "backoffLimit", "ttlSecondsAfterFinished"]
    {
        spec.at(count).at_least(0);
    }
    pod::template(&spec.at("template"), &[]);
    if spec.value["completionMode"] == "Indexed" {
        spec.at("completions").required();
    }
    let restart = spec.at("template.spec.restartPolicy");
    if restart.value == "Always" {
        restart.missing(r#"valid values: "OnFailure", "Never""#);
    }
}

pub(super) fn job_change(spec: &Field<'_>, old: &Value) {
    spec.immutable(&old["spec"], &["selector", "completionMode"]);
    if spec.value["completionMode"] != "Indexed" {
        spec.immutable(&old["spec"], &["completions"]);
    }
    let (new, former) = (&spec.value["template"], &old["spec"]["template"]);
    // Until a suspended Job has started, where its Pods will run may be changed, and their metadata.
    let changed = if old["spec"]["suspend"] == true && old["status"]["startTime"].is_null() {
        changed_fields(
            &new["spec"],
            &former["spec"],
            &["nodeSelector", "affinity", "tolerations", "schedulingGates"],
        )
    } else {
        changed_fields(new, former, &[])
    };
    if !changed.is_empty() {
        spec.at("template").invalid("field is immutable");
    }
}

pub(super) fn cron_job(spec: &Field<'_>) {
    if let Some(schedule) = spec.at("schedule").required() {
        let fields = schedule.text().split_whitespace().count();
        if schedule.text().contains("TZ") {
            schedule.invalid("cannot use TZ or CRON_TZ in schedule, use timeZone field instead");
        } else if !schedule.text().starts_with('@') && fields != 5 {
            schedule.invalid(format_args!("expected exactly 5 fields, found {fields}"));
        }
    }
    spec.at("concurrencyPolicy").one_of(&["Allow", "Forbid", "Replace"]);
    job_template(&spec.at("jobTemplate.spec"));
}
