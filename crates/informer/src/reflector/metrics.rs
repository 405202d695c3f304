//! A watch's metrics, through the `metrics` facade.

use std::time::SystemTime;

use metrics::{Counter, Label, counter};
use tokio::sync::watch;

use super::collection::Collection;
use super::engine::News;
use super::machine::RelistCause;
use crate::error::ErrorKind;
use crate::metrics::{Registered, SAMPLING, Share, with};
use crate::scope::WatchOptions;

/// The labels that tell one informer from another.
pub(crate) fn metric_labels(resource: &str, options: &WatchOptions) -> Vec<Label> {
    let mut selector = options.labels.clone();
    let is_of_one_name = options.is_fetch && !options.fields.is_empty();
    crate::scope::require(&mut selector, if is_of_one_name { "metadata.name" } else { &options.fields });
    vec![Label::new("resource", resource.to_owned()), Label::new("selector", selector)]
}

fn event_counters(labels: &[Label]) -> [Counter; 3] {
    ["added", "updated", "deleted"]
        .map(|kind| counter!("kube_informer_events_total", with(labels, "type", kind)))
}

pub(crate) struct WatchMetrics {
    labels: Vec<Label>,
    registered: Registered,
    events: [Counter; 3],
    /// Only a watch that asks for a shard has it.
    dropped: Option<Counter>,
    set_aside: Share,
    stale_since: watch::Sender<Option<SystemTime>>,
}

impl WatchMetrics {
    pub(crate) fn new(collection: &Collection, options: &WatchOptions) -> Self {
        let namespace = collection.namespace.clone().filter(|_| !options.is_fetch).unwrap_or_default();
        let labels = with(&metric_labels(&collection.resource, options), "watched_namespace", namespace);
        Self {
            registered: Registered::now(),
            events: event_counters(&labels),
            dropped: None,
            set_aside: Share::new("kube_informer_set_aside_objects", labels.clone()),
            stale_since: watch::Sender::new(None),
            labels,
        }
    }

    pub(crate) fn count(&mut self, news: &News, set_aside: usize) {
        if self.registered.must_renew() {
            (self.events, self.dropped) = (event_counters(&self.labels), None);
        }
        for (counter, count) in self.events.iter().zip(news.events).filter(|(_, count)| *count > 0) {
            counter.increment(count);
        }
        self.set_aside.set(set_aside);
        if let Some(cause) = news.relist {
            let cause = match cause {
                RelistCause::Expired => "expired",
                RelistCause::Restored => "restored",
                RelistCause::Recheck => "recheck",
                RelistCause::Failed => "failed",
                RelistCause::Requested => "requested",
                RelistCause::Periodic => "periodic",
                RelistCause::Unresumable => "unresumable",
                RelistCause::Encoding => "encoding",
            };
            counter!("kube_informer_relists_total", with(&self.labels, "cause", cause)).increment(1);
        }
    }

    pub(crate) fn count_dropped(&mut self, count: u64) {
        if self.dropped.is_none() || count > 0 {
            let register = || counter!("kube_informer_other_shards_objects_total", self.labels.clone());
            self.dropped.get_or_insert_with(register).increment(count);
        }
    }

    pub(crate) fn count_error(&self, kind: ErrorKind) {
        counter!("kube_informer_errors_total", with(&self.labels, "kind", kind.label())).increment(1);
    }

    pub(crate) fn stale_since(&self, since: Option<SystemTime>) {
        self.stale_since.send_replace(since);
    }

    /// Keeps the seconds-stale gauge running. It sleeps for as long as the watch is live.
    pub(crate) fn stale_clock(&self) -> impl Future<Output = ()> + use<> {
        let mut seconds = Share::new("kube_informer_stale_seconds", self.labels.clone());
        let mut stale_since = self.stale_since.subscribe();
        async move {
            loop {
                let since = *stale_since.borrow_and_update();
                seconds.set(
                    since.and_then(|since| since.elapsed().ok()).map_or(0, |age| age.as_secs() as usize),
                );
                if since.is_some() {
                    tokio::time::sleep(SAMPLING).await;
                } else if stale_since.changed().await.is_err() {
                    return;
                }
            }
        }
    }
}
