//! Looks after the Reflectors: their first lists, their health, and kinds that come, go or change their version.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, bail};
use futures::future::{BoxFuture, OptionFuture};
use futures::stream::{BoxStream, FuturesUnordered, SelectAll};
use futures::{FutureExt, StreamExt};
use kube::api::DynamicObject;
use kube_informer::{Error, ErrorKind, Key, Reflector, State, Status};
use kube_informer_recording::{Note, Resource};
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::sleep;

use super::notices::Notices;
use super::source::{Source, SourceFactory};
use super::wanted::{Reason, Wanted};
use crate::cluster::{ApiServer, describe};
use crate::stderr::{Progress, quote, say};
use crate::text::count;
use crate::timeline::mask::Secrets;
use crate::types::{Catalog, is_secret};

/// A first list that takes longer than this shows its progress, and is checked for a stall.
const LONG: Duration = Duration::from_secs(1);
/// How long a type that nobody has named may answer its first list with errors that might pass.
const OPTIONAL_TYPE_TIMEOUT: Duration = Duration::from_secs(10);
/// The time between two looks at the server's types.
const REDISCOVERY: Duration = Duration::from_secs(5);

/// What the consumer has to know.
pub(super) enum Notification {
    /// All of them. Each keeps its position.
    Sources(Vec<Source>),
    Note(SystemTime, usize, Note),
    /// Every first list is in, or given up on.
    Settled,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Listing,
    /// It goes on trying, and nobody waits for it.
    GivenUp,
    Live,
    Stale,
    /// Its kind is no longer served.
    Gone,
}

struct Watched {
    source: Source,
    reflector: Option<Reflector<DynamicObject>>,
    stage: Stage,
    /// The last error of its first list, and since when it has had one.
    failing: Option<(Error, Instant)>,
    set_aside: HashSet<Key>,
}

impl Watched {
    fn new(source: Source) -> Self {
        Self { source, reflector: None, stage: Stage::Listing, failing: None, set_aside: HashSet::new() }
    }

    /// One with another error is about to be given up on, which is notice enough.
    fn is_slow(&self) -> bool {
        self.failing.as_ref().is_none_or(|(error, _)| error.code() == Some(429))
    }

    fn as_secrets(&self) -> Secrets {
        let is_forbidden =
            |it: &Reflector<DynamicObject>| it.status().cause().and_then(Error::code) == Some(403);
        match self.stage {
            Stage::Listing => Secrets::Listing,
            Stage::Live => Secrets::Live,
            Stage::Stale if !self.reflector.as_ref().is_some_and(is_forbidden) => Secrets::Reconnecting,
            Stage::Stale | Stage::GivenUp | Stage::Gone => Secrets::Absent,
        }
    }
}

pub(super) struct Supervisor {
    server: Arc<ApiServer>,
    wanted: Wanted,
    factory: SourceFactory,
    news: UnboundedSender<Notification>,
    watches: Vec<Watched>,
    /// The position of each watch whose status changes.
    changes: SelectAll<BoxStream<'static, usize>>,
    probes: FuturesUnordered<BoxFuture<'static, (usize, bool)>>,
    discovery: Option<BoxFuture<'static, Result<Catalog>>>,
    pub(super) notices: Notices,
    /// Until the first lists have settled: when they began, and whether they have been probed.
    listing: Option<(Instant, bool)>,
    has_named_the_slow: bool,
    progress: Progress,
}

impl Supervisor {
    /// The sources that are `gone` have nothing but a state file's objects.
    pub(super) fn start(
        server: Arc<ApiServer>,
        wanted: Wanted,
        factory: SourceFactory,
        [sources, gone]: [Vec<Source>; 2],
        news: UnboundedSender<Notification>,
    ) -> Self {
        let (watches, changes, probes) = Default::default();
        let (notices, listing) = (Notices::new(wanted.is_wide()), Some((Instant::now(), false)));
        // Then the quick kinds are printed meanwhile.
        let progress = if wanted.is_wide() { Progress::in_lines() } else { Progress::new() };
        let mut supervisor = Self {
            server,
            wanted,
            factory,
            news,
            watches,
            changes,
            probes,
            discovery: None,
            notices,
            listing,
            has_named_the_slow: false,
            progress,
        };
        sources.into_iter().for_each(|source| supervisor.add(source));
        let first_gone = supervisor.watches.len();
        supervisor.watches.extend(gone.into_iter().map(Watched::new));
        supervisor.announce_sources();
        (first_gone..supervisor.watches.len()).for_each(|at| supervisor.retire(at));
        supervisor.update_barrier();
        supervisor
    }

