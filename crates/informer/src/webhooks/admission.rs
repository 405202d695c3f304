//! Answers an AdmissionReview with a validating or a mutating function.
//!
//! An object that the function's type cannot read is denied. Otherwise whoever could write one would pass unchecked
//! under `failurePolicy: Ignore`. But one that is stored already can be repaired, finalized and deleted.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures::FutureExt;
use http::StatusCode;
use kube::Resource;
use kube::core::ApiResource;
use kube::core::admission::AdmissionRequest;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::call::{Failure, Handler};
use super::merge::merge;
use super::reason;
use crate::controller::ReconcileError;
use crate::error::describe;

/// What a validating function gives when it allows a request: `()`, or a `Vec<String>` that kubectl shows as warnings.
pub trait Warnings {
    /// One line for each warning.
    fn into_lines(self) -> Vec<String>;
}

impl Warnings for () {
    fn into_lines(self) -> Vec<String> {
        Vec::new()
    }
}

impl Warnings for Vec<String> {
    fn into_lines(self) -> Vec<String> {
        self
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Validate,
    ValidateDelete,
    Mutate,
}

impl Purpose {
    pub(super) fn word(self) -> &'static str {
        match self {
            Self::Validate => "validate",
            Self::ValidateDelete => "validate-delete",
            Self::Mutate => "mutate",
        }
    }
}

/// One admission webhook.
pub(super) struct Admission {
    pub(super) purpose: Purpose,
    pub(super) resource: ApiResource,
    pub(super) handler: Handler,
}

enum Verdict {
    Allowed { warnings: Vec<String> },
    Patched(json_patch::Patch),
    Denied(StatusCode, String),
}

impl Admission {
    pub(super) fn validating<K, W, E>(
        purpose: Purpose,
        check: impl AsyncFn(K, AdmissionRequest<K>) -> Result<W, E> + Send + Sync + 'static,
    ) -> Self
    where
        K: Resource<DynamicType = ()> + Clone + DeserializeOwned + 'static,
        W: Warnings,
        E: Into<ReconcileError>,
    {
        Self::new(purpose, async move |request: AdmissionRequest<K>, _: Value| {
            // A delete has only the old object.
            let object = request.object.as_ref().or(request.old_object.as_ref()).cloned();
            let object = object.ok_or_else(|| Failure::malformed("the request has no object"))?;
            Ok(match check(object, request).await {
                Ok(warnings) => Verdict::Allowed { warnings: warnings.into_lines() },
                Err(error) => Verdict::Denied(StatusCode::FORBIDDEN, reason(error)),
            })
        })
    }

    pub(super) fn mutating<K, E>(
        change: impl AsyncFn(K, AdmissionRequest<K>) -> Result<K, E> + Send + Sync + 'static,
    ) -> Self
    where
        K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Serialize + 'static,
        E: Into<ReconcileError>,
    {
        let written = |object: &K| {
            serde_json::to_value(object)
                .map_err(|error| Failure::internal(format!("the object cannot be written as JSON: {error}")))
        };
        Self::new(Purpose::Mutate, async move |request: AdmissionRequest<K>, sent: Value| {
            let Some(object) = request.object.clone() else {
                return Ok(Verdict::Allowed { warnings: Vec::new() });
            };
            let before = written(&object)?;
            let after = match change(object, request).await {
                Ok(changed) => written(&changed)?,
                Err(error) => return Ok(Verdict::Denied(StatusCode::FORBIDDEN, reason(error))),
            };
            Ok(Verdict::Patched(json_patch::diff(&sent, &merge(&sent, &before, &after))))
        })
    }

