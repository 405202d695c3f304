//! Reads a certificate, and refuses one that Go cannot read.
//!
//! x509-parser takes much that is malformed, and webpki looks only at the parts that it needs. Go reads every part that
//! it knows. Where its rule is intricate, as for URIs, the one here is simpler and stricter.

use std::collections::HashSet;

use webpki::Error;
use x509_parser::asn1_rs::{Any, Class, Oid, Tag};
use x509_parser::oid_registry::{
    OID_EC_P256, OID_KEY_TYPE_EC_PUBLIC_KEY, OID_NIST_EC_P384, OID_NIST_EC_P521, OID_PKCS1_RSAENCRYPTION,
    OID_PKIX_AUTHORITY_INFO_ACCESS, OID_SIG_ED25519,
};
use x509_parser::prelude::{
    FromDer, ParsedExtension, SubjectPublicKeyInfo, X509Certificate, X509Extension, X509Version,
};
use x509_parser::public_key::PublicKey;

use super::names;

/// In DER, the ids of the standard extensions are these two bytes and one more.
const STANDARD: [u8; 2] = [0x55, 0x1d];
/// The last bytes of those that Go reads: the key's id, key usage, names, basic constraints, name constraints,
/// revocation lists, policies, policy mappings, the issuer's key id, policy constraints, purposes and `inhibitAnyPolicy`.
const READ_BY_GO: [u8; 12] = [14, 15, 17, 19, 30, 31, 32, 33, 35, 36, 37, 54];
/// No part of a certificate is nested this deep.
const MOST_LEVELS: usize = 16;
const MOST_RSA_BITS: usize = 8192;

pub(super) fn parse(der: &[u8]) -> Result<X509Certificate<'_>, Error> {
    let Ok(([], certificate)) = X509Certificate::from_der(der) else { return Err(Error::BadDer) };
    let has_negative_serial = certificate.raw_serial().first().is_some_and(|first| first & 0x80 != 0);
    let is_sound = is_der(der, MOST_LEVELS)
        && !has_negative_serial
        && certificate.version().0 <= X509Version::V3.0
        && certificate.signature == certificate.signature_algorithm
        && [certificate.subject(), certificate.issuer()]
            .iter()
            .all(|name| name.iter_attributes().all(|it| names::is_text(it.attr_value())))
        && is_key(certificate.public_key());
    if !is_sound {
        return Err(Error::BadDer);
    }
    let mut seen = HashSet::new();
    let is_sound =
        certificate.extensions().iter().all(|it| seen.insert(it.oid.as_bytes()) && is_well_formed(it));
    if is_sound { Ok(certificate) } else { Err(Error::MalformedExtensions) }
}

pub(super) fn is_read_by_go(extension: &X509Extension<'_>) -> bool {
    extension.oid == OID_PKIX_AUTHORITY_INFO_ACCESS
        || matches!(extension.oid.as_bytes().strip_prefix(&STANDARD), Some([last]) if READ_BY_GO.contains(last))
}

/// DER has one way to write a length, a boolean or an integer. x509-parser takes the others too.
fn is_der(mut bytes: &[u8], levels: usize) -> bool {
    while !bytes.is_empty() {
        let Ok((rest, item)) = Any::from_der(bytes) else { return false };
        let has_padded_length = matches!(bytes, [_, 0x81, 0..0x80, ..] | [_, 0x82..=0xff, 0, ..]);
        let is_sound = match (item.class(), item.tag()) {
            _ if item.header.is_constructed() => levels > 0 && is_der(item.data, levels - 1),
            (Class::Universal, Tag::Boolean) => matches!(item.data, [0 | 0xff]),
            (Class::Universal, Tag::Integer) => {
                !matches!(item.data, [] | [0, 0..0x80, ..] | [0xff, 0x80..=0xff, ..])
            }
            _ => true,
        };
        if has_padded_length || !is_sound {
            return false;
        }
        bytes = rest;
    }
    true
}

