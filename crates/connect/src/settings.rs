//! A configuration, and what is known of where it came from.

use std::path::PathBuf;

use http::Uri;

/// kube's `Config`, with what only a kubeconfig can add.
#[derive(Clone)]
pub struct Settings {
    /// What to connect with.
    pub config: kube::Config,
    /// For messages: `context "x" of FILE`.
    pub origin: String,
    pub(crate) context: Option<String>,
    pub(crate) user: Option<StoredUser>,
    /// `proxy_url` is only the environment's choice for the server. Another host may have another.
    pub(crate) proxy_by_environment: bool,
}

/// Where a user's entry is written.
#[derive(Clone)]
pub(crate) struct StoredUser {
    pub(crate) file: PathBuf,
    pub(crate) name: String,
}

impl Settings {
    /// A program's own configuration, which is obeyed as it is.
    pub(crate) fn of_program(config: kube::Config) -> Self {
        Self { config, origin: String::new(), context: None, user: None, proxy_by_environment: false }
    }

    /// The server's URL, without any password or final slash.
    pub fn address(&self) -> String {
        let url = &self.config.cluster_url;
        format!("{}{}", origin_of(url), url.path().trim_end_matches('/'))
    }
}

/// `scheme://host:port`
pub(crate) fn origin_of(url: &Uri) -> String {
    let host = url.authority().and_then(|authority| authority.as_str().rsplit('@').next());
    format!("{}://{}", url.scheme_str().unwrap_or_default(), host.unwrap_or_default())
}

/// The host without an IPv6 address's brackets, and the port that applies.
pub(crate) fn host_and_port(url: &Uri) -> (&str, u16) {
    let usual = match url.scheme_str() {
        Some("https") => 443,
        Some("socks5" | "socks5h") => 1080,
        _ => 80,
    };
    (url.host().unwrap_or_default().trim_matches(['[', ']']), url.port_u16().unwrap_or(usual))
}

/// The name and the password in a URL.
pub(crate) fn login_in(url: &Uri) -> Option<(String, String)> {
    let (login, _) = url.authority()?.as_str().rsplit_once('@')?;
    let (name, password) = login.split_once(':').unwrap_or((login, ""));
    let plain = |text: &str| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
    Some((plain(name), plain(password)))
}

pub(crate) fn is_encrypted(url: &Uri) -> bool {
    url.scheme_str() == Some("https")
}
