//! The HTTP server for the [pages](super::pages). Whoever can reach it must not be able to stop the probes, or to take
//! the operator's memory or file descriptors.
//!
//! So a connection gets one small request and a short time. When there are too many, the oldest is closed and not the
//! newest: a probe is over in a moment, and would otherwise wait behind those that idle.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, JoinSet, yield_now};
use tokio::time::{sleep, timeout};

use super::pages::{self, Vitals};
use crate::error::{Error, ErrorKind};
use crate::task::Task;

const MOST_CONNECTIONS: usize = 128;
const MOST_HEADER_BYTES: usize = 32 << 10;
pub(crate) const HEADER_TIMEOUT: Duration = Duration::from_secs(5);
/// It includes the reading of the answer, which may be a large page of metrics.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(30);
/// How long the open connections get when no more can be accepted.
const LAST_CHANCE: Duration = Duration::from_millis(100);

pub(super) async fn start(address: Option<&str>, vitals: Vitals) -> Result<Option<Task>, Error> {
    let Some(address) = address else { return Ok(None) };
    let (listener, address) = bind(address).await?;
    tracing::info!("serving on http://{address}");
    let upkeep = pages::record_metrics();
    Ok(Some(Task::spawn(async { _ = tokio::join!(accept(listener, Arc::new(vitals)), upkeep) })))
}

/// Listens on `host:port`, or on `:port` of every address.
pub(crate) async fn bind(address: &str) -> Result<(TcpListener, SocketAddr), Error> {
    let bound = match address.strip_prefix(':') {
        Some(port) => bind_all(port).await,
        None => TcpListener::bind(address).await,
    };
    let unusable = |error| {
        Error::new(ErrorKind::Config, format!("cannot serve on {address:?}: {error}")).with_source(error)
    };
    let listener = bound.map_err(unusable)?;
    let address = listener.local_addr().map_err(unusable)?;
    Ok((listener, address))
}

/// A Pod's address may be of either family, and its kernel may have only the older.
async fn bind_all(port: &str) -> io::Result<TcpListener> {
    match TcpListener::bind(format!("[::]:{port}")).await {
        Err(error) if error.kind() != io::ErrorKind::AddrInUse => {
            TcpListener::bind(format!("0.0.0.0:{port}")).await
        }
        bound => bound,
    }
}

/// A server gets at most a quarter of the process's file descriptors.
pub(crate) fn connection_limit() -> usize {
    #[cfg(unix)]
    if let Some(files) = rustix::process::getrlimit(rustix::process::Resource::Nofile).current {
        return usize::try_from(files / 4).unwrap_or(usize::MAX).clamp(1, MOST_CONNECTIONS);
    }
    MOST_CONNECTIONS
}

/// It never ends. Dropping it closes every connection.
async fn accept(listener: TcpListener, vitals: Arc<Vitals>) {
    let (limit, mut tasks) = (connection_limit(), JoinSet::new());
    let mut by_age: VecDeque<AbortHandle> = VecDeque::new();
    loop {
        let stream = match listener.accept().await {
            Ok((stream, _)) => stream,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
            // The file descriptors have run out, so those that idle must go.
            Err(_) => {
                sleep(LAST_CHANCE).await;
                tasks.shutdown().await;
                continue;
            }
        };
        while tasks.try_join_next().is_some() {}
        by_age.retain(|task| !task.is_finished());
        if by_age.len() >= limit
            && let Some(oldest) = by_age.pop_front()
        {
            oldest.abort();
            tasks.join_next().await;
        }
        by_age.push_back(tasks.spawn(answer(stream, vitals.clone())));
        // A request that has come is answered before a crowd behind it can push it out.
        yield_now().await;
    }
}

async fn answer(stream: TcpStream, vitals: Arc<Vitals>) {
    let service =
        service_fn(|request| std::future::ready(Ok::<_, Infallible>(pages::answer(&request, &vitals))));
    let _ = timeout(CONNECTION_TIMEOUT, one_request().serve_connection(TokioIo::new(stream), service)).await;
}

/// HTTP for a connection that carries one request, whose headers are small and prompt.
pub(crate) fn one_request() -> http1::Builder {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .max_buf_size(MOST_HEADER_BYTES)
        // A client that kept the connection could send its next request just as we close it.
        .keep_alive(false);
    http
}
