//! HTTP/1.1 connections, which carry one request at a time.

use std::time::Duration;

use http::header::{HOST, PROXY_AUTHORIZATION};
use http::{HeaderValue, Request, Response, Uri};
use http_body_util::BodyExt;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use tokio::time::Instant;
use tower::BoxError;

use super::Failure;
use super::dial::Stream;
use crate::authorization::basic;
use crate::error::{Error, Kind, Result};
use crate::transport::Body;
use crate::url::login_in;

/// Shorter than load balancers wait before they drop a connection, perhaps without a word.
const LONGEST_IDLE: Duration = Duration::from_secs(50);
const MOST_IDLE: usize = 32;

pub(super) struct Http1(SendRequest<kube::client::Body>);

impl Http1 {
    pub(super) async fn over(stream: Stream) -> Result<Self> {
        let shaken = handshake(TokioIo::new(stream)).await;
        let (sender, connection) = shaken.map_err(|error| Error::below_http(error, Kind::Unreachable))?;
        tokio::spawn(connection.with_upgrades());
        Ok(Self(sender))
    }

    /// `forwarder` is a proxy that reads the request itself. `keep` gets the connection once it is free again.
    pub(super) async fn send<T>(
        mut self,
        mut request: Request<kube::client::Body>,
        forwarder: Option<&Uri>,
        keep: impl FnOnce(Self) -> T + Send + 'static,
    ) -> Result<Response<Body>, Failure> {
        let host = request.uri().authority().and_then(|host| HeaderValue::from_str(host.as_str()).ok());
        if let Some(host) = host {
            request.headers_mut().entry(HOST).or_insert(host);
        }
        match forwarder.map(login_in) {
            Some(login) => {
                request.headers_mut().extend(login.map(|it| (PROXY_AUTHORIZATION, basic(&it.0, &it.1))));
            }
            // A tunnel's request has no path, and stays as it is.
            None => {
                if let Some(path) = request.uri().path_and_query() {
                    *request.uri_mut() = path.clone().into();
                }
            }
        }
        let response = self.0.try_send_request(request).await?;
        tokio::spawn(async move {
            if self.0.ready().await.is_ok() {
                keep(self);
            }
        });
        Ok(response.map(|body| body.map_err(BoxError::from).boxed_unsync()))
    }
}

/// The connections that wait for another request.
#[derive(Default)]
pub(super) struct Idle(Vec<(Instant, Http1)>);

impl Idle {
    pub(super) fn put(&mut self, connection: Http1) {
        if self.0.len() >= MOST_IDLE {
            self.0.remove(0);
        }
        self.0.push((Instant::now(), connection));
    }

    pub(super) fn take(&mut self) -> Option<Http1> {
        self.0.retain(|(since, connection)| since.elapsed() < LONGEST_IDLE && !connection.0.is_closed());
        self.0.pop().map(|(_, connection)| connection)
    }
}
