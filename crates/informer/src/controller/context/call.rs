//! All that one call of the reconcile function collects, whatever the type of its object.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Once, OnceLock};

use parking_lot::Mutex;

use super::children::{Applier, Children};
use super::client::{Clients, Sender};
use super::events::reference;
use super::fetch::Fetches;
use super::reads::Reads;
use super::recorder::Recorder;
use super::writes::{WriteLog, WriteWaits};
use crate::cluster::Registry;
use crate::controller::keys::{SharedKeys, Why, Written};
use crate::controller::leavers::Mark;
use crate::controller::metrics::ControllerMetrics;
use crate::controller::sources::Followers;
use crate::error::{Error, ErrorKind};
use crate::health::Moment;
use crate::informer::Cache;
use crate::key::Key;

/// What the calls of one controller share.
pub(in crate::controller) struct Services {
    pub(in crate::controller) keys: Arc<SharedKeys>,
    pub(in crate::controller) primary: Arc<dyn Cache>,
    /// All those of the primary's cluster.
    pub(in crate::controller) informers: Arc<Registry>,
    pub(in crate::controller) followers: Followers,
    pub(in crate::controller) fetches: Arc<Fetches>,
    pub(in crate::controller) clients: Arc<Clients>,
    pub(in crate::controller) events: Recorder,
    pub(in crate::controller) applier: Applier,
    pub(in crate::controller) metrics: Arc<ControllerMetrics>,
    pub(in crate::controller) mark: Option<Arc<Mark>>,
    /// Whether the server has dropped the `observedGeneration` of the last condition that was written.
    pub(in crate::controller) drops_observed_generation: AtomicBool,
    /// Whether the primary's type has been seen to keep conditions.
    pub(in crate::controller) has_conditions: AtomicBool,
    pub(in crate::controller) unknown_server_warning: Once,
}

impl Services {
    /// Publishes a Warning about the object that one of these caches has under the key, if any has one.
    pub(in crate::controller) fn warn_owner(
        &self,
        caches: &[Arc<dyn Cache>],
        key: &Key,
        reason: &str,
        note: &str,
    ) {
        if let Some(uid) = caches.iter().find_map(|cache| cache.uid_of(key)) {
            let uid = Some(uid).filter(|uid| !uid.is_empty());
            self.events.warn_later(reference(self.primary.scope(), key, uid), reason, note);
        }
    }

    /// To wait for a write on another server's cache would stall the key.
    fn writes_to_server_of(&self, cache: &dyn Cache) -> bool {
        cache.server().connection.has_same_server(&self.clients.connection).unwrap_or_else(|| {
            self.unknown_server_warning.call_once(|| {
                let resource = &cache.scope().resource;
                tracing::warn!(
                    "writes are not noted on the informer of {resource}: make it from the primary's Cluster"
                );
            });
            false
        })
    }
}

pub(in crate::controller) struct Call {
    pub(in crate::controller) services: Arc<Services>,
    pub(in crate::controller) key: Key,
    pub(in crate::controller) why: Why,
    /// A cache that has not caught up since then may lack a former leader's writes.
    pub(in crate::controller) term_began: Moment,
    /// `None` once the reconcile has ended.
    pub(super) reads: Mutex<Option<Reads>>,
    pub(super) writes: Arc<WriteLog>,
    pub(super) children: Children,
    /// A finalizer's cleanup is under way.
    pub(super) is_in_cleanup: AtomicBool,
    /// It has asked for a requeue.
    pub(in crate::controller) is_cleaning_up: AtomicBool,
    /// Held while a condition is set, so that calls which run side by side build on each other's answers.
    pub(super) setting_condition: tokio::sync::Mutex<()>,
    client: OnceLock<kube::Client>,
}

impl Call {
    pub(in crate::controller) fn begin(
        services: &Arc<Services>,
        key: Key,
        why: Why,
        term_began: Moment,
    ) -> Arc<Self> {
        Arc::new(Self {
            services: services.clone(),
            key,
            why,
            term_began,
            reads: Mutex::new(Some(Reads::new(services.followers.merge_times()))),
            writes: Arc::new(WriteLog::new()),
            children: Children::default(),
            is_in_cleanup: AtomicBool::new(false),
            is_cleaning_up: AtomicBool::new(false),
            setting_condition: tokio::sync::Mutex::new(()),
            client: OnceLock::new(),
        })
    }

    pub(super) fn client(&self) -> kube::Client {
        self.client.get_or_init(|| self.services.clients.client(Some(self.writes.clone()))).clone()
    }

    pub(super) fn sender(&self) -> Sender<'_> {
        self.services.clients.sender(Some(&self.writes))
    }

    /// For a helper that writes to the primary's server what it has read in an informer.
    pub(super) fn check_server_of(&self, cache: &dyn Cache, verb: &str) -> Result<(), Error> {
        if cache.server().connection.has_same_server(&self.services.clients.connection) == Some(true) {
            return Ok(());
        }
        let text =
            format!("cannot {verb} {}: make the informer from the primary's Cluster", cache.scope().resource);
        Err(Error::new(ErrorKind::Invalid, text))
    }

    /// From here on, reads and writes no longer count. `has_failed_ambiguously` says that the reconcile's error is of a
    /// request that the server may have carried out.
    pub(in crate::controller) async fn end(
        &self,
        has_failed_ambiguously: bool,
    ) -> (Reads, Vec<Written>, WriteWaits) {
        let reads = self.reads.lock().take().unwrap_or_default();
        let log = self.writes.end(has_failed_ambiguously);
        let caches = if log.is_empty() { Vec::new() } else { self.caches(&reads) };
        let (written, waits) = log.expect_on(&caches, &self.key).await;
        (reads, written, waits)
    }

    /// Those that the controller follows, and the watches behind what this key has fetched, now or last time.
    fn caches(&self, reads: &Reads) -> Vec<Arc<dyn Cache>> {
        let earlier = self.services.keys.with(|keys, _| keys.reads_of(&self.key).to_vec());
        let mut caches = self.services.followers.caches();
        for cache in earlier.iter().chain(&reads.all).filter_map(|read| read.0.cache()) {
            if !caches.iter().any(|known| Arc::ptr_eq(known, &cache)) {
                caches.push(cache);
            }
        }
        caches.retain(|cache| self.services.writes_to_server_of(&**cache));
        caches
    }
}
