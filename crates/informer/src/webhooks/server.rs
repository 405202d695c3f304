//! The TLS server for webhooks. It never closes a connection that the API server may be about to use, since that does
//! not send a review twice.
//!
//! So a connection carries one request. When there are too many, new ones wait, and only those are closed that have
//! been silent for a while. At a shutdown it takes requests until the Service has stopped routing, and answers them all.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::Webhooks;
use super::call::{LONGEST_TIMEOUT, Routes};
use super::certificate::Certificate;
use crate::error::Error;
use crate::manager::serve::{HEADER_TIMEOUT, bind, connection_limit, one_request};
use crate::signal::Signal;

/// How long a connection may go without a request while others wait for its place.
const IDLE_TIMEOUT_WHEN_FULL: Duration = Duration::from_secs(2);
/// For the handshake, the headers and the longest call.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(2 * HEADER_TIMEOUT.as_secs() + LONGEST_TIMEOUT);
/// The pause when the file descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// What the last requests get although the reconciles have used up the shutdown's time.
const LEAST_DRAIN: Duration = Duration::from_secs(1);

/// Webhooks that have their certificate and their port.
pub(crate) struct Listening {
    webhooks: Webhooks,
    certificate: Certificate,
    listener: TcpListener,
}

/// Dropping it closes every connection.
pub(crate) struct Serving {
    shared: Arc<Shared>,
    shutdown_delay: Duration,
    accepting: JoinSet<()>,
}

struct Shared {
    routes: Routes,
    certificate: Certificate,
    is_crowded: Signal<bool>,
    is_closing: Signal<bool>,
}

impl Listening {
    pub(crate) async fn new(webhooks: Webhooks) -> Result<Self, Error> {
        webhooks.check()?;
        let certificate = Certificate::load(webhooks.tls_dir.clone())?;
        let (listener, address) = bind(&webhooks.address).await?;
        tracing::info!("serving webhooks on https://{address}");
        Ok(Self { webhooks, certificate, listener })
    }

    pub(crate) fn serve(self) -> Serving {
        let Self { webhooks, certificate, listener } = self;
        let routes = Routes::new(webhooks.admissions, webhooks.conversions);
        let (is_crowded, is_closing) = Default::default();
        let shared = Arc::new(Shared { routes, certificate, is_crowded, is_closing });
        let mut accepting = JoinSet::new();
        accepting.spawn(accept(listener, shared.clone()));
        Serving { shared, shutdown_delay: webhooks.shutdown_delay, accepting }
    }
}

/// Serves for the shutdown's delay and until the `rest` of the manager has stopped, whose last writes may need the
/// webhooks. Then answers the requests under way, within `grace` from now.
pub(crate) async fn outlast<T>(
    serving: Option<Serving>,
    rest: impl Future<Output = T>,
    grace: Duration,
) -> T {
    let Some(mut serving) = serving else { return rest.await };
    let start = Instant::now();
    let (result, ()) = tokio::join!(rest, sleep(serving.shutdown_delay.min(grace)));
    serving.shared.is_closing.raise();
    let time_left = grace.saturating_sub(start.elapsed()).max(LEAST_DRAIN);
    if timeout(time_left, serving.accepting.join_next()).await.is_err() {
        tracing::warn!("cancelling the webhook requests that have not finished");
        serving.accepting.shutdown().await;
    }
    result
}

async fn accept(listener: TcpListener, shared: Arc<Shared>) {
    let (limit, mut connections) = (connection_limit(), JoinSet::new());
    loop {
        while connections.try_join_next().is_some() {}
        if connections.len() >= limit {
            shared.is_crowded.modify(|is_crowded| *is_crowded = true);
            connections.join_next().await;
            shared.is_crowded.modify(|is_crowded| *is_crowded = false);
        }
        // Those that wait already are taken first, since closing the listener would reset them.
        let accepted = tokio::select! {
            biased;
            accepted = listener.accept() => accepted,
            () = shared.is_closing.raised() => break,
        };
        match accepted {
            Ok((stream, _)) => _ = connections.spawn(connection(stream, shared.clone())),
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(_) => sleep(ACCEPT_PAUSE).await,
        }
    }
    drop(listener);
    while connections.join_next().await.is_some() {}
}

async fn connection(stream: TcpStream, shared: Arc<Shared>) {
    let has_asked = Signal::new(false);
    let is_in_the_way = async {
        sleep(IDLE_TIMEOUT_WHEN_FULL).await;
        tokio::select! {
            biased;
            () = has_asked.raised() => std::future::pending().await,
            () = shared.is_crowded.raised() => {}
        }
    };
    tokio::select! {
        biased;
        outcome = timeout(CONNECTION_TIMEOUT, exchange(stream, &shared, &has_asked)) => {
            if let Ok(Err(error)) = outcome {
                tracing::debug!("a connection to the webhooks has failed: {error}");
            }
        }
        () = is_in_the_way => {}
    }
}

async fn exchange(stream: TcpStream, shared: &Arc<Shared>, has_asked: &Signal<bool>) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let for_reading = shared.clone();
    let config = spawn_blocking(move || for_reading.certificate.current()).await?;
    let stream = timeout(HEADER_TIMEOUT, TlsAcceptor::from(config).accept(stream)).await??;
    let service = service_fn(|request| {
        has_asked.raise();
        async { Ok::<_, Infallible>(shared.routes.answer(request).await) }
    });
    one_request().serve_connection(TokioIo::new(stream), service).await.map_err(io::Error::other)
}
