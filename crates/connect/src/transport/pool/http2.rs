//! One HTTP/2 connection.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::{Poll, ready};
use std::time::Duration;

use futures::FutureExt;
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::client::conn::http2::{Builder, Connection, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tower::BoxError;
use tracing::Instrument;

use super::Failure;
use super::dial::Stream;
use crate::error::{Error, Kind, Result};
use crate::transport::{Body, Pinged};

/// kube-apiserver allows 100, and a watch holds one for minutes.
const MOST_STREAMS: usize = 64;
/// Together they find a silent connection within 12 s, which leaves time to replace it within 15.
const PING_AFTER: Duration = Duration::from_secs(5);
const PING_TIMEOUT: Duration = Duration::from_secs(7);
/// What a watch that is not being read can hold in memory.
const STREAM_WINDOW: u32 = 2 << 20;
/// Room for every stream's window, so that watches which are not being read cannot stop the others.
const CONNECTION_WINDOW: u32 = STREAM_WINDOW * (MOST_STREAMS as u32 + 1);

/// The connection, which alone knows the server's limit of streams, and then how it ended.
type Driver = Result<Connection<TokioIo<Stream>, kube::client::Body, TokioExecutor>, Option<hyper::Error>>;

pub(super) struct Http2 {
    sender: SendRequest<kube::client::Body>,
    driver: Arc<Mutex<Driver>>,
    taken: AtomicUsize,
    /// It has turned a request away, and so gets no more.
    retired: AtomicBool,
}

impl Http2 {
    /// Ready once the server has said how many streams it allows.
    pub(super) async fn over(stream: Stream) -> Result<Arc<Self>> {
        let mut builder = Builder::new(TokioExecutor::new());
        builder
            .timer(TokioTimer::new())
            .initial_max_send_streams(0)
            .keep_alive_interval(PING_AFTER)
            .keep_alive_timeout(PING_TIMEOUT)
            .keep_alive_while_idle(true)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW);
        // h2 makes a span for the connection's life, which must not keep the span of its first request open.
        let root = tracing::debug_span!(parent: None, "connection");
        let shaken = builder.handshake(TokioIo::new(stream)).instrument(root).await;
        let (sender, connection) = shaken.map_err(|error| Error::below_http(error, Kind::Unreachable))?;
        let driver: Arc<Mutex<Driver>> = Arc::new(Mutex::new(Ok(connection)));
        let driving = driver.clone();
        tokio::spawn(poll_fn(move |context| {
            let mut driver = driving.lock();
            if let Ok(connection) = &mut *driver {
                *driver = Err(ready!(connection.poll_unpin(context)).err());
            }
            Poll::Ready(())
        }));

        // hyper wakes nobody for the server's settings.
        let began = Instant::now();
        loop {
            match &mut *driver.lock() {
                Ok(connection) if connection.current_max_send_streams() > 0 => break,
                Ok(_) if began.elapsed() < PING_AFTER + PING_TIMEOUT => {}
                Ok(_) => return Err(Error::new(Kind::Unreachable, "it allows no HTTP/2 stream")),
                // Under TLS 1.3, this is where the refusal of a client certificate arrives.
                Err(ended) => match ended.take() {
                    Some(error) => return Err(Error::below_http(error, Kind::Disconnected)),
                    None => break,
                },
            }
            sleep(Duration::from_millis(1).max(began.elapsed() / 8)).await;
        }
        Ok(Arc::new(Self { sender, driver, taken: AtomicUsize::new(0), retired: AtomicBool::new(false) }))
    }

    pub(super) fn is_usable(&self) -> bool {
        !self.sender.is_closed() && !self.retired.load(Relaxed)
    }

    /// A stream, unless all are taken.
    pub(super) fn permit(self: &Arc<Self>) -> Option<StreamPermit> {
        let allowed = self.driver.lock().as_ref().map_or(usize::MAX, Connection::current_max_send_streams);
        // One is left spare, for a stream that we have dropped and h2 has yet to close.
        let room = allowed.saturating_sub(1).clamp(1, MOST_STREAMS);
        self.taken.fetch_update(Relaxed, Relaxed, |taken| (taken < room).then_some(taken + 1)).ok()?;
        Some(StreamPermit(self.clone()))
    }
}

/// The right to one stream, until the response is dropped.
pub(super) struct StreamPermit(Arc<Http2>);

impl StreamPermit {
    pub(super) async fn send(self, request: Request<kube::client::Body>) -> Result<Response<Body>, Failure> {
        let outcome = self.0.sender.clone().try_send_request(request).await.map_err(Failure::from);
        if outcome.as_ref().is_err_and(Failure::was_never_taken) {
            self.0.retired.store(true, Relaxed);
        }
        let mut response = outcome?;
        response.extensions_mut().insert(Pinged);
        let holding_the_permit = move |error: hyper::Error| {
            let _ = &self;
            BoxError::from(error)
        };
        Ok(response.map(|body| body.map_err(holding_the_permit).boxed_unsync()))
    }
}

impl Drop for StreamPermit {
    fn drop(&mut self) {
        self.0.taken.fetch_sub(1, Relaxed);
    }
}
