//! Leader election on a Lease.
//!
//! No two clocks are compared. A leader counts its term from when it *sent* its last successful renewal, and
//! works for two thirds of the lease's duration. A standby counts the whole duration from when it *received*
//! that renewal, which is later.
//!
//! A shard's leader needs two Leases: that of its shard, and the one that an unsharded replica would hold. All leaders
//! hold the second together, under an identity that says how the keys are cut. To any other cut they are one rival.

mod candidate;
mod claim;
mod leadership;
mod neighbour;
mod terms;

use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use kube_informer_model::name::is_subdomain;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tracing::Instrument;

use self::candidate::Candidate;
pub(crate) use self::leadership::Leadership;
use self::terms::Terms;
use crate::cluster::Cluster;
use crate::scope::Shard;
use crate::task::Task;

/// Lets one of several replicas reconcile, by a Kubernetes Lease.
///
/// It needs the rights to get, create and update that Lease. It begins when the first controller that
/// [uses it](crate::Controller::leader_election) has synced, and gives up the lease when the last has shut
/// down. Clones share the election, so set the options first. Dropping them does nothing.
///
/// Give the same election to all the controllers of a process, as a manager does.
///
/// | With the default `lease_duration` of 15 s | |
/// |---|---|
/// | The leader renews, and a standby looks | About every 2 s |
/// | A request is given up, and sent again on a new connection | After 5 s |
/// | A leader cancels its reconciles, and stands by | 10 s after it sent its last successful renewal |
/// | A standby takes over | 15 s after it saw the Lease change last, or at its first look after a release |
///
/// Each replica goes by its own monotonic clock, so clocks need not agree, and a process that was frozen past its term does
/// not resume its reconciles. Cancelling takes effect at an `.await`. It cannot stop blocking code, a task that a reconcile
/// spawned, or a request that was sent. Do not delete or edit a Lease that is held: its holder notices only at its next renewal.
///
/// A standby runs its informers and fills its queue. It remembers deletes for at least 10 minutes, so that one which falls
/// between two leaders is reconciled. A replica that has lost the Lease queues every key for its next term.
///
/// If each of its controllers has an informer that has been unable to watch or list anything for a minute, a replica neither
/// takes nor renews the Lease until that is over. A missing kind does not count for that, nor does a forbidden one other than
/// the primary. A leader then goes on with that informer's last state, and a new leader waits for it.
///
/// On a [sharded](Cluster::shard) cluster each shard has a leader, by a Lease such as `my-operator-1-of-4`. The leaders
/// hold `my-operator` together, which keeps out the replicas with another number of shards, or with none.
#[derive(Clone)]
#[must_use]
pub struct LeaderElection {
    terms: Terms,
    campaign: Arc<Mutex<Weak<Campaign>>>,
}

impl LeaderElection {
    /// An election on the Lease with this name, which is created if need be.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { cluster, maps, .. }| {
    /// let election = LeaderElection::new(&cluster, "my-operator");
    /// let controller = Controller::new(&maps).leader_election(&election);
    /// # record(controller).next().await;
    /// # assert!(Api::<Lease>::default_namespaced(cluster.client()).get_opt("my-operator").await?.is_some());
    /// # Ok(()) }) }
    /// ```
    pub fn new(cluster: &Cluster, lease: impl Into<String>) -> Self {
        let terms = Terms {
            // A renewal has its own schedule, which no `Retry-After` may stretch.
            client: cluster.connection.client_without_retries(cluster.field_manager.clone()),
            connection: cluster.connection.clone(),
            namespace: cluster.default_namespace().to_owned(),
            name: lease.into(),
            duration: Duration::from_secs(15),
            shard: cluster.shard,
        };
        Self { terms, campaign: Arc::default() }
    }

    /// The Lease's namespace. The default is the cluster's default namespace.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { cluster, maps, .. }| {
    /// let election = LeaderElection::new(&cluster, "my-operator").namespace("shop");
    /// # record(Controller::new(&maps).leader_election(&election)).next().await;
    /// # assert!(Api::<Lease>::namespaced(cluster.client(), "shop").get_opt("my-operator").await?.is_some());
    /// # Ok(()) }) }
    /// ```
    pub fn namespace(self, namespace: impl Into<String>) -> Self {
        Self { terms: Terms { namespace: namespace.into(), ..self.terms }, campaign: Arc::default() }
    }

    /// How long standbys wait for a silent leader, in whole seconds. The default is 15 s.
    ///
    /// With 3 s or less they wait a second longer, because client-go reads renewal times in whole seconds.
    pub fn lease_duration(self, duration: Duration) -> Self {
        Self { terms: Terms { duration, ..self.terms }, campaign: Arc::default() }
    }