/// Go passes over a key of an unknown type, but not a curve that it does not know.
fn is_key(key: &SubjectPublicKeyInfo<'_>) -> bool {
    let (kind, parameters) = (&key.algorithm.algorithm, key.algorithm.parameters.as_ref());
    let bytes = &key.subject_public_key.data[..];
    if *kind == OID_KEY_TYPE_EC_PUBLIC_KEY {
        let is_uncompressed = bytes.first() == Some(&4);
        is_uncompressed
            && parameters.and_then(|it| it.as_oid().ok()).is_some_and(|it| is_on_curve(bytes, &it))
    } else if *kind == OID_PKCS1_RSAENCRYPTION {
        let is_positive = |number: &[u8]| matches!(number.first(), Some(..0x80));
        parameters.is_some_and(|it| it.tag() == Tag::Null)
            && is_der(bytes, MOST_LEVELS)
            && matches!(key.parsed(), Ok(PublicKey::RSA(it))
                if is_positive(it.modulus) && is_positive(it.exponent) && it.key_size() <= MOST_RSA_BITS)
    } else {
        *kind != OID_SIG_ED25519 || (parameters.is_none() && bytes.len() == 32)
    }
}

fn is_on_curve(point: &[u8], curve: &Oid<'_>) -> bool {
    (*curve == OID_EC_P256 && p256::PublicKey::from_sec1_bytes(point).is_ok())
        || (*curve == OID_NIST_EC_P384 && p384::PublicKey::from_sec1_bytes(point).is_ok())
        || (*curve == OID_NIST_EC_P521 && p521::PublicKey::from_sec1_bytes(point).is_ok())
}

fn is_well_formed(extension: &X509Extension<'_>) -> bool {
    if !is_read_by_go(extension) {
        return true;
    } else if !is_der(extension.value, MOST_LEVELS) {
        return false;
    }
    match extension.parsed_extension() {
        ParsedExtension::ParseError { .. } => false,
        ParsedExtension::SubjectKeyIdentifier(_)
        | ParsedExtension::AuthorityKeyIdentifier(_)
        | ParsedExtension::AuthorityInfoAccess(_) => !extension.critical,
        ParsedExtension::SubjectAlternativeName(it) => it.general_names.iter().all(names::is_name),
        ParsedExtension::NameConstraints(it) => {
            let mut trees = it.permitted_subtrees.iter().chain(&it.excluded_subtrees).flatten().peekable();
            trees.peek().is_some() && trees.all(|tree| names::is_constraint(&tree.base))
        }
        ParsedExtension::CertificatePolicies(policies) => {
            let mut seen = HashSet::new();
            policies.iter().all(|it| seen.insert(it.policy_id.as_bytes()))
        }
        // x509-parser passes over what it cannot read in these two.
        ParsedExtension::CRLDistributionPoints(_) => list(extension.value).all(|point| has_full_name(&point)),
        ParsedExtension::ExtendedKeyUsage(_) => {
            list(extension.value).all(|purpose| purpose.tag() == Tag::Oid)
        }
        _ => true,
    }
}

/// If the place of a revocation list has a name, Go reads only a whole one, and not one relative to the issuer's.
fn has_full_name(point: &Any<'_>) -> bool {
    const FIRST_CHOICE: u8 = 0xa0;
    let name = items(point.data).next().filter(|_| point.data.starts_with(&[FIRST_CHOICE]));
    point.tag() == Tag::Sequence && name.is_none_or(|name| name.data.starts_with(&[FIRST_CHOICE]))
}

/// The members of the sequence with which `der` begins.
fn list(der: &[u8]) -> impl Iterator<Item = Any<'_>> {
    items(der).take(1).flat_map(|sequence| items(sequence.data))
}

fn items(mut der: &[u8]) -> impl Iterator<Item = Any<'_>> {
    std::iter::from_fn(move || {
        let (rest, item) = Any::from_der(der).ok()?;
        der = rest;
        Some(item)
    })
}