    fn add(&mut self, source: Source) {
        self.watches.push(Watched::new(source));
        self.restart(self.watches.len() - 1);
    }

    fn restart(&mut self, at: usize) {
        let watch = &mut self.watches[at];
        watch.reflector = None;
        let reflector = watch.reflector.insert(self.factory.start(&watch.source));
        self.changes.push(reflector.status_changes().map(move |_| at).boxed());
    }

    fn retire(&mut self, at: usize) {
        let watch = &mut self.watches[at];
        (watch.reflector, watch.stage) = (None, Stage::Gone);
        // Whatever it still has gets a tombstone.
        watch.source.fifo.replace([]);
        say(format!("{:.0} no longer served: {}", jiff::Timestamp::now(), watch.source.describe()));
        self.notices.forget(at);
        self.note(SystemTime::now(), at, Note::Listed);
    }

    fn announce_sources(&self) {
        let _ = self
            .news
            .send(Notification::Sources(self.watches.iter().map(|watch| watch.source.clone()).collect()));
    }

    fn note(&self, time: SystemTime, at: usize, note: Note) {
        let _ = self.news.send(Notification::Note(time, at, note));
    }

    fn status(&self, at: usize) -> Option<Status> {
        self.watches[at].reflector.as_ref().map(Reflector::status)
    }

    /// Fails for a cause that waiting will not mend.
    pub(super) async fn first_lists(&mut self) -> Result<()> {
        while self.listing.is_some() {
            self.step().await?;
        }
        Ok(())
    }

    /// It ends only for such a cause, or if a Reflector has died, which must not look like a quiet cluster.
    pub(super) async fn follow(&mut self) -> anyhow::Error {
        loop {
            if let Err(error) = self.step().await {
                return error;
            }
        }
    }

    /// The types that have never been listed.
    pub(super) fn given_up(&self) -> Vec<String> {
        self.watches
            .iter()
            .filter(|it| it.stage == Stage::GivenUp)
            .map(|it| it.source.selection.resource.clone())
            .collect()
    }

    /// Takes in what has happened since the last step.
    pub(super) fn catch_up(&mut self) {
        (0..self.watches.len()).for_each(|at| drop(self.look(at)));
    }

    async fn step(&mut self) -> Result<()> {
        if self.wanted.is_wide() || self.watches.iter().any(|it| it.stage == Stage::Gone) {
            self.rediscover_after(REDISCOVERY);
        }
        let has_timers = self.listing.is_some() || self.notices.has_news();
        tokio::select! {
            Some(at) = self.changes.next() => self.look(at)?,
            Some((at, is_stalled)) = self.probes.next() => if is_stalled && self.is_unanswered(at) {
                let name = self.watches[at].source.describe();
                self.give_up(at, &format!("list {name}: no answer, not even to a list of one object"), self.wanted.is_wide())?;
            },
            Some(catalog) = OptionFuture::from(self.discovery.as_mut()) => {
                self.discovery = None;
                catalog.map(|catalog| self.adopt(&catalog)).unwrap_or_else(|error| tracing::debug!("{error}"));
            }
            () = sleep(Duration::from_millis(200)), if has_timers => {}
            else => std::future::pending().await,
        }
        self.notices.gather();
        self.settle()?;
        self.update_barrier();
        Ok(())
    }

    /// Tells the masker whether the other kinds have to wait for Secrets.
    fn update_barrier(&self) {
        let SourceFactory { args, masker, .. } = &self.factory;
        let masks = !args.view.show_secrets || args.state.is_some();
        let watches = self.watches.iter().filter(|watch| masks && is_secret(&watch.source.resource));
        masker.barrier.set(watches.map(Watched::as_secrets).max().unwrap_or_default());
    }

