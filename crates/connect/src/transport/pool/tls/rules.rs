//! What Go's `crypto/x509` checks of certificates, and webpki does not.
//!
//! To webpki, a trusted certificate is only a name, a key and its name constraints. Go holds it to the same rules as any
//! other issuer. webpki also passes over every extension that it does not know, unless that is critical.

use std::time::Duration;

use rustls_pki_types::{CertificateDer, UnixTime};
use webpki::{Error, ExtendedKeyUsageValidator, KeyPurposeId, KeyPurposeIdIter, VerifiedPath};
use x509_parser::prelude::{GeneralName, ParsedExtension, X509Certificate, X509Extension, X509Version};

use super::form::{is_read_by_go, parse};
use super::names;

/// webpki has no error for this, and its own use of this one is for a repeated extension, which `parse` refuses first.
pub(super) const DEMANDS_POLICY: Error = Error::ExtensionValueInvalid;

const ANY_POLICY: [u8; 4] = [0x55, 0x1d, 32, 0];

/// Whether all that an extension says is obeyed, as it must be if it is critical.
fn is_understood(extension: &X509Extension<'_>) -> bool {
    use GeneralName::{DNSName, IPAddress, RFC822Name, URI};
    let is_known =
        |name: &GeneralName<'_>| matches!(name, DNSName(_) | IPAddress(_) | RFC822Name(_) | URI(_));
    match extension.parsed_extension() {
        ParsedExtension::SubjectAlternativeName(names) => names.general_names.iter().any(is_known),
        ParsedExtension::NameConstraints(it) => it
            .permitted_subtrees
            .iter()
            .chain(&it.excluded_subtrees)
            .flatten()
            .all(|tree| is_known(&tree.base)),
        _ => is_read_by_go(extension),
    }
}

fn check_critical_extensions(certificate: &X509Certificate<'_>) -> Result<(), Error> {
    let is_obeyed = certificate.extensions().iter().all(|it| !it.critical || is_understood(it));
    if is_obeyed { Ok(()) } else { Err(Error::UnsupportedCriticalExtension) }
}

/// For a path that webpki has found. If this refuses it, webpki looks for another.
pub(super) fn check_path(path: &VerifiedPath<'_>, trusted: &[Vec<u8>], now: UnixTime) -> Result<(), Error> {
    let leaf = path.end_entity().der();
    let leaf = parse(&leaf)?;
    check_critical_extensions(&leaf)?;
    check_policies(&leaf)?;
    let intermediates: Vec<CertificateDer<'_>> =
        path.intermediate_certificates().map(|it| it.der()).collect();
    let mut are_names_comparable = has_comparable_names(&leaf);
    for (below, der) in intermediates.iter().enumerate() {
        let certificate = parse(der)?;
        check_critical_extensions(&certificate)?;
        check_may_sign(&certificate, below)?;
        check_policies(&certificate)?;
        check_names_below(&certificate, are_names_comparable)?;
        are_names_comparable &= has_comparable_names(&certificate);
    }
    let is_the_root = |der: &&Vec<u8>| {
        webpki::anchor_from_trusted_cert(&der[..].into()).is_ok_and(|it| it == *path.anchor())
    };
    let check_root = |der: &Vec<u8>| {
        check_trusted(der, now)?;
        let root = parse(der)?;
        check_may_sign(&root, intermediates.len())?;
        check_names_below(&root, are_names_comparable)?;
        if is_reissue(&leaf, &root) { Err(Error::UnknownIssuer) } else { Ok(()) }
    };
    // A bundle may have the same authority twice, once expired and once renewed.
    trusted.iter().filter(is_the_root).map(check_root).reduce(Result::or).unwrap_or(Err(Error::UnknownIssuer))
}

fn has_comparable_names(certificate: &X509Certificate<'_>) -> bool {
    let extension = certificate.subject_alternative_name().ok().flatten();
    extension.is_none_or(|it| it.value.general_names.iter().all(names::is_comparable))
}

