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
use self::http2::{Lane, Seat};
use super::Body;
use crate::error::{Error, Kind, Result, find};
use crate::route::Route;

/// How often a request is sent that no server takes.
const TRIES: usize = 10;

pub(crate) struct Wire(Arc<Pool>);

struct Pool {
    dialer: Dialer,
    state: Mutex<State>,
}

type Dial = BoxFuture<'static, Result<Option<Arc<Lane>>>>;

#[derive(Default)]
struct State {
    lanes: Vec<Arc<Lane>>,
    /// Only a handshake tells whether a connection can be shared, so all who need one wait for the same dial. Hundreds
    /// of handshakes at once can keep a busy server from finishing any in time.
    dial: Option<WeakShared<Dial>>,
    /// The last handshake chose HTTP/1.1, where each request does need a connection of its own.
    unshared: bool,
    idle: http1::Idle,
}

/// A connection, taken for one request.
enum Carrier {
    Http2(Seat),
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

impl Wire {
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
            let outcome = match self.0.carrier(head.headers.contains_key(UPGRADE)).await? {
                Carrier::Http2(seat) => seat.send(request).await,
                Carrier::Http1(connection) => {
                    let pool = Arc::downgrade(&self.0);
                    let keep =
                        move |connection| pool.upgrade().map(|it| it.state.lock().idle.put(connection));
                    connection.send(request, self.0.dialer.forwarder(), keep).await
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
        (state.lanes, state.idle) = Default::default();
    }
}

impl Pool {
    async fn carrier(self: &Arc<Self>, upgrades: bool) -> Result<Carrier> {
        if upgrades {
            // For exec, attach and port-forward, which HTTP/2 cannot carry.
            return Http1::over(self.dialer.dial(Offer::Http1).await?.stream).await.map(Carrier::Http1);
        }
        loop {
            let shared_dial = {
                let mut state = self.state.lock();
                state.lanes.retain(|lane| lane.is_usable());
                if let Some(seat) = state.lanes.iter().find_map(Lane::seat) {
                    return Ok(Carrier::Http2(seat));
                } else if let Some(connection) = state.idle.take() {
                    return Ok(Carrier::Http1(connection));
                }
                (!state.unshared).then(|| {
                    state.dial.as_ref().and_then(WeakShared::upgrade).unwrap_or_else(|| {
                        let dial = self.clone().dial_for_all().boxed().shared();
                        state.dial = dial.downgrade();
                        dial
                    })
                })
            };
            let lane = match shared_dial {
                Some(dial) => dial.await?,
                None => match self.connect().await? {
                    Ok(lane) => Some(lane),
                    Err(connection) => return Ok(Carrier::Http1(connection)),
                },
            };
            // Even if it has closed already: the failure then counts as a try, and the dialling has an end.
            if let Some(seat) = lane.as_ref().and_then(Lane::seat) {
                return Ok(Carrier::Http2(seat));
            }
        }
    }

    async fn dial_for_all(self: Arc<Self>) -> Result<Option<Arc<Lane>>> {
        let outcome = self.connect().await;
        let mut state = self.state.lock();
        state.dial = None;
        Ok(outcome?.map_err(|connection| state.idle.put(connection)).ok())
    }

    /// A new connection, in whichever protocol the server chooses.
    async fn connect(&self) -> Result<Result<Arc<Lane>, Http1>> {
        let dialled = self.dialer.dial(Offer::Both).await?;
        if !dialled.is_http2 {
            let connection = Http1::over(dialled.stream).await?;
            self.state.lock().unshared = true;
            return Ok(Err(connection));
        }
        let lane = Lane::over(dialled.stream).await?;
        let mut state = self.state.lock();
        state.lanes.push(lane.clone());
        state.unshared = false;
        Ok(Ok(lane))
    }
}
