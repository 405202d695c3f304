//! Makes a valid Event of a write, whatever the object, the controller and the reason are called, and sends it.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::api::events::v1::{Event, EventSeries};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::Resource;
use kube::api::{ObjectMeta, Patch};
use kube::core::request::{self, Request};
use kube_informer_model::name::{is_label_key, is_subdomain};
use serde_json::json;

use super::series::{Type, Write};
use crate::controller::context::Clients;
use crate::controller::context::text::cut;

/// The server's limits, in bytes.
pub(super) const LONGEST_NOTE: usize = 1024;
pub(super) const LONGEST_REASON: usize = 128;
const LONGEST_INSTANCE: usize = 128;
const LONGEST_WORD: usize = 63;

/// Who the Events are from.
pub(super) struct Reporter {
    controller: String,
    instance: String,
    clients: Arc<Clients>,
}

impl Reporter {
    pub(super) fn new(controller: &str, clients: Arc<Clients>) -> Self {
        let controller = controller_name(controller);
        // In a Pod this is its name.
        let host = std::env::var("HOSTNAME").unwrap_or_default();
        let instance = cut(if host.is_empty() { &controller } else { &host }, LONGEST_INSTANCE);
        Self { controller, instance, clients }
    }

    /// Creates the Event, or brings its count up to date. Either may find that the other is needed: an Event expires,
    /// and the answer to a create can be lost.
    pub(super) async fn send(&self, about: &ObjectReference, write: &Write) -> Result<(), kube::Error> {
        let requests = Request::new(Event::url_path(&(), about.namespace.as_deref().or(Some("default"))));
        let send = async |verb: &'static str, request: Result<http::Request<Vec<u8>>, request::Error>| {
            let mut request = request.map_err(kube::Error::BuildRequest)?;
            // It names the request's span.
            request.extensions_mut().insert(verb);
            self.clients.unlogged_sender().send(request).await.map(drop)
        };
        let (name, event) = self.event(about, write);
        if write.exists {
            let patch = Patch::Merge(json!({ "series": event.series }));
            match send("patch", requests.patch(&name, &Default::default(), &patch)).await {
                Err(kube::Error::Api(status)) if status.code == 404 => {}
                patched => return patched,
            }
        }
        let event = serde_json::to_vec(&event).map_err(kube::Error::SerdeError)?;
        match send("create", requests.create(&Default::default(), event)).await {
            Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
            created => created,
        }
    }

    fn event(&self, about: &ObjectReference, write: &Write) -> (String, Event) {
        let Write { event, count, last_time, is_combined, .. } = write;
        let name = event_name(about.name.as_deref().unwrap_or_default(), event.time);
        let note = match is_combined {
            true => cut(&format!("(combined from similar events): {}", event.note), LONGEST_NOTE),
            false => event.note.clone(),
        };
        let time = |micros: i64| MicroTime(Timestamp::from_microsecond(micros).unwrap_or_default());
        let event = Event {
            metadata: ObjectMeta { name: Some(name.clone()), ..ObjectMeta::default() },
            regarding: Some(about.clone()),
            type_: Some(if event.type_ == Type::Warning { "Warning" } else { "Normal" }.to_owned()),
            reason: Some(if event.reason.is_empty() { "Unspecified" } else { &event.reason }.to_owned()),
            note: Some(note),
            action: Some(event.action.clone()),
            related: event.related.as_deref().cloned(),
            event_time: Some(time(event.time)),
            series: (*count > 1).then(|| EventSeries { count: *count, last_observed_time: time(*last_time) }),
            reporting_controller: Some(self.controller.clone()),
            reporting_instance: Some(self.instance.clone()),
            ..Event::default()
        };
        (name, event)
    }
}

fn controller_name(name: &str) -> String {
    if is_label_key(name) { name.to_owned() } else { word_from(name) }
}

/// An object's name may be too long for this, or have characters such as `:` that an Event's may not.
fn event_name(object: &str, time: i64) -> String {
    let name = format!("{object}.{time:x}");
    if is_subdomain(&name) { name } else { format!("{}.{time:x}", word_from(object)) }
}

/// Something like the text that is valid in every kind of name.
fn word_from(text: &str) -> String {
    let parts =
        text.split(|character: char| !character.is_ascii_alphanumeric()).filter(|part| !part.is_empty());
    let mut word = parts.collect::<Vec<&str>>().join("-").to_ascii_lowercase();
    word.truncate(LONGEST_WORD);
    if word.is_empty() { "unnamed".to_owned() } else { word.trim_end_matches('-').to_owned() }
}

#[test]
fn any_name_gives_a_valid_one() {
    assert_eq!(event_name("web", 255), "web.ff");
    assert_eq!(event_name("system:Node_1", 255), "system-node-1.ff");
    for name in ["", "é", ":a:", &"a".repeat(253), &"a:".repeat(100), &"ab:".repeat(100)] {
        assert!(is_subdomain(&event_name(name, i64::MAX)), "{name}");
        assert!(is_label_key(&controller_name(name)), "{name}");
    }
}
