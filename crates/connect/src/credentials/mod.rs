//! What a user's entry gives to authenticate with.

mod oidc;
mod plugin;
mod provider;

use std::time::{Duration, SystemTime};

use http::HeaderValue;
use kube::config::AuthInfo;
use secrecy::ExposeSecret;
use serde_json::{Value, json};

pub use self::oidc::finish_saving;
use crate::authorization::{basic, bearer};
use crate::error::{Error, Result};
use crate::route::Identity;
use crate::settings::Settings;
use crate::text;

/// How long credentials are used that seem to have expired when they are issued. One of the clocks is wrong.
const SKEWED_LIFETIME: Duration = Duration::from_secs(30);

#[derive(Clone, Default)]
pub(crate) struct Credentials {
    pub(crate) authorization: Option<HeaderValue>,
    pub(crate) identity: Option<Identity>,
    /// By the wall clock, which goes on while a laptop sleeps.
    pub(crate) expires: Option<SystemTime>,
}

/// Where the credentials come from, besides a client certificate that the entry has itself.
pub(crate) enum Source {
    AtHand(Credentials),
    Issuer(Issuer),
}

/// Something to ask, which takes time, and may trouble the user.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Issuer {
    Plugin,
    Oidc,
    /// An `auth-provider` that only kube still has.
    Provider,
}

impl Source {
    /// Reads files, and so may block.
    pub(crate) fn of(user: &AuthInfo) -> Result<Self> {
        let is_given = |text: Option<&str>| text.is_some_and(|text| !text.is_empty());
        let [token, password] =
            [&user.token, &user.password].map(|it| it.as_ref().map(|it| it.expose_secret()));
        let has_login = is_given(user.username.as_deref()) || is_given(password);
        if has_login && (is_given(token) || is_given(user.token_file.as_deref())) {
            return Err(Error::credentials(
                "its user has both a token and a username or password; remove one",
            ));
        }
        let authorization = match user {
            AuthInfo { auth_provider: Some(provider), .. } if provider.name == "oidc" => {
                return Ok(
                    oidc::unexpired(&provider.config)?.map_or(Self::Issuer(Issuer::Oidc), Self::AtHand)
                );
            }
            AuthInfo { auth_provider: Some(_), .. } => return Ok(Self::Issuer(Issuer::Provider)),
            AuthInfo { username: Some(name), password: Some(password), .. } if has_login => {
                Some(basic(name, password.expose_secret()))
            }
            AuthInfo { token: Some(token), .. } => Some(bearer(token.expose_secret())?),
            AuthInfo { token_file: Some(file), .. } => {
                let token = text::read(file).map_err(|error| Error::credentials(error.to_string()));
                let token = token.and_then(|token| match token.trim() {
                    "" => Err(Error::credentials("it is empty")),
                    token => bearer(token),
                });
                Some(token.map_err(|error| error.within(format_args!("token file {file}")))?)
            }
            AuthInfo { exec: Some(_), .. } => return Ok(Self::Issuer(Issuer::Plugin)),
            _ => None,
        };
        Ok(Self::AtHand(Credentials { authorization, ..Credentials::default() }))
    }
}

impl Issuer {
    /// Blocks for as long as a login takes.
    pub(crate) fn ask(self, settings: &Settings) -> Result<Credentials> {
        let mut credentials = match self {
            Self::Plugin => plugin::run(&settings.config.auth_info.exec.clone().unwrap_or_default()),
            Self::Oidc => oidc::refresh(settings),
            Self::Provider => provider::ask(&settings.config),
        }?;
        let now = SystemTime::now();
        credentials.expires = credentials.expires.map(|at| if at > now { at } else { now + SKEWED_LIFETIME });
        Ok(credentials)
    }

    /// Equal for entries under which the same would be asked. The tokens that a provider rotates are left out.
    pub(crate) fn question(user: &AuthInfo) -> Value {
        let mut provider = user.auth_provider.clone();
        provider.iter_mut().for_each(|provider| provider.config.retain(|key, _| !key.ends_with("-token")));
        json!([user.exec, provider])
    }
}

/// The entry's own client certificate. This reads files.
pub(crate) fn identity(user: &AuthInfo) -> Result<Option<Identity>> {
    let (data, file) = (user.client_certificate_data.as_deref(), user.client_certificate.as_deref());
    let certificates = text::pem("client-certificate", data, file).map_err(Error::credentials)?;
    let data = user.client_key_data.as_ref().map(|key| key.expose_secret());
    match (
        certificates,
        text::pem("client-key", data, user.client_key.as_deref()).map_err(Error::credentials)?,
    ) {
        (Some(certificates), Some(key)) => Ok(Some(Identity { certificates, key })),
        (Some(_), None) => Err(Error::credentials("there is a client certificate, and no client-key for it")),
        (None, Some(_)) => Err(Error::credentials("there is a client key, and no client-certificate for it")),
        (None, None) => Ok(None),
    }
}
