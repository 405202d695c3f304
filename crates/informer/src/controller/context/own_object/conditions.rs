//! Sets one of an object's `status.conditions`, and touches nothing else.
//!
//! The cache can tell that nothing has to be written. It is also the ground for the patch, unless its type or a
//! transform may leave the condition out. Then the object is read first, which spares a patch that must fail.

use std::sync::atomic::Ordering;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::Resource;
use kube_informer_model::name::is_label_key;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Edited, add, invalid, status_code, test};
use crate::controller::context::Context;
use crate::controller::context::text::{CUT_MARK, cut};
use crate::lazy::Lazy;

const CONDITIONS: &str = "/status/conditions";
/// Kubernetes' limits, in bytes.
const LONGEST_MESSAGE: usize = 32_768;
const LONGEST_REASON: usize = 1024;

impl<K: Resource + Serialize + DeserializeOwned> Context<K> {
    /// Sets one of the object's `status.conditions`, and says whether that changed it. If not, or if the object is
    /// gone, nothing is written.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { in_reconcile(async |ctx, _| {
    /// let has_changed = ctx.set_condition("Ready", false, "SecretMissing", "there is no Secret named tls").await?;
    /// # assert!(has_changed);
    /// # assert!(!ctx.set_condition("Ready", false, "SecretMissing", "there is no Secret named tls").await?);
    /// # Ok(()) }) }
    /// ```
    ///
    /// A `status` of `None` is `Unknown`. `lastTransitionTime` moves only when the status does. `observedGeneration` is
    /// that of [`object`](Self::object), and a condition that speaks of a later generation is left alone. A message
    /// is cut to 32,768 bytes, or to a lower `maxLength` in the CRD.
    ///
    /// It changes nothing else on the server: no other condition, and no further field of this one. That holds
    /// whatever `K` has of them, and whoever else writes to the object meanwhile. If `K` lacks the conditions, each call
    /// costs a read. It needs the right to `patch` the `status` subresource.
    ///
    /// An edit of another field is no conflict. If the list of conditions has changed meanwhile, it reads the object and tries
    /// again. If the CRD requires another field of the status, write that first.
    ///
    /// # Errors
    /// When the server refuses or drops the condition, or its type or reason is not one word.
    pub async fn set_condition(
        &self,
        type_: &str,
        status: impl Into<Option<bool>>,
        reason: &str,
        message: &str,
    ) -> Result<bool, kube::Error> {
        let wanted = Condition::new(type_, status.into(), reason, message)?;
        let Some(object) = &self.object else { return Ok(false) };
        let cached = serde_json::to_vec(&**object).map_err(kube::Error::SerdeError)?;
        self.write_condition::<K>(&cached, wanted).await
    }
}

impl<K: Resource + Serialize + DeserializeOwned> Context<Lazy<K>> {
    /// The same for a lazy object, which it decodes.
    ///
    /// # Errors
    /// As for any other object.
    pub async fn set_condition(
        &self,
        type_: &str,
        status: impl Into<Option<bool>>,
        reason: &str,
        message: &str,
    ) -> Result<bool, kube::Error> {
        let wanted = Condition::new(type_, status.into(), reason, message)?;
        let Some(object) = &self.object else { return Ok(false) };
        let decoded = object.decode().map_err(|error| kube::Error::Service(error.into()))?;
        let cached = serde_json::to_vec(&decoded).map_err(kube::Error::SerdeError)?;
        self.write_condition::<K>(&cached, wanted).await
    }
}

