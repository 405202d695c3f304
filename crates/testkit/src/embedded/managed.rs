//! `managedFields`: what a write that is no apply does to it.

use kube_informer_model::apply::{Managers, Writer};
use serde_json::{Value, json};

use super::intent::Write;
use super::object::{self, take, text};
use super::resource::Resource;

/// An object that does not exist yet, as the first write finds it.
pub(super) fn blank(resource: &Resource) -> Value {
    let mut blank = json!({"apiVersion": resource.api_version(), "kind": resource.kind});
    resource.tidy(&mut blank);
    blank
}

pub(super) fn take_managers(object: &mut Value) -> Managers {
    let entries = object.get_mut("metadata").and_then(|metadata| take(metadata, "managedFields"));
    Managers::parse(&entries.unwrap_or_default())
}

pub(super) fn put_managers(object: &mut Value, managers: &Managers) {
    if let (Some(entries), Some(Value::Object(metadata))) = (managers.to_json(), object.get_mut("metadata")) {
        metadata.insert("managedFields".into(), entries);
    }
}

pub(super) fn as_writer<T>(write: Write<'_>, work: impl FnOnce(&Writer<'_>) -> T) -> T {
    work(&Writer {
        name: write.manager,
        api_version: &write.resource.api_version(),
        subresource: write.subresource,
        time: text(&object::now()),
        ignored: write.ignored(),
    })
}

/// Whether a client asks for the object's managers to be forgotten.
pub(super) fn asks_for_reset(sent: &Value) -> bool {
    let entries = &sent["metadata"]["managedFields"];
    *entries == json!([]) || *entries == json!([{}])
}

/// Gives `new` its `managedFields`. `old` is `None` for a create.
pub(super) fn record(write: Write<'_>, old: Option<&Value>, new: &mut Value, reset: bool) {
    let mut before = old.cloned().unwrap_or_else(|| blank(write.resource));
    let (stored, sent) = (take_managers(&mut before), take_managers(new));
    // A client may edit the list, but one that knows nothing of it must not lose it.
    let mut managers = match write.subresource {
        "" if reset => Managers::default(),
        "" if !sent.is_empty() => sent,
        _ => stored,
    };
    // An object without managers stays so until it is applied.
    if old.is_none() || !managers.is_empty() {
        as_writer(write, |writer| managers.update(write.resource.shape(), writer, &before, new));
        put_managers(new, &managers);
    }
}

/// Whether a write changes nothing but when its managers last wrote, and so is no event.
pub(super) fn differ_only_in_times(old: &Value, new: &Value) -> bool {
    let timeless = |object: &Value| {
        let mut object = object.clone();
        (take_managers(&mut object).without_times().to_json(), object)
    };
    ["spec", "status", "data"].iter().all(|part| old[part] == new[part]) && timeless(old) == timeless(new)
}