    /// Whether this replica may reconcile now.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { cluster, maps, .. }| {
    /// # let election = LeaderElection::new(&cluster, "my-operator");
    /// # assert!(!election.is_leader());
    /// # record(Controller::new(&maps).leader_election(&election)).next().await;
    /// let role = if election.is_leader() { "leader" } else { "standby" };
    /// # assert_eq!(role, "leader");
    /// # Ok(()) }) }
    /// ```
    pub fn is_leader(&self) -> bool {
        self.campaign.lock().upgrade().is_some_and(|campaign| campaign.leadership.is_leading())
    }

    /// Why this replica could not take over, in words that are fit for a probe.
    #[cfg(feature = "serve")]
    pub(crate) fn why_not_ready(&self) -> Option<String> {
        let leadership = self.campaign.lock().upgrade().map(|campaign| campaign.leadership());
        leadership.unwrap_or_default().0.read(|tenure| match &tenure.refused {
            Some((_, error)) => Some(format!("blocked: leases: {}", error.kind().label())),
            None => (!tenure.has_read_lease).then(|| "the Lease has not been read".to_owned()),
        })
    }

    pub(crate) fn shard(&self) -> Option<Shard> {
        self.terms.shard
    }

    /// Whether the two compete for one Lease under different cuts.
    pub(crate) fn starves(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.terms, &other.terms);
        (&ours.namespace, &ours.name) == (&theirs.namespace, &theirs.name) && ours.shard != theirs.shard
    }

    pub(crate) fn validate(&self) -> Result<(), String> {
        let (Terms { namespace, duration, .. }, name) = (&self.terms, self.terms.own_lease());
        if ![namespace, &self.terms.name, &name].into_iter().all(|it| is_subdomain(it)) {
            return Err(format!("a Lease cannot be named {name:?} in namespace {namespace:?}"));
        }
        if duration.subsec_nanos() != 0 || !(1..=i32::MAX as u64).contains(&duration.as_secs()) {
            return Err(format!("a lease lasts a whole number of seconds, at least 1, and not {duration:?}"));
        }
        Ok(())
    }

    /// The campaign under way, or a new one.
    pub(crate) fn join(&self) -> Arc<Campaign> {
        let mut shared = self.campaign.lock();
        shared.upgrade().unwrap_or_else(|| {
            let (leadership, members) = (Leadership::default(), Arc::<Members>::default());
            let (resign, resigned) = oneshot::channel();
            let candidate = Candidate::new(self.terms.clone(), leadership.clone(), members.clone());
            let span = tracing::info_span!(parent: None, "election", lease = self.terms.own_lease(), endless = tracing::field::Empty);
            let task = Task::spawn(candidate.run(resigned).instrument(span));
            let campaign = Arc::new(Campaign { leadership, members, resign, _task: task });
            *shared = Arc::downgrade(&campaign);
            campaign
        })
    }

    /// The last to leave releases the lease, so that a standby need not wait for it to expire.
    pub(crate) async fn leave(&self, campaign: Arc<Campaign>) {
        let last = {
            // Under this lock, `is_leader` holds the campaign for a moment.
            let _alone = self.campaign.lock();
            Arc::into_inner(campaign)
        };
        if let Some(Campaign { leadership, resign, _task, .. }) = last {
            let _ = resign.send(());
            leadership.0.until(|tenure| tenure.has_ended.then_some(())).await;
        }
    }
}

impl fmt::Debug for LeaderElection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lease = format!("{}/{}", self.terms.namespace, self.terms.name);
        f.debug_struct("LeaderElection").field("lease", &lease).finish_non_exhaustive()
    }
}

/// Dropping it stops the renewals. It does not release the lease, as cancelled work may not have ended yet.
pub(crate) struct Campaign {
    leadership: Leadership,
    members: Arc<Members>,
    resign: oneshot::Sender<()>,
    _task: Task,
}

impl Campaign {
    pub(crate) fn leadership(&self) -> Leadership {
        self.leadership.clone()
    }

    /// Counts a controller among those that the Lease is held for, for as long as it exists.
    pub(crate) fn add(&self, member: Weak<dyn Member>) {
        self.members.0.lock().push(member);
    }
}

/// A controller, as its election sees it.
pub(crate) trait Member: Send + Sync {
    fn can_work(&self) -> bool;
}

#[derive(Default)]
struct Members(Mutex<Vec<Weak<dyn Member>>>);

impl Members {
    /// Whether any can. Without any, the Lease is held for a manager's tasks.
    fn can_work(&self) -> bool {
        let members: Vec<Arc<dyn Member>> = {
            let mut members = self.0.lock();
            members.retain(|member| member.strong_count() > 0);
            members.iter().filter_map(Weak::upgrade).collect()
        };
        members.is_empty() || members.iter().any(|member| member.can_work())
    }
}
