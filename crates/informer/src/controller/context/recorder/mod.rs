//! Publishes a controller's Events. Each namespace has a writer of its own, so one whose Events fail delays no other.

mod request;
mod series;
mod writer;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::ObjectReference;
use parking_lot::Mutex;
use tokio::time::timeout;
use tracing::Instrument;

use self::request::Reporter;
pub(super) use self::series::{Occurrence, Type};
use self::writer::Writer;
use super::client::Clients;
use crate::coop::time_sliced;
use crate::task::Task;

/// How long a shutdown waits for the Events that are not written yet, and how many it sends at once.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
const FLUSHES_AT_ONCE: usize = 8;

/// Each with its task, by the namespace of the objects.
type Writers = HashMap<Option<String>, (Arc<Writer>, Task)>;

pub(in crate::controller) struct Recorder {
    reporter: Arc<Reporter>,
    span: tracing::Span,
    writers: Mutex<Writers>,
}

impl Recorder {
    pub(in crate::controller) fn new(controller: &str, clients: &Arc<Clients>) -> Self {
        let reporter = Arc::new(Reporter::new(controller, clients.clone()));
        Self { reporter, span: tracing::Span::current(), writers: Mutex::default() }
    }

    pub(super) async fn publish(&self, about: ObjectReference, occurrence: Occurrence) {
        self.writer(&about.namespace).publish(about, occurrence).await;
    }

    /// Publishes a Warning in the background. Each namespace has one such write at a time, however many objects there are.
    pub(super) fn warn_later(&self, about: ObjectReference, reason: &str, note: &str) {
        self.writer(&about.namespace).publish_later(about, Occurrence::new(Type::Warning, reason, note));
    }

    fn writer(&self, namespace: &Option<String>) -> Arc<Writer> {
        let mut writers = self.writers.lock();
        if writers.len() == writers.capacity() && !writers.contains_key(namespace) {
            // Besides the map and its task, a call that is under way may hold a writer.
            writers.retain(|_, (writer, _)| Arc::strong_count(writer) > 2 || !writer.is_idle());
            let kept = writers.len();
            writers.reserve(kept);
        }
        let (writer, _) = writers.entry(namespace.clone()).or_insert_with(|| {
            let writer = Arc::new(Writer::new(self.reporter.clone()));
            (writer.clone(), Task::spawn(time_sliced(writer.write_later()).instrument(self.span.clone())))
        });
        writer.clone()
    }

    /// Writes what is waiting for its time, since nobody will after a shutdown.
    pub(in crate::controller) async fn flush(&self) {
        // In a fixed order, so that a simulation replays.
        let writers: BTreeMap<Option<String>, Arc<Writer>> = self
            .writers
            .lock()
            .iter()
            .map(|(namespace, (writer, _))| (namespace.clone(), writer.clone()))
            .collect();
        let flushing =
            stream::iter(writers.into_values()).for_each_concurrent(FLUSHES_AT_ONCE, Writer::flush);
        if timeout(FLUSH_TIMEOUT, flushing).await.is_err() {
            tracing::warn!("stopping before all Events are written");
        }
    }
}