impl<K: Resource> Context<K> {
    /// `cached` is the object as the type `T` has it, in JSON.
    async fn write_condition<T: Serialize + DeserializeOwned>(
        &self,
        cached: &[u8],
        mut wanted: Condition,
    ) -> Result<bool, kube::Error> {
        let _alone = self.call.setting_condition.lock().await;
        let services = &self.call.services;
        wanted.generation = self.object.as_ref().and_then(|object| object.meta().generation);
        wanted.compares_generation = !services.drops_observed_generation.load(Ordering::Relaxed);
        let known = match self.last_answer() {
            Some(whole) => Some(whole),
            None if serde_json::from_slice(cached)
                .is_ok_and(|it: OnlyConditions| wanted.is_among(&it.status.conditions)) =>
            {
                return Ok(false);
            }
            None => {
                let cached: Option<Value> = serde_json::from_slice(cached).ok();
                // It takes a copy of the object to find out, so a type that has fitted once is trusted. The patch's
                // tests see to the rest.
                let fits = |cached: &Value| {
                    services.has_conditions.load(Ordering::Relaxed) || wanted.fits::<T>(cached)
                };
                let known = cached.filter(|cached| !services.primary.has_transform() && fits(cached));
                services.has_conditions.store(known.is_some(), Ordering::Relaxed);
                known
            }
        };

        let mut edited = self.edit("/status", known, |object| wanted.steps(object)).await;
        if let Some(limit) = edited.as_ref().err().and_then(limit_on_message) {
            wanted.message = cut(&wanted.message, limit);
            edited = self.edit("/status", None, |object| wanted.steps(object)).await;
        }
        let Edited::Patched { before, after } = edited.map_err(explain_404)? else { return Ok(false) };

        let Some((_, kept)) = wanted.find(&after).filter(|(_, kept)| wanted.says_the_same(kept)) else {
            return Err(invalid(format!(
                "the server drops the condition {}: a CRD and its Rust type need status.conditions, \
                 with a type, a status, a reason and a message",
                wanted.type_
            )));
        };
        services.drops_observed_generation.store(kept["observedGeneration"].is_null(), Ordering::Relaxed);
        Ok(wanted.find(&before).is_none_or(|(_, old)| old != kept))
    }
}

/// Passes over the rest of an object, which may be large.
#[derive(Deserialize)]
struct OnlyConditions {
    status: Conditions,
}

#[derive(Deserialize)]
struct Conditions {
    conditions: Vec<Value>,
}

struct Condition {
    type_: String,
    status: &'static str,
    reason: String,
    message: String,
    generation: Option<i64>,
    /// False once the server has dropped an `observedGeneration`, as most built-in kinds do. It would be written for ever.
    compares_generation: bool,
    now: Time,
}

impl Condition {
    /// Holds it to Kubernetes' rules, which a derived CRD does not enforce.
    fn new(type_: &str, status: Option<bool>, reason: &str, message: &str) -> Result<Self, kube::Error> {
        if !is_label_key(type_) {
            return Err(invalid(format!("a condition's type is a name like Ready, and not {type_:?}")));
        }
        let is_word = reason.starts_with(|first: char| first.is_ascii_alphabetic())
            && reason.chars().all(|character| character.is_ascii_alphanumeric() || "_,:".contains(character))
            && !reason.ends_with([',', ':']);
        if !is_word || reason.len() > LONGEST_REASON {
            let reason = cut(reason, 100);
            return Err(invalid(format!(
                "a condition's reason is one word like SecretMissing, of up to {LONGEST_REASON} bytes, and not {reason:?}"
            )));
        }
        Ok(Self {
            type_: type_.to_owned(),
            status: status.map_or("Unknown", |holds| if holds { "True" } else { "False" }),
            reason: reason.to_owned(),
            message: cut(message, LONGEST_MESSAGE),
            generation: None,
            compares_generation: true,
            now: Time(Timestamp::now()),
        })
    }

    fn to_json(&self) -> Value {
        let mut condition = json!({
            "type": self.type_,
            "status": self.status,
            "reason": self.reason,
            "message": self.message,
            "lastTransitionTime": self.now,
        });
        if let Some(generation) = self.generation {
            condition["observedGeneration"] = generation.into();
        }
        condition
    }

