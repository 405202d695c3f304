//! When to try a streaming list, and when to stop waiting for its end.

use std::cmp::Ordering;
use std::time::Instant;

use kube_informer_model::resource_version::compare;

use crate::error::ErrorKind;

/// The most lists in a row that are paged for an earlier failure: 2⁴ − 1.
const MOST_DOUBLINGS: u32 = 4;
/// This many objects in a row come from a snapshot, in whatever order they are.
const FLOOD: u32 = 1000;

pub(super) struct Streaming {
    is_off: bool,
    /// How the last one failed. That counts against streaming only if the plain list after it works.
    suspicion: Option<ErrorKind>,
    failures: u32,
    lists_to_skip: u32,
}

impl Streaming {
    pub(super) fn new(is_on: bool) -> Self {
        Self { is_off: !is_on, suspicion: None, failures: 0, lists_to_skip: 0 }
    }

    /// Whether the list that begins now is to be a streaming one.
    pub(super) fn is_tried(&mut self) -> bool {
        self.suspicion = None;
        !self.is_off && self.lists_to_skip == 0
    }

    pub(super) fn failed(&mut self, kind: ErrorKind) {
        self.suspicion = Some(kind);
    }

    /// A refusal is for good. A fault may be chance: it is tried again at the next list, and then ever more seldom.
    pub(super) fn listed(&mut self, by_streaming: bool) {
        match self.suspicion.take() {
            _ if by_streaming => self.failures = 0,
            Some(ErrorKind::Invalid) => self.is_off = true,
            Some(ErrorKind::Server | ErrorKind::Timeout) => {
                self.lists_to_skip = (1 << self.failures) - 1;
                self.failures = (self.failures + 1).min(MOST_DOUBLINGS);
            }
            _ => self.lists_to_skip = self.lists_to_skip.saturating_sub(1),
        }
    }
}

/// Tells the objects of a streaming list from those that are created after it.
///
/// Where the marker between them is lost, the new ones keep the stream from ever falling silent. But they are few, and
/// each is newer than all before it, while a snapshot comes in the order of its names.
pub(super) struct Snapshot {
    newest: String,
    newer_in_a_row: u32,
    is_advancing: bool,
    advanced: Instant,
}

impl Snapshot {
    pub(super) fn new(now: Instant) -> Self {
        Self { newest: String::new(), newer_in_a_row: 0, is_advancing: false, advanced: now }
    }

    pub(super) fn took(&mut self, version: &str) {
        let is_newer = compare(version, &self.newest).is_none_or(Ordering::is_gt);
        if is_newer {
            version.clone_into(&mut self.newest);
        }
        self.newer_in_a_row = if is_newer { (self.newer_in_a_row + 1) % FLOOD } else { 0 };
        self.is_advancing |= self.newer_in_a_row == 0;
    }

    pub(super) fn heard(&mut self, now: Instant) {
        if std::mem::take(&mut self.is_advancing) || self.newer_in_a_row == 0 {
            self.advanced = now;
        }
    }

    /// When bytes last came that were surely the snapshot's. For a page of a list, that is any.
    pub(super) fn advanced(&self) -> Instant {
        self.advanced
    }
}
