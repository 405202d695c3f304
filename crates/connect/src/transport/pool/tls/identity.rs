//! A client certificate and its key. The server judges the certificate, so any version of X.509 will do.

use std::fmt;
use std::sync::Arc;

use p521::ecdsa::signature::{RandomizedSigner, SignatureEncoding, Signer as _};
use p521::pkcs8::{DecodePrivateKey, EncodePrivateKey, EncodePublicKey};
use rsa::pkcs1::DecodeRsaPrivateKey;
use rsa::traits::PublicKeyParts;
use rustls::crypto::CryptoProvider;
use rustls::sign::{CertifiedKey, Signer, SigningKey};
use rustls::{SignatureAlgorithm, SignatureScheme};
use rustls_pki_types::pem::PemObject;
use rustls_pki_types::{PrivateKeyDer, SubjectPublicKeyInfoDer};
use sha2::Sha256;
use x509_parser::prelude::{FromDer, SubjectPublicKeyInfo, X509Certificate};

use crate::route::{Identity, certificates_in};

pub(super) fn load(identity: &Identity, provider: &CryptoProvider) -> Result<CertifiedKey, &'static str> {
    let chain = certificates_in(&identity.certificates);
    let leaf = chain.first().ok_or("the client certificate holds no PEM certificate")?;
    let (_, leaf) = X509Certificate::from_der(leaf).map_err(|_| "the client certificate is damaged")?;
    if identity.key.contains("ENCRYPTED") {
        return Err("the client key is encrypted; decrypt it with openssl pkey");
    }
    let labelled = PrivateKeyDer::from_pem_slice(identity.key.as_bytes());
    let labelled = labelled.map_err(|_| "the client key holds no PEM key")?;
    // Some tools write PKCS #8 under another label, and Go goes by the content.
    let der = PrivateKeyDer::try_from(labelled.secret_der().to_vec()).unwrap_or(labelled);
    let key = provider.key_provider.load_private_key(der.clone_key()).ok();
    let key = key.or_else(|| (!provider.fips()).then(|| unusual(der.secret_der(), provider))?);
    let key = key.ok_or("the client key is not RSA of 2048 bits or more, P-256, P-384, P-521 or Ed25519")?;

    // As when one of the two files has been rotated, and the other not yet.
    let differs = |ours: SubjectPublicKeyInfoDer<'_>| {
        SubjectPublicKeyInfo::from_der(&ours)
            .is_ok_and(|(_, ours)| ours.subject_public_key.data != leaf.public_key().subject_public_key.data)
    };
    if key.public_key().is_some_and(differs) {
        return Err("the client key is not that of the client certificate");
    }
    Ok(CertifiedKey::new(chain.iter().cloned().map(Into::into).collect(), key))
}

/// The keys that ring refuses.
fn unusual(der: &[u8], provider: &CryptoProvider) -> Option<Arc<dyn SigningKey>> {
    macro_rules! on_curve {
        ($curve:ident) => {
            $curve::SecretKey::from_pkcs8_der(der).ok().or_else(|| $curve::SecretKey::from_sec1_der(der).ok())
        };
    }
    // ring takes these once they have their public half, which a file may leave out.
    let whole =
        on_curve!(p256).map(|key| key.to_pkcs8_der()).or_else(|| Some(on_curve!(p384)?.to_pkcs8_der()));
    if let Some(whole) = whole {
        let whole = PrivateKeyDer::Pkcs8(whole.ok()?.as_bytes().to_vec().into());
        return provider.key_provider.load_private_key(whole).ok();
    }
    if let Some(key) = on_curve!(p521) {
        let public = key.public_key().to_public_key_der().ok()?.into_vec();
        return Some(Arc::new(Key { secret: Arc::new(Secret::P521(key.into())), public }));
    }
    // Above 4096 bits, or of an odd size.
    let key = rsa::PrivateKey::from_pkcs8_der(der).ok().or_else(|| rsa::PrivateKey::from_pkcs1_der(der).ok());
    let key = key.filter(|key| key.size() >= 2048 / 8)?;
    let public = key.to_public_key().to_public_key_der().ok()?.into_vec();
    Some(Arc::new(Key { secret: Arc::new(Secret::Rsa(rsa::pss::SigningKey::new(key))), public }))
}

#[derive(Clone)]
struct Key {
    secret: Arc<Secret>,
    public: Vec<u8>,
}

#[allow(clippy::large_enum_variant, reason = "there is one, behind an Arc")]
enum Secret {
    P521(p521::ecdsa::SigningKey),
    Rsa(rsa::pss::SigningKey<Sha256>),
}

impl SigningKey for Key {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        offered.contains(&self.scheme()).then(|| Box::new(self.clone()) as Box<dyn Signer>)
    }

    fn public_key(&self) -> Option<SubjectPublicKeyInfoDer<'_>> {
        Some(self.public[..].into())
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        match *self.secret {
            Secret::P521(_) => SignatureAlgorithm::ECDSA,
            Secret::Rsa(_) => SignatureAlgorithm::RSA,
        }
    }
}

impl Signer for Key {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rustls::Error> {
        let signed = match &*self.secret {
            Secret::P521(key) => key.try_sign(message).map(|it: p521::ecdsa::DerSignature| it.to_vec()),
            Secret::Rsa(key) => key
                .try_sign_with_rng(&mut p521::elliptic_curve::common::getrandom::SysRng, message)
                .map(|it| it.to_vec()),
        };
        signed.map_err(|_| rustls::Error::General("signing with the client key failed".into()))
    }

    fn scheme(&self) -> SignatureScheme {
        match *self.secret {
            Secret::P521(_) => SignatureScheme::ECDSA_NISTP521_SHA512,
            Secret::Rsa(_) => SignatureScheme::RSA_PSS_SHA256,
        }
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.scheme().fmt(f)
    }
}
