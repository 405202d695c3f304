//! When a watch that has failed is tried again.

use std::time::Duration;

use tokio::time::sleep;

use super::Fetches;
use crate::error::{Error, ErrorKind};

/// The least and the most time before that.
const AFTER_FAILURE: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(30)];
/// The same for one that the rights or the type do not allow.
const AFTER_REFUSAL: [Duration; 2] = [Duration::from_secs(10), Duration::from_secs(600)];
/// A watch that has lasted this long has shown that it is allowed, and its next failure is a first one.
const PROVEN: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct WatchBackoff {
    pause: Duration,
    pub(super) was_refused: bool,
}

impl WatchBackoff {
    pub(super) fn fail(&mut self, error: &Error, lasted: Duration) {
        self.was_refused = matches!(error.kind(), ErrorKind::Forbidden | ErrorKind::Invalid);
        let [least, most] = if self.was_refused { AFTER_REFUSAL } else { AFTER_FAILURE };
        self.pause = if lasted >= PROVEN { least } else { (3 * self.pause).clamp(least, most) };
    }

    pub(super) async fn wait(&self, fetches: &Fetches) {
        sleep(self.pause).await;
        if self.was_refused {
            fetches.refused_watches.wait().await;
        }
    }
}
