//! kubectl's flags that take the place of a kubeconfig's fields.

use std::path::PathBuf;

use secrecy::SecretString;

/// Each has the meaning of kubectl's flag of that name. None may be empty.
#[derive(Clone, Default)]
#[allow(missing_docs, reason = "the command's help explains them")]
pub struct Flags {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub cluster: Option<String>,
    pub user: Option<String>,
    pub server: Option<String>,
    pub certificate_authority: Option<String>,
    pub insecure_skip_tls_verify: bool,
    pub tls_server_name: Option<String>,
    pub token: Option<SecretString>,
    pub client_certificate: Option<String>,
    pub client_key: Option<String>,
    pub as_user: Option<String>,
    pub as_groups: Vec<String>,
    pub as_uid: Option<String>,
    /// A command has flags for errors to point to. A program has kube's `KUBE_RS_DEBUG_*` variables instead.
    pub of_command: bool,
}
