//! What a manager and an election can see of a controller: whether it can start, whether it can work, and what stalls.

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use futures::future::{select_all, try_join_all};
use tokio::time::sleep;

use super::keys::SharedKeys;
use crate::election::{Leadership, Member};
use crate::error::{Error, ErrorKind};
use crate::informer::Cache;

/// A controller cannot work if one of its informers has had no working watch for this long. A watch that can only
/// poll lists every half minute or so.
const LONGEST_OUTAGE: Duration = Duration::from_secs(60);

pub(crate) struct Handle {
    pub(crate) name: String,
    /// The informers that it was given, the primary first.
    pub(crate) caches: Vec<Arc<dyn Cache>>,
    pub(super) start_timeout: Duration,
    pub(super) started: OnceLock<(Weak<SharedKeys>, Option<Leadership>)>,
}

impl Handle {
    /// Waits until each of its watches has listed or is blocked.
    pub(crate) async fn settled(&self) {
        for health in self.caches.iter().map(|cache| cache.health()) {
            health.until(|| health.is_settled().then_some(())).await;
        }
    }

    /// Waits until, besides that, each of its informers has listed at least one namespace.
    pub(crate) async fn startable(&self) {
        for health in self.caches.iter().map(|cache| cache.health()) {
            health.until(|| health.has_any_list().then_some(())).await;
        }
        self.settled().await;
    }

    /// Waits for trouble that no waiting can mend.
    pub(super) async fn hopeless(&self) -> Error {
        let hopeless = async |cache: &Arc<dyn Cache>| {
            let is_hopeless =
                |cause: &&Error| matches!(cause.kind(), ErrorKind::Invalid | ErrorKind::Stopped);
            cache.health().until(|| cache.health().status().causes().find(is_hopeless).cloned()).await
        };
        select_all(self.caches.iter().map(|cache| Box::pin(hopeless(cache)))).await.0
    }

    /// Waits until one of its informers has listed nothing for the start timeout since it first failed.
    pub(crate) async fn overdue(&self) {
        let overdue = async |cache: &Arc<dyn Cache>| {
            let health = cache.health();
            loop {
                health
                    .until(|| (!health.has_any_list() && health.status().cause().is_some()).then_some(()))
                    .await;
                sleep(self.start_timeout).await;
                if !health.has_any_list() {
                    return;
                }
            }
        };
        select_all(self.caches.iter().map(|cache| Box::pin(overdue(cache)))).await;
    }

    /// Asks the server once more for what it needs to start.
    pub(crate) async fn retry_start(&self) -> Result<(), Error> {
        try_join_all(self.caches.iter().map(|cache| cache.retry_first_lists())).await.map(drop)
    }

    #[cfg(feature = "serve")]
    pub(crate) fn has_started(&self) -> bool {
        self.started.get().is_some()
    }

    /// What a standby knows of its keys is from an earlier term.
    #[cfg(feature = "serve")]
    fn keys_while_leading(&self) -> Option<Arc<SharedKeys>> {
        let (keys, leadership) = self.started.get()?;
        keys.upgrade().filter(|_| leadership.as_ref().is_none_or(Leadership::is_leading))
    }

    /// The words for each kind of stall that any of its keys is in, with the number of those.
    #[cfg(feature = "serve")]
    pub(crate) fn stalls(&self) -> Vec<(&'static str, usize)> {
        let Some(keys) = self.keys_while_leading() else { return Vec::new() };
        let counts =
            keys.with(|keys, _| super::keys::Stall::ALL.map(|stall| (stall.label(), keys.stalled(stall))));
        counts.into_iter().filter(|(_, count)| *count > 0).collect()
    }

    /// The number of its keys whose last attempt has failed, and a line for each of the first of them.
    #[cfg(feature = "serve")]
    pub(crate) fn failures(&self, most: usize) -> (usize, Vec<String>) {
        let Some(keys) = self.keys_while_leading() else { return (0, Vec::new()) };
        keys.with(|keys, now| {
            let (mut count, mut first) = (0, std::collections::BTreeMap::new());
            for (key, failure, next_try) in keys.failures() {
                count += 1;
                first.insert(key, (failure, next_try));
                if first.len() > most {
                    first.pop_last();
                }
            }
            let lines = first.iter().map(|(key, (failure, next_try))| {
                let next = match next_try {
                    Some(time) if *time > now => format!("in {:.1} s", (*time - now).as_secs_f64()),
                    None if !failure.is_retried => "at the next change".to_owned(),
                    _ => "now".to_owned(),
                };
                let (key, error) = (key.as_str().escape_debug(), kube_informer_connect::line(&failure.error));
                format!("{key}: failed tries: {}, next try {next}: {error}", failure.count)
            });
            (count, lines.collect())
        })
    }
}

impl Member for Handle {
    /// Where a kind is missing, no other replica would do better. Where another kind than the primary is forbidden, most of
    /// the work can go on.
    fn can_work(&self) -> bool {
        self.caches.iter().enumerate().all(|(position, cache)| {
            let excused: &[ErrorKind] = if position == 0 {
                &[ErrorKind::NotFound]
            } else {
                &[ErrorKind::NotFound, ErrorKind::Forbidden]
            };
            cache.health().has_worked_within(LONGEST_OUTAGE, excused)
        })
    }
}
