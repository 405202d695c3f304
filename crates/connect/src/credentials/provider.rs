//! The `auth-provider`s that kubectl has dropped, such as `gcp`. kube still has some.

use std::time::{Duration, SystemTime};

use http::Request;
use http::header::AUTHORIZATION;
use kube::client::{Body, ConfigExt};
use tower::{BoxError, ServiceBuilder, ServiceExt};

use super::Credentials;
use crate::error::{Error, Result};
use crate::program;
use crate::text::describe;

/// kube does not say when the token expires, but gives none that has less than a minute left.
const LIFETIME: Duration = Duration::from_secs(60);

pub(super) fn ask(config: &kube::Config) -> Result<Credentials> {
    let mut config = config.clone();
    if let Some(command) =
        config.auth_info.auth_provider.as_mut().and_then(|it| it.config.get_mut("cmd-path"))
    {
        let refused = |why| Error::credentials(format!("the auth-provider's cmd-path {command} {why}"));
        let path = program::find(command).and_then(|path| path.ok_or("is not installed".into()));
        *command = path.map_err(refused)?.to_string_lossy().into_owned();
    }
    let header = async || {
        let layer = config.auth_layer().map_err(BoxError::from)?;
        let echo = async |request: Request<Body>| {
            Ok::<_, BoxError>(http::Response::new(request.headers().get(AUTHORIZATION).cloned()))
        };
        let service = ServiceBuilder::new().option_layer(layer).service_fn(echo);
        Ok::<_, BoxError>(service.oneshot(Request::new(Body::empty())).await?.into_body())
    };
    let name = config.auth_info.auth_provider.as_ref().map_or("", |provider| &provider.name);
    let successor = match name {
        "gcp" => "gke-gcloud-auth-plugin",
        "azure" => "kubelogin",
        _ => "an exec plugin",
    };
    let authorization = super::oidc::apart(header)?.map_err(|error| {
        let why = describe(&*error);
        Error::credentials(format!("auth-provider {name:?} gives no token ({why}); use {successor} instead"))
    })?;
    Ok(Credentials { authorization, identity: None, expires: Some(SystemTime::now() + LIFETIME) })
}
