//! The statuses that a kubelet and the workload controllers would write, since a test's server has none of them.

use std::fmt::Debug;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use kube::api::{Patch, PatchParams};
use kube::{Api, Resource};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::Error;
use crate::error::Result;

/// Far more than a controller that comes to rest can cause.
const ATTEMPTS: usize = 50;

/// Gives a Deployment, StatefulSet, DaemonSet, Job or Pod the status that it has when all went well, and returns it.
///
/// A Deployment or StatefulSet has rolled out its present generation, and all its replicas are available. So has a
/// DaemonSet, on one node. A Job is `Complete`. A Pod is `Running` and `Ready`, and a PersistentVolumeClaim
/// is `Bound`. It works on both servers, and any other kind is [`Error::Invalid`].
///
/// ```
/// # use k8s_openapi::api::apps::v1::Deployment;
/// # async fn test(client: kube::Client) -> Result<(), kube_informer_testkit::Error> {
/// let deployments: kube::Api<Deployment> = kube::Api::default_namespaced(client);
/// kube_informer_testkit::mark_ready(&deployments, "web").await?;
/// # Ok(()) }
/// ```
pub async fn mark_ready<K>(api: &Api<K>, name: &str) -> Result<K>
where
    K: Resource + Clone + Debug + Serialize + DeserializeOwned,
{
    mark(api, name, true).await
}

/// Gives a Deployment, StatefulSet, DaemonSet, Job or Pod the status that it has when it failed, and returns it.
///
/// A Deployment has exceeded its progress deadline, and like a StatefulSet has no ready replica. A Job has exceeded its
/// backoff limit. A Pod is `Failed`, and its containers have exited with code 1. A Job that has finished cannot
/// finish in the other way, and a failed Pod cannot become ready: both are [`Error::Invalid`].
pub async fn mark_failed<K>(api: &Api<K>, name: &str) -> Result<K>
where
    K: Resource + Clone + Debug + Serialize + DeserializeOwned,
{
    mark(api, name, false).await
}

async fn mark<K>(api: &Api<K>, name: &str, well: bool) -> Result<K>
where
    K: Resource + Clone + Debug + Serialize + DeserializeOwned,
{
    let params = PatchParams { field_manager: Some("testkit".into()), ..PatchParams::default() };
    let mut attempts = 1..ATTEMPTS;
    loop {
        let object = serde_json::to_value(api.get(name).await?)
            .map_err(|cause| Error::Invalid(format!("the object is not JSON: {cause}")))?;
        let status =
            Marking { object: &object, well, now: format!("{:.0}", jiff::Timestamp::now()) }.status()?;
        let patch =
            json!({"metadata": {"resourceVersion": object["metadata"]["resourceVersion"]}, "status": status});
        match api.patch_status(name, &params, &Patch::Merge(patch)).await {
            Err(kube::Error::Api(status)) if status.code == 409 && attempts.next().is_some() => {}
            answer => return Ok(answer?),
        }
    }
}

/// The merge patch with which [`mark_ready`] would change an object's status. None if it cannot be marked.
pub(crate) fn ready_status(object: &Value) -> Option<Value> {
    Marking { object, well: true, now: format!("{:.0}", jiff::Timestamp::now()) }.status().ok()
}

struct Marking<'a> {
    object: &'a Value,
    well: bool,
    now: String,
}

