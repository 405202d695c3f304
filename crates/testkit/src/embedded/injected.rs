//! The Status of each injected fault, so that a relay and a sweep word them as the embedded server does.

use serde_json::Value;

use super::failure::Failure;
use super::list;
use crate::request::Target;
use crate::{Request, Verb};

pub(super) fn overtaken(request: &Request) -> Failure {
    let (name, target) = (request.name().unwrap_or_default(), request.target.as_ref());
    let type_name = target.map(Target::type_name).unwrap_or_default();
    let why = "the object has been modified; please apply your changes to the latest version and try again";
    let mut failure =
        Failure::new(409, format!("Operation cannot be fulfilled on {type_name} {name:?}: {why}"));
    failure.details["name"] = name.into();
    failure.details["kind"] = request.resource().into();
    if let Some(target) = target.filter(|target| !target.group.is_empty()) {
        failure.details["group"] = target.group.as_str().into();
    }
    failure
}

pub(crate) fn conflict(request: &Request) -> Value {
    overtaken(request).status()
}

pub(crate) fn refusal(code: u16, retry_after: Option<u32>, request: &Request) -> Value {
    Failure::injected(code, retry_after, request).status()
}

pub(crate) fn forbidden(message: &str, details: Value) -> Value {
    let mut failure = Failure::new(403, message);
    failure.details = details;
    failure.status()
}

pub(crate) fn namespace_terminating(namespace: &str, target: &Target, name: &str) -> Value {
    let mut failure = Failure::namespace_terminating(namespace);
    failure.message = format!("{} {name:?} is forbidden: {}", target.type_name(), failure.message);
    failure.details["name"] = name.into();
    failure.details["kind"] = target.plural.as_str().into();
    failure.status()
}

pub(crate) fn expiry(verb: Verb) -> Value {
    match verb {
        Verb::List => list::expired_token().status(),
        _ => Failure::new(410, "too old resource version").status(),
    }
}
