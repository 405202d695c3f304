//! The way to one server.

use std::sync::Arc;
use std::time::Duration;

use http::{Request, Response, StatusCode};
use http_body_util::BodyExt;
use tower::BoxError;

use crate::error::{Error, Kind, Result};
use crate::kubeconfig::{self, Flags};
use crate::renewal::{Loader, Origin, Renewer, on_a_thread};
use crate::settings::Settings;
use crate::text::describe;
use crate::transport::Body;
use crate::warning::Warnings;
use crate::{cleartext, trace};

/// Sends requests to one API server. Clones share the connections and the credentials.
///
/// Every constructor must be called within a tokio runtime. Each runs any credential plugin, and none sends a request.
#[derive(Clone)]
pub struct Connection {
    backend: Backend,
    warnings: Arc<Warnings>,
}

#[derive(Clone)]
enum Backend {
    Own(Arc<Renewer>),
    /// A program's own client, which looks after itself.
    KubeClient(kube::Client),
}

impl Connection {
    /// As kubectl would, with these flags.
    pub async fn from_kubeconfig(flags: Flags) -> Result<Self> {
        on_a_thread(|| Self::new(kubeconfig::load(&flags, None)?, Origin::Kubeconfig(flags.into()))).await
    }

    /// With what `load` gives, now and after a refusal.
    pub async fn from_loader(load: Loader) -> Result<Self> {
        let config = load().await.map_err(|error| Error::config(describe(&*error)).with_source(error))?;
        on_a_thread(|| Self::new(Settings::of_program(config), Origin::Loader(load))).await
    }

    /// This blocks while a plugin runs.
    pub fn from_config(config: kube::Config) -> Result<Self> {
        Self::new(Settings::of_program(config), Origin::Fixed)
    }

    /// Through a client as it is.
    pub fn from_client(client: kube::Client) -> Self {
        Self { backend: Backend::KubeClient(client), warnings: Arc::default() }
    }

    fn new(settings: Settings, origin: Origin) -> Result<Self> {
        let subject = match &*settings.origin {
            "" => format!("cannot make a client for {}", settings.address()),
            origin => origin.to_owned(),
        };
        if settings.is_withheld {
            cleartext::warn(&settings.address());
        }
        let renewer = Renewer::new(settings, origin).map_err(|error| error.within(subject))?;
        Ok(Self { backend: Backend::Own(renewer), warnings: Arc::default() })
    }

    /// Those in use now. A program's own client does not tell.
    pub fn settings(&self) -> Option<Settings> {
        match &self.backend {
            Backend::Own(renewer) => Some(renewer.current().settings.clone()),
            Backend::KubeClient(_) => None,
        }
    }

    /// Whether both lead to one server, or `None` if a program's own client hides that.
    pub fn has_same_server(&self, other: &Self) -> Option<bool> {
        match (&self.backend, &other.backend) {
            (Backend::Own(one), Backend::Own(other)) => {
                Some(one.current().settings.config.cluster_url == other.current().settings.config.cluster_url)
            }
            _ => Arc::ptr_eq(&self.warnings, &other.warnings).then_some(true),
        }
    }

    /// The namespace of the context, or of the Pod.
    pub fn default_namespace(&self) -> String {
        match &self.backend {
            Backend::Own(renewer) => renewer.current().settings.config.default_namespace.clone(),
            Backend::KubeClient(client) => client.default_namespace().to_owned(),
        }
    }

    /// The configuration's `read_timeout` and `write_timeout`.
    pub(crate) fn timeouts(&self) -> (Option<Duration>, Option<Duration>) {
        let Backend::Own(renewer) = &self.backend else { return (None, None) };
        let config = &renewer.current().settings.config;
        (config.read_timeout, config.write_timeout)
    }

    /// Waits for any login that the next request would wait for. Begin a deadline only after it.
    pub async fn ready(&self) -> Result<()> {
        match &self.backend {
            Backend::Own(renewer) => renewer.session().await.map(drop),
            Backend::KubeClient(_) => Ok(()),
        }
    }

    /// Sends a request for a path on the server. It is sent again only if the server never took it, or redirects it.
    pub async fn send(&self, request: Request<kube::client::Body>) -> Result<Response<Body>> {
        let (method, span) = (request.method().to_string(), trace::begin(&request));
        let (result, host) = match &self.backend {
            Backend::Own(renewer) => {
                let result = send(renewer, request).await;
                (result, renewer.current().address.split('/').nth(2).unwrap_or_default().to_owned())
            }
            Backend::KubeClient(client) => {
                let result = Box::pin(client.send(request)).await.map_err(|error| self.explain(error.into()));
                (
                    result.map(|response| response.map(|body| body.map_err(BoxError::from).boxed_unsync())),
                    String::new(),
                )
            }
        };
        trace::end(span, result.as_ref().ok().map(Response::status));
        // As client-go counts them.
        let code =
            result.as_ref().map_or("<error>".to_owned(), |response| response.status().as_str().to_owned());
        metrics::counter!("rest_client_requests_total", "code" => code, "host" => host, "method" => method)
            .increment(1);
        let response = result?;
        self.warnings.log(response.headers());
        Ok(response)
    }

    /// Words for the error with which a response's body broke off.
    pub fn explain(&self, error: BoxError) -> Error {
        let error = Error::below_http(error, Kind::Disconnected);
        match &self.backend {
            Backend::Own(renewer) => error.reaching(&renewer.current().address),
            Backend::KubeClient(_) => error.reaching("the server"),
        }
    }

    /// Makes later requests dial anew. After a timeout: a load balancer may answer pings on a connection that leads
    /// nowhere.
    pub fn distrust_connections(&self) {
        if let Backend::Own(renewer) = &self.backend {
            renewer.current().forget_connections();
        }
    }
}

async fn send(renewer: &Arc<Renewer>, request: Request<kube::client::Body>) -> Result<Response<Body>> {
    let session = renewer.session().await?;
    let response = session.send(request).await.map_err(|error| {
        renewer.failed(&session, &error);
        error.reaching(&session.address)
    })?;
    match renewer.answered(&session, response.status() != StatusCode::UNAUTHORIZED) {
        Some(why) => Err(why.within("the server refuses the credentials (401), and there are no new ones")),
        None => Ok(response),
    }
}