impl Marking<'_> {
    /// A merge patch of the status. Times that are there stay, so that to mark an object twice changes nothing.
    fn status(&self) -> Result<Value> {
        let (object, well) = (self.object, self.well);
        let [api_version, kind] =
            ["apiVersion", "kind"].map(|field| object[field].as_str().unwrap_or_default());
        let ended = |how| {
            Err(Error::Invalid(format!("the {kind} {} has {how}, for good", object["metadata"]["name"])))
        };
        match (api_version, kind) {
            ("apps/v1", "Deployment") => Ok(self.deployment()),
            ("apps/v1", "StatefulSet") => Ok(self.stateful_set()),
            ("apps/v1", "DaemonSet") => Ok(self.daemon_set()),
            ("v1", "PersistentVolumeClaim") if well => Ok(json!({
                "phase": "Bound", "accessModes": object["spec"]["accessModes"], "capacity": object["spec"]["resources"]["requests"],
            })),
            ("batch/v1", "Job") if well && self.old_condition("Failed", true).is_some() => ended("failed"),
            ("batch/v1", "Job") if !well && self.old_condition("Complete", true).is_some() => {
                ended("completed")
            }
            ("batch/v1", "Job") => Ok(self.job()),
            ("v1", "Pod") if well && object["status"]["phase"] == "Failed" => ended("failed"),
            ("v1", "Pod") if object["status"]["phase"] == "Succeeded" => ended("succeeded"),
            ("v1", "Pod") => Ok(self.pod()),
            _ => Err(Error::Invalid(format!(
                "only a Deployment, StatefulSet, DaemonSet, Job or Pod can be marked ready or failed, not a {kind} of {api_version}"
            ))),
        }
    }

    fn replicas(&self) -> Value {
        let wanted = self.object["spec"]["replicas"].as_i64().unwrap_or(1);
        let ready = if self.well { wanted } else { 0 };
        json!({
            "observedGeneration": self.object["metadata"]["generation"], "replicas": wanted,
            "updatedReplicas": count(wanted), "readyReplicas": count(ready), "availableReplicas": count(ready),
        })
    }

    fn deployment(&self) -> Value {
        let mut status = self.replicas();
        let [available, progressing] = if self.well {
            ["MinimumReplicasAvailable", "NewReplicaSetAvailable"]
        } else {
            ["MinimumReplicasUnavailable", "ProgressDeadlineExceeded"]
        };
        status["unavailableReplicas"] =
            if self.well { Value::Null } else { status["updatedReplicas"].clone() };
        status["conditions"] =
            self.conditions(&[("Available", self.well, available), ("Progressing", self.well, progressing)]);
        status
    }

    fn stateful_set(&self) -> Value {
        let mut status = self.replicas();
        let name = self.object["metadata"]["name"].as_str().unwrap_or_default();
        // As in a cluster, only the template makes a revision.
        let template = BuildHasherDefault::<DefaultHasher>::new().hash_one(&self.object["spec"]["template"]);
        let revision = format!("{name}-{:08x}", template as u32);
        status["availableReplicas"] = status["readyReplicas"].as_i64().unwrap_or(0).into();
        status["currentReplicas"] = status["updatedReplicas"].clone();
        (status["currentRevision"], status["updateRevision"]) = (revision.clone().into(), revision.into());
        status
    }

    fn daemon_set(&self) -> Value {
        let ready = i64::from(self.well);
        json!({
            "observedGeneration": self.object["metadata"]["generation"], "desiredNumberScheduled": 1,
            "currentNumberScheduled": 1, "updatedNumberScheduled": 1, "numberMisscheduled": 0, "numberReady": ready,
            "numberAvailable": count(ready), "numberUnavailable": count(1 - ready),
        })
    }

    fn job(&self) -> Value {
        let (spec, old) = (&self.object["spec"], &self.object["status"]);
        let mut status =
            json!({"startTime": self.since(&old["startTime"]), "active": null, "ready": 0, "terminating": 0});
        // A real server demands the condition that announces the end together with the one that states it.
        let (conditions, reason) = if self.well {
            let completions = spec["completions"].as_i64().unwrap_or(1);
            status["succeeded"] = count(completions);
            status["completionTime"] = self.since(&old["completionTime"]);
            if spec["completionMode"] == "Indexed" && completions > 0 {
                let last = completions - 1;
                status["completedIndexes"] = if last == 0 { "0".into() } else { format!("0-{last}").into() };
            }
            (["SuccessCriteriaMet", "Complete"], "CompletionsReached")
        } else {
            status["failed"] =
                spec["backoffLimit"].as_i64().unwrap_or(6).saturating_add(1).min(i32::MAX.into()).into();
            (["FailureTarget", "Failed"], "BackoffLimitExceeded")
        };
        status["conditions"] = self.conditions(&conditions.map(|kind| (kind, true, reason)));
        status
    }

    fn pod(&self) -> Value {
        let (well, started) = (self.well, self.since(&self.object["status"]["startTime"]));
        let exited = |code: u8, reason| json!({"terminated": {"exitCode": code, "reason": reason, "startedAt": started, "finishedAt": started}});
        let statuses = |list: &str| -> Value {
            let status = |container: &Value| {
                let keeps_running = list == "containers" || container["restartPolicy"] == "Always";
                let state = match (keeps_running, well) {
                    (false, _) => exited(0, "Completed"),
                    (true, true) => json!({"running": {"startedAt": started}}),
                    (true, false) => exited(1, "Error"),
                };
                json!({
                    "name": container["name"], "image": container["image"].as_str().unwrap_or_default(), "imageID": "",
                    "ready": well || !keeps_running, "started": well && keeps_running, "restartCount": 0, "state": state,
                })
            };
            self.object["spec"][list].as_array().map_or(Value::Null, |list| list.iter().map(status).collect())
        };
        let reason = if well { "" } else { "PodFailed" };
        let conditions = [
            ("PodScheduled", true, ""),
            ("Initialized", true, ""),
            ("ContainersReady", well, reason),
            ("Ready", well, reason),
        ];
        json!({
            "phase": if well { "Running" } else { "Failed" }, "startTime": started, "conditions": self.conditions(&conditions),
            "containerStatuses": statuses("containers"), "initContainerStatuses": statuses("initContainers"),
        })
    }

    /// These conditions, after those of other types that the object has.
    fn conditions(&self, wanted: &[(&str, bool, &str)]) -> Value {
        let others = self.old_conditions().filter(|old| wanted.iter().all(|(kind, ..)| old["type"] != *kind));
        let condition = |&(kind, holds, reason): &(&str, bool, &str)| {
            let since = self.since(
                self.old_condition(kind, holds).map_or(&Value::Null, |old| &old["lastTransitionTime"]),
            );
            let mut condition = json!({"type": kind, "status": truth(holds), "lastTransitionTime": since});
            if !reason.is_empty() {
                condition["reason"] = reason.into();
            }
            condition
        };
        others.cloned().chain(wanted.iter().map(condition)).collect()
    }

    fn old_conditions(&self) -> impl Iterator<Item = &Value> {
        self.object["status"]["conditions"].as_array().into_iter().flatten()
    }

    fn old_condition(&self, kind: &str, holds: bool) -> Option<&Value> {
        self.old_conditions().find(|old| old["type"] == kind && old["status"] == truth(holds))
    }

    fn since(&self, old: &Value) -> Value {
        old.as_str().unwrap_or(&self.now).into()
    }
}

fn truth(holds: bool) -> &'static str {
    if holds { "True" } else { "False" }
}

/// A count of zero is left out, as a real server leaves it out.
fn count(number: i64) -> Value {
    if number == 0 { Value::Null } else { number.into() }
}
