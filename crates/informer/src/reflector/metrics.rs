//! The informers' metrics, through the `metrics` facade. `docs/observability.md` lists them.

use std::time::{Duration, SystemTime};

use metrics::{Counter, Gauge, Label, counter, gauge};
use tokio::sync::watch;

use crate::error::ErrorKind;
use crate::options::WatchOptions;
use crate::reflector::{Collection, News, RelistCause};

/// How often the gauges that nothing else moves are brought up to date.
pub(crate) const SAMPLING: Duration = Duration::from_secs(1);

/// One contribution to a gauge. Owners with equal labels add up, and each takes its part with it.
pub(crate) struct Share {
    gauge: Gauge,
    value: usize,
}

impl Share {
    pub(crate) fn new(name: &'static str, labels: Vec<Label>) -> Self {
        Self { gauge: gauge!(name, labels), value: 0 }
    }

    pub(crate) fn set(&mut self, value: usize) {
        if value != self.value {
            self.gauge.increment(value as f64 - self.value as f64);
            self.value = value;
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.set(0);
    }
}

/// The labels that tell one informer from another.
pub(crate) fn labels(resource: &str, options: &WatchOptions) -> Vec<Label> {
    let mut selector = options.labels.clone();
    crate::options::require(&mut selector, &options.fields);
    vec![Label::new("resource", resource.to_owned()), Label::new("selector", selector)]
}

pub(crate) fn with(
    labels: &[Label],
    name: &'static str,
    value: impl Into<metrics::SharedString>,
) -> Vec<Label> {
    labels.iter().cloned().chain([Label::new(name, value)]).collect()
}

pub(crate) struct WatchMetrics {
    labels: Vec<Label>,
    events: [Counter; 3],
    set_aside: Share,
    stale_since: watch::Sender<Option<SystemTime>>,
}

impl WatchMetrics {
    pub(crate) fn new(collection: &Collection, options: &WatchOptions) -> Self {
        let namespace = collection.namespace.clone().unwrap_or_default();
        let labels = with(&labels(&collection.resource, options), "watched_namespace", namespace);
        let events = |kind: &'static str| counter!("kube_informer_events_total", with(&labels, "type", kind));
        Self {
            events: ["added", "updated", "deleted"].map(events),
            set_aside: Share::new("kube_informer_set_aside_objects", labels.clone()),
            stale_since: watch::Sender::new(None),
            labels,
        }
    }

    pub(crate) fn count(&mut self, news: &News, set_aside: usize) {
        for (counter, count) in self.events.iter().zip(news.events).filter(|(_, count)| *count > 0) {
            counter.increment(count);
        }
        self.set_aside.set(set_aside);
        if let Some(cause) = news.relist {
            let cause = match cause {
                RelistCause::Expired => "expired",
                RelistCause::Restored => "restored",
                RelistCause::Failed => "failed",
                RelistCause::Requested => "requested",
                RelistCause::Periodic => "periodic",
                RelistCause::Encoding => "encoding",
            };
            counter!("kube_informer_relists_total", with(&self.labels, "cause", cause)).increment(1);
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
