//! The keys whose last reconcile failed, for a manager's page.

use std::collections::BTreeMap;

use kube_informer_connect::line;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::key::Key;

#[derive(Clone)]
#[cfg_attr(not(feature = "serve"), expect(dead_code, reason = "only the page reads it"))]
pub(crate) struct Failure {
    pub(crate) count: u64,
    pub(crate) error: String,
    /// `None` if only a change brings the next try.
    pub(crate) next_try: Option<Instant>,
}

#[derive(Default)]
pub(crate) struct Failures(pub(crate) Mutex<BTreeMap<Key, Failure>>);

impl Failures {
    pub(super) fn add(&self, key: &Key, error: &str, next_try: Option<Instant>) {
        let (error, mut failures) = (line(error), self.0.lock());
        let count = failures.get(key).map_or(0, |earlier| earlier.count) + 1;
        failures.insert(key.clone(), Failure { count, error, next_try });
    }

    pub(super) fn forget(&self, key: &Key) {
        self.0.lock().remove(key);
    }
}
