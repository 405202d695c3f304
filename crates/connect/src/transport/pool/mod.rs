//! Our own connections: HTTP/2 with pings wherever the server has it, and as many as the open requests need.
//!
//! hyper's pool would keep one HTTP/2 connection to a server, and queue in silence once its streams are used up.

mod alert;
mod batching;
mod dial;
mod http1;
mod http2;
mod tls;

use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, WeakShared};
use http::header::UPGRADE;
use http::{Request, Response};
use parking_lot::Mutex;

use self::dial::{Dialer, Offer};
use self::http1::Http1;
use self::http2::{Http2, StreamPermit};
pub use self::tls::crypto_provider;
use super::Body;
use crate::error::{Error, Kind, Result, find};
use crate::route::Route;

/// How often a request is sent that no server takes.
const TRIES: usize = 10;

pub(crate) struct Transport(Arc<Pool>);

struct Pool {
    dialer: Dialer,
    state: Mutex<State>,
}

type Dial = BoxFuture<'static, Result<Option<Arc<Http2>>>>;

#[derive(Default)]
struct State {
    http2: Vec<Arc<Http2>>,
    /// Only a handshake tells whether a connection can be shared, so all who need one wait for the same dial. Hundreds
    /// of handshakes at once can keep a busy server from finishing any in time.
    dial: Option<WeakShared<Dial>>,
    /// The last handshake chose HTTP/1.1, where each request does need a connection of its own.
    unshared: bool,
    idle: http1::Idle,
}

/// A connection, taken for one request.
enum Checkout {
    Http2(StreamPermit),
    Http1(Http1),
}

/// A request that got no response.
struct Failure {
    error: hyper::Error,
    was_sent: bool,
}

impl Failure {
    /// HTTP/2 lets a server promise that it has not acted on a request: by refusing its stream, or by a GOAWAY that
    /// names an earlier one as its last. hyper gives that GOAWAY as the error of those streams, and of one whose body it
    /// has not yet begun to send.
    fn was_never_taken(&self) -> bool {
        let is_promise = |error: &h2::Error| {
            error.is_remote() && (error.is_go_away() || error.reason() == Some(h2::Reason::REFUSED_STREAM))
        };
        !self.was_sent || find(&self.error).is_some_and(is_promise)
    }
}

impl<T> From<hyper::client::conn::TrySendError<T>> for Failure {
    fn from(failed: hyper::client::conn::TrySendError<T>) -> Self {
        Self { was_sent: failed.message().is_none(), error: failed.into_error() }
    }
}

impl Transport {
    pub(crate) fn new(route: Route) -> Result<Self> {
        Ok(Self(Arc::new(Pool { dialer: Dialer::new(route)?, state: Mutex::default() })))
    }

    /// The request's URI is whole.
    pub(crate) async fn send(&self, request: Request<kube::client::Body>) -> Result<Response<Body>> {
        let (head, mut body) = request.into_parts();
        let mut tries = 1..TRIES;
        loop {
            let spare = body.try_clone();
            let request = Request::from_parts(head.clone(), body);
            let outcome = match self.0.check_out(head.headers.contains_key(UPGRADE)).await? {
                Checkout::Http2(permit) => permit.send(request).await,
                Checkout::Http1(connection) => {
                    let pool = Arc::downgrade(&self.0);
                    let keep =
                        move |connection| pool.upgrade().map(|it| it.state.lock().idle.put(connection));
                    Box::pin(connection.send(request, self.0.dialer.forwarder(), keep)).await
                }
            };
            match (outcome, spare, tries.next()) {
                (Ok(response), ..) => return Ok(response),
                (Err(failure), Some(spare), Some(_)) if failure.was_never_taken() => body = spare,
                (Err(failure), ..) => return Err(Error::below_http(failure.error, Kind::Disconnected)),
            }
        }
    }

    /// Makes later requests dial anew. Responses that are open go on.
    pub(crate) fn forget_connections(&self) {
        let mut state = self.0.state.lock();
        (state.http2, state.idle) = Default::default();
    }
}

impl Pool {
    /// A dial is boxed, or every request would carry its kilobytes of state.
    async fn check_out(self: &Arc<Self>, upgrades: bool) -> Result<Checkout> {
        if upgrades {
            // For exec, attach and port-forward, which HTTP/2 cannot carry.
            let dialling = async { Http1::over(self.dialer.dial(Offer::Http1).await?.stream).await };
            return Box::pin(dialling).await.map(Checkout::Http1);
        }
        loop {
            let shared_dial = {
                let mut state = self.state.lock();
                state.http2.retain(|connection| connection.is_usable());
                if let Some(permit) = state.http2.iter().find_map(Http2::permit) {
                    return Ok(Checkout::Http2(permit));
                } else if let Some(connection) = state.idle.take() {
                    return Ok(Checkout::Http1(connection));
                }
                (!state.unshared).then(|| {
                    state.dial.as_ref().and_then(WeakShared::upgrade).unwrap_or_else(|| {
                        let dial = self.clone().dial_for_all().boxed().shared();
                        state.dial = dial.downgrade();
                        dial
                    })
                })
            };
            let connection = match shared_dial {
                Some(dial) => dial.await?,
                None => match Box::pin(self.connect()).await? {
                    Ok(connection) => Some(connection),
                    Err(connection) => return Ok(Checkout::Http1(connection)),
                },
            };
            // Even if it has closed already: the failure then counts as a try, and the dialling has an end.
            if let Some(permit) = connection.as_ref().and_then(Http2::permit) {
                return Ok(Checkout::Http2(permit));
            }
        }
    }

    async fn dial_for_all(self: Arc<Self>) -> Result<Option<Arc<Http2>>> {
        let outcome = self.connect().await;
        let mut state = self.state.lock();
        state.dial = None;
        Ok(outcome?.map_err(|connection| state.idle.put(connection)).ok())
    }

    /// A new connection, in whichever protocol the server chooses.
    async fn connect(&self) -> Result<Result<Arc<Http2>, Http1>> {
        let dialled = self.dialer.dial(Offer::Both).await?;
        if !dialled.is_http2 {
            let connection = Http1::over(dialled.stream).await?;
            self.state.lock().unshared = true;
            return Ok(Err(connection));
        }
        let connection = Http2::over(dialled.stream).await?;
        let mut state = self.state.lock();
        state.http2.push(connection.clone());
        state.unshared = false;
        Ok(Ok(connection))
    }
}
