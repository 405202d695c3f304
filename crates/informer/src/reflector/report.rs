//! Turns an engine's condition into status, logs and metrics.

use std::time::SystemTime;

use super::engine::Engine;
use super::machine::Trouble;
use super::request::Collection;
use crate::board::Post;
use crate::error::Error;
use crate::metrics::WatchMetrics;
use crate::status::State;

pub(super) struct Reporter {
    post: Post,
    pub(super) metrics: WatchMetrics,
    state: State,
    trouble: Option<Trouble>,
    synced: bool,
    stale_since: Option<SystemTime>,
}

impl Reporter {
    pub(super) fn new(post: Post, metrics: WatchMetrics) -> Self {
        Self { post, metrics, state: State::Syncing, trouble: None, synced: false, stale_since: None }
    }

    /// `held` is the reason why the caller is not reading, if there is one.
    pub(super) fn publish(&mut self, engine: &mut Engine, held: Option<&Trouble>) {
        let news = std::mem::take(&mut engine.news);
        self.metrics.count(&news, engine.set_aside.len());
        self.post.progress(engine.machine.resource_version(), engine.listed, news.events != [0; 3]);

        let synced = engine.machine.is_synced();
        let (state, trouble) = if held.is_some() { (State::Stale, held) } else { engine.machine.health() };
        let health_changed = (state, trouble) != (self.state, self.trouble.as_ref());
        if !health_changed && synced == self.synced && news.relist.is_none() && !news.set_aside_changed {
            return;
        }
        let cause = trouble.map(|trouble| error_for(trouble, &engine.collection));
        match &cause {
            Some(cause) if health_changed && state == State::Blocked => tracing::warn!("{state}: {cause}"),
            Some(cause) if health_changed => tracing::info!("{state}: {cause}"),
            None if health_changed => tracing::info!("{state}"),
            _ => {}
        }
        let stale = synced && state != State::Live;
        self.stale_since = stale.then(|| self.stale_since.unwrap_or_else(SystemTime::now));
        self.metrics.stale_since(self.stale_since);
        (self.state, self.trouble, self.synced) = (state, trouble.cloned(), synced);
        self.post.status(|status| {
            (status.state, status.synced, status.stale_since) = (state, synced, self.stale_since);
            status.causes = cause.into_iter().collect();
            status.relists += u64::from(news.relist.is_some());
            status.set_aside = engine.set_aside.clone();
        });
    }
}

fn error_for(Trouble { verb, fault }: &Trouble, collection: &Collection) -> Error {
    let text = format!("{verb} {collection}: {}", fault.message);
    Error::of_watch(fault.kind, text, fault.code, collection.namespace.as_deref())
}
