//! Turns an engine's condition into status, logs and metrics.

use std::time::SystemTime;

use super::collection::Collection;
use super::engine::Engine;
use super::machine::Cause;
use super::metrics::WatchMetrics;
use crate::error::{Error, with_missing_rule};
use crate::health::{Condition, State, WatchHealth};

pub(super) struct Reporter {
    pub(super) watch: WatchHealth,
    pub(super) metrics: WatchMetrics,
    /// Whoever started the watch reports its failures.
    is_quiet: bool,
    /// What was last reported, to tell a change by.
    state: State,
    cause: Option<Cause>,
    listed: usize,
    is_cut: Option<bool>,
}

impl Reporter {
    pub(super) fn new(watch: WatchHealth, metrics: WatchMetrics, is_quiet: bool) -> Self {
        Self { watch, metrics, is_quiet, state: State::Syncing, cause: None, listed: 0, is_cut: None }
    }

    /// `held` is the reason why the caller is not reading, if there is one.
    pub(super) fn publish(&mut self, engine: &mut Engine, held: Option<&Cause>) {
        let news = std::mem::take(&mut engine.news);
        self.metrics.count(&news, engine.sink.writer().set_aside());
        if std::mem::replace(&mut self.listed, engine.listed) != engine.listed {
            self.watch.count_listed(engine.listed);
        }
        if let Some(cut) = &mut engine.cut {
            self.metrics.count_dropped(std::mem::take(&mut cut.dropped));
            if std::mem::replace(&mut self.is_cut, cut.is_honoured) != cut.is_honoured {
                if self.is_cut == Some(false) {
                    tracing::info!("the server does not cut shards, so the others' objects are received too");
                }
                self.watch.report(|condition| condition.is_cut = self.is_cut);
            }
        }

        let (state, cause) = if held.is_some() { (State::Stale, held) } else { engine.machine.health() };
        let health_changed = (state, cause) != (self.state, self.cause.as_ref());
        if !health_changed && !news.content_changed {
            return;
        }
        (self.state, self.cause) = (state, cause.cloned());
        let cause = cause.map(|cause| error_for(cause, &engine.collection));
        match &cause {
            _ if self.is_quiet => tracing::debug!(cause = cause.as_ref().map(Error::to_string), "{state}"),
            Some(cause) if health_changed && state == State::Blocked => tracing::warn!("{state}: {cause}"),
            Some(cause) if health_changed => tracing::info!("{state}: {cause}"),
            None if health_changed => tracing::info!("{state}"),
            _ => {}
        }
        let stale = engine.machine.is_synced() && state != State::Live;
        self.watch.report(|condition: &mut Condition| {
            (condition.state, condition.cause) = (state, cause);
            condition.stale_since = stale.then(|| condition.stale_since.unwrap_or_else(SystemTime::now));
            condition.relists += u64::from(news.relist.is_some());
            self.metrics.stale_since(condition.stale_since);
        });
    }
}

pub(super) fn error_for(Cause { verb, error }: &Cause, collection: &Collection) -> Error {
    let text = with_missing_rule(format!("{verb} {collection}: {}", error.message), &["list", "watch"]);
    let may_lack_crd = error.code == Some(404) && collection.resource.contains('.');
    let text = if may_lack_crd { format!("{text}. Is its CRD installed, with this version?") } else { text };
    Error::of_watch(error.kind, text, error.code, collection.namespace.as_deref())
        .about(&collection.resource)
        .with_shared_source(error.source.clone())
}
