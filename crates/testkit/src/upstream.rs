//! The two ends of anything that reads requests and passes them on: the way to the server, and the answers back.

use bytes::Bytes;
use futures::{Stream, StreamExt};
use http::{
    HeaderValue, StatusCode,
    header::{AUTHORIZATION, CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, HOST, RETRY_AFTER, TRANSFER_ENCODING},
    request::Parts,
};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::Frame;
use kube::{Client, Config, config::AuthInfo};
use serde_json::{Value, json};

pub(crate) type Body = UnsyncBoxBody<Bytes, kube::Error>;
pub(crate) type Response = http::Response<Body>;

/// Clients that neither retry nor time out: both are for whoever sent the request to decide.
pub(crate) struct Upstream {
    admin: Client,
    /// For a request that brings credentials of its own.
    anonymous: Client,
}

impl Upstream {
    /// Its connections belong to the current runtime.
    pub(crate) fn new(mut config: Config) -> kube::Result<Self> {
        config.default_retry = false;
        (config.read_timeout, config.write_timeout) = (None, None);
        let admin = Client::try_from(config.clone())?;
        config.auth_info = AuthInfo::default();
        Ok(Self { admin, anonymous: Client::try_from(config)? })
    }

    pub(crate) async fn send(&self, mut head: Parts, body: Bytes) -> kube::Result<Response> {
        for of_one_hop in [HOST, CONNECTION, TRANSFER_ENCODING, CONTENT_LENGTH] {
            head.headers.remove(of_one_hop);
        }
        let client = if head.headers.contains_key(AUTHORIZATION) { &self.anonymous } else { &self.admin };
        let mut response = client.send(http::Request::from_parts(head, body.into())).await?;
        for of_one_hop in [CONNECTION, TRANSFER_ENCODING] {
            response.headers_mut().remove(of_one_hop);
        }
        Ok(response.map(BodyExt::boxed_unsync))
    }
}

pub(crate) fn whole(bytes: Bytes) -> Body {
    Full::new(bytes).map_err(|never| match never {}).boxed_unsync()
}

/// The answer that carries this Status.
pub(crate) fn failure(status: &Value) -> Response {
    let mut response = in_json(whole(status.to_string().into()));
    let code = status["code"].as_u64().and_then(|code| StatusCode::from_u16(code.try_into().ok()?).ok());
    *response.status_mut() = code.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    if let Some(seconds) = status["details"]["retryAfterSeconds"].as_u64() {
        response.headers_mut().insert(RETRY_AFTER, seconds.into());
    }
    response
}

/// The line with which a watch fails.
pub(crate) fn error_event(status: &Value) -> Bytes {
    format!("{}\n", json!({"type": "ERROR", "object": status})).into()
}

/// The answer to a watch.
pub(crate) fn streamed(lines: impl Stream<Item = Bytes> + Send + 'static) -> Response {
    in_json(StreamBody::new(lines.map(|line| Ok(Frame::data(line)))).boxed_unsync())
}

fn in_json(body: Body) -> Response {
    let mut response = Response::new(body);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}
