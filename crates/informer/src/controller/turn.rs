//! All that a reconcile's context collects, whatever the type of its object.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Once, OnceLock};

use super::cache::Cache;
use super::cause::Why;
use super::client::{self, Clients, Journal};
use super::reads::{Reading, Reads};
use super::recorder::Recorder;
use super::writes::{Notes, Writes};
use crate::key::Key;

/// What the contexts of one controller share.
pub(super) struct Services {
    pub(super) primary: Arc<dyn Cache>,
    /// Those that were given to the controller, the primary too.
    pub(super) caches: Vec<Arc<dyn Cache>>,
    pub(super) reads: Arc<Reads>,
    pub(super) clients: Arc<Clients>,
    pub(super) events: Recorder,
    /// Whether the server has dropped the `observedGeneration` of the last condition that was written.
    pub(super) drops_observed_generation: AtomicBool,
    pub(super) doubts_server: Once,
}

impl Services {
    /// With those of tracked reads.
    pub(super) fn all_caches(&self) -> Vec<Arc<dyn Cache>> {
        [self.caches.clone(), self.reads.informers()].concat()
    }

    /// To wait for a write on another server's cache would stall the key.
    fn writes_to_server_of(&self, cache: &dyn Cache) -> bool {
        cache.server().connection.has_same_server(&self.clients.connection).unwrap_or_else(|| {
            self.doubts_server.call_once(|| {
                let resource = &cache.scope().resource;
                tracing::warn!(
                    "writes are not noted on the informer of {resource}: make it from the primary's Cluster"
                );
            });
            false
        })
    }
}

pub(super) struct Turn {
    pub(super) services: Arc<Services>,
    pub(super) key: Key,
    pub(super) why: Why,
    pub(super) reading: Reading,
    pub(super) writes: Writes,
    pub(super) journal: Arc<Journal>,
    /// Held while a condition is set, so that calls which run side by side build on each other's answers.
    pub(super) setting_condition: tokio::sync::Mutex<()>,
    client: OnceLock<kube::Client>,
}

impl Turn {
    pub(super) fn begin(services: &Arc<Services>, key: &Key, why: Why) -> Arc<Self> {
        Arc::new(Self {
            services: services.clone(),
            key: key.clone(),
            why,
            reading: Reading::begin(&services.reads, key),
            writes: Writes::new(services.all_caches().iter().map(|cache| cache.health().clone())),
            journal: Arc::new(Journal::new()),
            setting_condition: tokio::sync::Mutex::new(()),
            client: OnceLock::new(),
        })
    }

    pub(super) fn client(&self) -> kube::Client {
        self.client.get_or_init(|| self.services.clients.client(Some(self.journal.clone()))).clone()
    }

    /// Those of the context's client, and those that were made by hand.
    pub(super) async fn take_notes(&self) -> Notes {
        let entries = self.journal.end();
        if !entries.is_empty() {
            let mut caches = [self.services.all_caches(), self.reading.caches()].concat();
            caches.sort_unstable_by_key(|cache| Arc::as_ptr(cache).addr());
            caches.dedup_by(|one, other| Arc::ptr_eq(one, other));
            caches.retain(|cache| self.services.writes_to_server_of(&**cache));
            client::note(entries, &caches, &self.writes).await;
        }
        self.writes.take()
    }
}
