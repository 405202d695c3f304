//! The keys that wait for another try, and which of them gets the next one when tries are scarce.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use tokio::time::Instant;

use super::timers::{Priority, Timers};
use crate::key::{Key, KeyMap, shrink};

/// Of this many tries, one goes to the key that has been due for longest, so that none waits for ever.
const TURNS: u32 = 10;

/// Keys that always fail must not use up the tries of one that has failed once. So fewer failures go first, and
/// among equals the later one, since a crowd that failed together probably has a common cause.
#[derive(Default)]
pub(super) struct Retries {
    waiting: Timers,
    due: Timers,
    due_by_rank: BTreeSet<(u32, Reverse<Instant>, Key)>,
    /// Since each key's last success.
    failures: KeyMap<u32>,
    turn: u32,
}

impl Retries {
    pub(super) fn failures(&self, key: &Key) -> u32 {
        self.failures.get(key).copied().unwrap_or(0)
    }

    pub(super) fn is_pending(&self, key: &Key) -> bool {
        self.due_at(key).is_some()
    }

    pub(super) fn due_at(&self, key: &Key) -> Option<Instant> {
        self.waiting.due_at(key).or_else(|| self.due.due_at(key))
    }

    /// Counts a failure of a key that has no retry pending.
    pub(super) fn schedule(&mut self, key: &Key, due: Instant, priority: Priority) {
        self.failures.insert(key.clone(), self.failures(key).saturating_add(1));
        self.waiting.set(key.clone(), due, priority);
    }

    /// Brings a pending retry forward, if it is due later than this.
    pub(super) fn hasten(&mut self, key: &Key, due: Instant, priority: Priority) {
        if self.waiting.due_at(key).is_some_and(|later| later > due) {
            self.waiting.set(key.clone(), due, priority);
        }
    }

    /// Calls off the key's retry, and forgets its failures.
    pub(super) fn forget(&mut self, key: &Key) {
        let Some(failures) = self.failures.remove(key) else { return };
        shrink(&mut self.failures);
        self.waiting.cancel(key);
        if let Some((due, _)) = self.due.cancel(key) {
            self.due_by_rank.remove(&(failures, Reverse(due), key.clone()));
        }
    }

    /// Calls off every retry.
    pub(super) fn clear(&mut self) {
        *self = Self { failures: std::mem::take(&mut self.failures), ..Self::default() };
    }

    /// The earliest time at which a key is due.
    pub(super) fn next(&self) -> Option<Instant> {
        self.due.next().or_else(|| self.waiting.next())
    }

    /// Ranks one more key whose time has come, and says whether there was one.
    pub(super) fn rank_one(&mut self, now: Instant) -> bool {
        let Some((key, due, priority)) = self.waiting.pop_due(now) else { return false };
        self.due_by_rank.insert((self.failures(&key), Reverse(due), key.clone()));
        self.due.set(key, due, priority);
        true
    }

    /// The ranked key whose turn it is.
    pub(super) fn pop(&mut self) -> Option<(Key, Priority)> {
        let key =
            if self.turn == TURNS - 1 { self.due.first()? } else { &self.due_by_rank.first()?.2 }.clone();
        self.turn = (self.turn + 1) % TURNS;
        let (due, priority) = self.due.cancel(&key)?;
        self.due_by_rank.remove(&(self.failures(&key), Reverse(due), key.clone()));
        Some((key, priority))
    }
}
