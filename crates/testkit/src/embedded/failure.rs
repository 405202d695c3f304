//! The Status objects that a request can fail with.

use std::fmt::Display;

use kube_informer_model::apply::Conflict;
use serde_json::{Value, json};

use super::field::Cause;
use super::resource::Resource;
use crate::Request;

pub(super) type Outcome<T> = Result<T, Failure>;

#[derive(Debug)]
pub(super) struct Failure {
    pub(super) code: u16,
    reason: &'static str,
    pub(super) message: String,
    pub(super) details: Value,
}

impl Failure {
    pub(super) fn new(code: u16, message: impl Display) -> Self {
        let reason = match code {
            400 => "BadRequest",
            401 => "Unauthorized",
            403 => "Forbidden",
            404 => "NotFound",
            405 => "MethodNotAllowed",
            406 => "NotAcceptable",
            409 => "Conflict",
            410 => "Expired",
            413 => "RequestEntityTooLarge",
            415 => "UnsupportedMediaType",
            422 => "Invalid",
            429 => "TooManyRequests",
            500 => "InternalError",
            503 => "ServiceUnavailable",
            504 => "Timeout",
            _ => "",
        };
        Self { code, reason, message: message.to_string(), details: json!({}) }
    }

    /// 501 is a code that no real server gives and no client retries, so it cannot pass for an answer.
    pub(super) fn unimplemented(what: impl Display) -> Self {
        let message = format!("the embedded API server does not implement {what}; use a real control plane");
        Self { reason: "NotImplemented", ..Self::new(501, message) }
    }

    fn about(mut self, resource: &Resource, name: &str) -> Self {
        self.details = json!({"name": name, "group": resource.group, "kind": resource.plural});
        self
    }

    pub(super) fn not_allowed() -> Self {
        Self::new(405, "the server does not allow this method on the requested resource")
    }

    pub(super) fn no_such_resource() -> Self {
        Self::new(404, "the server could not find the requested resource")
    }

    pub(super) fn namespace_terminating(namespace: &str) -> Self {
        let why =
            format!("unable to create new content in namespace {namespace} because it is being terminated");
        let message = format!("namespace {namespace} is being terminated");
        let cause =
            json!({"reason": "NamespaceTerminating", "message": message, "field": "metadata.namespace"});
        Self { details: json!({"causes": [cause]}), ..Self::new(403, why) }
    }

    pub(super) fn not_found(resource: &Resource, name: &str) -> Self {
        Self::new(404, format!("{} {name:?} not found", resource.id)).about(resource, name)
    }

    pub(super) fn already_exists(resource: &Resource, name: &str) -> Self {
        let failure = Self::new(409, format!("{} {name:?} already exists", resource.id));
        Self { reason: "AlreadyExists", ..failure }.about(resource, name)
    }

    pub(super) fn conflict(resource: &Resource, name: &str, why: impl Display) -> Self {
        Self::new(409, format!("Operation cannot be fulfilled on {} {name:?}: {why}", resource.id))
            .about(resource, name)
    }

    /// An apply would change what others own.
    pub(super) fn field_conflicts(conflicts: &[Conflict]) -> Self {
        let (mut causes, mut lines) = (Vec::new(), Vec::new());
        for Conflict { manager, paths } in conflicts {
            lines.push(format!("conflicts with {manager}:"));
            for path in paths {
                lines.push(format!("- {path}"));
                let message = format!("conflict with {manager}");
                causes.push(json!({"reason": "FieldManagerConflict", "message": message, "field": path}));
            }
        }
        let message = match (causes.len(), conflicts) {
            (1, [Conflict { manager, paths }]) => {
                format!("1 conflict: conflict with {manager}: {}", paths[0])
            }
            (count, _) => format!("{count} conflicts: {}", lines.join("\n")),
        };
        Self { details: json!({"causes": causes}), ..Self::new(409, format!("Apply failed with {message}")) }
    }

    pub(super) fn invalid(kind: &str, name: &str, field: &str, why: impl Display) -> Self {
        Self::with_causes(
            kind,
            name,
            &[Cause { reason: "FieldValueInvalid", field: field.into(), message: why.to_string() }],
        )
    }

    pub(super) fn unless_valid(kind: &str, name: &str, causes: Vec<Cause>) -> Outcome<()> {
        if causes.is_empty() { Ok(()) } else { Err(Self::with_causes(kind, name, &causes)) }
    }

    fn with_causes(kind: &str, name: &str, causes: &[Cause]) -> Self {
        let (mut lines, mut details) = (Vec::new(), Vec::new());
        for Cause { reason, field, message } in causes {
            let field = if field.is_empty() { "<nil>" } else { field };
            lines.push(format!("{field}: {message}"));
            details.push(json!({"reason": reason, "field": field, "message": message}));
        }
        let all = if let [one] = &lines[..] { one.clone() } else { format!("[{}]", lines.join(", ")) };
        Self {
            details: json!({"name": name, "kind": kind, "causes": details}),
            ..Self::new(422, format!("{kind} {name:?} is invalid: {all}"))
        }
    }

    pub(super) fn invalid_option(field: &str, why: &str) -> Self {
        let mut failure = Self::invalid("ListOptions", "", field, format_args!("Forbidden: {why}"));
        failure.details["causes"][0]["reason"] = "FieldValueForbidden".into();
        failure
    }

    pub(super) fn too_old(wanted: u64, oldest: u64) -> Self {
        Self::new(410, format!("too old resource version: {wanted} ({oldest})"))
    }

    pub(super) fn too_large(wanted: u64, current: u64) -> Self {
        let cause = json!({"reason": "ResourceVersionTooLarge", "message": "Too large resource version"});
        Self {
            details: json!({"causes": [cause], "retryAfterSeconds": 1}),
            ..Self::new(504, format!("Timeout: Too large resource version: {wanted}, current: {current}"))
        }
    }

    pub(super) fn injected(code: u16, retry_after: Option<u32>, request: &Request) -> Self {
        let (verb, plural) = (request.verb, request.resource().unwrap_or_default());
        let mut failure = match code {
            401 => Self::new(code, "Unauthorized"),
            403 => {
                let group = request.target.as_ref().map_or("", |target| &target.group);
                let place = match request.namespace() {
                    Some(namespace) => format!("in the namespace {namespace:?}"),
                    None => "at the cluster scope".to_owned(),
                };
                let denied = format!("cannot {verb} resource {plural:?} in API group {group:?} {place}");
                Self::new(code, format!("{plural} is forbidden: User \"admin\" {denied}"))
            }
            404 => Self::no_such_resource(),
            429 => Self::new(code, "Too many requests, please try again later."),
            _ => Self::new(code, format!("a fault injected by the test: cannot {verb} {plural}")),
        };
        if let Some(seconds) = retry_after {
            failure.details["retryAfterSeconds"] = seconds.into();
        }
        failure
    }

    pub(super) fn status(&self) -> Value {
        json!({
            "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure",
            "message": self.message, "reason": self.reason, "details": self.details, "code": self.code,
        })
    }
}