    fn look(&mut self, at: usize) -> Result<()> {
        let Some(status) = self.status(at) else { return Ok(()) };
        let Watched { stage, source, .. } = &self.watches[at];
        let (stage, reason, now) = (*stage, source.reason, SystemTime::now());
        if status.cause().is_some_and(|cause| cause.kind() == ErrorKind::NotFound)
            && reason != Reason::Pinned
            && stage != Stage::Listing
        {
            self.rediscover_after(Duration::ZERO);
        }
        let next = match stage {
            _ if status.state() == State::Stopped => bail!("a Reflector has stopped"),
            Stage::Listing if !status.is_synced() => return self.look_at_first_list(at, &status),
            Stage::GivenUp | Stage::Gone if !status.is_synced() => return Ok(()),
            _ if status.is_live() => Stage::Live,
            _ => Stage::Stale,
        };
        let set_aside: HashSet<Key> = status.set_aside().filter_map(Error::key).cloned().collect();
        for key in set_aside.difference(&self.watches[at].set_aside) {
            self.note(now, at, Note::SetAside { key: key.to_string() });
        }
        self.watches[at].set_aside = set_aside;
        if matches!(stage, Stage::Listing | Stage::GivenUp | Stage::Gone) {
            self.note(now, at, Note::Listed);
            if self.listing.is_none() {
                say(format!(
                    "listed {}: {}",
                    self.watches[at].source.describe(),
                    count(status.listed() as u64, "object")
                ));
            }
        }
        match (stage == Stage::Stale, next == Stage::Stale) {
            (false, true) => self.note(status.stale_since().unwrap_or(now), at, Note::Stale),
            (true, false) => self.note(now, at, Note::Live),
            _ => {}
        }
        self.watches[at].stage = next;
        if self.listing.is_none() || self.wanted.is_wide() {
            self.notices.report(at, || self.watches[at].source.describe(), &status);
        }
        Ok(())
    }

    fn look_at_first_list(&mut self, at: usize, status: &Status) -> Result<()> {
        let (Some(cause), watch) = (status.cause(), &mut self.watches[at]) else { return Ok(()) };
        let since = watch.failing.as_ref().map_or_else(Instant::now, |(_, since)| *since);
        let is_news = watch.failing.replace((cause.clone(), since)).is_none_or(|(last, _)| last != *cause);
        // Without a code it is the connection that fails, and not this type.
        let is_optional =
            watch.source.reason >= Reason::Grouped && (cause.code().is_some() || self.wanted.is_wide());
        let is_blocked = status.state() == State::Blocked && cause.kind() != ErrorKind::Busy;
        let limit = if cause.code() == Some(429) { OPTIONAL_TYPE_TIMEOUT * 6 } else { OPTIONAL_TYPE_TIMEOUT };
        if is_blocked || (is_optional && since.elapsed() >= limit) {
            return self.give_up(at, &describe(cause), is_optional);
        }
        if is_news && !self.wanted.is_wide() {
            quote(format!("still trying: {}", describe(cause)));
        }
        Ok(())
    }

    fn give_up(&mut self, at: usize, why: &str, is_optional: bool) -> Result<()> {
        self.watches[at].stage = Stage::GivenUp;
        let is_optional = is_optional && self.watches[at].source.reason >= Reason::Grouped;
        let is_last =
            self.watches.iter().all(|it| it.stage == Stage::GivenUp || it.source.reason == Reason::Child);
        if self.listing.is_some() && (!is_optional || is_last) {
            return Err(self.server.blame(why));
        }
        quote(format!("going on without {}: {why}", self.watches[at].source.selection.resource));
        Ok(())
    }

    /// Whether its first list has brought neither an object nor an error.
    fn is_unanswered(&self, at: usize) -> bool {
        let is_silent = |status: Status| {
            status.listed() == 0 && status.cause().is_none_or(|cause| cause.code().is_none())
        };
        self.watches[at].stage == Stage::Listing
            && self.status(at).is_some_and(|it| !it.is_synced() && is_silent(it))
    }

