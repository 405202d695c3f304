//! Checks a server's certificate. webpki does the work, and four things that Go allows are allowed on top:
//!
//! - A certificate that is itself among the trusted ones needs no issuer. Its name, dates and purpose still count.
//! - A server's certificate may be marked as an authority, as `openssl req -x509` marks them.
//! - `certificatePolicies` may be critical. We ask for no policy, so it restricts nothing.
//! - The purpose "any" includes serving.
//!
//! For the second and third, webpki is shown a copy with that flag cleared, and the signature is checked on the bytes
//! that the issuer signed. So every other rule of path building stays webpki's.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
};
use rustls::{DigitallySignedStruct, SignatureScheme};
use rustls_pki_types::{
    AlgorithmIdentifier, CertificateDer, InvalidSignature, ServerName, SignatureVerificationAlgorithm,
    TrustAnchor, UnixTime,
};
use webpki::{EndEntityCert, ExtendedKeyUsageValidator, KeyPurposeId, KeyPurposeIdIter, VerifiedPath};
use x509_parser::oid_registry::{OID_X509_EXT_BASIC_CONSTRAINTS, OID_X509_EXT_CERTIFICATE_POLICIES};
use x509_parser::prelude::{FromDer, X509Certificate, X509Version};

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
        leaf: &[u8],
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        now: UnixTime,
    ) -> Result<(), webpki::Error> {
        let mut chain = vec![Softened::new(leaf, Role::Server)];
        chain.extend(intermediates.iter().map(|der| Softened::new(der, Role::Issuer)));
        let server = EndEntityCert::try_from(&chain[0].copy)?;
        if trusted.iter().any(|der| der == leaf) {
            check_by_itself(leaf, now)?;
        } else {
            let on_originals: Vec<OnOriginals<'_>> =
                self.algorithms.all.iter().map(|algorithm| OnOriginals(*algorithm, &chain)).collect();
            let algorithms: Vec<&dyn SignatureVerificationAlgorithm> =
                on_originals.iter().map(|algorithm| algorithm as _).collect();
            let issuers: Vec<CertificateDer<'_>> = chain[1..].iter().map(|it| it.copy[..].into()).collect();
            let check_path = |path: &VerifiedPath<'_>| check_issuers(path, trusted, now);
            server.verify_for_usage(
                &algorithms,
                &self.anchors,
                &issuers,
                now,
                Serving,
                None,
                Some(&check_path),
            )?;
        }
        server.verify_is_valid_for_subject_name(name)
    }
}

/// What Go checks of a path, and webpki does not. To webpki, a trusted certificate is only a name and a key, so a
/// server's own could vouch for any other.
fn check_issuers(path: &VerifiedPath<'_>, trusted: &[Vec<u8>], now: UnixTime) -> Result<(), webpki::Error> {
    let below: Vec<CertificateDer<'_>> = path.intermediate_certificates().map(|it| it.der()).collect();
    below.iter().try_for_each(|der| check_may_sign(der, 0))?;
    let is_the_root = |der: &&Vec<u8>| {
        webpki::anchor_from_trusted_cert(&der[..].into()).is_ok_and(|it| it == *path.anchor())
    };
    // A bundle may have the same authority twice, once expired and once renewed.
    let verdicts = trusted
        .iter()
        .filter(is_the_root)
        .map(|der| check_by_itself(der, now).and(check_may_sign(der, below.len())));
    verdicts.reduce(Result::or).unwrap_or(Err(webpki::Error::UnknownIssuer))
}

fn check_may_sign(der: &[u8], authorities_below: usize) -> Result<(), webpki::Error> {
    let (_, certificate) = X509Certificate::from_der(der).map_err(|_| webpki::Error::BadDer)?;
    let constraints = certificate.basic_constraints().map_err(|_| webpki::Error::BadDer)?.map(|it| it.value);
    let usage = certificate.key_usage().map_err(|_| webpki::Error::BadDer)?;
    let is_authority = constraints.map_or(certificate.version() != X509Version::V3, |it| it.ca);
    if !is_authority || usage.is_some_and(|it| it.value.flags != 0 && !it.value.key_cert_sign()) {
        return Err(webpki::Error::EndEntityUsedAsCa);
    }
    match constraints.and_then(|it| it.path_len_constraint) {
        Some(most) if authorities_below > most as usize => Err(webpki::Error::PathLenConstraintViolated),
        _ => Ok(()),
    }
}

