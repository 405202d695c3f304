//! Makes single requests for one resource obey `Retry-After` together.
//!
//! Many reconciles make such requests, and each is retried within milliseconds. So the wait that one of them is told of
//! holds for all.

use std::time::Duration;

use kube_informer_connect::Connection;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use super::error::RequestError;
use super::response::within;
use crate::error::ErrorKind;

/// How long a request may take, and how long its caller waits for the server to be ready for it.
const TIMEOUT: Duration = Duration::from_secs(10);
const SHORTEST_WAIT: Duration = Duration::from_secs(1);

/// Until when the server wants no request, and its words for that.
#[derive(Default)]
pub(crate) struct Throttle(Mutex<Option<(Instant, RequestError)>>);

impl Throttle {
    /// Makes the request when the server allows, and again if it says so. If that is too far off, it gives the server's
    /// last refusal, without a request.
    pub(super) async fn send<T, R: Future<Output = Result<T, RequestError>>>(
        &self,
        connection: &Connection,
        request: impl Fn() -> R,
    ) -> Result<T, RequestError> {
        let deadline = Instant::now() + TIMEOUT;
        loop {
            while let Some((until, refusal)) = self.refusal() {
                if until > deadline {
                    return Err(refusal);
                }
                sleep_until(until).await;
            }
            // Both are boxed, or a reconcile's future would be nested almost too deeply for the compiler's default limit.
            Box::pin(connection.ready()).await?;
            let error = match within(TIMEOUT, Box::pin(request())).await {
                Ok(answer) => return Ok(answer),
                Err(error) => error,
            };
            if error.kind == ErrorKind::Timeout {
                connection.distrust_connections();
            }
            let Some(wait) = error.retry_after else { return Err(error) };
            *self.0.lock() = Some((Instant::now() + wait.max(SHORTEST_WAIT), error));
        }
    }

    /// Waits until the server allows a request.
    pub(crate) async fn ready(&self) {
        while let Some((until, _)) = self.refusal() {
            sleep_until(until).await;
        }
    }

    fn refusal(&self) -> Option<(Instant, RequestError)> {
        self.0.lock().clone().filter(|(until, _)| Instant::now() < *until)
    }
}
