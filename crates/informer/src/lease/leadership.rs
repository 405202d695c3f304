//! What the workers know of the election.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use crate::health::{Error, ErrorKind};

/// What the candidate tells the workers.
#[derive(Default)]
pub(super) struct Tenure {
    /// The end of our term, unless it is renewed.
    pub(super) until: Option<Instant>,
    /// Since when the server has refused every request, and its latest words.
    pub(super) refused: Option<(Instant, Error)>,
}

impl Tenure {
    /// The end of our term, if that is still to come.
    pub(super) fn term(&self) -> Option<Instant> {
        self.until.filter(|until| Instant::now() < *until)
    }
}

#[derive(Clone)]
pub(crate) struct Leadership(pub(super) watch::Receiver<Tenure>);

impl Leadership {
    pub(super) fn is_leading(&self) -> bool {
        self.0.borrow().term().is_some()
    }

    /// Waits until we lead, or have been refused for as long as `patience`.
    pub(crate) async fn elected(&self, patience: Duration) -> Result<(), Error> {
        let mut outcome = Err(Error::new(ErrorKind::Stopped, "the election has ended"));
        let decided = |tenure: &Tenure| {
            outcome = match &tenure.refused {
                _ if tenure.term().is_some() => Ok(()),
                Some((since, error)) if since.elapsed() >= patience => Err(error.clone()),
                _ => return false,
            };
            true
        };
        let _ = self.0.clone().wait_for(decided).await;
        outcome
    }

    /// Runs `work`, but gives `None` and drops it as soon as we do not lead.
    pub(crate) async fn while_leading<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let (mut work, mut deposed) = (pin!(work), pin!(self.deposed()));
        poll_fn(|context| {
            // The clock is read at every poll: after a freeze, `work` may be woken before any timer fires.
            if !self.is_leading() || deposed.as_mut().poll(context).is_ready() {
                return Poll::Ready(None);
            }
            work.as_mut().poll(context).map(Some)
        })
        .await
    }

    async fn deposed(&self) {
        let mut tenure = self.0.clone();
        loop {
            let Some(until) = tenure.borrow_and_update().term() else { return };
            if let Ok(Err(_campaign_ended)) = timeout_at(until, tenure.changed()).await {
                return;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn work_is_not_resumed_after_a_freeze_even_before_the_timer_fires() {
        let term = Duration::from_millis(500);
        let (_tenure, leadership) =
            watch::channel(Tenure { until: Some(Instant::now() + term), refused: None });
        let (wake, woken) = tokio::sync::oneshot::channel();
        let leadership = Leadership(leadership);
        let mut work = pin!(leadership.while_leading(woken));
        if work.as_mut().now_or_never().is_none() {
            std::thread::sleep(term);
            wake.send(()).unwrap();
            assert_eq!(work.await, None);
        }
    }
}
