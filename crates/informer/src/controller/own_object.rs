//! The writes to a reconcile's own object that every operator needs: its finalizer and its conditions.

use std::sync::Arc;

use http::Request;
use http::header::CONTENT_TYPE;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::Resource;
use kube_informer_model::name::is_label_key;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::context::{Action, Context};
use crate::health::{Error, ErrorKind};

/// What a [finalizer](Context::finalizer) asks for, with the object.
#[derive(Debug)]
pub enum Phase<K> {
    /// The object lives, and has the finalizer.
    Apply(Arc<K>),
    /// The object is being deleted, and waits for you.
    Cleanup(Arc<K>),
}

impl<K: Resource> Context<K> {
    /// Keeps the object from being deleted until `reconcile` has cleaned up after it.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { maps, api, .. }| {
    /// let (note, mut steps) = mpsc::unbounded_channel();
    /// tokio::spawn(Controller::new(&maps).run(async move |_, ctx| ctx.finalizer("example.com/dns", async |phase| {
    ///     note.send(match phase { Phase::Apply(_) => "publish", Phase::Cleanup(_) => "withdraw" })?;
    ///     Ok(Action::done())
    /// }).await));
    /// assert_eq!(steps.recv().await, Some("publish"));
    /// api.delete("settings", &Default::default()).await?;
    /// assert_eq!(steps.recv().await, Some("withdraw"));
    /// # Ok(()) }) }
    /// ```
    ///
    /// An object that lacks the finalizer only gets it, which wakes the key again. So nothing is applied that would not
    /// be cleaned up. The finalizer is removed when the cleanup gives [`Action::done`]; with an error or a requeue it
    /// stays. A cleanup may run more than once, and also for an object that was never applied.
    ///
    /// It needs the right to `patch` the object. One that leaves the informer's selectors keeps its finalizer.
    ///
    /// # Errors
    /// Those of `reconcile`, and of the patch.
    pub async fn finalizer<E, R>(
        &self,
        name: &str,
        reconcile: impl FnOnce(Phase<K>) -> R,
    ) -> Result<Action, E>
    where
        R: Future<Output = Result<Action, E>>,
        E: From<kube::Error>,
    {
        let Some(object) = self.object() else { return Ok(Action::done()) };
        let meta = object.meta();
        let (finalizers, uid) = (meta.finalizers.clone().unwrap_or_default(), meta.uid.clone());
        let steps = match (finalizers.iter().position(|held| held == name), meta.deletion_timestamp.is_some())
        {
            (Some(_), false) => return reconcile(Phase::Apply(object)).await,
            (None, true) => return Ok(Action::done()),
            (None, false) => {
                let (old, new) = (json!(meta.finalizers), [&finalizers[..], &[name.to_owned()]].concat());
                [step("test", "finalizers", old), step("add", "finalizers", json!(new))]
            }
            (Some(position), true) => {
                let action = reconcile(Phase::Cleanup(object)).await?;
                if action != Action::done() {
                    return Ok(action);
                }
                let path = format!("finalizers/{position}");
                [
                    step("test", &path, json!(name)),
                    json!({ "op": "remove", "path": format!("/metadata/{path}") }),
                ]
            }
        };
        let [test, change] = steps;
        match self
            .patch("", "application/json-patch+json", json!([step("test", "uid", json!(uid)), test, change]))
            .await
        {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(Action::done()),
            Err(kube::Error::Api(mut status)) if status.code == 422 && !status.message.contains(name) => {
                status.message = format!(
                    "cannot change the finalizer {name:?}, perhaps because another changed first: {}",
                    status.message
                );
                Err(kube::Error::Api(status).into())
            }
            patched => Ok(patched.map(|_| Action::done())?),
        }
    }

    /// Sets one of the object's `status.conditions`, and says whether that changed it. If not, or if the object is
    /// gone, nothing is written.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { in_reconcile(async |ctx, _| {
    /// assert!(ctx.set_condition("Ready", false, "SecretMissing", "there is no Secret named tls").await?);
    /// assert!(!ctx.set_condition("Ready", false, "SecretMissing", "there is no Secret named tls").await?);
    /// # Ok(()) }) }
    /// ```
    ///
    /// A `status` of `None` is `Unknown`. `observedGeneration` is that of [`object`](Self::object), and
    /// `lastTransitionTime` moves only when the status does. Other conditions are kept as `K` has them, so give its
    /// status a field `conditions: Vec<Condition>`. It needs the right to `patch` the `status` subresource.
    ///
    /// # Errors
    /// A conflict, if someone else has written the object since it was read. Also if the condition is not kept,
    /// or its type or reason is not one word.
    pub async fn set_condition(
        &self,
        type_: &str,
        status: impl Into<Option<bool>>,
        reason: &str,
        message: &str,
    ) -> Result<bool, kube::Error>
    where
        K: Serialize + DeserializeOwned,
    {
        check_condition(type_, reason).map_err(invalid)?;
        let Some(object) = self.object() else { return Ok(false) };
        let latest = self.turn.journal.latest(&*self.turn.services.primary, &self.turn.key);
        let latest =
            latest.map_or_else(|| serde_json::to_value(&*object), Ok).map_err(kube::Error::SerdeError)?;
        let status = status.into().map_or("Unknown", |holds| if holds { "True" } else { "False" });
        let mut wanted = json!({ "type": type_, "status": status, "reason": reason, "message": message });
        if let Some(generation) = object.meta().generation {
            wanted["observedGeneration"] = generation.into();
        }
        let Some(conditions) = with_condition::<K>(&latest, wanted.clone()) else { return Ok(false) };
        let version = &latest["metadata"]["resourceVersion"];
        let patch =
            json!({ "metadata": { "resourceVersion": version }, "status": { "conditions": conditions } });
        let answer =
            self.patch("/status", "application/merge-patch+json", patch).await.map_err(|mut error| {
                if let kube::Error::Api(status) = &mut error
                    && status.code == 404
                {
                    status.message += ": it is gone, or its type has no status subresource";
                }
                error
            })?;
        let kept = serde_json::from_str::<K>(&answer)
            .and_then(serde_json::to_value)
            .map_err(kube::Error::SerdeError)?;
        if with_condition::<K>(&kept, wanted).is_some() {
            let text = format!(
                "the condition {type_} is not kept: both the CRD and the Rust type need status.conditions"
            );
            return Err(invalid(text));
        }
        Ok(true)
    }

