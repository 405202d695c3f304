//! Notices a paged list that will never end.

use std::collections::HashSet;
use std::hash::BuildHasher;
use std::time::Duration;

/// kube-apiserver fills every page but the last. After this many that are not full, each next one waits.
const SHORT_AT_FULL_SPEED: usize = 100;
const PACE: Duration = Duration::from_millis(50);
const MOST_SHORT: usize = 10_000;
const MOST_EMPTY_IN_A_ROW: usize = 200;

/// The pages of one list so far.
#[derive(Default)]
pub(super) struct Paging {
    /// A hash of each continue token.
    tokens: HashSet<u64>,
    on_this_page: u32,
    short: usize,
    empty_in_a_row: usize,
}

impl Paging {
    pub(super) fn took(&mut self) {
        self.on_this_page = self.on_this_page.saturating_add(1);
    }

    pub(super) fn exceeds(&self, limit: u32) -> bool {
        self.on_this_page > limit
    }

    /// A page has ended with a token. Gives the wait before the next, or why there is to be none.
    pub(super) fn next_page(&mut self, limit: Option<u32>, token: &str) -> Result<Duration, String> {
        let objects = std::mem::take(&mut self.on_this_page);
        let is_short = limit.is_none_or(|limit| objects < limit);
        self.short += usize::from(is_short);
        self.empty_in_a_row = if objects == 0 { self.empty_in_a_row + 1 } else { 0 };
        if !self.tokens.insert(self.tokens.hasher().hash_one(token)) {
            Err("the list's continue tokens go in a circle".to_owned())
        } else if self.empty_in_a_row >= MOST_EMPTY_IN_A_ROW {
            Err(format!("the list has no end after {MOST_EMPTY_IN_A_ROW} empty pages in a row"))
        } else if self.short >= MOST_SHORT {
            Err(format!("the list has no end after {MOST_SHORT} pages that are not full"))
        } else {
            Ok(if is_short && self.short > SHORT_AT_FULL_SPEED { PACE } else { Duration::ZERO })
        }
    }
}
