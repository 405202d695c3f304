//! When a watch that has failed is tried again.

use std::time::Duration;

use tokio::time::sleep;

use super::Pace;
use crate::error::{Error, ErrorKind};

/// The least and the most time before that.
const AFTER_FAILURE: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(30)];
/// The same for one that the rights or the type do not allow.
const AFTER_REFUSAL: [Duration; 2] = [Duration::from_secs(10), Duration::from_secs(600)];
/// A watch that has lasted this long has shown that it is allowed, and its next failure is a first one.
const PROVEN: Duration = Duration::from_secs(30);

pub(super) fn is_refusal(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Forbidden | ErrorKind::Invalid)
}

#[derive(Default)]
pub(super) struct WatchBackoff {
    pause: Duration,
    pub(super) was_refused: bool,
}

impl WatchBackoff {
    pub(super) fn fail(&mut self, error: &Error, lasted: Duration) {
        self.was_refused = is_refusal(error);
        let [least, most] = if self.was_refused { AFTER_REFUSAL } else { AFTER_FAILURE };
        self.pause = if lasted >= PROVEN { least } else { (3 * self.pause).clamp(least, most) };
    }

    /// After a refusal it also stands in line with the others of its sort.
    pub(super) async fn wait(&self, line: Option<&Pace>) {
        sleep(self.pause).await;
        if let Some(line) = line.filter(|_| self.was_refused) {
            line.wait().await;
        }
    }
}
