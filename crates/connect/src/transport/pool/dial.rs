//! From a route to a byte stream: TCP, any proxy, and TLS.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use http::header::{HOST, PROXY_AUTHORIZATION};
use http::{Request, StatusCode, Uri};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::SocksV5;
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use rustls_pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tower::ServiceExt;

use super::alert::Alerting;
use super::batching::Batching;
use super::tls;
use crate::authorization::basic;
use crate::error::{Error, Kind, Result};
use crate::route::Route;
use crate::url::{host_and_port, is_encrypted, login_in, origin_of};

/// For all of it together. It doubles with each timeout, for a path that is only slow.
const DIAL_TIMEOUT: Duration = Duration::from_secs(8);
const MOST_DOUBLINGS: u32 = 2;
const KEEPALIVE: Duration = Duration::from_secs(15);

pub(super) trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}
pub(super) type Stream = Box<dyn Io>;

/// The protocols that the server may choose from.
#[derive(Clone, Copy)]
pub(super) enum Offer {
    Both,
    Http1,
}

pub(super) struct Dialled {
    pub(super) stream: Stream,
    pub(super) is_http2: bool,
}

pub(super) struct Dialer {
    route: Route,
    /// For each [`Offer`]. `None` if nothing on the route has TLS.
    tls: Option<[TlsConnector; 2]>,
    timeouts: AtomicU32,
}

fn unreachable(error: impl Into<tower::BoxError>) -> Error {
    Error::below_http(error, Kind::Unreachable)
}

impl Dialer {
    pub(super) fn new(route: Route) -> Result<Self> {
        if let Some(proxy) = &route.proxy {
            crate::proxy::parse(&origin_of(proxy), "the proxy's URL")?;
        }
        if let Some(name) = &route.server_name {
            server_name(name)?;
        }
        let has_tls = is_encrypted(&route.server) || route.proxy.as_ref().is_some_and(is_encrypted);
        let tls = has_tls.then(|| tls::config(&route)).transpose()?.map(|config: ClientConfig| {
            [&["h2", "http/1.1"][..], &["http/1.1"]].map(|protocols| {
                let mut config = config.clone();
                config.alpn_protocols = protocols.iter().map(|name| name.as_bytes().to_vec()).collect();
                TlsConnector::from(Arc::new(config))
            })
        });
        Ok(Self { route, tls, timeouts: AtomicU32::new(0) })
    }

    /// The proxy that is sent whole requests. For plain HTTP there is no tunnel.
    pub(super) fn forwarder(&self) -> Option<&Uri> {
        self.route.proxy.as_ref().filter(|proxy| !is_socks(proxy) && !is_encrypted(&self.route.server))
    }

    pub(super) async fn dial(&self, offer: Offer) -> Result<Dialled> {
        let timeout = DIAL_TIMEOUT * (1 << self.timeouts.load(Relaxed));
        let timeout = self.route.connect_timeout.map_or(timeout, |limit| limit.min(timeout));
        let dialling = async {
            let stream = match &self.route.proxy {
                None => Box::new(Batching::new(
                    tcp().oneshot(self.route.server.clone()).await.map_err(unreachable)?.into_inner(),
                )),
                Some(proxy) => {
                    let named = |error: Error| error.within(format_args!("the proxy {}", origin_of(proxy)));
                    self.through(proxy).await.map_err(named)?
                }
            };
            self.encrypt(stream, &self.route.server, offer).await
        };
        let began = tokio::time::Instant::now();
        let Ok(outcome) = tokio::time::timeout(timeout, dialling).await else {
            self.timeouts.store((self.timeouts.load(Relaxed) + 1).min(MOST_DOUBLINGS), Relaxed);
            let way =
                self.route.proxy.as_ref().map(|proxy| format!(" through the proxy {}", origin_of(proxy)));
            let words = format!("no connection{} within {timeout:?}", way.unwrap_or_default());
            return Err(Error::new(Kind::Unreachable, words));
        };
        if began.elapsed() < DIAL_TIMEOUT / 2 {
            self.timeouts.store(0, Relaxed);
        }
        outcome
    }

