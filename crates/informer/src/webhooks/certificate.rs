//! The certificate in a mounted folder. Each connection gets the newest pair that has been whole.
//!
//! Both files are read for each connection, which costs little beside a handshake. So there is no watch that the swap
//! of a Secret's symlink could break. A pair that is missing, cut short or mismatched leaves the last one in use.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::error::{Error, ErrorKind};

/// What `tls.crt` and `tls.key` hold, or why they cannot be read.
type Files = Result<(Vec<u8>, Vec<u8>), String>;

pub(super) struct Certificate {
    folder: PathBuf,
    state: Mutex<State>,
}

struct State {
    last_read: Files,
    in_use: Arc<ServerConfig>,
}

impl Certificate {
    pub(super) fn load(folder: PathBuf) -> Result<Self, Error> {
        let last_read = read(&folder);
        let in_use = config(&last_read).map_err(|why| {
            Error::new(ErrorKind::Config, format!("cannot serve webhooks with {}: {why}", folder.display()))
        })?;
        Ok(Self { folder, state: Mutex::new(State { last_read, in_use }) })
    }

    /// It blocks while it reads.
    pub(super) fn current(&self) -> Arc<ServerConfig> {
        let mut state = self.state.lock();
        let files = read(&self.folder);
        if files != state.last_read {
            let folder = self.folder.display();
            match config(&files) {
                Ok(renewed) => {
                    tracing::info!("using the renewed certificate in {folder}");
                    state.in_use = renewed;
                }
                Err(why) => tracing::warn!("keeping the last certificate from {folder}: {why}"),
            }
            state.last_read = files;
        }
        state.in_use.clone()
    }
}

fn read(folder: &Path) -> Files {
    let file =
        |name: &str| fs::read(folder.join(name)).map_err(|error| format!("cannot read {name}: {error}"));
    Ok((file("tls.crt")?, file("tls.key")?))
}

fn config(files: &Files) -> Result<Arc<ServerConfig>, String> {
    let (chain, key) = files.as_ref().map_err(String::clone)?;
    let chain: Vec<CertificateDer<'static>> =
        CertificateDer::pem_slice_iter(chain).collect::<Result<_, _>>().unwrap_or_default();
    if chain.is_empty() {
        return Err("tls.crt is no whole chain of PEM certificates".to_owned());
    }
    let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| "tls.key holds no whole PEM key")?;
    let provider = kube_informer_connect::crypto_provider().map_err(|error| error.to_string())?;
    let config = ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
    config.map(Arc::new).map_err(|error| match error {
        rustls::Error::InconsistentKeys(_) => "tls.key is not the key of tls.crt".to_owned(),
        other => format!("tls.crt and tls.key cannot be used: {other}"),
    })
}
