//! What the workers know of the election.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use crate::{Error, ErrorKind};

#[derive(Default)]
pub(super) struct News {
    /// The end of our term, unless it is renewed.
    pub(super) until: Option<Instant>,
    /// Since when the server has refused every request, and its latest words.
    pub(super) refused: Option<(Instant, Error)>,
}

impl News {
    /// The end of our term, if that is still to come.
    pub(super) fn term(&self) -> Option<Instant> {
        self.until.filter(|until| Instant::now() < *until)
    }
}

#[derive(Clone)]
pub(in crate::controller) struct Standing(pub(super) watch::Receiver<News>);

impl Standing {
    pub(super) fn is_leading(&self) -> bool {
        self.0.borrow().term().is_some()
    }

    /// Waits until we lead, or have been refused for as long as `patience`.
    pub(in crate::controller) async fn elected(&self, patience: Duration) -> Result<(), Error> {
        let mut outcome = Err(Error::new(ErrorKind::Stopped, "the election has ended"));
        let decided = |news: &News| {
            outcome = match &news.refused {
                _ if news.term().is_some() => Ok(()),
                Some((since, error)) if since.elapsed() >= patience => Err(error.clone()),
                _ => return false,
            };
            true
        };
        let _ = self.0.clone().wait_for(decided).await;
        outcome
    }

    /// Runs `work`, but gives `None` and drops it as soon as we do not lead.
    pub(in crate::controller) async fn while_leading<T>(&self, work: impl Future<Output = T>) -> Option<T> {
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
        let mut news = self.0.clone();
        loop {
            let Some(until) = news.borrow_and_update().term() else { return };
            if let Ok(Err(_campaign_ended)) = timeout_at(until, news.changed()).await {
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
        let (_news, standing) = watch::channel(News { until: Some(Instant::now() + term), refused: None });
        let (wake, woken) = tokio::sync::oneshot::channel();
        let standing = Standing(standing);
        let mut work = pin!(standing.while_leading(woken));
        if work.as_mut().now_or_never().is_none() {
            std::thread::sleep(term);
            wake.send(()).unwrap();
            assert_eq!(work.await, None);
        }
    }
}