/// The dates and the purpose of a trusted certificate, which webpki looks at only in the others.
fn check_by_itself(der: &[u8], now: UnixTime) -> Result<(), webpki::Error> {
    let (_, certificate) = X509Certificate::from_der(der).map_err(|_| webpki::Error::BadDer)?;
    let [not_before, not_after] = [certificate.validity().not_before, certificate.validity().not_after]
        .map(|it| UnixTime::since_unix_epoch(std::time::Duration::from_secs(it.timestamp().max(0) as u64)));
    if now < not_before {
        return Err(webpki::Error::CertNotValidYet { time: now, not_before });
    } else if now > not_after {
        return Err(webpki::Error::CertExpired { time: now, not_after });
    }
    match certificate.extended_key_usage().map_err(|_| webpki::Error::BadDer)? {
        Some(usage) if !usage.value.server_auth && !usage.value.any => Err(Serving::NOT),
        _ => Ok(()),
    }
}

#[derive(PartialEq)]
enum Role {
    Server,
    Issuer,
}

/// A certificate as webpki is shown it.
#[derive(Debug)]
struct Softened<'a> {
    copy: CertificateDer<'static>,
    /// The signed part as it came, and where that lies in the copy. `None` if the two are the same.
    signed: Option<(&'a [u8], usize)>,
}

impl<'a> Softened<'a> {
    fn new(der: &'a [u8], role: Role) -> Self {
        const TRUE: [u8; 3] = [0x01, 0x01, 0xff];
        let (mut copy, mut signed) = (der.to_vec(), None);
        let offset = |part: &[u8]| part.first().and_then(|first| der.element_offset(first));
        if let Ok((_, certificate)) = X509Certificate::from_der(der) {
            let body: &[u8] = certificate.tbs_certificate.as_ref();
            for extension in certificate.extensions() {
                let flag = if extension.oid == OID_X509_EXT_BASIC_CONSTRAINTS && role == Role::Server {
                    // `cA` is the first member of a short sequence.
                    extension.value.get(2..).and_then(offset)
                } else if extension.oid == OID_X509_EXT_CERTIFICATE_POLICIES {
                    // `critical` follows the extension's id.
                    offset(extension.oid.as_bytes()).map(|id| id + extension.oid.as_bytes().len())
                } else {
                    None
                };
                if let (Some(flag), Some(start)) =
                    (flag.filter(|at| der[*at..].starts_with(&TRUE)), offset(body))
                {
                    copy[flag + 2] = 0;
                    signed = Some((&der[start..start + body.len()], start));
                }
            }
        }
        Self { copy: copy.into(), signed }
    }

    /// What the issuer signed, if `message` is this copy's version of it.
    fn original_of(&self, message: &[u8]) -> Option<&'a [u8]> {
        let (original, start) = self.signed?;
        (self.copy[start..start + original.len()] == *message).then_some(original)
    }
}

/// An algorithm that checks the signature of a copy against its original.
#[derive(Debug)]
struct OnOriginals<'a>(&'a dyn SignatureVerificationAlgorithm, &'a [Softened<'a>]);

impl SignatureVerificationAlgorithm for OnOriginals<'_> {
    fn verify_signature(&self, key: &[u8], message: &[u8], signature: &[u8]) -> Result<(), InvalidSignature> {
        let original = self.1.iter().find_map(|certificate| certificate.original_of(message));
        self.0.verify_signature(key, original.unwrap_or(message), signature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.0.public_key_alg_id()
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.0.signature_alg_id()
    }
}

/// A certificate that lists purposes must list this one, or "any".
struct Serving;

impl Serving {
    #[allow(deprecated, reason = "its successor cannot be made outside webpki")]
    const NOT: webpki::Error = webpki::Error::RequiredEkuNotFound;
}

impl ExtendedKeyUsageValidator for Serving {
    fn validate(&self, purposes: KeyPurposeIdIter<'_, '_>) -> Result<(), webpki::Error> {
        let fitting =
            [KeyPurposeId::new(&[0x2b, 6, 1, 5, 5, 7, 3, 1]), KeyPurposeId::new(&[0x55, 0x1d, 0x25, 0])];
        let purposes = purposes.collect::<Result<Vec<KeyPurposeId<'_>>, webpki::Error>>()?;
        if purposes.is_empty() || purposes.iter().any(|it| fitting.contains(it)) {
            Ok(())
        } else {
            Err(Self::NOT)
        }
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
        leaf: &[u8],
        verify: impl FnOnce(&CertificateDer<'_>) -> Result<HandshakeSignatureValid, rustls::Error>,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        if self.trusted.is_none() {
            return Ok(HandshakeSignatureValid::assertion());
        }
        let words = "it does not hold its certificate's key, or that is an RSA key under 2048 bits";
        verify(&Softened::new(leaf, Role::Server).copy).map_err(|_| rustls::Error::General(words.into()))
    }
}
