//! Warns of a shard that nobody works on, as when a StatefulSet has fewer replicas than there are shards.

use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use tokio::time::sleep;

use super::leadership::Leadership;
use super::terms::Terms;
use crate::scope::Shard;

/// The lease durations between two looks.
const APART: u32 = 4;

/// Each leader looks at the next shard's Lease, so any gap has one before it. It never ends.
pub(super) async fn mind(terms: &Terms, leadership: Leadership) {
    let Some(shard) = terms.shard.filter(|shard| shard.count > 1) else {
        return std::future::pending().await;
    };
    let next = Shard { index: (shard.index + 1) % shard.count, ..shard };
    let (leases, name) =
        (Api::<Lease>::namespaced(terms.client.clone(), &terms.namespace), terms.lease_of(next));
    let mut last = None;
    loop {
        sleep(terms.duration * APART).await;
        let look = tokio::time::timeout(terms.duration, leases.get_opt(&name));
        let Some(Ok(Ok(lease))) = leadership.while_leading(look).await else { continue };
        let renewal =
            lease.and_then(|lease| lease.spec).and_then(|spec| spec.holder_identity.and(spec.renew_time));
        if renewal.is_none() || last == renewal {
            tracing::warn!(
                "no replica leads shard {next}, so its keys are not reconciled: see the Lease {name}"
            );
        }
        last = renewal;
    }
}
