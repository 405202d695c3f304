//! rustls, set up to take the keys and certificates that Go takes.

mod algorithms;
mod form;
mod identity;
mod lenient;
mod names;
mod rules;
mod verify;

use std::sync::{Arc, Once};

use http::Uri;
use kube::client::{ClientBuilder, ConfigExt};
use rustls::ClientConfig;
use rustls::client::Resumption;
use rustls::crypto::CryptoProvider;
use rustls::sign::SingleCertAndKey;

use self::verify::Verifier;
use crate::error::{Error, Result};
use crate::route::Route;
use crate::text::describe;

/// May read the system's certificates, and so may block.
pub(super) fn config(route: &Route) -> Result<ClientConfig> {
    let provider = algorithms::widen(crypto_provider()?);
    let verifier = match &route.authorities {
        _ if route.insecure => Some(Verifier::trusting_anyone(&provider)),
        Some(authorities) => Some(Verifier::new(&provider, authorities.clone())),
        None => system_authorities().map(|authorities| Verifier::new(&provider, authorities)),
    };
    let mut config = match verifier {
        Some(verifier) => ClientConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()
            .map_err(|error| Error::config(error.to_string()))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth(),
        // kube has the platform's own verifier, or the roots that its features bundle.
        None => kube::Config::new(route.server.clone()).rustls_client_config().map_err(|error| {
            Error::config(format!(
                "no certificate authority is given, and the system's fail: {}",
                describe(&error)
            ))
        })?,
    };
    // A resumed session shows no certificate, and so would outlive one that has expired. kubectl resumes none either.
    config.resumption = Resumption::disabled();
    if let Some(identity) = &route.identity {
        let key = identity::load(identity, &provider).map_err(Error::credentials)?;
        config.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(key));
    }
    Ok(config)
}

/// Where the system's trust is no more than a list of certificates.
fn system_authorities() -> Option<Vec<Vec<u8>>> {
    #[cfg(target_os = "linux")]
    if !cfg!(feature = "webpki-roots") {
        let found = rustls_native_certs::load_native_certs().certs;
        return Some(found.iter().map(|it| it.to_vec()).collect()).filter(|_| !found.is_empty());
    }
    None
}

/// The process's provider. Only kube knows its features, and it installs one only in its own builder. So that builder
/// runs once, and sends nothing.
pub fn crypto_provider() -> Result<&'static Arc<CryptoProvider>> {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let mut config = kube::Config::new(Uri::from_static("http://localhost"));
        config.root_cert = Some(Vec::new());
        // rustls panics if it has no provider, or several and no choice.
        drop(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            ClientBuilder::try_from(config).map(drop)
        })));
    });
    let none = || Error::config("rustls has no crypto provider; turn on the feature ring or aws-lc-rs");
    CryptoProvider::get_default().ok_or_else(none)
}
