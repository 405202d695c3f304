//! Our own HTTP stack: HTTP/2 with pings, as many connections as the watches need, and no retries.

use std::sync::Arc;
use std::time::Duration;

use http::{Request, Uri};
use http_body_util::BodyExt;
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use kube::client::{Body, ClientBuilder, ConfigExt};
use parking_lot::Mutex;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceBuilder, ServiceExt, service_fn};

use super::batching::Batching;
use super::lane::{Connector, Lane};

/// A server allows 100 streams on a connection, and a watch holds one for minutes.
const STREAMS_PER_LANE: usize = 64;
/// Together they find a silent connection within 12 s, which leaves time to replace it within 15.
const PING_AFTER: Duration = Duration::from_secs(5);
const PING_TIMEOUT: Duration = Duration::from_secs(7);
/// For TCP and TLS together.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(8);
const KEEPALIVE: Duration = Duration::from_secs(15);
/// What a watch that is not being read can hold in memory.
const STREAM_WINDOW: u32 = 2 << 20;
/// Room for every stream's window, so that watches which are not being read cannot stop the others.
const CONNECTION_WINDOW: u32 = STREAM_WINDOW * (STREAMS_PER_LANE as u32 + 1);

pub(super) struct Pool {
    connector: Connector,
    /// Each open response holds a reference to its lane.
    lanes: Mutex<Vec<Arc<Lane>>>,
}

impl Pool {
    /// A client that sends through a new pool. This may run an exec plugin, and so may block.
    pub(super) fn client(config: &kube::Config) -> Result<(kube::Client, Arc<Self>), BoxError> {
        let pool = Arc::new(Self { connector: connector(config)?, lanes: Mutex::default() });
        let lanes = pool.clone();
        let send = service_fn(move |request: Request<Body>| {
            let lane = lanes.lane();
            async move {
                let response = lane.send(request).await?;
                let holding_the_lane = move |frame| {
                    let _ = &lane;
                    frame
                };
                Ok::<_, BoxError>(response.map(|body| body.map_frame(holding_the_lane)))
            }
        });
        let service = ServiceBuilder::new()
            .layer(config.base_uri_layer())
            .option_layer(config.auth_layer()?)
            .layer(config.extra_headers_layer()?)
            .service(send);
        Ok((kube::Client::new(service, &config.default_namespace), pool))
    }

    fn lane(&self) -> Arc<Lane> {
        let mut lanes = self.lanes.lock();
        if let Some(lane) = lanes.iter().find(|lane| Arc::strong_count(lane) <= STREAMS_PER_LANE) {
            return lane.clone();
        }
        let client = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
            .timer(TokioTimer::new())
            .pool_timer(TokioTimer::new())
            .http2_keep_alive_interval(PING_AFTER)
            .http2_keep_alive_timeout(PING_TIMEOUT)
            .http2_keep_alive_while_idle(true)
            .http2_initial_stream_window_size(STREAM_WINDOW)
            .http2_initial_connection_window_size(CONNECTION_WINDOW)
            .build(self.connector.clone());
        let lane = Arc::new(Lane::new(client));
        lanes.push(lane.clone());
        lane
    }

    /// Makes later requests dial anew. Responses that are open go on.
    pub(super) fn forget_connections(&self) {
        self.lanes.lock().clear();
    }
}

fn connector(config: &kube::Config) -> Result<Connector, BoxError> {
    choose_crypto_provider();
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_keepalive(Some(KEEPALIVE));
    tcp.set_keepalive_interval(Some(KEEPALIVE));

    let mut tls = HttpsConnectorBuilder::new()
        .with_tls_config(tls_config(config).rustls_client_config()?)
        .https_or_http();
    if let Some(name) = &config.tls_server_name {
        tls = tls.with_server_name_resolver(FixedServerNameResolver::new(name.clone().try_into()?));
    }
    let tcp = tcp.map_response(|stream| TokioIo::new(Batching::new(stream.into_inner())));
    let https = tls.enable_all_versions().wrap_connector(tcp);
    let limit = config.connect_timeout.map_or(CONNECT_TIMEOUT, |limit| limit.min(CONNECT_TIMEOUT));
    Ok(BoxCloneSyncService::new(service_fn(move |uri: Uri| {
        let connecting = tokio::time::timeout(limit, https.clone().oneshot(uri));
        async move { connecting.await.map_err(|_| format!("no connection within {limit:?}"))? }
    })))
}

/// Plain HTTP needs no roots, and a machine that has none would fail to load them.
fn tls_config(config: &kube::Config) -> kube::Config {
    let mut config = config.clone();
    if config.cluster_url.scheme_str() == Some("http") {
        config.root_cert.get_or_insert_default();
    }
    config
}

/// With two providers compiled in, rustls panics unless one is installed. kube installs one, but only in
/// its own builder, and only kube knows its features. So that builder runs once, and sends nothing.
fn choose_crypto_provider() {
    static ONCE: std::sync::Once = std::sync::Once::new();
    ONCE.call_once(|| {
        let mut config = kube::Config::new(Uri::from_static("http://localhost"));
        config.root_cert = Some(Vec::new());
        drop(ClientBuilder::try_from(config));
    });
}
