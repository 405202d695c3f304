//! Publishes Kubernetes Events, through kube's `Recorder`.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use k8s_openapi::api::core::v1::ObjectReference;
use kube::runtime::events::{Event, EventType, Recorder, Reporter};
use quick_cache::sync::Cache;
use tokio::time::timeout;

use super::client::Clients;
use crate::health::{describe, with_missing_rule};

/// The Events whose repeats are counted, and not made anew.
const MOST_SERIES: usize = 1024;
/// The server's limit, in bytes.
const LONGEST_NOTE: usize = 1024;
const PATIENCE: Duration = Duration::from_secs(10);

/// An object's uid, and all that an Event says of it.
type Series = (Option<String>, EventType, String, String);

pub(super) struct Recorders {
    reporter: String,
    clients: Arc<Clients>,
    /// A recorder takes a new note for a repeat of the old, and visits all its Events for each. So each has one series.
    recorders: OnceLock<(kube::Client, Cache<Series, Recorder>)>,
}

impl Recorders {
    pub(super) fn new(reporter: &str, clients: &Arc<Clients>) -> Self {
        Self { reporter: reporter.to_owned(), clients: clients.clone(), recorders: OnceLock::new() }
    }

    pub(super) async fn publish(&self, about: ObjectReference, type_: EventType, reason: &str, note: &str) {
        let (client, recorders) =
            self.recorders.get_or_init(|| (self.clients.client(None), Cache::new(MOST_SERIES)));
        let (reason, note) = (reason.to_owned(), note[..note.floor_char_boundary(LONGEST_NOTE)].to_owned());
        let series = (about.uid.clone(), type_, reason.clone(), note.clone());
        let recorder = recorders
            .get(&series)
            .unwrap_or_else(|| Recorder::new(client.clone(), Reporter::from(&*self.reporter)));
        let event =
            Event { type_, reason, note: Some(note), action: "Reconcile".to_owned(), secondary: None };
        let why = match timeout(PATIENCE, recorder.publish(&event, &about)).await {
            Ok(Ok(())) => return recorders.insert(series, recorder),
            Ok(Err(error)) => with_missing_rule(describe(&error), &["create", "patch"]),
            Err(_) => format!("no answer within {PATIENCE:?}"),
        };
        // Its Event may be gone.
        recorders.remove(&series);
        tracing::warn!("cannot publish the Event {:?}: {why}", event.reason);
    }
}
