//! What Go has and ring lacks: the curve P-521, and ECDSA with SHA-512. RustCrypto does the mathematics.

use std::sync::{Arc, OnceLock};

use p521::ecdsa::signature::hazmat::PrehashVerifier;
use p521::elliptic_curve::Generate;
use p521::elliptic_curve::sec1::ToSec1Point;
use rustls::crypto::{ActiveKeyExchange, CryptoProvider, SharedSecret, SupportedKxGroup};
use rustls::{NamedGroup, PeerMisbehaved, SignatureScheme};
use rustls_pki_types::{AlgorithmIdentifier, InvalidSignature, SignatureVerificationAlgorithm, alg_id};
use sha2::{Digest, Sha256, Sha384, Sha512};

type Algorithm = &'static dyn SignatureVerificationAlgorithm;

/// Adds whatever of these the provider lacks, unless it is one for FIPS.
pub(super) fn widen(provider: &'static Arc<CryptoProvider>) -> Arc<CryptoProvider> {
    // A process has one provider, and rustls wants its tables to be static.
    static WIDE: OnceLock<Arc<CryptoProvider>> = OnceLock::new();
    if provider.fips() {
        return provider.clone();
    }
    let wide = WIDE.get_or_init(|| {
        let mut wide = CryptoProvider::clone(provider);
        if wide.kx_groups.iter().all(|group| group.name() != NamedGroup::secp521r1) {
            wide.kx_groups.push(&P521Exchange);
        }
        let tables = &mut wide.signature_verification_algorithms;
        let mut all: Vec<Algorithm> = tables.all.to_vec();
        let mut mapping = tables.mapping.to_vec();
        for extra in &EXTRA {
            let ids = |it: Algorithm| (it.public_key_alg_id(), it.signature_alg_id());
            if all.iter().any(|known| ids(*known) == ids(extra)) {
                continue;
            }
            all.push(extra);
            match mapping.iter_mut().find(|(scheme, _)| *scheme == extra.hash.scheme()) {
                Some((_, algorithms)) => *algorithms = [*algorithms, &[extra]].concat().leak(),
                None => mapping.push((extra.hash.scheme(), vec![extra as Algorithm].leak())),
            }
        }
        (tables.all, tables.mapping) = (all.leak(), mapping.leak());
        Arc::new(wide)
    });
    wide.clone()
}

/// TLS 1.3 ties a scheme to one curve, and rustls takes a scheme's first algorithm for that.
static EXTRA: [Ecdsa; 5] = [
    Ecdsa { curve: Curve::P521, hash: Hash::Sha512 },
    Ecdsa { curve: Curve::P521, hash: Hash::Sha384 },
    Ecdsa { curve: Curve::P521, hash: Hash::Sha256 },
    Ecdsa { curve: Curve::P384, hash: Hash::Sha512 },
    Ecdsa { curve: Curve::P256, hash: Hash::Sha512 },
];

#[derive(Debug)]
struct Ecdsa {
    curve: Curve,
    hash: Hash,
}

#[derive(Debug)]
enum Curve {
    P256,
    P384,
    P521,
}

#[derive(Debug)]
enum Hash {
    Sha256,
    Sha384,
    Sha512,
}

impl Hash {
    fn scheme(&self) -> SignatureScheme {
        match self {
            Self::Sha256 => SignatureScheme::ECDSA_NISTP256_SHA256,
            Self::Sha384 => SignatureScheme::ECDSA_NISTP384_SHA384,
            Self::Sha512 => SignatureScheme::ECDSA_NISTP521_SHA512,
        }
    }
}

impl SignatureVerificationAlgorithm for Ecdsa {
    fn verify_signature(&self, key: &[u8], message: &[u8], signature: &[u8]) -> Result<(), InvalidSignature> {
        let digest = match self.hash {
            Hash::Sha256 => Sha256::digest(message).to_vec(),
            Hash::Sha384 => Sha384::digest(message).to_vec(),
            Hash::Sha512 => Sha512::digest(message).to_vec(),
        };
        macro_rules! verify_on {
            ($curve:ident) => {
                $curve::ecdsa::VerifyingKey::from_sec1_bytes(key).and_then(|key| {
                    key.verify_prehash(&digest, &$curve::ecdsa::Signature::from_der(signature)?)
                })
            };
        }
        let verdict = match self.curve {
            Curve::P256 => verify_on!(p256),
            Curve::P384 => verify_on!(p384),
            Curve::P521 => verify_on!(p521),
        };
        verdict.map_err(|_| InvalidSignature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        match self.curve {
            Curve::P256 => alg_id::ECDSA_P256,
            Curve::P384 => alg_id::ECDSA_P384,
            Curve::P521 => alg_id::ECDSA_P521,
        }
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        match self.hash {
            Hash::Sha256 => alg_id::ECDSA_SHA256,
            Hash::Sha384 => alg_id::ECDSA_SHA384,
            Hash::Sha512 => alg_id::ECDSA_SHA512,
        }
    }
}

/// Under TLS 1.2, a server with a P-521 key also needs the client to offer that group.
#[derive(Debug)]
struct P521Exchange;

struct P521Share {
    secret: p521::ecdh::EphemeralSecret,
    public: Vec<u8>,
}

impl SupportedKxGroup for P521Exchange {
    fn start(&self) -> Result<Box<dyn ActiveKeyExchange>, rustls::Error> {
        let secret =
            p521::ecdh::EphemeralSecret::try_generate().map_err(|_| rustls::Error::FailedToGetRandomBytes)?;
        let public = secret.public_key().to_sec1_point(false).as_bytes().to_vec();
        Ok(Box::new(P521Share { secret, public }))
    }

    fn name(&self) -> NamedGroup {
        NamedGroup::secp521r1
    }
}

impl ActiveKeyExchange for P521Share {
    fn complete(self: Box<Self>, theirs: &[u8]) -> Result<SharedSecret, rustls::Error> {
        // TLS allows only the uncompressed form, which ours has too. Parsing checks that the point is on the curve.
        let theirs =
            p521::PublicKey::from_sec1_bytes(theirs).ok().filter(|_| theirs.len() == self.public.len());
        let shared = self.secret.diffie_hellman(&theirs.ok_or(PeerMisbehaved::InvalidKeyShare)?);
        Ok(SharedSecret::from(&shared.raw_secret_bytes()[..]))
    }

    fn pub_key(&self) -> &[u8] {
        &self.public
    }

    fn group(&self) -> NamedGroup {
        NamedGroup::secp521r1
    }
}
