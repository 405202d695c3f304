//! What a Reflector or an informer says about itself.

use std::fmt;
use std::time::SystemTime;

use imbl::OrdMap;
use kube_informer_cache::Key;

use crate::error::Error;

/// How far a local copy can be trusted. It displays in lower case.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum State {
    /// The first list has not arrived.
    #[default]
    Syncing,
    /// Changes arrive as they happen.
    Live,
    /// Changes are not arriving, for a cause that usually passes.
    Stale,
    /// Changes are not arriving, and somebody probably has to act. Retries go on all the same.
    Blocked,
    /// It was shut down, or its runtime has ended.
    Stopped,
}

impl State {
    fn badness(self) -> u8 {
        match self {
            Self::Live => 0,
            Self::Syncing => 1,
            Self::Stale => 2,
            Self::Blocked => 3,
            Self::Stopped => 4,
        }
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Syncing => "syncing",
            Self::Live => "live",
            Self::Stale => "stale",
            Self::Blocked => "blocked",
            Self::Stopped => "stopped",
        })
    }
}

/// The condition of a Reflector or an informer at one moment. Over several namespaces it is the worst.
///
/// It displays as one line, fit for the body of a readiness probe.
#[derive(Clone, Debug, Default)]
pub struct Status {
    pub(crate) state: State,
    /// Worst first.
    pub(crate) causes: Vec<Error>,
    pub(crate) stale_since: Option<SystemTime>,
    pub(crate) synced: bool,
    pub(crate) relists: u64,
    pub(crate) set_aside: OrdMap<Key, Error>,
    pub(crate) resource_version: String,
    pub(crate) listed: usize,
}

impl Status {
    /// The status of several watches together.
    pub(crate) fn worst(mut watches: Vec<Self>) -> Self {
        watches.sort_by_key(|watch| std::cmp::Reverse(watch.state.badness()));
        let both = |mut worse: Self, other: Self| {
            worse.causes.extend(other.causes);
            worse.stale_since = worse.stale_since.into_iter().chain(other.stale_since).min();
            worse.synced &= other.synced;
            worse.relists += other.relists;
            worse.set_aside.extend(other.set_aside);
            worse.resource_version.clear();
            worse.listed += other.listed;
            worse
        };
        watches.into_iter().reduce(both).unwrap_or(Self {
            state: State::Live,
            synced: true,
            ..Self::default()
        })
    }

    /// The state.
    pub fn state(&self) -> State {
        self.state
    }

    /// Whether the state is [`State::Live`].
    pub fn is_live(&self) -> bool {
        self.state == State::Live
    }

    /// Whether the first list has arrived, from every namespace. Going stale does not undo this.
    pub fn is_synced(&self) -> bool {
        self.synced
    }

    /// Why the state is not live. A first list that is merely under way has no cause.
    pub fn cause(&self) -> Option<&Error> {
        self.causes.first()
    }

    /// The cause for each namespace that has one, worst first.
    pub fn causes(&self) -> impl Iterator<Item = &Error> {
        self.causes.iter()
    }

    /// When it was noticed that changes no longer arrive. `None` while live, and before the first list.
    pub fn stale_since(&self) -> Option<SystemTime> {
        self.stale_since
    }

    /// The number of lists completed after the first.
    pub fn relists(&self) -> u64 {
        self.relists
    }

    /// An error for each object whose current version cannot be read, in the order of their keys.
    pub fn set_aside(&self) -> impl ExactSizeIterator<Item = &Error> {
        self.set_aside.values()
    }

    /// The resourceVersion that the watch has reached. There is none while it is expired, or
    /// over several namespaces.
    ///
    /// Its advance does not count as a change of status.
    pub fn resource_version(&self) -> Option<&str> {
        Some(self.resource_version.as_str()).filter(|version| !version.is_empty())
    }

    /// The number of objects received in the list under way, or else in the last one, to show progress.
    ///
    /// Its growth does not count as a change of status.
    pub fn listed(&self) -> usize {
        self.listed
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.state)?;
        if let Some(since) = self.stale_since {
            write!(f, " for {} s", since.elapsed().unwrap_or_default().as_secs())?;
        }
        for (position, cause) in self.causes.iter().enumerate() {
            write!(f, "{} {cause}", if position == 0 { ":" } else { ";" })?;
        }
        match self.set_aside.len() {
            0 => Ok(()),
            count => write!(f, " ({count} set aside)"),
        }
    }
}
