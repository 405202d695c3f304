//! What the workers know of the election.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use crate::error::{Error, ErrorKind};

/// What the candidate tells the workers.
#[derive(Default)]
pub(super) struct Tenure {
    /// The end of our term, unless it is renewed.
    pub(super) until: Option<Instant>,
    /// Counts our terms. A renewal that comes after the end of one begins the next.
    pub(super) number: u64,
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

    /// Runs `work`, but gives `None` and drops it as soon as the present term is over.
    pub(crate) async fn while_leading<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let (mut work, mut deposed) = (pin!(work), pin!(self.deposed()));
        let number = self.0.borrow().number;
        poll_fn(|context| {
            // The clock is read at every poll: after a freeze, `work` may be woken before any timer fires.
            let is_over = !self.is_leading() || self.0.borrow().number != number;
            if is_over || deposed.as_mut().poll(context).is_ready() {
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

    /// Work that has begun and been woken, and is next polled after `freeze`.
    async fn resumed_after(freeze: impl FnOnce(&mut Tenure)) -> Option<()> {
        let until = Some(Instant::now() + Duration::from_secs(3600));
        let (tenure, leadership) = watch::channel(Tenure { until, ..Tenure::default() });
        let ((wake, woken), leadership) = (tokio::sync::oneshot::channel(), Leadership(leadership));
        let mut work = pin!(leadership.while_leading(woken));
        assert!(work.as_mut().now_or_never().is_none());
        // No timer fires and nobody is told, as in a process that stands still.
        tenure.send_if_modified(|tenure| {
            freeze(tenure);
            false
        });
        wake.send(()).unwrap();
        work.await.map(Result::unwrap)
    }

    #[tokio::test]
    async fn work_is_resumed_only_in_the_term_in_which_it_began() {
        assert_eq!(resumed_after(|_| ()).await, Some(()));
        assert_eq!(resumed_after(|tenure| tenure.until = Some(Instant::now())).await, None);
        assert_eq!(resumed_after(|tenure| tenure.number += 1).await, None);
    }
}
