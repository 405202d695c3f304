//! Asks the server for one shard, and drops what it sends of the others.
//!
//! An older server ignores the selector in silence, and each request may reach another server. So what a response has
//! of other shards is of no use: the next may never tell of their deletes.
//!
//! There is one exception. `shard_by_namespace` alone tells of other shards' keys for as long as the server cannot cut.
//! If a list's first response has one of them, nothing is asked for until the next list, and so all of them are heard.

use kube_informer_model::ShardRange;
use kube_informer_wire::Object;

use super::sink::is_bare;
use crate::scope::WatchOptions;

pub(crate) struct Cut {
    range: ShardRange,
    count: usize,
    by_namespace: bool,
    has_exception: bool,
    /// The exception may begin in the open response.
    may_stop_asking: bool,
    asks: bool,
    /// Another shard's object has come since the last list began.
    is_ignored: bool,
    /// Whether the server cuts. `None` until it has shown that.
    pub(super) is_honoured: Option<bool>,
    /// Other shards' objects, since the caller last took this.
    pub(super) strays: u64,
}

impl Cut {
    pub(super) fn of(options: &WatchOptions) -> Option<Self> {
        options.cut().map(|shard| Self {
            range: shard.range(),
            count: shard.count as usize,
            by_namespace: shard.by_namespace,
            has_exception: options.server_side_sharding.is_none(),
            may_stop_asking: false,
            asks: true,
            is_ignored: false,
            is_honoured: None,
            strays: 0,
        })
    }

    /// Before each request. A server that cannot resume has the watch open before the list.
    pub(super) fn begin(&mut self, starts_a_list: bool, resumes: bool) {
        self.may_stop_asking = self.has_exception && starts_a_list && resumes;
        if starts_a_list {
            (self.asks, self.is_ignored) = (true, false);
        }
    }

    /// The `shardSelector` of the request.
    pub(super) fn selector(&self) -> Option<&ShardRange> {
        self.asks.then_some(&self.range)
    }

    pub(super) fn drops(&mut self, object: &Object<'_>) -> bool {
        let may_be_ours = !self.by_namespace && is_bare(object);
        if may_be_ours || self.range.matches(&object.meta.namespace, &object.meta.uid) {
            return false;
        }
        (self.is_ignored, self.is_honoured, self.strays) = (true, Some(false), self.strays + 1);
        self.asks &= !self.may_stop_asking;
        self.asks
    }

    /// How many shards the list under way holds. Those that are dropped take no memory.
    pub(super) fn shards_listed(&self) -> usize {
        if self.is_ignored && !self.has_exception { self.count } else { 1 }
    }

    pub(super) fn listed(&mut self) {
        (self.may_stop_asking, self.is_honoured) = (false, Some(!self.is_ignored));
    }
}
