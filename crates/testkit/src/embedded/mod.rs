//! The API server that runs inside the test's process.

mod act;
mod admission;
mod apply;
#[cfg(feature = "authentication")]
mod authentication;
mod builtin;
mod collector;
mod crd;
mod defaults;
mod delete;
mod discovery;
mod failure;
mod gate;
pub(crate) mod injected;
mod intent;
mod list;
mod load;
mod managed;
mod object;
mod ownership;
mod patch;
mod protection;
mod protobuf;
mod resource;
mod route;
mod scale;
mod schema;
mod selector;
mod store;
mod watch;
mod write;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use kube::api::ApiResource;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};

use self::gate::Gate;
use self::ownership::Place;
use self::store::Change;
pub(crate) use self::store::Store;
use self::watch::Watcher;
use crate::endpoint::Credentials;
use crate::error::Result;
use crate::gateway::Gateway;
use crate::listener::{Command, Listener};
use crate::options::Options;
use crate::{Fault, Request, StreamingLists};

pub(crate) struct Embedded {
    shared: Arc<Shared>,
    listener: Listener,
    /// `None` if it admits anyone.
    pub(crate) credentials: Option<Credentials>,
}

struct Shared {
    state: Mutex<State>,
    gateway: Gateway,
    gate: Arc<Gate>,
    streaming_lists: StreamingLists,
    bookmark_every: Duration,
}

/// Under one lock, so that a watch misses nothing between its history and its first live change.
struct State {
    store: Store,
    watchers: Vec<Watcher>,
    /// The changes that the garbage collector has yet to look at.
    uncollected: VecDeque<(Place, Change)>,
    /// Whether an object whose owners are gone is deleted.
    collects_in_background: bool,
    cuts_shards: bool,
}

/// Answers the requests of one connection.
async fn serve(
    shared: Arc<Shared>,
    stream: impl AsyncRead + AsyncWrite + Unpin,
    admits: impl Fn(&HeaderMap) -> bool,
) {
    let gate = shared.gate.clone();
    let service = service_fn(move |request: http::Request<Incoming>| {
        let (shared, is_admitted) = (shared.clone(), admits(request.headers()));
        async move { if is_admitted { route::answer(&shared, request).await } else { Ok(route::unauthorized()) } }
    });
    _ = gate
        .pass(hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service))
        .await;
}

impl Embedded {
    pub(crate) fn start(options: &Options) -> Result<Self> {
        let mut state = State {
            store: Store::new(options.history.unwrap_or(10_000)),
            watchers: Vec::new(),
            uncollected: VecDeque::new(),
            collects_in_background: options.garbage_collection,
            cuts_shards: options.server_side_sharding,
        };
        for namespace in ["default", "kube-node-lease", "kube-public", "kube-system"] {
            state.ensure_namespace(namespace);
        }
        let shared = Arc::new(Shared {
            state: Mutex::new(state),
            gateway: Gateway::default(),
            gate: Arc::default(),
            streaming_lists: options.streaming_lists.unwrap_or(StreamingLists::Accept),
            bookmark_every: options.bookmark_every.unwrap_or(Duration::from_secs(60)),
        });
        let serving = shared.clone();
        #[cfg(feature = "authentication")]
        if options.authentication {
            let (authenticator, credentials) = authentication::Authenticator::new()?;
            let listener = Listener::start(options.port, move |stream| {
                let (shared, authenticator) = (serving.clone(), authenticator.clone());
                async move {
                    if let Some(stream) = authenticator.handshake(stream).await {
                        serve(shared, stream, move |headers| authenticator.admits(headers)).await;
                    }
                }
            })?;
            return Ok(Self { shared, listener, credentials: Some(credentials) });
        }
        let listener = Listener::start(options.port, move |stream| serve(serving.clone(), stream, |_| true))?;
        Ok(Self { shared, listener, credentials: None })
    }

    pub(crate) fn port(&self) -> u16 {
        self.listener.port
    }

    pub(crate) async fn stop(&self) -> Result<()> {
        self.listener.send(Command::Close).await
    }

    pub(crate) async fn restart(&self, storage: Option<Store>) -> Result<()> {
        self.stop().await?;
        {
            let mut state = self.shared.state.lock();
            if let Some(storage) = storage {
                state.store = storage;
            }
            state.watchers.clear();
            state.store.restart();
        }
        self.set_frozen(false);
        self.listener.send(Command::Open).await
    }

    pub(crate) fn set_sharding(&self, on: bool) {
        self.shared.state.lock().cuts_shards = on;
        self.close_watches();
    }

    pub(crate) fn set_frozen(&self, frozen: bool) {
        self.shared.gate.set_closed(frozen);
    }

    pub(crate) fn compact(&self) {
        self.shared.state.lock().store.compact();
    }

    pub(crate) fn backup(&self) -> Store {
        self.shared.state.lock().store.clone()
    }

    pub(crate) fn inject(&self, fault: Fault) -> Result<()> {
        self.shared.gateway.inject(fault)
    }

    pub(crate) fn clear_faults(&self) {
        self.shared.gateway.clear_faults();
    }

    pub(crate) fn close_watches(&self) {
        self.shared.state.lock().watchers.clear();
    }

    pub(crate) fn open_watches(&self) -> usize {
        self.shared.state.lock().watchers.iter().filter(|watcher| watcher.is_open()).count()
    }

    pub(crate) fn requests(&self) -> Vec<Request> {
        self.shared.gateway.requests()
    }

    pub(crate) fn define(&self, resource: &ApiResource, namespaced: bool) {
        self.shared.state.lock().define(resource, namespaced);
    }

    pub(crate) fn load(&self, object: Value) -> Result<()> {
        self.shared.state.lock().load(object)
    }

    pub(crate) fn unload(&self, object: Value) -> Result<()> {
        self.shared.state.lock().unload(object)
    }
}