    async fn through(&self, proxy: &Uri) -> Result<Stream> {
        let (host, port) = (proxy.host().unwrap_or_default(), host_and_port(proxy).1);
        let address: Uri = format!("http://{host}:{port}").parse().map_err(unreachable)?;
        if is_socks(proxy) {
            let mut socks = SocksV5::new(address, tcp());
            if let Some((name, password)) = login_in(proxy) {
                socks = socks.with_auth(name, password);
            }
            let stream = socks.oneshot(self.route.server.clone()).await.map_err(|error| {
                // hyper-util does not export the type of this error.
                let words = error.to_string();
                let is_refusal = ["auth", "credentials"].iter().any(|sign| words.contains(sign));
                Error::new(if is_refusal { Kind::Config } else { Kind::Unreachable }, words)
                    .with_source(error)
            })?;
            return Ok(Box::new(Batching::new(stream.into_inner())));
        }
        let stream = Box::new(Batching::new(tcp().oneshot(address).await.map_err(unreachable)?.into_inner()));
        // As for kubectl, a proxy with TLS is checked against the cluster's authorities.
        let stream = self.encrypt(stream, proxy, Offer::Http1).await?.stream;
        if self.forwarder().is_some() { Ok(stream) } else { tunnel(stream, proxy, &self.route.server).await }
    }

    async fn encrypt(&self, stream: Stream, peer: &Uri, offer: Offer) -> Result<Dialled> {
        let Some(tls) = self.tls.as_ref().filter(|_| is_encrypted(peer)) else {
            return Ok(Dialled { stream, is_http2: false });
        };
        let name = server_name(self.route.server_name.as_deref().unwrap_or(host_and_port(peer).0))?;
        let stream = tls[offer as usize].connect(name, stream).await.map_err(unreachable)?;
        Ok(Dialled {
            is_http2: stream.get_ref().1.alpn_protocol() == Some(b"h2"),
            stream: Box::new(Alerting::new(stream)),
        })
    }
}

fn server_name(name: &str) -> Result<ServerName<'static>> {
    let unfit = |_| Error::config(format!("{name:?} is no name that a certificate can have"));
    ServerName::try_from(name.trim_matches(['[', ']']).to_owned()).map_err(unfit)
}

fn is_socks(proxy: &Uri) -> bool {
    matches!(proxy.scheme_str(), Some("socks5" | "socks5h"))
}

fn tcp() -> HttpConnector {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_keepalive(Some(KEEPALIVE));
    tcp.set_keepalive_interval(Some(KEEPALIVE));
    tcp
}

/// hyper-util's own tunnel does not tell a proxy that forbids from one that cannot reach the server.
async fn tunnel(stream: Stream, proxy: &Uri, server: &Uri) -> Result<Stream> {
    let target = format!("{}:{}", server.host().unwrap_or_default(), host_and_port(server).1);
    let mut request = Request::connect(&target).header(HOST, &target);
    if let Some((name, password)) = login_in(proxy) {
        request = request.header(PROXY_AUTHORIZATION, basic(&name, &password));
    }
    let request = request.body(kube::client::Body::empty()).map_err(unreachable)?;
    let mut builder = hyper::client::conn::http1::Builder::new();
    let shaken = builder.title_case_headers(true).handshake(TokioIo::new(stream)).await;
    let (mut sender, connection) = shaken.map_err(unreachable)?;
    tokio::spawn(connection.with_upgrades());
    let response = sender.send_request(request).await.map_err(unreachable)?;
    match response.status() {
        code if code.is_success() => {
            Ok(Box::new(TokioIo::new(hyper::upgrade::on(response).await.map_err(unreachable)?)))
        }
        code @ StatusCode::PROXY_AUTHENTICATION_REQUIRED => {
            Err(Error::config(format!("it answers {code}; put the right user:password@ in its URL")))
        }
        code if code.is_server_error() || code == StatusCode::TOO_MANY_REQUESTS => {
            Err(Error::new(Kind::Unreachable, format!("it answers {code}")))
        }
        code => {
            Err(Error::config(format!("it answers {code}; if the server needs no proxy, add it to NO_PROXY")))
        }
    }
}
