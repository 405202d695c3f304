//! What a call has written, as lines that are easy to compare.

use std::collections::HashSet;
use std::time::Instant;

use k8s_openapi::api::events::v1::Event;
use kube::{Api, ResourceExt};

use crate::error::Result;
use crate::{Request, Server};

pub(super) fn writes_since(began: Instant, requests: &[Request]) -> Vec<String> {
    let counts = |request: &&Request| {
        request.at >= began
            && request.is_write()
            && request.resource() != Some("events")
            && request.option("dryRun").is_none()
    };
    requests.iter().filter(counts).filter_map(line).collect()
}

fn line(request: &Request) -> Option<String> {
    let target = request.target.as_ref()?;
    let is_apply = request.header("content-type").is_some_and(|it| it.starts_with("application/apply-patch"));
    let verb = if is_apply { "apply".to_owned() } else { request.verb.to_string() };
    let path = |parts: [Option<&str>; 2]| Vec::from_iter(parts.into_iter().flatten()).join("/");
    let resource = path([request.resource(), target.subresource.as_deref()]);
    let key = path([request.namespace(), request.name()]);
    Some(format!("{verb} {resource} {key}").trim_end().to_owned())
}

pub(super) async fn events(server: &Server) -> Result<Vec<Event>> {
    Ok(Api::all(server.client()).list(&Default::default()).await?.items)
}

/// Those that are new, or whose count has changed. A real server's own Events have no `eventTime`.
pub(super) fn events_since(earlier: &[Event], mut now: Vec<Event>) -> Vec<String> {
    let version = |event: &Event| (event.uid(), event.resource_version());
    let known: HashSet<_> = earlier.iter().map(version).collect();
    now.retain(|event| event.event_time.is_some() && !known.contains(&version(event)));
    now.sort_by_key(|event| event.event_time.clone());
    let line = |event: Event| {
        let [kind, reason, note] = [event.type_, event.reason, event.note].map(Option::unwrap_or_default);
        format!("{kind} {reason}: {note}")
    };
    now.into_iter().map(line).collect()
}
