//! What tests of webhooks need: an authority, a folder that is renewed as the kubelet does it, and a client.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore};
use tempfile::TempDir;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

pub(crate) struct Pair {
    pub(crate) der: Vec<u8>,
    pub(crate) certificate: String,
    pub(crate) key: String,
}

pub(crate) struct Tls {
    pub(crate) authority: CertifiedIssuer<'static, KeyPair>,
    folder: TempDir,
}

impl Tls {
    pub(crate) fn new() -> Self {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "authority");
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let tls = Self { authority, folder: TempDir::new().unwrap() };
        tls.renew();
        for name in ["tls.crt", "tls.key"] {
            symlink(Path::new("..data").join(name), tls.folder().join(name)).unwrap();
        }
        tls
    }

    pub(crate) fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub(crate) fn issue(&self) -> Pair {
        let key = KeyPair::generate().unwrap();
        let names = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        let certificate = names.signed_by(&key, &self.authority).unwrap();
        Pair { der: certificate.der().to_vec(), certificate: certificate.pem(), key: key.serialize_pem() }
    }

    /// Writes a new folder, swaps the link `..data`, and removes the old folder. Gives the new certificate.
    pub(crate) fn renew(&self) -> Vec<u8> {
        let (pair, data, link) = (self.issue(), self.folder().join("..data"), self.folder().join("..new"));
        let (old, new) = (fs::read_link(&data), self.folder().join(format!("..{}", fastrand::u64(..))));
        fs::create_dir(&new).unwrap();
        fs::write(new.join("tls.crt"), pair.certificate).unwrap();
        fs::write(new.join("tls.key"), pair.key).unwrap();
        symlink(new, &link).unwrap();
        fs::rename(link, data).unwrap();
        if let Ok(old) = old {
            fs::remove_dir_all(old).unwrap();
        }
        pair.der
    }

    pub(crate) async fn connect(&self, address: &str) -> std::io::Result<TlsStream<TcpStream>> {
        let mut roots = RootCertStore::empty();
        roots.add(self.authority.der().clone()).unwrap();
        let provider = kube_informer_connect::crypto_provider().unwrap().clone();
        let config =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
        let connector =
            TlsConnector::from(Arc::new(config.with_root_certificates(roots).with_no_client_auth()));
        connector
            .connect(ServerName::try_from("127.0.0.1").unwrap(), TcpStream::connect(address).await?)
            .await
    }

    /// The certificate that a new connection is shown.
    pub(crate) async fn served(&self, address: &str) -> Vec<u8> {
        self.connect(address).await.unwrap().get_ref().1.peer_certificates().unwrap()[0].to_vec()
    }
}

/// Sends a request such as `POST /convert`, and gives the answer's code and body.
pub(crate) async fn ask(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    request: &str,
    body: &str,
) -> (u16, String) {
    let request = format!("{request} HTTP/1.1\r\nHost: test\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    stream.write_all(request.as_bytes()).await.unwrap();
    stream.flush().await.unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).await.unwrap();
    (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.to_owned())
}

pub(crate) async fn is_ready(probes: &str) -> bool {
    match TcpStream::connect(probes).await {
        Ok(stream) => ask(stream, "GET /readyz", "").await.0 == 200,
        Err(_) => false,
    }
}
