//! One HTTP/2 connection, dialled once however many requests find it missing.
//!
//! hyper learns only from the TLS handshake that a connection can be shared, so by itself it dials for every
//! request that is waiting. Hundreds of handshakes at once can keep a busy server from finishing any in time.

use std::error::Error as StdError;
use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use http::{Request, Response, Uri};
use hyper::body::Incoming;
use hyper_rustls::MaybeHttpsStream;
use hyper_util::client::legacy::connect::capture_connection;
use hyper_util::client::legacy::{self, Client};
use hyper_util::rt::TokioIo;
use kube::client::Body;
use tokio::sync::{Mutex, oneshot};
use tokio::time::Instant;
use tower::BoxError;
use tower::util::BoxCloneSyncService;

use super::batching::Batching;
use crate::task::Task;

pub(super) type Connector = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<Batching>>, BoxError>;

/// A hyper client keeps one HTTP/2 connection to a server, so more connections take more clients.
pub(super) struct Lane {
    client: Client<Connector, Body>,
    /// Locked by the request that is getting a connection. Holds the last failure to, and its time.
    turn: Mutex<Option<(Instant, Failure)>>,
    /// The server speaks HTTP/1.1, where each request does need a connection of its own.
    unshared: AtomicBool,
}

impl Lane {
    pub(super) fn new(client: Client<Connector, Body>) -> Self {
        Self { client, turn: Mutex::default(), unshared: AtomicBool::new(false) }
    }

    pub(super) async fn send(
        self: &Arc<Self>,
        request: Request<Body>,
    ) -> Result<Response<Incoming>, BoxError> {
        let (lane, (reply, answer)) = (self.clone(), oneshot::channel());
        // In a task, so that a caller who stops polling does not keep the turn from the others.
        let _sending = Task::spawn(async move { drop(reply.send(lane.send_in_turn(request).await)) });
        Ok(answer.await??)
    }

    async fn send_in_turn(&self, mut request: Request<Body>) -> Result<Response<Incoming>, Failure> {
        let asked = Instant::now();
        let mut captured = capture_connection(&mut request);
        let mut response = pin!(self.client.request(request));
        let mut turn = self.turn.lock().await;
        // Trying again in turn would add up the timeouts of everyone who waited for this dial.
        if let Some((_, failure)) = turn.as_ref().filter(|(failed, _)| *failed > asked) {
            return Err(failure.clone());
        }
        if !self.unshared.load(Ordering::Relaxed) {
            let connected = async {
                captured
                    .wait_for_connection_metadata()
                    .await
                    .as_ref()
                    .map(|connection| connection.is_negotiated_h2())
            };
            tokio::select! {
                biased;
                Some(shared) = connected => self.unshared.store(!shared, Ordering::Relaxed),
                outcome = &mut response => {
                    let outcome = outcome.map_err(Failure::new);
                    if let Some(failure) = outcome.as_ref().err().filter(|failure| failure.0.is_connect()) {
                        *turn = Some((Instant::now(), failure.clone()));
                    }
                    return outcome;
                }
            }
        }
        drop(turn);
        response.await.map_err(Failure::new)
    }
}

/// hyper's error, for every request that waited for the same dial.
#[derive(Clone, Debug)]
struct Failure(Arc<legacy::Error>);

impl Failure {
    fn new(error: legacy::Error) -> Self {
        Self(Arc::new(error))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl StdError for Failure {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(&*self.0)
    }
}
