//! Asks the server for one shard, and drops what it sends of the others.
//!
//! An older server ignores the selector in silence, and each request may reach another server. So what a response has
//! of other shards is of no use: the next may never tell of their deletes.

use kube_informer_model::ShardRange;
use kube_informer_wire::{EventType, Object};

use super::sink::is_bare;
use crate::scope::WatchOptions;

pub(crate) struct Cut {
    /// The `shardSelector` of each request.
    pub(super) range: ShardRange,
    count: usize,
    by_namespace: bool,
    /// Another shard's object has come since the last list began.
    is_ignored: bool,
    /// Whether the server cuts. `None` until it has shown that.
    pub(super) is_honoured: Option<bool>,
    /// Other shards' objects, since the caller last took this.
    pub(super) dropped: u64,
}

impl Cut {
    pub(super) fn of(options: &WatchOptions) -> Option<Self> {
        options.partial_shard().map(|shard| Self {
            range: shard.range(),
            count: shard.count as usize,
            by_namespace: shard.by_namespace,
            is_ignored: false,
            is_honoured: None,
            dropped: 0,
        })
    }

    pub(super) fn begin_list(&mut self) {
        self.is_ignored = false;
    }

    /// Whether the object is another shard's.
    pub(super) fn drops(&mut self, event: EventType, object: &Object<'_>) -> bool {
        // A delete that gives no uid may be that of an object of ours.
        let may_be_ours = event == EventType::Deleted && !self.by_namespace && is_bare(object);
        if may_be_ours || self.range.matches(&object.meta.namespace, &object.meta.uid) {
            return false;
        }
        (self.is_ignored, self.is_honoured, self.dropped) = (true, Some(false), self.dropped + 1);
        true
    }

    /// How many shards the list under way holds. Those that are dropped take no memory.
    pub(super) fn shards_listed(&self) -> usize {
        if self.is_ignored { self.count } else { 1 }
    }

    pub(super) fn listed(&mut self) {
        self.is_honoured = Some(!self.is_ignored);
    }
}