/// webpki reads only the sorts of names that an issuer constrains. Go reads them all, if it constrains any.
fn check_names_below(issuer: &X509Certificate<'_>, are_comparable: bool) -> Result<(), Error> {
    match issuer.name_constraints() {
        Ok(Some(_)) if !are_comparable => Err(Error::MalformedExtensions),
        _ => Ok(()),
    }
}

/// Go takes two certificates with the same subject, key and names for one, and lets none vouch for itself.
fn is_reissue(one: &X509Certificate<'_>, other: &X509Certificate<'_>) -> bool {
    one.subject().as_raw() == other.subject().as_raw()
        && one.public_key().raw == other.public_key().raw
        && one.subject_alternative_name().ok().flatten().map(|it| it.value)
            == other.subject_alternative_name().ok().flatten().map(|it| it.value)
}

/// Go follows policies down the path where a certificate demands one. We do not, and so refuse every such demand.
/// Like Go, we pass over a trusted certificate's.
fn check_policies(certificate: &X509Certificate<'_>) -> Result<(), Error> {
    certificate.extensions().iter().try_for_each(|extension| match extension.parsed_extension() {
        ParsedExtension::PolicyConstraints(it) if it.require_explicit_policy.is_some() => Err(DEMANDS_POLICY),
        ParsedExtension::PolicyMappings(it) => {
            let mut policies =
                it.mappings.iter().flat_map(|it| [&it.issuer_domain_policy, &it.subject_domain_policy]);
            if policies.any(|policy| policy.as_bytes() == ANY_POLICY) {
                Err(Error::MalformedExtensions)
            } else {
                Ok(())
            }
        }
        _ => Ok(()),
    })
}

fn check_may_sign(certificate: &X509Certificate<'_>, authorities_below: usize) -> Result<(), Error> {
    let constraints = certificate.basic_constraints().map_err(|_| Error::BadDer)?.map(|it| it.value);
    let usage = certificate.key_usage().map_err(|_| Error::BadDer)?;
    let is_authority = constraints.map_or(certificate.version() != X509Version::V3, |it| it.ca);
    if !is_authority || usage.is_some_and(|it| it.value.flags != 0 && !it.value.key_cert_sign()) {
        return Err(Error::EndEntityUsedAsCa);
    }
    match constraints.and_then(|it| it.path_len_constraint) {
        Some(most) if authorities_below > most as usize => Err(Error::PathLenConstraintViolated),
        _ => Ok(()),
    }
}

/// The form, extensions, dates and purpose of a trusted certificate, which webpki looks at only in the others.
pub(super) fn check_trusted(der: &[u8], now: UnixTime) -> Result<(), Error> {
    let certificate = parse(der)?;
    check_critical_extensions(&certificate)?;
    let [not_before, not_after] = [certificate.validity().not_before, certificate.validity().not_after]
        .map(|it| UnixTime::since_unix_epoch(Duration::from_secs(it.timestamp().max(0) as u64)));
    if now < not_before {
        return Err(Error::CertNotValidYet { time: now, not_before });
    } else if now > not_after {
        return Err(Error::CertExpired { time: now, not_after });
    }
    match certificate.extended_key_usage().map_err(|_| Error::BadDer)? {
        Some(usage) if !usage.value.server_auth && !usage.value.any => Err(Serving::NOT),
        _ => Ok(()),
    }
}

/// A certificate that lists purposes must list this one, or "any".
pub(super) struct Serving;

impl Serving {
    #[allow(deprecated, reason = "its successor cannot be made outside webpki")]
    pub(super) const NOT: Error = Error::RequiredEkuNotFound;
}

impl ExtendedKeyUsageValidator for Serving {
    fn validate(&self, purposes: KeyPurposeIdIter<'_, '_>) -> Result<(), Error> {
        let fitting =
            [KeyPurposeId::new(&[0x2b, 6, 1, 5, 5, 7, 3, 1]), KeyPurposeId::new(&[0x55, 0x1d, 0x25, 0])];
        let purposes = purposes.collect::<Result<Vec<KeyPurposeId<'_>>, Error>>()?;
        if purposes.is_empty() || purposes.iter().any(|it| fitting.contains(it)) {
            Ok(())
        } else {
            Err(Self::NOT)
        }
    }
}
