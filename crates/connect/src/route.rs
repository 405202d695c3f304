//! All that decides how a connection is made.

use std::time::Duration;

use http::Uri;
use rustls_pki_types::CertificateDer;
use rustls_pki_types::pem::PemObject;

/// Connections are kept for as long as this stays the same.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Route {
    /// Only its scheme, host and port count.
    pub(crate) server: Uri,
    pub(crate) proxy: Option<Uri>,
    /// In DER. Without any, those of the system.
    pub(crate) authorities: Option<Vec<Vec<u8>>>,
    pub(crate) insecure: bool,
    pub(crate) server_name: Option<String>,
    pub(crate) identity: Option<Identity>,
    pub(crate) connect_timeout: Option<Duration>,
    /// These two are only for connections that kube makes. Ours have pings.
    pub(crate) read_timeout: Option<Duration>,
    pub(crate) write_timeout: Option<Duration>,
}

/// A client certificate and its key, in PEM.
#[derive(Clone, PartialEq)]
pub(crate) struct Identity {
    pub(crate) certificates: String,
    pub(crate) key: String,
}

/// As in Go, whatever else is in the text is passed over.
pub(crate) fn certificates_in(pem: &str) -> Vec<Vec<u8>> {
    CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().map(|certificate| certificate.to_vec()).collect()
}

/// The certificates of a bundle of authorities, which must have some.
pub(crate) fn authorities_in(pem: &str) -> Result<Vec<Vec<u8>>, String> {
    let certificates = Some(certificates_in(pem)).filter(|certificates| !certificates.is_empty());
    certificates.ok_or_else(|| "the certificate authority holds no PEM certificate".to_owned())
}
