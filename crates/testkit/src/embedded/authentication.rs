//! Keeps other local users out of the embedded server: a certificate and a token that last as long as it does.
//!
//! It takes TLS, because kubectl sends no token without it.

use std::{fmt::Display, sync::Arc, time::Duration};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use http::{HeaderMap, header::AUTHORIZATION};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
};
use subtle::ConstantTimeEq;
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{ServerConfig, crypto::ring},
    server::TlsStream,
};

use crate::{Error, endpoint::Credentials, error::Result};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(super) struct Authenticator {
    acceptor: TlsAcceptor,
    token: Arc<str>,
}

fn failed(cause: impl Display) -> Error {
    Error::Launch(format!("cannot make the server's credentials: {cause}"))
}

impl Authenticator {
    pub(super) fn new() -> Result<(Self, Credentials)> {
        #[allow(deprecated, reason = "ring lacks post-quantum algorithms, which loopback does not need")]
        let provider = Arc::new(ring::default_provider());
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(failed)?;
        let mut random = [0; 32];
        config
            .crypto_provider()
            .secure_random
            .fill(&mut random)
            .map_err(|_| failed("the system gives no random bytes"))?;
        let token = format!("testkit.{}", URL_SAFE_NO_PAD.encode(random));

        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        authority.distinguished_name.push(DnType::CommonName, "testkit authority");
        let authority =
            CertifiedIssuer::self_signed(authority, KeyPair::generate().map_err(failed)?).map_err(failed)?;
        let mut server = CertificateParams::new(["127.0.0.1".into(), "localhost".into()]).map_err(failed)?;
        server.distinguished_name.push(DnType::CommonName, "testkit");
        server.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
        let key = KeyPair::generate().map_err(failed)?;
        let certificate = server.signed_by(&key, &authority).map_err(failed)?;

        let config = config
            .with_no_client_auth()
            .with_single_cert(vec![certificate.into()], key.into())
            .map_err(failed)?;
        let authenticator = Self { acceptor: Arc::new(config).into(), token: token.as_str().into() };
        let authority_pem = authority.pem().into_bytes();
        Ok((authenticator, Credentials { authority_pem, admin_token: token, nobody_token: None }))
    }

    pub(super) async fn handshake(&self, stream: TcpStream) -> Option<TlsStream<TcpStream>> {
        timeout(HANDSHAKE_TIMEOUT, self.acceptor.accept(stream)).await.ok()?.ok()
    }

    pub(super) fn admits(&self, headers: &HeaderMap) -> bool {
        let sent = headers.get(AUTHORIZATION).and_then(|it| it.to_str().ok()?.split_once(' '));
        sent.is_some_and(|(scheme, token)| {
            scheme.eq_ignore_ascii_case("bearer") && token.as_bytes().ct_eq(self.token.as_bytes()).into()
        })
    }
}
