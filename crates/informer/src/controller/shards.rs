//! Refuses informers and elections whose shards cannot work together.

use std::sync::Arc;

use crate::election::LeaderElection;
use crate::informer::Cache;

/// The first cache is the primary. Without any election, keeping the replicas apart is left to the user.
pub(super) fn check(caches: &[Arc<dyn Cache>], election: Option<&LeaderElection>) -> Result<(), String> {
    let Some((primary, others)) = caches.split_first() else { return Ok(()) };
    let (options, resource) = (&primary.server().options, &primary.scope().resource);
    let shard = match (election.map(LeaderElection::shard), options.shard) {
        // One shard may have all of a type, and the common Lease keeps it apart from those of another cut.
        (Some(Some(elected)), None) if elected.index == 0 => return Ok(()),
        (Some(Some(elected)), ours) if ours != Some(elected) => {
            return Err(format!(
                "its election is for shard {elected}, and its informer of {resource} is not, so two replicas could \
                 reconcile one key. If the type has no namespace, shard by uid, or add this controller only where \
                 Shard::index is 0. Otherwise start the informer from the same sharded Cluster"
            ));
        }
        (Some(None), Some(ours)) => {
            return Err(format!(
                "its informer of {resource} has only shard {ours}, and its election would let no other shard work. \
                 Make the Manager or the election from the same sharded Cluster"
            ));
        }
        (_, Some(ours)) => ours,
        _ => return Ok(()),
    };
    let hides = |other: &&Arc<dyn Cache>| {
        other.scope().selection.shard.is_some_and(|theirs| !theirs.by_namespace || theirs != shard)
    };
    others.iter().find(hides).map_or(Ok(()), |other| {
        Err(format!(
            "its shard of {} would hide changes: shard by namespace, or start that informer from the unsharded Cluster",
            other.scope().resource
        ))
    })
}
