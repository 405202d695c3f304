//! The last resort for two marks that Go passes over, and for which webpki refuses a chain:
//!
//! - A server's certificate is marked as an authority, as `openssl req -x509 -CA` marks them.
//! - `certificatePolicies` is marked critical. We ask for no policy, so it restricts nothing.
//!
//! webpki has no option for either, and the alternative is to build paths by hand. So it is shown a copy with that
//! flag cleared, and each signature is checked on the bytes that the issuer signed. All its other rules still hold.

use rustls_pki_types::{
    AlgorithmIdentifier, CertificateDer, InvalidSignature, SignatureVerificationAlgorithm,
};
use webpki::EndEntityCert;
use x509_parser::oid_registry::{OID_X509_EXT_BASIC_CONSTRAINTS, OID_X509_EXT_CERTIFICATE_POLICIES};
use x509_parser::prelude::{FromDer, X509Certificate};

/// A server's certificate from which webpki can read the names and the key. It is the same one, unless it has a
/// critical policy.
pub(super) fn readable<'a>(leaf: &'a CertificateDer<'_>) -> CertificateDer<'a> {
    match EndEntityCert::try_from(leaf) {
        Ok(_) => leaf[..].into(),
        Err(_) => Unmarked::new(leaf, Role::Server).copy,
    }
}

/// The server's certificate, and then the issuers that came with it.
#[derive(Debug)]
pub(super) struct Chain<'a>(Vec<Unmarked<'a>>);

impl<'a> Chain<'a> {
    /// `None` if no certificate has either mark, or if two differ only in the marks: one's signature would pass for
    /// the other's.
    pub(super) fn new(leaf: &'a [u8], issuers: &'a [CertificateDer<'_>]) -> Option<Self> {
        let mut all = vec![Unmarked::new(leaf, Role::Server)];
        all.extend(issuers.iter().map(|der| Unmarked::new(der, Role::Issuer)));
        let is_ambiguous = all
            .iter()
            .any(|one| all.iter().any(|other| one.shown() == other.shown() && one.signed != other.signed));
        (all.iter().any(|it| it.shown() != it.signed) && !is_ambiguous).then_some(Self(all))
    }

    /// Gives `check` the copies, and algorithms that verify them by their originals.
    pub(super) fn show<T>(
        &self,
        algorithms: &[&dyn SignatureVerificationAlgorithm],
        check: impl FnOnce(
            &CertificateDer<'_>,
            &[CertificateDer<'_>],
            &[&dyn SignatureVerificationAlgorithm],
        ) -> T,
    ) -> T {
        let on_originals: Vec<OnOriginals<'_>> = algorithms.iter().map(|it| OnOriginals(*it, self)).collect();
        let algorithms: Vec<&dyn SignatureVerificationAlgorithm> =
            on_originals.iter().map(|it| it as _).collect();
        let issuers: Vec<CertificateDer<'_>> = self.0[1..].iter().map(|it| it.copy[..].into()).collect();
        check(&self.0[0].copy, &issuers, &algorithms)
    }
}

#[derive(PartialEq)]
enum Role {
    Server,
    Issuer,
}

/// A certificate without the marks.
#[derive(Debug)]
struct Unmarked<'a> {
    copy: CertificateDer<'static>,
    /// The signed part as it came, and where it starts. It is empty if the certificate cannot be read.
    signed: &'a [u8],
    start: usize,
}

impl<'a> Unmarked<'a> {
    fn new(der: &'a [u8], role: Role) -> Self {
        const TRUE: [u8; 3] = [0x01, 0x01, 0xff];
        let (mut copy, mut start, mut length) = (der.to_vec(), 0, 0);
        let offset = |part: &[u8]| part.first().and_then(|first| der.element_offset(first));
        if let Ok((_, certificate)) = X509Certificate::from_der(der) {
            let body: &[u8] = certificate.tbs_certificate.as_ref();
            (start, length) = offset(body).map_or((0, 0), |start| (start, body.len()));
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
                if let Some(flag) = flag.filter(|at| der[*at..].starts_with(&TRUE)) {
                    copy[flag + 2] = 0;
                }
            }
        }
        Self { copy: copy.into(), signed: &der[start..start + length], start }
    }

    /// The copy's version of the signed part.
    fn shown(&self) -> &[u8] {
        &self.copy[self.start..self.start + self.signed.len()]
    }
}

/// An algorithm that checks the signature of a copy against its original.
#[derive(Debug)]
struct OnOriginals<'a>(&'a dyn SignatureVerificationAlgorithm, &'a Chain<'a>);

impl SignatureVerificationAlgorithm for OnOriginals<'_> {
    fn verify_signature(&self, key: &[u8], message: &[u8], signature: &[u8]) -> Result<(), InvalidSignature> {
        let original = self.1.0.iter().find(|it| it.shown() == message).ok_or(InvalidSignature)?;
        self.0.verify_signature(key, original.signed, signature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.0.public_key_alg_id()
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.0.signature_alg_id()
    }
}
