//! From a cluster's entry to the server and how it is checked.

use std::path::Path;

use http::Uri;
use kube::config::ExecAuthCluster;

use super::file::Cluster;
use super::flags::Flags;
use crate::route::authorities_in;
use crate::url::{is_encrypted, login_in, origin_of};
use crate::{proxy, text};

pub(super) struct Server {
    /// Its only credentials are those in the URL.
    pub(super) config: kube::Config,
    /// What a plugin is told under `provideClusterInfo`.
    pub(super) for_plugin: ExecAuthCluster,
}

impl Server {
    pub(super) fn read(cluster: &Cluster, file: &Path, flags: &Flags) -> Result<Self, String> {
        let (data, path, insecure) = if flags.certificate_authority.is_some()
            || flags.insecure_skip_tls_verify
        {
            (None, flags.certificate_authority.clone(), flags.insecure_skip_tls_verify)
        } else {
            let insecure = cluster.insecure_skip_tls_verify == Some(true);
            (cluster.certificate_authority_data.get(), cluster.certificate_authority.beside(file), insecure)
        };
        let has_authority = data.is_some() || path.is_some();
        let server = flags.server.as_deref().or(cluster.server.get()).ok_or("its cluster has no server")?;
        let url = parse(server.trim(), has_authority || insecure || flags.client_certificate.is_some())?;

        let bare = format!("{}{}", origin_of(&url), url.path()).parse().map_err(|_| NO_URL)?;
        let mut config = kube::Config::new(bare);
        if let Some((name, password)) = login_in(&url) {
            (config.auth_info.username, config.auth_info.password) = (Some(name), Some(password.into()));
        }
        let own_name = cluster.tls_server_name.owned().filter(|_| flags.server.is_none());
        config.tls_server_name = flags.tls_server_name.clone().or(own_name);
        config.accept_invalid_certs = insecure;
        config.disable_compression = cluster.disable_compression == Some(true);

        let mut authority = None;
        if is_encrypted(&url) && has_authority && insecure {
            return Err("it has both a certificate authority and insecure-skip-tls-verify; remove one".into());
        } else if is_encrypted(&url) && data.is_some() && path.is_some() {
            return Err("it has both certificate-authority and certificate-authority-data; remove one".into());
        } else if is_encrypted(&url) || cluster.proxy_url.or_empty().starts_with("https") {
            authority = text::pem("certificate-authority", data, path.as_deref())?;
            config.root_cert = authority.as_deref().map(authorities_in).transpose()?;
            // A pipe gives its content only once.
            config.root_cert_file =
                path.map(Into::into).filter(|it: &std::path::PathBuf| data.is_none() && it.is_file());
        }
        let extension =
            cluster.extensions.iter().find(|it| it.name.get() == Some("client.authentication.k8s.io/exec"));
        let for_plugin = ExecAuthCluster {
            server: Some(server.to_owned()),
            insecure_skip_tls_verify: insecure.then_some(true),
            certificate_authority_data: authority.map(String::into_bytes),
            proxy_url: cluster.proxy_url.owned(),
            tls_server_name: config.tls_server_name.clone(),
            config: extension.and_then(|it| it.extension.clone()),
        };
        Ok(Self { config, for_plugin })
    }
}

/// The text is not quoted, since it may hold a password.
const NO_URL: &str = "its server is not an http:// or https:// URL";

fn parse(server: &str, has_tls: bool) -> Result<Uri, &'static str> {
    let whole = match server.contains("://") {
        true => server.to_owned(),
        false => format!("{}://{server}", if has_tls { "https" } else { "http" }),
    };
    let is_whole = |url: &Uri| {
        let host = url.authority().map_or("", |it| it.as_str().rsplit('@').next().unwrap_or_default());
        // `Uri` takes anything for a port, and then ignores what is no number.
        let has_port =
            host.rsplit_once(':').is_some_and(|(_, port)| !port.is_empty() && !port.ends_with(']'));
        matches!(url.scheme_str(), Some("http" | "https"))
            && url.host().is_some_and(|host| !host.is_empty())
            && has_port == url.port().is_some()
    };
    whole.parse().ok().filter(is_whole).ok_or(NO_URL)
}

/// `proxy-url` holds for any server, whatever `NO_PROXY` says.
pub(super) fn proxy(cluster: &Cluster, server: &Uri) -> Result<Option<Uri>, String> {
    let proxy = match cluster.proxy_url.get() {
        Some(url) => proxy::parse(url, "proxy-url").map(Some),
        None => proxy::by_environment(server),
    };
    proxy.map_err(|error| error.to_string())
}
