//! kube's HTTP/1.1 client, for a build whose TLS is not ours.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::{Request, Response};
use http_body_util::BodyExt;
use tower::BoxError;

use super::Body;
use crate::error::{Error, Kind, Result};
use crate::route::Route;
use crate::text::describe;
use crate::url::{is_encrypted, origin_of};

pub(crate) struct Transport(kube::Client);

impl Transport {
    pub(crate) fn new(route: Route) -> Result<Self> {
        let server = origin_of(&route.server).parse().map_err(|error| Error::config(describe(&error)))?;
        let mut config = kube::Config::new(server);
        // Plain HTTP needs no roots, and a machine that has none would fail to load them.
        config.root_cert = route.authorities.or_else(|| (!is_encrypted(&route.server)).then(Vec::new));
        config.proxy_url = route.proxy;
        config.accept_invalid_certs = route.insecure;
        config.tls_server_name = route.server_name;
        config.connect_timeout = route.connect_timeout;
        (config.read_timeout, config.write_timeout) = (route.read_timeout, route.write_timeout);
        // Hidden retries would hide a too-large resourceVersion, and keep the status from telling the truth.
        config.default_retry = false;
        if let Some(identity) = route.identity {
            config.auth_info.client_certificate_data = Some(BASE64_STANDARD.encode(identity.certificates));
            config.auth_info.client_key_data = Some(BASE64_STANDARD.encode(identity.key).into());
        }
        kube::Client::try_from(config).map(Self).map_err(|error| match error {
            // kube's words would quote the proxy's password.
            kube::Error::ProxyProtocolDisabled { protocol_feature, .. } => {
                Error::config(format!("its proxy needs the feature {protocol_feature}"))
            }
            kube::Error::ProxyProtocolUnsupported { .. } => Error::config("its proxy is of an unknown kind"),
            error => Error::config(describe(&error)),
        })
    }

    pub(crate) async fn send(&self, request: Request<kube::client::Body>) -> Result<Response<Body>> {
        let response =
            self.0.send(request).await.map_err(|error| Error::below_http(error, Kind::Disconnected))?;
        Ok(response.map(|body| body.map_err(BoxError::from).boxed_unsync()))
    }

    /// A request that timed out has taken its connection with it.
    pub(crate) fn forget_connections(&self) {}
}
