//! Checks a server's certificate, and takes none that kubectl would refuse.
//!
//! 1. A certificate that is itself among the trusted ones, byte for byte, needs no issuer.
//! 2. For any other, webpki finds a path to a trusted one, on the certificates as they came.
//! 3. Only if that fails, and the chain has one of the two marks that [`lenient`] knows, webpki is asked again.
//!
//! Each way, webpki checks the name, and [`form`] and [`rules`] add what Go checks and webpki does not.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
};
use rustls::{DigitallySignedStruct, SignatureScheme};
use rustls_pki_types::{CertificateDer, ServerName, SignatureVerificationAlgorithm, TrustAnchor, UnixTime};
use webpki::{EndEntityCert, VerifiedPath};

use super::rules::{self, Serving};
use super::{form, lenient};
use crate::text::line;

#[derive(Debug)]
pub(super) struct Verifier {
    algorithms: WebPkiSupportedAlgorithms,
    /// `None` under `insecure-skip-tls-verify`.
    trusted: Option<Vec<Vec<u8>>>,
    anchors: Vec<TrustAnchor<'static>>,
}

impl Verifier {
    pub(super) fn new(provider: &CryptoProvider, trusted: Vec<Vec<u8>>) -> Self {
        let anchor = |der: &Vec<u8>| Some(webpki::anchor_from_trusted_cert(&der[..].into()).ok()?.to_owned());
        let anchors = trusted.iter().filter_map(anchor).collect();
        Self { algorithms: provider.signature_verification_algorithms, trusted: Some(trusted), anchors }
    }

    pub(super) fn trusting_anyone(provider: &CryptoProvider) -> Self {
        Self { algorithms: provider.signature_verification_algorithms, trusted: None, anchors: Vec::new() }
    }

    fn check(
        &self,
        trusted: &[Vec<u8>],
        leaf: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        now: UnixTime,
    ) -> Result<(), webpki::Error> {
        // Go reads each certificate that a server sends, needed or not, and gives up at one that is malformed.
        issuers.iter().chain([leaf]).try_for_each(|der| form::parse(der).map(drop))?;
        if trusted.iter().any(|der| der[..] == leaf[..]) {
            rules::check_trusted(leaf, now)?;
        } else if let Err(error) = self.find_path(trusted, leaf, issuers, self.algorithms.all, now) {
            let chain = lenient::Chain::new(leaf, issuers).ok_or(error)?;
            chain.show(self.algorithms.all, |leaf, issuers, algorithms| {
                self.find_path(trusted, leaf, issuers, algorithms, now)
            })?;
        }
        EndEntityCert::try_from(&lenient::readable(leaf))?.verify_is_valid_for_subject_name(name)
    }

    fn find_path(
        &self,
        trusted: &[Vec<u8>],
        leaf: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        algorithms: &[&dyn SignatureVerificationAlgorithm],
        now: UnixTime,
    ) -> Result<(), webpki::Error> {
        let check_path = |path: &VerifiedPath<'_>| rules::check_path(path, trusted, now);
        EndEntityCert::try_from(leaf)?
            .verify_for_usage(algorithms, &self.anchors, issuers, now, Serving, None, Some(&check_path))
            .map(drop)
    }
}

fn explain(error: webpki::Error) -> String {
    use webpki::Error::*;
    let date = |time: UnixTime| jiff::Timestamp::from_second(time.as_secs() as i64).unwrap_or_default();
    match error {
        UnknownIssuer => "is from an unknown issuer; check the kubeconfig's certificate-authority".to_owned(),
        InvalidSignatureForPublicKey => {
            "has a signature that is not the trusted issuer's, or that issuer's RSA key \
                                         is under 2048 bits; check the kubeconfig's certificate-authority"
                .to_owned()
        }
        CertExpired { not_after, .. } => {
            format!("or an issuer's expired at {}; renew it, or check the clock", date(not_after))
        }
        CertNotValidYet { not_before, .. } => {
            format!("or an issuer's is not valid before {}; check the clock", date(not_before))
        }
        CertNotValidForName(names) if names.presented.is_empty() => {
            "has no subjectAltName, and a common name does not count; issue it again with one".to_owned()
        }
        CertNotValidForName(names) => format!(
            "is not for {}, but for [{}]; use such a name, or set tls-server-name",
            names.expected.to_str(),
            line(&names.presented.join(", "))
        ),
        UnsupportedSignatureAlgorithmContext(_) | UnsupportedSignatureAlgorithmForPublicKeyContext(_) => {
            "is signed in a way that is not trusted, such as with SHA-1, or by another issuer's key"
                .to_owned()
        }
        EndEntityUsedAsCa => {
            "is signed by a certificate that may not sign any; check the kubeconfig's certificate-authority"
                .to_owned()
        }
        UnsupportedCriticalExtension => "or an issuer's has a critical extension that is not known".to_owned(),
        BadDer | BadDerTime | EmptyEkuExtension | MalformedExtensions => "or an issuer's is malformed; issue it again".to_owned(),
        other if other == rules::DEMANDS_POLICY => {
            "or an issuer's demands a certificate policy, and those are not checked; trust that certificate itself"
                .to_owned()
        }
        other if other == Serving::NOT => {
            "is not meant for a server: its extended key usage says so".to_owned()
        }
        other => format!("is refused: {other}"),
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(trusted) = &self.trusted {
            let refused = |error| rustls::Error::General(format!("its certificate {}", explain(error)));
            self.check(trusted, leaf, intermediates, name, now).map_err(refused)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.check_handshake(leaf, |leaf| verify_tls12_signature(message, leaf, signature, &self.algorithms))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.check_handshake(leaf, |leaf| verify_tls13_signature(message, leaf, signature, &self.algorithms))
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

impl Verifier {
    /// That the server has the certificate's key. Where any certificate will do, that proves nothing.
    fn check_handshake(
        &self,
        leaf: &CertificateDer<'_>,
        verify: impl FnOnce(&CertificateDer<'_>) -> Result<HandshakeSignatureValid, rustls::Error>,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        if self.trusted.is_none() {
            return Ok(HandshakeSignatureValid::assertion());
        }
        let words = "it does not hold its certificate's key, or that is an RSA key under 2048 bits";
        verify(&lenient::readable(leaf)).map_err(|_| rustls::Error::General(words.into()))
    }
}
