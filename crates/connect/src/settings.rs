//! A configuration, and what is known of where it came from.

use std::path::PathBuf;

use crate::cleartext;
use crate::url::origin_of;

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
    /// It had credentials, which plain HTTP must not carry.
    pub(crate) is_withheld: bool,
}

/// Where a user's entry is written.
#[derive(Clone)]
pub(crate) struct StoredUser {
    pub(crate) file: PathBuf,
    pub(crate) name: String,
}

impl Settings {
    /// A program's own configuration, less any credentials that would leave the machine in the clear.
    pub(crate) fn of_program(mut config: kube::Config) -> Self {
        let is_withheld = cleartext::is_exposed(&config) && cleartext::withhold(&mut config);
        Self {
            config,
            origin: String::new(),
            context: None,
            user: None,
            proxy_by_environment: false,
            is_withheld,
        }
    }

    /// The server's URL, without any password or final slash.
    pub fn address(&self) -> String {
        let url = &self.config.cluster_url;
        format!("{}{}", origin_of(url), url.path().trim_end_matches('/'))
    }
}
