//! Where a client finds a server: its address, a `kube::Config` and a kubeconfig file.

use std::io::Write;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde_json::json;
use tempfile::NamedTempFile;

use crate::Error;
use crate::error::{IoContext, Result};

/// What it takes to talk to a server that authenticates.
#[derive(Clone)]
pub(crate) struct Credentials {
    pub(crate) authority_pem: Vec<u8>,
    pub(crate) admin_token: String,
    /// Only a real server has a second user.
    pub(crate) nobody_token: Option<String>,
}

pub(crate) struct Endpoint {
    pub(crate) port: u16,
    pub(crate) url: String,
    pub(crate) config: Config,
    pub(crate) credentials: Option<Credentials>,
    kubeconfig: NamedTempFile,
}

impl Endpoint {
    pub(crate) async fn new(port: u16, credentials: Option<Credentials>) -> Result<Self> {
        let url = format!("{}://127.0.0.1:{port}", if credentials.is_some() { "https" } else { "http" });
        let mut cluster = json!({"server": url});
        let mut users = vec![("admin", json!({}))];
        if let Some(credentials) = &credentials {
            cluster["certificate-authority-data"] = STANDARD.encode(&credentials.authority_pem).into();
            users = vec![("admin", json!({"token": credentials.admin_token}))];
            users.extend(credentials.nobody_token.as_ref().map(|token| ("nobody", json!({"token": token}))));
        }
        let context = |name| json!({"name": name, "context": {"cluster": "testkit", "user": name}});
        let document = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "admin",
            "clusters": [{"name": "testkit", "cluster": cluster}],
            "users": users.iter().map(|(name, user)| json!({"name": name, "user": user})).collect::<Vec<_>>(),
            "contexts": users.iter().map(|(name, _)| context(name)).collect::<Vec<_>>(),
        });
        let mut kubeconfig = NamedTempFile::with_prefix("kubeconfig-").context("create a kubeconfig")?;
        kubeconfig.write_all(format!("{document:#}\n").as_bytes()).context("write a kubeconfig")?;

        let unusable = |cause| Error::Launch(format!("cannot load the server's kubeconfig: {cause}"));
        let parsed = Kubeconfig::read_from(kubeconfig.path()).map_err(unusable)?;
        let mut config =
            Config::from_custom_kubeconfig(parsed, &KubeConfigOptions::default()).await.map_err(unusable)?;
        // A proxy named by the environment cannot reach this machine's loopback.
        config.proxy_url = None;
        // Plain HTTP needs no roots, and the system's are slow to load or missing.
        config.root_cert.get_or_insert_default();
        Client::try_from(config.clone())?;
        Ok(Self { port, url, config, credentials, kubeconfig })
    }

    pub(crate) fn client(&self) -> Client {
        Client::try_from(self.config.clone())
            .expect("this config made a client when the endpoint was created")
    }

    pub(crate) fn kubeconfig(&self) -> &Path {
        self.kubeconfig.path()
    }
}
