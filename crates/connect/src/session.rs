//! One set of credentials, with the connections that carry it.

use std::sync::{Arc, Once};
use std::time::SystemTime;

use http::header::{AUTHORIZATION, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, Uri};
use kube::client::Body;
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::credentials::{self, Credentials};
use crate::error::{Error, Result};
use crate::route::{Route, authorities_in};
use crate::settings::Settings;
use crate::text::{self, describe};
use crate::transport::{self, Transport};
use crate::url::origin_of;
use crate::{cleartext, proxy, redirect};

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
    transport: Arc<Transport>,
    /// The last other server that a redirect led to.
    elsewhere: Mutex<Option<(Uri, Arc<Transport>)>>,
    /// That a request's own credentials were withheld.
    warned: Once,
}

impl Session {
    /// Reads files, and so may block. It keeps the connections of `earlier` if they would be made the same.
    pub(crate) fn new(settings: Settings, credentials: Credentials, earlier: Option<&Self>) -> Result<Self> {
        let config = &settings.config;
        let authorities = match config.root_cert_file.as_ref().filter(|_| !config.accept_invalid_certs) {
            None => config.root_cert.clone(),
            Some(file) => {
                let pem = text::pem("certificate-authority", None, Some(&file.to_string_lossy()))
                    .map_err(Error::config)?;
                pem.as_deref().map(authorities_in).transpose().map_err(Error::config)?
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
        let transport = match earlier.filter(|earlier| earlier.route == route) {
            Some(earlier) => earlier.transport.clone(),
            None => Arc::new(Transport::new(route.clone())?),
        };
        let (address, headers) = (settings.address(), extra_headers(config)?);
        Ok(Self {
            settings,
            credentials,
            address,
            headers,
            route,
            transport,
            elsewhere: Mutex::default(),
            warned: Once::new(),
        })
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
        self.transport.forget_connections();
        self.elsewhere.lock().take();
    }

    /// The request's URI is a path on the server.
    pub(crate) async fn send(&self, request: Request<Body>) -> Result<Response<transport::Body>> {
        let (mut head, mut body) = request.into_parts();
        let path = head.uri.path_and_query().map_or("", |path| path.as_str());
        head.uri =
            format!("{}{path}", self.address).parse().map_err(|error| Error::config(describe(&error)))?;
        if !self.headers.contains_key(USER_AGENT) {
            head.headers.entry(USER_AGENT).or_insert(HeaderValue::from_static(AGENT));
        }
        if cleartext::is_exposed(&self.settings.config) && cleartext::withhold_headers(&mut head.headers) {
            self.warned.call_once(|| cleartext::warn(&self.address));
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

    async fn send_to_its_host(&self, mut request: Request<Body>) -> Result<Response<transport::Body>> {
        if redirect::is_same_server(&self.route.server, request.uri()) {
            let headers = request.headers_mut();
            headers.extend(self.credentials.authorization.clone().map(|value| (AUTHORIZATION, value)));
            headers.extend(self.headers.iter().map(|(name, value)| (name.clone(), value.clone())));
            return self.transport.send(request).await;
        }
        let there = format!("it redirects to {}", origin_of(request.uri()));
        // The caller's own headers may hold credentials too.
        let harmless = ["accept", "accept-encoding", "content-type", "user-agent"];
        let all = std::mem::take(request.headers_mut());
        let kept = all.iter().filter(|(name, _)| harmless.contains(&name.as_str()));
        request.headers_mut().extend(kept.map(|(name, value)| (name.clone(), value.clone())));
        let sending = async { self.transport_to(request.uri())?.send(request).await };
        let response = Box::pin(sending).await.map_err(|error| error.within(&there))?;
        match response.status().as_u16() {
            code @ (401 | 403) => Err(Error::config(format!(
                "{there}, which gets no credentials and answers {code}; if you trust it, make it the server"
            ))),
            _ => Ok(response),
        }
    }

    fn transport_to(&self, server: &Uri) -> Result<Arc<Transport>> {
        let mut elsewhere = self.elsewhere.lock();
        if let Some((_, transport)) =
            elsewhere.as_ref().filter(|(last, _)| redirect::is_same_server(last, server))
        {
            return Ok(transport.clone());
        }
        let mut route =
            Route { server: server.clone(), server_name: None, identity: None, ..self.route.clone() };
        if self.settings.proxy_by_environment {
            route.proxy = proxy::by_environment(server)?;
        }
        Ok(elsewhere.insert((server.clone(), Arc::new(Transport::new(route)?))).1.clone())
    }
}

/// kube's layer for these refuses a name that is not ASCII.
fn extra_headers(config: &kube::Config) -> Result<HeaderMap> {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    let user = &config.auth_info;
    let mut all: Vec<(String, &String)> = Vec::new();
    all.extend(user.impersonate.iter().map(|name| ("user".to_owned(), name)));
    all.extend(user.impersonate_uid.iter().map(|uid| ("uid".to_owned(), uid)));
    all.extend(user.impersonate_groups.iter().flatten().map(|group| ("group".to_owned(), group)));
    for (key, values) in user.impersonate_user_extra.iter().flatten() {
        all.extend(
            values.iter().map(|value| (format!("extra-{}", utf8_percent_encode(key, ESCAPED)), value)),
        );
    }
    let mut headers: HeaderMap = config.headers.iter().cloned().collect();
    for (what, value) in all {
        let header = HeaderName::try_from(format!("impersonate-{what}"))
            .ok()
            .zip(HeaderValue::from_bytes(value.as_bytes()).ok());
        let (name, value) =
            header.ok_or_else(|| Error::config(format!("cannot impersonate the {what} {value:?}")))?;
        headers.append(name, value);
    }
    Ok(headers)
}