    /// The object's condition of this type, with its position.
    fn find<'a>(&self, object: &'a Value) -> Option<(usize, &'a Value)> {
        conditions(object).iter().enumerate().find(|(_, condition)| condition["type"] == self.type_)
    }

    fn says_the_same(&self, stored: &Value) -> bool {
        // Built-in kinds leave out an empty text.
        let message = stored["message"].as_str().unwrap_or_default();
        let was_cut = message
            .strip_suffix(CUT_MARK)
            .is_some_and(|start| self.message.len() > message.len() && self.message.starts_with(start));
        stored["status"] == self.status
            && stored["reason"] == self.reason
            && (message == self.message || was_cut)
    }

    fn is_in(&self, object: &Value) -> bool {
        self.is_among(conditions(object))
    }

    fn is_among(&self, conditions: &[Value]) -> bool {
        conditions.iter().find(|condition| condition["type"] == self.type_).is_some_and(|stored| {
            let is_up_to_date = !self.compares_generation
                || self.generation.is_none_or(|generation| stored["observedGeneration"] == generation);
            self.says_the_same(stored) && is_up_to_date
        })
    }

    /// Whether an object of the type `T` would show this condition, if it had it.
    fn fits<T: Serialize + DeserializeOwned>(&self, object: &Value) -> bool {
        let mut object = object.clone();
        let Some(fields) = object.as_object_mut() else { return false };
        match fields.entry("status").or_insert(Value::Null) {
            status @ (Value::Null | Value::Object(_)) => status["conditions"] = json!([self.to_json()]),
            _ => return false,
        }
        serde_json::from_value::<T>(object).and_then(serde_json::to_value).is_ok_and(|kept| self.is_in(&kept))
    }

    fn steps(&self, object: &Value) -> Vec<Value> {
        match self.find(object) {
            _ if self.is_in(object) => Vec::new(),
            Some((_, stored)) if self.is_overtaken_by(stored, object) => Vec::new(),
            Some((position, stored)) => self.steps_to_change(position, stored),
            None => self.steps_to_append(object),
        }
    }

    /// An `observedGeneration` beyond the object's own generation is from before a restore, and counts for nothing.
    fn is_overtaken_by(&self, stored: &Value, object: &Value) -> bool {
        let observed = stored["observedGeneration"].as_i64();
        self.generation.is_some()
            && self.generation < observed
            && observed <= object["metadata"]["generation"].as_i64()
    }

    fn steps_to_change(&self, position: usize, stored: &Value) -> Vec<Value> {
        let path = |field: &str| format!("{CONDITIONS}/{position}/{field}");
        let mut fields = vec!["status", "reason", "message"];
        if self.generation.is_some() {
            fields.push("observedGeneration");
        }
        if stored["status"] != self.status || stored["lastTransitionTime"].is_null() {
            fields.push("lastTransitionTime");
        }
        let wanted = self.to_json();
        let tests = ["type", "status", "observedGeneration"].map(|field| test(&path(field), &stored[field]));
        tests.into_iter().chain(fields.into_iter().map(|field| add(&path(field), &wanted[field]))).collect()
    }

    fn steps_to_append(&self, object: &Value) -> Vec<Value> {
        let (status, others) = (&object["status"], conditions(object));
        if status.is_null() {
            return vec![test("/status", status), add("/status", &json!({ "conditions": [self.to_json()] }))];
        }
        if others.is_empty() {
            return vec![test(CONDITIONS, &status["conditions"]), add(CONDITIONS, &json!([self.to_json()]))];
        }
        // The list must have these types and no more, or ours might be there already. JSON Patch cannot test a length,
        // so a marker is appended, and must turn up in the next position.
        let types = others.iter().enumerate();
        let mut steps: Vec<Value> =
            types.map(|(at, other)| test(&format!("{CONDITIONS}/{at}/type"), &other["type"])).collect();
        let (next, marker) = (format!("{CONDITIONS}/{}", others.len()), json!("end"));
        steps.extend([
            add(&format!("{CONDITIONS}/-"), &marker),
            test(&next, &marker),
            json!({ "op": "replace", "path": next, "value": self.to_json() }),
        ]);
        steps
    }
}

fn conditions(object: &Value) -> &[Value] {
    object["status"]["conditions"].as_array().map_or(&[], Vec::as_slice)
}

/// The limit that a refusal names for a condition's message, as in `may not be more than 256 bytes`.
fn limit_on_message(error: &kube::Error) -> Option<usize> {
    let kube::Error::Api(status) = error else { return None };
    let cause = status.details.as_ref()?.causes.iter().find(|cause| cause.field.ends_with("].message"))?;
    cause.message.rsplit(' ').take(2).find_map(|word| word.parse().ok())
}

/// By now a read has shown that the object exists.
fn explain_404(mut error: kube::Error) -> kube::Error {
    if status_code(&error) == Some(404)
        && let kube::Error::Api(status) = &mut error
    {
        status.message += ": the object exists, so its type seems to have no status subresource";
    }
    error
}

#[test]
fn a_type_and_a_reason_are_single_words() {
    assert!(Condition::new("example.com/Ready", None, "No_Secret:2", "").is_ok());
    let long = "R".repeat(1025);
    for (type_, reason) in [
        ("not a type", "Fine"),
        ("", "Fine"),
        ("Ready", ""),
        ("Ready", "two words"),
        ("Ready", "4"),
        ("Ready", &long),
    ] {
        assert!(Condition::new(type_, None, reason, "").is_err(), "{type_} {reason}");
    }
}