    /// `judge` also gets the object as it was sent.
    fn new<K: Resource<DynamicType = ()> + DeserializeOwned + 'static>(
        purpose: Purpose,
        judge: impl AsyncFn(AdmissionRequest<K>, Value) -> Result<Verdict, Failure> + Send + Sync + 'static,
    ) -> Self {
        let judge = Arc::new(judge);
        let handler: Handler = Arc::new(move |body| {
            let judge = judge.clone();
            let answer = async move {
                let (uid, request) = request_in(&body)?;
                let verdict = match typed::<K>(request) {
                    Ok((typed, sent)) => judge(typed, sent).await?,
                    Err(verdict) => verdict,
                };
                Ok(review(&uid, verdict).to_string())
            };
            answer.boxed_local()
        });
        Self { purpose, resource: ApiResource::erase::<K>(&()), handler }
    }

    /// It has kubebuilder's form, so that the configurations of a ported operator still fit.
    pub(super) fn path(&self) -> String {
        let ApiResource { group, version, kind, .. } = &self.resource;
        format!("/{}-{}-{version}-{}", self.purpose.word(), group.replace('.', "-"), kind.to_lowercase())
    }
}

/// The request's uid, and the request.
fn request_in(body: &[u8]) -> Result<(String, &RawValue), Failure> {
    #[derive(Deserialize)]
    struct Review<'a> {
        #[serde(borrow)]
        request: &'a RawValue,
    }
    #[derive(Deserialize)]
    struct Head {
        uid: String,
    }
    let Review { request } = serde_json::from_slice(body)
        .map_err(|error| Failure::malformed(format!("this is no AdmissionReview: {}", describe(&error))))?;
    let Head { uid } = serde_json::from_str(request.get())
        .map_err(|_| Failure::malformed("the AdmissionReview has no request.uid"))?;
    Ok((uid, request))
}

/// With the object as it was sent. Or else the verdict, if the function cannot be called.
fn typed<K: Resource<DynamicType = ()> + DeserializeOwned>(
    request: &RawValue,
) -> Result<(AdmissionRequest<K>, Value), Verdict> {
    let wanted = format!("{} of {}", K::kind(&()), K::api_version(&()));
    let denied = |why: String| Verdict::Denied(StatusCode::BAD_REQUEST, why);
    let unreadable = |error: serde_json::Error| {
        denied(format!("the request cannot be read as one for {wanted}: {}", describe(&error)))
    };
    let mut request: Value = serde_json::from_str(request.get()).map_err(unreadable)?;
    let sent = ["group", "version", "kind"].map(|part| request["kind"][part].as_str().unwrap_or_default());
    if sent != [&*K::group(&()), &*K::version(&()), &*K::kind(&())] {
        return Err(denied(format!("this webhook is for {wanted}, and was sent {}", request["kind"])));
    }
    if Option::<K>::deserialize(&request["oldObject"]).is_err() {
        let old = request["oldObject"].take();
        if request["object"].is_null() || differ_only_in_finalizers(old, request["object"].clone()) {
            return Err(Verdict::Allowed {
                warnings: vec![format!(
                    "the webhook cannot read the stored {wanted}, and has not checked this"
                )],
            });
        }
    }
    let typed = AdmissionRequest::deserialize(&request).map_err(unreadable)?;
    Ok((typed, request["object"].take()))
}

fn differ_only_in_finalizers(mut one: Value, mut other: Value) -> bool {
    for metadata in
        [&mut one, &mut other].into_iter().filter_map(|it| it.get_mut("metadata")?.as_object_mut())
    {
        metadata.retain(|name, _| name != "finalizers" && name != "managedFields");
    }
    one == other
}

fn review(uid: &str, verdict: Verdict) -> Value {
    let mut response = json!({ "uid": uid, "allowed": !matches!(verdict, Verdict::Denied(..)) });
    match verdict {
        Verdict::Allowed { warnings } if !warnings.is_empty() => response["warnings"] = json!(warnings),
        Verdict::Patched(patch) if !patch.is_empty() => {
            response["patchType"] = json!("JSONPatch");
            response["patch"] = json!(STANDARD.encode(json!(patch).to_string()));
        }
        Verdict::Denied(code, why) => response["status"] = json!({ "code": code.as_u16(), "message": why }),
        Verdict::Allowed { .. } | Verdict::Patched(_) => {}
    }
    json!({ "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response })
}