    /// Watches over the first lists, and says when they are in.
    fn settle(&mut self) -> Result<()> {
        let Some((started, is_probed)) = self.listing else { return Ok(()) };
        let waiting: Vec<usize> =
            (0..self.watches.len()).filter(|at| self.watches[*at].stage == Stage::Listing).collect();
        let listed = |watch: &Watched| watch.reflector.as_ref().map_or(0, |it| it.status().listed() as u64);
        if !waiting.is_empty() {
            if started.elapsed() >= LONG {
                self.listing = Some((started, true));
                for at in waiting
                    .iter()
                    .copied()
                    .filter(|at| !is_probed && self.is_unanswered(*at))
                    .collect::<Vec<usize>>()
                {
                    let source = &self.watches[at].source;
                    let (server, path) = (self.server.clone(), source.path(&source.selection.namespace));
                    self.probes.push(async move { (at, server.is_stalled(&path).await) }.boxed());
                }
                let all = || count(self.watches.iter().map(listed).sum(), "object");
                self.progress
                    .show(|| Some(format!("listing: {} after {} s", all(), started.elapsed().as_secs())));
            }
            if self.wanted.is_wide()
                && started.elapsed() >= OPTIONAL_TYPE_TIMEOUT
                && !std::mem::replace(&mut self.has_named_the_slow, true)
            {
                let names = waiting
                    .iter()
                    .filter(|at| self.watches[**at].is_slow())
                    .map(|at| self.watches[*at].source.describe());
                names.for_each(|name| say(format!("still waiting for the first list of {name}")));
            }
            // An error that stays the same changes no status.
            let failing: Vec<usize> =
                waiting.into_iter().filter(|at| self.watches[*at].failing.is_some()).collect();
            return failing.into_iter().try_for_each(|at| self.look(at));
        }
        self.progress.erase();
        self.listing = None;
        let watched: Vec<&Watched> =
            self.watches.iter().filter(|it| matches!(it.stage, Stage::Live | Stage::Stale)).collect();
        if self.wanted.is_wide() {
            say(format!(
                "listed {}: {}",
                count(watched.len() as u64, "type"),
                count(watched.into_iter().map(listed).sum(), "object")
            ));
        } else {
            watched.into_iter().for_each(|it| {
                say(format!("listed {}: {}", it.source.describe(), count(listed(it), "object")))
            });
        }
        if (0..self.watches.len())
            .any(|at| self.status(at).is_some_and(|it| it.server_cuts_shard() == Some(false)))
        {
            say(
                "the server does not cut shards, so it sends the other shards' objects too, and those are counted",
            );
        }
        self.catch_up();
        let _ = self.news.send(Notification::Settled);
        Ok(())
    }

    fn rediscover_after(&mut self, pause: Duration) {
        let server = self.server.clone();
        self.discovery
            .get_or_insert_with(|| Box::pin(sleep(pause).then(async move |()| server.discover().await)));
    }

    fn adopt(&mut self, catalog: &Catalog) {
        let (mut specs, mut has_changed) = (self.wanted.specs(catalog, false).unwrap_or_default(), false);
        for at in 0..self.watches.len() {
            let is_missing = self
                .status(at)
                .is_none_or(|it| it.cause().is_some_and(|it| it.kind() == ErrorKind::NotFound));
            let Watched { source, stage, .. } = &mut self.watches[at];
            let preferred = catalog.preferred(&source.resource).filter(|_| source.reason != Reason::Pinned);
            specs.retain(|spec| spec.selection != source.selection);
            match preferred {
                _ if !is_missing => {}
                Some(preferred) if preferred.version != source.resource.version || *stage == Stage::Gone => {
                    if preferred.version != source.resource.version {
                        say(format!(
                            "{:.0} following {} to version {}",
                            jiff::Timestamp::now(),
                            source.describe(),
                            preferred.version
                        ));
                    }
                    source.resource = Resource { only: source.resource.only.take(), ..preferred.clone() };
                    has_changed = true;
                    self.restart(at);
                }
                None if source.reason >= Reason::Grouped
                    && *stage != Stage::Gone
                    && catalog.knows_group_of(&source.resource) =>
                {
                    self.retire(at)
                }
                // Discovery can lag behind the type.
                _ if *stage != Stage::Gone => self.rediscover_after(REDISCOVERY),
                _ => {}
            }
        }
        for spec in specs
            .into_iter()
            .filter(|spec| spec.reason >= Reason::Grouped && self.wanted.is_wide())
            .collect::<Vec<_>>()
        {
            let source = self.factory.source(spec, true);
            self.add(source);
            has_changed = true;
        }
        if has_changed {
            self.announce_sources();
        }
    }
}
