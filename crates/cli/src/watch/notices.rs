//! Tells the user how the Reflectors are doing: progress, stale and live, and objects set aside.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use futures::{
    StreamExt,
    stream::{BoxStream, FuturesUnordered, SelectAll},
};
use kube::api::DynamicObject;
use kube_informer::{Error, ErrorKind, Key, Reflector, State, Status};
use tokio::time::sleep;

use super::source::Source;
use crate::{
    cluster::{ApiServer, describe},
    stderr::{self, quote, say},
    text::count,
};

/// A first list that takes longer than this shows its progress.
const LONG: Duration = Duration::from_secs(1);
/// Where the line cannot be overwritten.
const PROGRESS_IN_LOGS: Duration = Duration::from_secs(5);

pub(super) struct Notices {
    watches: Vec<Watched>,
    changes: SelectAll<BoxStream<'static, Status>>,
}

/// A Reflector, and what has been said about it.
struct Watched {
    name: String,
    path: String,
    reflector: Reflector<DynamicObject>,
    cause: Option<Error>,
    stale_since: Option<Instant>,
    relists: u64,
    set_aside: HashSet<Key>,
}

impl Notices {
    pub(super) fn new<'a>(reflectors: impl Iterator<Item = (&'a Source, Reflector<DynamicObject>)>) -> Self {
        let watch = |(source, reflector): (&Source, _)| Watched {
            name: source.describe(),
            path: source.path(),
            reflector,
            cause: None,
            stale_since: None,
            relists: 0,
            set_aside: HashSet::new(),
        };
        let watches: Vec<_> = reflectors.map(watch).collect();
        Self { changes: watches.iter().map(|it| it.reflector.status_changes().boxed()).collect(), watches }
    }

    /// Waits until every first list is in its queue. Fails for a cause that waiting will not mend.
    pub(super) async fn first_lists(&mut self, server: &ApiServer) -> Result<()> {
        let started = Instant::now();
        let mut next_progress = LONG;
        let mut probes = FuturesUnordered::new();
        let mut probed = false;
        loop {
            let statuses: Vec<_> = self.watches.iter().map(|it| it.reflector.status()).collect();
            if statuses.iter().all(Status::is_synced) {
                break;
            }
            for (watch, status) in self.watches.iter_mut().zip(&statuses).filter(|(_, it)| !it.is_synced()) {
                let Some(cause) = status.cause() else { continue };
                if matches!(status.state(), State::Blocked | State::Stopped)
                    && cause.kind() != ErrorKind::Busy
                {
                    return Err(server.blame(&describe(cause)));
                }
                if watch.cause.replace(cause.clone()).as_ref() != Some(cause) {
                    quote(format!("still trying: {}", describe(cause)));
                }
            }
            if started.elapsed() >= LONG && !std::mem::replace(&mut probed, true) {
                for (at, watch) in self.watches.iter().enumerate().filter(|(_, it)| it.is_unanswered()) {
                    let path = watch.path.clone();
                    probes.push(async move { (at, server.is_stalled(&path).await) });
                }
            }
            if started.elapsed() >= next_progress {
                let listed = count(statuses.iter().map(|it| it.listed() as u64).sum(), "object");
                let line = format!("listing: {listed} after {} s", started.elapsed().as_secs());
                if stderr::is_terminal() {
                    stderr::progress(line);
                } else {
                    say(line);
                    next_progress = started.elapsed() + PROGRESS_IN_LOGS;
                }
            }
            tokio::select! {
                Some(_) = self.changes.next() => {}
                Some((at, is_stalled)) = probes.next() => {
                    let watch = &self.watches[at];
                    if is_stalled && watch.is_unanswered() {
                        let words = format!("list {}: no answer, not even to a list of one object", watch.name);
                        return Err(server.blame(&words));
                    }
                }
                () = sleep(Duration::from_millis(200)) => {}
            }
        }
        for watch in &mut self.watches {
            say(format!(
                "listed {}: {}",
                watch.name,
                count(watch.reflector.status().listed() as u64, "object")
            ));
            watch.report();
        }
        Ok(())
    }

    /// Reports changes for good. It ends only if a Reflector has died, which must not look like a quiet cluster.
    pub(super) async fn follow(&mut self) -> anyhow::Error {
        while self.changes.next().await.is_some_and(|status| status.state() != State::Stopped) {
            self.report();
        }
        anyhow!("a Reflector has stopped")
    }

    pub(super) fn report(&mut self) {
        self.watches.iter_mut().for_each(Watched::report);
    }

    pub(super) fn relists(&self) -> u64 {
        self.watches.iter().map(|it| it.relists).sum()
    }
}

impl Watched {
    /// Whether the first list has brought neither an object nor an error.
    fn is_unanswered(&self) -> bool {
        let status = self.reflector.status();
        !status.is_synced()
            && status.listed() == 0
            && status.cause().is_none_or(|cause| cause.code().is_none())
    }

    fn report(&mut self) {
        let status = self.reflector.status();
        let (name, now) = (&self.name, jiff::Timestamp::now());
        match status.cause() {
            Some(cause) if self.stale_since.is_none() || self.cause.as_ref() != Some(cause) => {
                self.stale_since.get_or_insert_with(Instant::now);
                quote(format!("{now:.0} stale, and retrying: {}", describe(cause)));
            }
            _ => {}
        }
        self.cause = status.cause().cloned();
        if std::mem::replace(&mut self.relists, status.relists()) < status.relists() {
            say(format!("{now:.0} relisted {name}: {}", count(status.listed() as u64, "object")));
        }
        if let Some(since) = self.stale_since.take_if(|_| status.is_live()) {
            say(format!("{now:.0} live again after {} s: {name}", since.elapsed().as_secs()));
        }

        let before = std::mem::take(&mut self.set_aside);
        for (error, key) in status.set_aside().filter_map(|error| Some((error, error.key()?))) {
            if !before.contains(key) {
                quote(format!("{error} (the limits are --max-depth and --max-object-bytes)"));
            }
            self.set_aside.insert(key.clone());
        }
    }
}
