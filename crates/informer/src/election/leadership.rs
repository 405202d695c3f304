//! What the workers know of the election.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use crate::error::{Error, ErrorKind};
use crate::signal::Signal;

/// What the candidate tells the workers.
#[derive(Default)]
pub(super) struct Tenure {
    /// The end of our term, unless it is renewed.
    pub(super) until: Option<Instant>,
    /// Counts our terms. A renewal that comes after the end of one begins the next.
    pub(super) number: u64,
    /// Whether the server has ever shown us the Lease, or let us write it.
    pub(super) has_read_lease: bool,
    /// Since when the server has refused every request, and its latest words.
    pub(super) refused: Option<(Instant, Error)>,
    /// The candidate is gone.
    pub(super) has_ended: bool,
}

impl Tenure {
    /// The end of our term, if that is still to come.
    pub(super) fn term(&self) -> Option<Instant> {
        self.until.filter(|until| Instant::now() < *until)
    }
}

#[derive(Clone, Default)]
pub(crate) struct Leadership(pub(super) Arc<Signal<Tenure>>);

impl Leadership {
    /// The number of the present term.
    fn term_number(&self) -> Option<u64> {
        self.0.read(|tenure| tenure.term().map(|_| tenure.number))
    }

    pub(crate) fn is_leading(&self) -> bool {
        self.term_number().is_some()
    }

    /// Waits until we lead, or have been refused for as long as `timeout`.
    pub(crate) async fn elected(&self, timeout: Duration) -> Result<(), Error> {
        let decided = |tenure: &Tenure| match &tenure.refused {
            _ if tenure.term().is_some() => Some(Ok(())),
            _ if tenure.has_ended => Some(Err(Error::new(ErrorKind::Stopped, "the election has ended"))),
            Some((since, error)) if since.elapsed() >= timeout => Some(Err(error.clone())),
            _ => None,
        };
        self.0.until(decided).await
    }

    /// Runs `work`, but gives `None` and drops it as soon as the present term is over.
    pub(crate) fn while_leading<F: Future>(
        &self,
        work: F,
    ) -> impl Future<Output = Option<F::Output>> + use<F> {
        let (leadership, term) = (self.clone(), self.term_number());
        async move {
            let (mut work, mut deposed) = (pin!(work), pin!(leadership.deposed()));
            poll_fn(|context| {
                // The clock is read at every poll: after a freeze, `work` may be woken before any timer fires.
                let is_over = term.is_none() || leadership.term_number() != term;
                if is_over || deposed.as_mut().poll(context).is_ready() {
                    return Poll::Ready(None);
                }
                work.as_mut().poll(context).map(Some)
            })
            .await
        }
    }

    async fn deposed(&self) {
        while let Some(until) = self.0.read(Tenure::term) {
            self.term_changed(Some(until)).await;
        }
    }

    /// Waits until the term that ends at this time has run out or been changed. With `None`, until one begins.
    pub(super) async fn term_changed(&self, term: Option<Instant>) {
        let changed = self.0.until(|tenure| (tenure.term() != term).then_some(()));
        match term {
            Some(until) => _ = timeout_at(until, changed).await,
            None => changed.await,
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
        let leadership = Leadership(Arc::new(Signal::new(Tenure { until, ..Tenure::default() })));
        let (wake, woken) = tokio::sync::oneshot::channel();
        let mut work = pin!(leadership.while_leading(woken));
        assert!(work.as_mut().now_or_never().is_none());
        // No timer fires, as in a process that stands still.
        leadership.0.modify(freeze);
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
