//! Leader election on a Lease.
//!
//! No two clocks are compared. A leader counts its term from when it *sent* its last successful renewal, and
//! works for two thirds of the lease's duration. A standby counts the whole duration from when it *received*
//! that renewal, which is later.

mod candidate;
#[path = "leadership.rs"]
mod standing;

use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use kube::Api;
use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};
use tracing::Instrument;

use self::candidate::Candidate;
pub(super) use self::standing::Standing;
use crate::Cluster;
use crate::task::Task;

/// Lets one of several replicas reconcile, by a Kubernetes Lease.
///
/// It needs the rights to get, create and update that Lease. It begins when the first controller that
/// [uses it](crate::Controller::leader_election) has synced, and gives up the lease when the last has shut
/// down. Clones share the election, so set the options first. Dropping them does nothing.
///
/// A leader that cannot renew cancels its reconciles, by its own clock, a third of the lease's duration
/// before another replica may take over, and is then a standby again. Cancelling takes effect at an
/// `.await`. It cannot call back a request that was sent, or stop a task that a reconcile spawned.
#[derive(Clone)]
#[must_use]
pub struct LeaderElection {
    client: kube::Client,
    namespace: String,
    name: String,
    duration: Duration,
    campaign: Arc<Mutex<Weak<Campaign>>>,
}

impl LeaderElection {
    /// An election on the Lease with this name, which is created if need be.
    pub fn new(cluster: &Cluster, lease: impl Into<String>) -> Self {
        Self {
            client: cluster.client(),
            namespace: cluster.default_namespace().to_owned(),
            name: lease.into(),
            duration: Duration::from_secs(15),
            campaign: Arc::default(),
        }
    }

    /// The Lease's namespace. The default is the cluster's default namespace.
    pub fn namespace(self, namespace: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), campaign: Arc::default(), ..self }
    }

    /// How long standbys wait for a silent leader, in whole seconds. The default is 15 s.
    pub fn lease_duration(self, duration: Duration) -> Self {
        Self { duration, campaign: Arc::default(), ..self }
    }

    /// Whether this replica may reconcile now.
    pub fn is_leader(&self) -> bool {
        self.campaign.lock().upgrade().is_some_and(|campaign| campaign.standing.is_leading())
    }

    pub(super) fn flaw(&self) -> Option<String> {
        let Self { namespace, name, duration, .. } = self;
        let is_name = |text: &str| {
            text.starts_with(|c: char| c.is_ascii_alphanumeric())
                && text.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "-.".contains(c))
        };
        if !is_name(namespace) || !is_name(name) {
            return Some(format!("a Lease cannot be named {name:?} in namespace {namespace:?}"));
        }
        let fits = duration.subsec_nanos() == 0 && (1..=i32::MAX as u64).contains(&duration.as_secs());
        (!fits).then(|| format!("a lease lasts a whole number of seconds, at least 1, and not {duration:?}"))
    }

    /// The campaign under way, or a new one.
    pub(super) fn join(&self) -> Arc<Campaign> {
        let mut shared = self.campaign.lock();
        shared.upgrade().unwrap_or_else(|| {
            let (news, standing) = watch::channel(Default::default());
            let (resign, resigned) = oneshot::channel();
            let leases = Api::namespaced(self.client.clone(), &self.namespace);
            let candidate = Candidate::new(leases, self, news);
            let span = tracing::info_span!(parent: None, "election", lease = self.name);
            let task = Task::spawn(candidate.run(resigned).instrument(span));
            let campaign = Arc::new(Campaign { standing: Standing(standing), resign, _task: task });
            *shared = Arc::downgrade(&campaign);
            campaign
        })
    }
}

impl fmt::Debug for LeaderElection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lease = format!("{}/{}", self.namespace, self.name);
        f.debug_struct("LeaderElection").field("lease", &lease).finish_non_exhaustive()
    }
}

/// Dropping it stops the renewals. It does not release the lease, as cancelled work may not have ended yet.
pub(super) struct Campaign {
    standing: Standing,
    resign: oneshot::Sender<()>,
    _task: Task,
}

impl Campaign {
    pub(super) fn standing(&self) -> Standing {
        self.standing.clone()
    }

    /// Releases the lease, so that a standby need not wait for it to expire.
    pub(super) async fn resign(self) {
        let Self { standing: Standing(mut news), resign, _task } = self;
        let _ = resign.send(());
        while news.changed().await.is_ok() {}
    }
}
