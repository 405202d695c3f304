//! What a Reflector or an informer says about itself.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::time::SystemTime;

use imbl::OrdMap;

use crate::error::{Error, ErrorKind};
use crate::table::SetAside;

/// A thousand namespaces may fail for one cause.
const CAUSES_SHOWN: usize = 5;

/// How far a local copy can be trusted. It displays in lower case.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum State {
    /// The first list has not arrived.
    #[default]
    Syncing,
    /// Changes arrive as they happen. Neither a relist that you have asked for nor an object that is set aside ends this.
    Live,
    /// Changes are not arriving, for a cause that usually passes.
    Stale,
    /// Changes are not arriving, and somebody probably has to act: a 400, 401, 403 or 404, TLS or credentials. Before the
    /// first list, it is also no server at all, or 30 s of any other error. Retries go on all the same.
    Blocked,
    /// It was shut down, or its runtime has ended.
    Stopped,
}

impl State {
    /// From the worst to the best.
    pub(super) const RANKED: [Self; 5] =
        [Self::Stopped, Self::Blocked, Self::Stale, Self::Syncing, Self::Live];

    pub(super) fn rank(self) -> usize {
        Self::RANKED.iter().take_while(|state| **state != self).count()
    }

    /// Whether waiting is of no use.
    pub(crate) fn is_stuck(self) -> bool {
        matches!(self, Self::Blocked | Self::Stopped)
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
/// It displays as one line, such as `blocked: secrets: forbidden`. That has the resource and the kinds of error, and no
/// words of a server or a plugin, so it is fit for a readiness probe that anyone can read. For a log, `{:#}` gives the
/// worst few causes in full.
#[derive(Clone, Default)]
pub struct Status {
    pub(super) state: State,
    pub(super) causes: Causes,
    pub(super) stale_since: Option<SystemTime>,
    pub(super) relists: u64,
    pub(super) listed: usize,
    pub(super) server_cuts_shard: Option<bool>,
    pub(super) content: Content,
}

// It never changes, so no panic can leave it broken.
impl UnwindSafe for Content {}
impl RefUnwindSafe for Content {}

/// By the rank of their watch's state, and then by its namespace.
pub(super) type Causes = OrdMap<(usize, Option<String>), Error>;

/// The part of a status that is read from the store's table.
#[derive(Clone, Default)]
pub(crate) struct Content {
    pub(super) synced: bool,
    pub(super) set_aside: SetAside,
    pub(super) resource_version: Option<String>,
}

impl Status {
    /// The state.
    pub fn state(&self) -> State {
        self.state
    }

    /// Whether the state is [`State::Live`].
    pub fn is_live(&self) -> bool {
        self.state == State::Live
    }

    /// Whether the first list has arrived, from every namespace. Going stale does not undo this.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { server, pods, .. }| {
    /// # let mut changes = pods.status_changes();
    /// # server.stop().await?;
    /// # while changes.next().await.unwrap().cause().is_none() {}
    /// let status = pods.status();
    /// let has_old_state = status.is_synced() && !status.is_live();
    /// # assert!(has_old_state);
    /// # Ok(()) }) }
    /// ```
    pub fn is_synced(&self) -> bool {
        self.content.synced
    }

    /// Why the state is not live. A first list that is merely under way has no cause.
    pub fn cause(&self) -> Option<&Error> {
        self.causes().next()
    }

    /// The cause for each namespace that has one, worst first.
    pub fn causes(&self) -> impl Iterator<Item = &Error> {
        self.causes.values()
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
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { server, cluster, .. }| {
    /// # let metadata = json!({ "namespace": "shop", "name": "odd" });
    /// # server.load(&json!({ "apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": 7 }))?;
    /// let secrets = cluster.informer::<Secret>().start();
    /// secrets.synced().await?;
    /// for error in secrets.status().set_aside() {
    ///     eprintln!("{error}");
    /// }
    /// # assert_eq!(secrets.status().set_aside().next().unwrap().key().unwrap(), "shop/odd");
    /// # assert_eq!(secrets.keys(), ["default/db"]);
    /// # Ok(()) }) }
    /// ```
    pub fn set_aside(&self) -> impl ExactSizeIterator<Item = &Error> {
        let errors = self.content.set_aside.iter().map(|unreadable| unreadable.error.downcast_ref());
        errors.map(|error| error.expect("this crate sets objects aside with its own error"))
    }

    /// The resourceVersion that the watch has reached. There is none while it is expired, or
    /// over several namespaces.
    ///
    /// Its advance does not count as a change of status.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { maps, api, .. }| {
    /// # let flags = map("flags");
    /// let written = api.create(&Default::default(), &flags).await?;
    /// maps.reached(&written).await?;
    /// assert_eq!(maps.status().resource_version(), written.metadata.resource_version.as_deref());
    /// # Ok(()) }) }
    /// ```
    pub fn resource_version(&self) -> Option<&str> {
        self.content.resource_version.as_deref()
    }

    /// The number of objects received in the list under way, or else in the last one, to show progress.
    ///
    /// Its growth does not count as a change of status.
    pub fn listed(&self) -> usize {
        self.listed
    }

    /// Whether the server sends only this shard's objects: `false` if it has sent another's since the last list began.
    /// It is `None` before the first list, and where the server is not asked to.
    pub fn server_cuts_shard(&self) -> Option<bool> {
        self.server_cuts_shard
    }
}

impl fmt::Debug for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Status")
            .field("state", &self.state)
            .field("causes", &Vec::from_iter(self.causes()))
            .field("stale_since", &self.stale_since)
            .field("synced", &self.is_synced())
            .field("relists", &self.relists)
            .field("set_aside", &Vec::from_iter(self.set_aside()))
            .field("resource_version", &self.resource_version())
            .field("listed", &self.listed)
            .field("server_cuts_shard", &self.server_cuts_shard)
            .finish()
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.state)?;
        if let Some(since) = self.stale_since {
            write!(f, " for {} s", since.elapsed().unwrap_or_default().as_secs())?;
        }
        if f.alternate() { self.write_causes(f) } else { self.write_kinds(f) }?;
        match self.set_aside().len() {
            0 => Ok(()),
            count => write!(f, " ({count} set aside)"),
        }
    }
}

impl Status {
    fn write_causes(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, cause) in self.causes().take(CAUSES_SHOWN).enumerate() {
            write!(f, "{} {cause}", if position == 0 { ":" } else { ";" })?;
        }
        if self.causes.len() > CAUSES_SHOWN {
            write!(f, "; and {} more", self.causes.len() - CAUSES_SHOWN)?;
        }
        Ok(())
    }

    fn write_kinds(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let worst = || self.causes().take(CAUSES_SHOWN);
        if let Some(resource) = worst().find_map(Error::resource) {
            write!(f, ": {resource}")?;
        }
        let mut shown: Vec<ErrorKind> = Vec::new();
        for kind in worst().map(Error::kind) {
            if !shown.contains(&kind) {
                write!(f, "{} {}", if shown.is_empty() { ":" } else { "," }, kind.label())?;
                shown.push(kind);
            }
        }
        Ok(())
    }
}
