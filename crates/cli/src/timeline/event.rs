//! What an Event says, and of which object. The two Event APIs give the same facts other names.

use kube_informer_recording::Resource;
use serde_json::Value;

use super::shown::ShownFields;
use crate::json::text;

pub(crate) struct Event {
    pub(crate) about: Reference,
    pub(crate) is_warning: bool,
    pub(crate) reason: String,
    pub(crate) message: String,
    /// How often it has happened.
    pub(crate) count: u64,
}

/// An object as another one names it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Reference {
    pub(crate) group: String,
    pub(crate) kind: String,
    pub(crate) key: String,
    /// Empty if it is not given.
    pub(crate) uid: String,
}

pub(crate) fn is_event(resource: &Resource) -> bool {
    resource.plural == "events" && matches!(&*resource.group, "" | "events.k8s.io")
}

impl Reference {
    /// From an Event's or an owner's reference.
    pub(crate) fn new(reference: &Value, namespace: &str) -> Self {
        let (name, uid) = (text(&reference["name"]), text(&reference["uid"]));
        Self {
            group: text(&reference["apiVersion"]).split_once('/').unwrap_or_default().0.to_owned(),
            kind: text(&reference["kind"]).to_owned(),
            key: if namespace.is_empty() { name.to_owned() } else { format!("{namespace}/{name}") },
            // The kubelet gives a Node's name as its uid.
            uid: if uid == name { "" } else { uid }.to_owned(),
        }
    }
}

impl Event {
    /// `None` if it names no object. A reason or a message that `shown` leaves out is empty.
    pub(super) fn read(event: &Value, shown: &ShownFields) -> Option<Self> {
        let about = event.get("involvedObject").or_else(|| event.get("regarding"))?;
        let field = |names: &[&str]| {
            let names = names.iter().filter(|name| shown.root().field(name).is_some());
            names.filter_map(|name| event[name].as_str()).collect::<String>().trim().to_owned()
        };
        let counts = [&event["series"]["count"], &event["count"], &event["deprecatedCount"]];
        (!text(&about["name"]).is_empty() && !text(&about["kind"]).is_empty()).then(|| Self {
            about: Reference::new(about, text(&about["namespace"])),
            is_warning: event["type"] == "Warning",
            reason: field(&["reason"]),
            message: field(&["message", "note"]),
            count: counts.into_iter().filter_map(Value::as_u64).fold(1, u64::max),
        })
    }

    /// `Warning BackOff: Back-off pulling image (x3)`.
    pub(crate) fn words(&self) -> String {
        let severity = if self.is_warning { "Warning" } else { "Normal" };
        let mut words = format!("{severity} {}", self.reason).trim_end().to_owned();
        if !self.message.is_empty() {
            words += &format!(": {}", self.message);
        }
        if self.count > 1 {
            words += &format!(" (x{})", self.count);
        }
        words
    }
}
