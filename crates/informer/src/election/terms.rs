//! Which Leases, and for how long.

use std::time::Duration;

use kube_informer_connect::Connection;

use crate::scope::Shard;

#[derive(Clone)]
pub(super) struct Terms {
    pub(super) client: kube::Client,
    pub(super) connection: Connection,
    pub(super) namespace: String,
    pub(super) name: String,
    pub(super) duration: Duration,
    pub(super) shard: Option<Shard>,
}

impl Terms {
    pub(super) fn lease_of(&self, shard: Shard) -> String {
        format!("{}-{}-of-{}", self.name, shard.index, shard.count)
    }

    /// The one that a single replica holds.
    pub(super) fn own_lease(&self) -> String {
        self.shard.map_or_else(|| self.name.clone(), |shard| self.lease_of(shard))
    }
}