    async fn patch(
        &self,
        subresource: &str,
        content_type: &str,
        patch: Value,
    ) -> Result<String, kube::Error> {
        let (key, server) = (&self.turn.key, self.turn.services.primary.server());
        let path = (server.collection)(key.namespace()).path_of(key.name()) + subresource;
        let request =
            Request::patch(path).header(CONTENT_TYPE, content_type).body(patch.to_string().into_bytes());
        self.client().request_text(request.map_err(kube::Error::HttpError)?).await
    }
}

fn invalid(text: String) -> kube::Error {
    kube::Error::Service(Error::new(ErrorKind::Invalid, text).into())
}

/// Kubernetes' rules for a condition, which a derived CRD does not enforce.
fn check_condition(type_: &str, reason: &str) -> Result<(), String> {
    let is_reason = reason.starts_with(|first: char| first.is_ascii_alphabetic())
        && reason.chars().all(|character| character.is_ascii_alphanumeric() || "_,:".contains(character))
        && !reason.ends_with([',', ':']);
    match (is_label_key(type_), is_reason) {
        (false, _) => Err(format!("a condition's type is a name like Ready, and not {type_:?}")),
        (_, false) => Err(format!("a condition's reason is one word like SecretMissing, and not {reason:?}")),
        _ => Ok(()),
    }
}

fn step(operation: &str, field: &str, value: Value) -> Value {
    json!({ "op": operation, "path": format!("/metadata/{field}"), "value": value })
}

/// The object's conditions with this one, or `None` if it has that already.
fn with_condition<K: Serialize + DeserializeOwned>(object: &Value, mut wanted: Value) -> Option<Vec<Value>> {
    let mut conditions = object["status"]["conditions"].as_array().cloned().unwrap_or_default();
    let position = conditions.iter().position(|condition| condition["type"] == wanted["type"]);
    let old = position.map_or(&Value::Null, |position| &conditions[position]);
    // Built-in types leave out an empty text.
    let is_same = |field: &str| old[field] == wanted[field] || (old[field].is_null() && wanted[field] == "");
    if ["status", "reason", "message"].into_iter().all(is_same)
        && (is_same("observedGeneration") || !keeps_generation::<K>(object, old))
    {
        return None;
    }
    let since = Some(&old["lastTransitionTime"]).filter(|since| is_same("status") && since.is_string());
    wanted["lastTransitionTime"] = since.cloned().unwrap_or_else(|| json!(Time(Timestamp::now())));
    match position {
        Some(position) => conditions[position] = wanted,
        None => conditions.push(wanted),
    }
    Some(conditions)
}

/// Most built-in conditions have no `observedGeneration`, and would be written for ever.
fn keeps_generation<K: Serialize + DeserializeOwned>(object: &Value, condition: &Value) -> bool {
    let (mut object, mut condition) = (object.clone(), condition.clone());
    condition["observedGeneration"] = 1.into();
    object["status"]["conditions"] = json!([condition]);
    let kept = serde_json::from_value::<K>(object).and_then(serde_json::to_value);
    kept.is_ok_and(|kept| kept["status"]["conditions"][0]["observedGeneration"] == 1)
}

#[test]
fn a_missing_generation_is_added_only_where_the_type_has_one() {
    use k8s_openapi::api::{apps::v1::Deployment, core::v1::Service};
    let mut condition = json!({ "type": "A", "status": "True", "reason": "R", "message": "" });
    condition["lastTransitionTime"] = "2020-01-01T00:00:00Z".into();
    let object = json!({ "status": { "conditions": [condition] } });
    condition["observedGeneration"] = 3.into();
    assert_eq!(with_condition::<Deployment>(&object, condition.clone()), None);
    assert_eq!(with_condition::<Service>(&object, condition.clone()), Some(vec![condition]));
}

#[test]
fn a_type_and_a_reason_are_single_words() {
    assert_eq!(check_condition("example.com/Ready", "No_Secret:2"), Ok(()));
    for (type_, reason) in
        [("not a type", "Fine"), ("", "Fine"), ("Ready", ""), ("Ready", "two words"), ("Ready", "4")]
    {
        assert!(check_condition(type_, reason).is_err(), "{type_} {reason}");
    }
}
