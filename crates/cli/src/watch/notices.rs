//! Tells the user that watches are stale, relisted or live again, and of objects that are set aside.

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use kube_informer::{Error, Key, Status};

use crate::cluster::describe;
use crate::stderr::quote;
use crate::text::count;

/// Among many watches, one is stale for this long before it is said. Time enough to learn that its kind is gone.
const GATHERING: Duration = Duration::from_secs(3);
/// More watches than this, with the same news at once, share a line.
const MOST_LINES: usize = 3;

#[derive(Default)]
pub(super) struct Notices {
    /// There are too many watches to speak of each.
    is_wide: bool,
    said: BTreeMap<usize, Reported>,
    last_gathered: Option<Instant>,
}

/// What has been said about one watch.
#[derive(Default)]
struct Reported {
    name: String,
    cause: Option<Error>,
    stale_since: Option<Instant>,
    /// Among many, whether the user takes it for stale.
    is_told_stale: bool,
    relists: u64,
    set_aside: HashSet<Key>,
}

impl Notices {
    pub(super) fn new(is_wide: bool) -> Self {
        Self { is_wide, ..Self::default() }
    }

    /// For a watch that has had its first list.
    pub(super) fn report(&mut self, watch: usize, name: impl FnOnce() -> String, status: &Status) {
        let (said, now) = (
            self.said.entry(watch).or_insert_with(|| Reported { name: name(), ..Reported::default() }),
            Timestamp::now(),
        );
        let mut lines: Vec<String> = Vec::new();
        if let Some(cause) =
            status.cause().filter(|cause| said.stale_since.is_none() || said.cause.as_ref() != Some(cause))
        {
            said.stale_since.get_or_insert_with(Instant::now);
            lines.push(format!("stale, and retrying: {}", describe(cause)));
        }
        said.cause = status.cause().cloned();
        if std::mem::replace(&mut said.relists, status.relists()) < status.relists() {
            lines.push(format!("relisted {}: {}", said.name, count(status.listed() as u64, "object")));
        }
        if let Some(since) = said.stale_since.take_if(|_| status.is_live()) {
            lines.push(format!("live again after {} s: {}", since.elapsed().as_secs(), said.name));
        }
        lines.iter().filter(|_| !self.is_wide).for_each(|line| quote(format!("{now:.0} {line}")));

        let before = std::mem::take(&mut said.set_aside);
        for (error, key) in status.set_aside().filter_map(|error| Some((error, error.key()?))) {
            if !before.contains(key) {
                quote(format!("{error} (the limits are --max-depth and --max-object-bytes)"));
            }
            said.set_aside.insert(key.clone());
        }
    }

    /// For a watch whose kind is gone.
    pub(super) fn forget(&mut self, watch: usize) {
        self.said.entry(watch).and_modify(|said| (said.stale_since, said.is_told_stale) = (None, false));
    }

    /// Whether [`gather`](Self::gather) will have something to say.
    pub(super) fn has_news(&self) -> bool {
        self.is_wide && self.said.values().any(|said| said.stale_since.is_some() != said.is_told_stale)
    }

    /// Says which of many watches have become stale, or live again.
    pub(super) fn gather(&mut self) {
        if !self.has_news() || self.last_gathered.is_some_and(|last| last.elapsed() < GATHERING) {
            return;
        }
        let is_due = self
            .said
            .values()
            .any(|said| !said.is_told_stale && said.stale_since.is_some_and(|it| it.elapsed() >= GATHERING));
        let (mut stale, mut live, now) = (Vec::<String>::new(), Vec::<String>::new(), Timestamp::now());
        for said in self.said.values_mut() {
            match (said.stale_since, said.is_told_stale) {
                (Some(_), false) if is_due => {
                    stale.push(said.cause.as_ref().map_or_else(|| said.name.clone(), |it| describe(it)))
                }
                (None, true) => live.push(said.name.clone()),
                _ => continue,
            }
            (said.is_told_stale, self.last_gathered) = (!said.is_told_stale, Some(Instant::now()));
        }
        for (news, details) in [("stale, and retrying", stale), ("live again", live)] {
            match details.len() > MOST_LINES {
                true => quote(format!("{now:.0} {news}: {} types, among them {}", details.len(), details[0])),
                false => details.iter().for_each(|detail| quote(format!("{now:.0} {news}: {detail}"))),
            }
        }
    }

    pub(super) fn relists(&self) -> u64 {
        self.said.values().map(|said| said.relists).sum()
    }
}
