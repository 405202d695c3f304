use std::{fmt, path::Path, sync::Arc, time::Duration};

use futures::stream;
use http_body_util::{BodyExt, StreamBody};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    net::TcpStream,
    sync::mpsc,
    time::{Instant, sleep},
};
use tower::BoxError;

use crate::{
    Fault, Request, Verb,
    embedded::injected,
    endpoint::Endpoint,
    error::Result,
    fault::Effect,
    gateway::Gateway,
    listener::Listener,
    upstream::{self, Body, Response, Upstream},
};

/// Reads each request on its way to a [`Server`](crate::Server) of either kind, logs it, and can answer it badly.
///
/// Give the code under test [`config`](Self::config), and make the test's own requests through the server's client:
/// those meet no fault and stay out of the log.
///
/// It speaks HTTP/1.1 without TLS. A request with an `Authorization` header goes on as that user, and any other with
/// every right. Dropping it closes its port and its connections.
///
/// ```
/// # use k8s_openapi::api::core::v1::ConfigMap;
/// # use kube::Api;
/// # use kube_informer_testkit::{Fault, Server};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let map: ConfigMap = serde_json::from_str(r#"{"metadata": {"name": "a"}}"#)?;
/// let server = Server::start().await?;
/// let relay = server.relay().await?;
/// relay.inject(Fault::lost_answer().times(1))?;
///
/// let maps = Api::<ConfigMap>::default_namespaced(relay.client());
/// assert!(maps.create(&Default::default(), &map).await.is_err());
/// assert!(maps.get_opt("a").await?.is_some());
/// assert_eq!(relay.requests().len(), 2);
/// # Ok(()) }
/// ```
pub struct Relay {
    endpoint: Endpoint,
    shared: Arc<Shared>,
    _listener: Listener,
}

struct Shared {
    server: kube::Config,
    gateway: Gateway,
}

impl Relay {
    pub(crate) async fn start(server: kube::Config) -> Result<Self> {
        let shared = Arc::new(Shared { server, gateway: Gateway::default() });
        let serving = shared.clone();
        let listener = Listener::start(0, move |client| serving.clone().serve(client))?;
        Ok(Self { endpoint: Endpoint::new(listener.port, None).await?, shared, _listener: listener })
    }

    /// A new client that goes through the relay. Panics outside a tokio runtime.
    pub fn client(&self) -> kube::Client {
        self.endpoint.client()
    }

    /// The configuration behind [`client`](Self::client).
    pub fn config(&self) -> kube::Config {
        self.endpoint.config.clone()
    }

    /// A kubeconfig file with the relay's address. It is removed with the relay.
    pub fn kubeconfig(&self) -> &Path {
        self.endpoint.kubeconfig()
    }

    /// The relay's address, such as `http://127.0.0.1:40123`.
    pub fn url(&self) -> &str {
        &self.endpoint.url
    }

    /// Adds a fault for new requests. Of several that match a request, the oldest acts.
    ///
    /// Here [`Fault::lag`] delays all of a watch, the first objects of a streaming list too.
    pub fn inject(&self, fault: Fault) -> Result<()> {
        self.shared.gateway.inject(fault)
    }

    /// Removes every injected fault, and lets stalled requests go on.
    pub fn clear_faults(&self) {
        self.shared.gateway.clear_faults();
    }

    /// The latest 10,000 requests that came to the relay, oldest first.
    pub fn requests(&self) -> Vec<Request> {
        self.shared.gateway.requests()
    }
}

impl fmt::Debug for Relay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Relay").field("url", &self.url()).finish_non_exhaustive()
    }
}

impl Shared {
    async fn serve(self: Arc<Self>, client: TcpStream) {
        let Ok(upstream) = Upstream::new(self.server.clone()) else { return };
        let service = service_fn(|request| self.answer(&upstream, request));
        _ = http1::Builder::new().serve_connection(TokioIo::new(client), service).await;
    }

    /// An error closes the client's connection, which is also what it would see of a server that is down.
    async fn answer(
        &self,
        upstream: &Upstream,
        request: http::Request<Incoming>,
    ) -> Result<Response, BoxError> {
        let (head, body) = request.into_parts();
        let body = body.collect().await?.to_bytes();
        let Some(request) = Request::parse(&head) else { return Ok(upstream.send(head, body).await?) };
        self.gateway.log(&request);

        let cleared = self.gateway.faults_cleared.notified();
        let fault = self.gateway.fault_for(&request);
        Ok(match fault {
            None => upstream.send(head, body).await?,
            Some((Effect::Status(code), wait)) => upstream::failure(&injected::refusal(code, wait, &request)),
            Some((Effect::Conflict, _)) => upstream::failure(&injected::conflict(&request)),
            Some((Effect::LostAnswer, _)) => {
                upstream.send(head, body).await?.collect().await?;
                return Err("the answer is lost".into());
            }
            Some((Effect::Expired, _)) => match request.verb {
                Verb::List => upstream::failure(&injected::expiry(Verb::List)),
                verb => upstream::streamed(stream::iter([upstream::error_event(&injected::expiry(verb))])),
            },
            Some((Effect::Stall, _)) => {
                cleared.await;
                upstream.send(head, body).await?
            }
            Some((Effect::Lag(delay), _)) => {
                upstream.send(head, body).await?.map(|body| delayed(body, delay))
            }
        })
    }
}

/// Reading runs ahead of writing, so that each chunk is delayed once and the delays do not add up.
fn delayed(mut body: Body, delay: Duration) -> Body {
    let (frames, queue) = mpsc::channel(10_000);
    tokio::spawn(async move {
        while let Some(frame) = tokio::select! { frame = body.frame() => frame, () = frames.closed() => None }
        {
            _ = frames.send((Instant::now(), frame)).await;
        }
    });
    let frames = stream::unfold(queue, move |mut queue| async move {
        let (arrived, frame) = queue.recv().await?;
        sleep(delay.saturating_sub(arrived.elapsed())).await;
        Some((frame, queue))
    });
    StreamBody::new(frames).boxed_unsync()
}
