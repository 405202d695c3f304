//! One set of credentials, with the connections that carry it.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::SystemTime;

use futures::FutureExt;
use http::header::{AUTHORIZATION, USER_AGENT};
use http::{HeaderMap, HeaderValue, Request, Response, Uri};
use kube::client::{Body, ConfigExt};
use parking_lot::Mutex;
use tower::{ServiceBuilder, ServiceExt};

use crate::credentials::{self, Credentials};
use crate::error::{Error, Result};
use crate::route::{Route, authorities_in};
use crate::settings::{Settings, origin_of};
use crate::text::{self, describe};
use crate::wire::{self, Wire};
use crate::{proxy, redirect};

/// The server also makes the default field manager of it.
const AGENT: &str = concat!("kube-informer/", env!("CARGO_PKG_VERSION"));
const MOST_REDIRECTS: usize = 10;

pub(crate) struct Session {
    pub(crate) settings: Settings,
    pub(crate) credentials: Credentials,
    pub(crate) address: String,
    /// The configuration's own, and those that impersonate.
    headers: HeaderMap,
    route: Route,
    wire: Arc<Wire>,
    /// The last other server that a redirect led to.
    elsewhere: Mutex<Option<(Uri, Arc<Wire>)>>,
}

impl Session {
    /// Reads files, and so may block. It keeps the connections of `earlier` if they would be made the same.
    pub(crate) fn new(settings: Settings, credentials: Credentials, earlier: Option<&Self>) -> Result<Self> {
        let config = &settings.config;
        let authorities = match config.root_cert_file.as_ref().filter(|_| !config.accept_invalid_certs) {
            None => config.root_cert.clone(),
            Some(file) => {
                let read =
                    text::read(file).map_err(|error| error.to_string()).and_then(|it| authorities_in(&it));
                Some(read.map_err(|error| Error::config(format!("{}: {error}", file.display())))?)
            }
        };
        let route = Route {
            server: origin_of(&config.cluster_url)
                .parse()
                .map_err(|_| Error::config("its URL has no host"))?,
            proxy: config.proxy_url.clone(),
            authorities,
            insecure: config.accept_invalid_certs,
            server_name: config.tls_server_name.clone(),
            identity: match &credentials.identity {
                None => credentials::identity(&config.auth_info)?,
                issued => issued.clone(),
            },
            connect_timeout: config.connect_timeout,
            read_timeout: config.read_timeout,
            write_timeout: config.write_timeout,
        };
        let wire = match earlier.filter(|earlier| earlier.route == route) {
            Some(earlier) => earlier.wire.clone(),
            None => Arc::new(Wire::new(route.clone())?),
        };
        let (address, headers) = (settings.address(), extra_headers(config)?);
        Ok(Self { settings, credentials, address, headers, route, wire, elsewhere: Mutex::default() })
    }

    pub(crate) fn has_expired(&self) -> bool {
        self.credentials.expires.is_some_and(|at| at <= SystemTime::now())
    }

    /// Whether it was made from files that are rotated in place.
    pub(crate) fn has_files(&self) -> bool {
        let kube::Config { auth_info: user, root_cert_file, .. } = &self.settings.config;
        user.token_file.is_some() || user.client_certificate.is_some() || root_cert_file.is_some()
    }

    pub(crate) fn forget_connections(&self) {
        self.wire.forget_connections();
        self.elsewhere.lock().take();
    }

    /// The request's URI is a path on the server.
    pub(crate) async fn send(&self, request: Request<Body>) -> Result<Response<wire::Body>> {
        let (mut head, mut body) = request.into_parts();
        let path = head.uri.path_and_query().map_or("", |path| path.as_str());
        head.uri =
            format!("{}{path}", self.address).parse().map_err(|error| Error::config(describe(&error)))?;
        if !self.headers.contains_key(USER_AGENT) {
            head.headers.entry(USER_AGENT).or_insert(HeaderValue::from_static(AGENT));
        }
        for _ in 0..=MOST_REDIRECTS {
            let spare = body.try_clone();
            let response = self.send_to_its_host(Request::from_parts(head.clone(), body)).await?;
            match redirect::target(&head.method, &head.uri, &response)?.zip(spare) {
                Some(next) => (head.uri, body) = next,
                None => return Ok(response),
            }
        }
        Err(Error::config(format!("it redirects more than {MOST_REDIRECTS} times")))
    }

    async fn send_to_its_host(&self, mut request: Request<Body>) -> Result<Response<wire::Body>> {
        if redirect::is_same_server(&self.route.server, request.uri()) {
            let headers = request.headers_mut();
            headers.extend(self.credentials.authorization.clone().map(|value| (AUTHORIZATION, value)));
            headers.extend(self.headers.iter().map(|(name, value)| (name.clone(), value.clone())));
            return self.wire.send(request).await;
        }
        let there = format!("it redirects to {}", origin_of(request.uri()));
        // The caller's own headers may hold credentials too.
        let harmless = ["accept", "accept-encoding", "content-type", "user-agent"];
        let all = std::mem::take(request.headers_mut());
        let kept = all.iter().filter(|(name, _)| harmless.contains(&name.as_str()));
        request.headers_mut().extend(kept.map(|(name, value)| (name.clone(), value.clone())));
        let sending = async { self.wire_to(request.uri())?.send(request).await };
        let response = sending.await.map_err(|error| error.within(&there))?;
        match response.status().as_u16() {
            code @ (401 | 403) => Err(Error::config(format!(
                "{there}, which gets no credentials and answers {code}; if you trust it, make it the server"
            ))),
            _ => Ok(response),
        }
    }

    fn wire_to(&self, server: &Uri) -> Result<Arc<Wire>> {
        let mut elsewhere = self.elsewhere.lock();
        if let Some((_, wire)) = elsewhere.as_ref().filter(|(last, _)| redirect::is_same_server(last, server))
        {
            return Ok(wire.clone());
        }
        let mut route =
            Route { server: server.clone(), server_name: None, identity: None, ..self.route.clone() };
        if self.settings.proxy_by_environment {
            route.proxy = proxy::by_environment(server)?;
        }
        Ok(elsewhere.insert((server.clone(), Arc::new(Wire::new(route)?))).1.clone())
    }
}

/// kube has them only as a layer, so a request goes through that.
fn extra_headers(config: &kube::Config) -> Result<HeaderMap> {
    let unfit = |error: kube::Error| Error::config(format!("cannot impersonate: {}", describe(&error)));
    let echo = async |request: Request<()>| Ok::<HeaderMap, Infallible>(request.into_parts().0.headers);
    let service = ServiceBuilder::new().layer(config.extra_headers_layer().map_err(unfit)?).service_fn(echo);
    let Ok(headers) = service.oneshot(Request::new(())).now_or_never().expect("an echo does not wait");
    Ok(headers)
}
