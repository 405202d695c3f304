//! Server-side apply.

use kube_informer_model::Shape;
use kube_informer_model::apply::{Managers, Takeover};
use serde_json::{Value, json};

use super::failure::{Failure, Outcome};
use super::intent::Write;
use super::object::{self, take, text};
use super::{State, admission, managed};
use crate::json::meta;

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const EARLIER_WRITERS: &str = "before-first-apply";

pub(super) struct Apply {
    pub(super) sent: Value,
    pub(super) force: bool,
}

impl State {
    /// Gives the HTTP status too, which tells whether the object was created.
    pub(super) fn apply(&mut self, write: Write<'_>, name: &str, apply: &Apply) -> Outcome<(u16, Value)> {
        let (resource, recorded) = (write.resource, Write { recorded: true, ..write });
        let untidy;
        let answer = match self.current(resource, write.namespace, name) {
            Ok(mut live) => {
                let uid = meta(&live, "uid").to_owned();
                self.complete_if_loaded(resource, &mut live);
                let managers = managed::take_managers(&mut live);
                let new = apply.to(write, &live, managers)?;
                if meta(&new, "uid") != uid && !meta(&new, "uid").is_empty() {
                    let why = format!("Invalid value: {:?}: field is immutable", meta(&new, "uid"));
                    return Err(Failure::invalid(&resource.kind, name, "metadata.uid", why));
                }
                untidy = is_stored_untidy(write, &new);
                (200, self.update(Write { never_idle: untidy, ..recorded }, name, new)?)
            }
            Err(missing) if write.is_to_status() => return Err(missing),
            Err(_) => {
                let mut new = apply.to(write, &managed::blank(resource), Managers::default())?;
                if !meta(&new, "uid").is_empty() {
                    let why = format!("uid mismatch: no object has the uid {}", meta(&new, "uid"));
                    return Err(Failure::conflict(resource, name, why));
                }
                admission::check_url_name(&new, name)?;
                take(&mut new["metadata"], "resourceVersion");
                untidy = is_stored_untidy(write, &new);
                (201, self.create(recorded, new)?)
            }
        };
        if untidy && !write.dry_run && self.store.get(resource, &object::key(write.namespace, name)).is_some()
        {
            self.store.untidy.insert(meta(&answer.1, "uid").to_owned());
        }
        Ok(answer)
    }

    pub(super) fn is_untidy(&self, object: &Value) -> bool {
        self.store.untidy.contains(meta(object, "uid"))
    }
}

/// A real server stores the empty parts of an applied custom resource's metadata, and drops them whenever it reads
/// the object. So each such apply is an event, and a controller that sends `labels: {}` wakes itself for ever.
fn is_stored_untidy(write: Write<'_>, applied: &Value) -> bool {
    let is_untidy = |field: &&str| {
        let Some(sent) = applied["metadata"].get(field) else { return false };
        let mut metadata = json!({*field: sent});
        Shape::metadata().tidy(&mut metadata);
        metadata.get(field) != Some(sent)
    };
    write.resource.custom
        && !write.is_to_status()
        && ["labels", "annotations", "finalizers", "ownerReferences"].iter().any(is_untidy)
}

impl Apply {
    /// The object to store, with its `managedFields`. `live` has none.
    pub(super) fn to(&self, write: Write<'_>, live: &Value, mut managers: Managers) -> Outcome<Value> {
        let (resource, shape) = (write.resource, write.resource.shape());
        self.check(write)?;
        if managers.is_empty() {
            managed::as_writer(Write { manager: EARLIER_WRITERS, ..write }, |writer| {
                managers.update(shape, writer, &managed::blank(resource), live);
            });
        }
        // kubectl may move an object from client-side apply without conflicts, and may move it back.
        let by_kubectl = write.manager == "kubectl";
        let last = object::parse(last_applied(live).as_bytes()).ok();
        let last = last.filter(|last| by_kubectl && last["apiVersion"] == self.sent["apiVersion"]);
        let takeover = match &last {
            _ if self.force => Takeover::Everything,
            Some(last) => Takeover::LastApplied(last),
            None => Takeover::Nothing,
        };
        let (mut new, managers) =
            managed::as_writer(write, |writer| managers.apply(shape, writer, live, &self.sent, takeover))
                .map_err(|conflicts| Failure::field_conflicts(&conflicts))?;
        if by_kubectl && !last_applied(&new).is_empty() {
            new["metadata"]["annotations"][LAST_APPLIED] = self.as_annotation().into();
        }
        managed::put_managers(&mut new, &managers);
        Ok(new)
    }

    fn check(&self, write: Write<'_>) -> Outcome<()> {
        let (resource, sent) = (write.resource, &self.sent);
        if sent["apiVersion"] != resource.api_version() || sent["kind"] != resource.kind {
            let (found, wanted) = ([&sent["apiVersion"], &sent["kind"]], resource.api_version());
            let why = format!(
                "invalid object type: an apply must have the apiVersion {wanted:?} and the kind {:?}, not {} and {}",
                resource.kind, found[0], found[1],
            );
            return Err(Failure::new(400, why));
        }
        if sent["metadata"]["managedFields"].is_array() {
            return Err(Failure::new(400, "metadata.managedFields must be nil"));
        }
        // A real server calls these an internal error too.
        resource.shape().check_applied(sent).map_err(|mismatch| {
            let object = format!("{}/{}; {}", write.namespace, meta(sent, "name"), resource.kind);
            Failure::new(500, format!("failed to create typed patch object ({object}): {mismatch}"))
        })
    }

    fn as_annotation(&self) -> String {
        let mut sent = self.sent.clone();
        if let Some(annotations) = sent.pointer_mut("/metadata/annotations") {
            take(annotations, LAST_APPLIED);
        }
        format!("{sent}\n")
    }
}

fn last_applied(object: &Value) -> &str {
    text(&object["metadata"]["annotations"][LAST_APPLIED])
}
