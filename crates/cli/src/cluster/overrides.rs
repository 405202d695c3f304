//! kubectl's flags that take the place of a kubeconfig's fields.

use anyhow::{Result, ensure};
use kube::config::{AuthInfo, Cluster};
use secrecy::ExposeSecret;

use crate::args::{Connection, UsageError};

/// An empty value, as from an unset variable, is no value.
pub(crate) fn given(flag: &Option<String>) -> Option<String> {
    flag.clone().filter(|value| !value.is_empty())
}

pub(super) fn changes_tls(flags: &Connection) -> bool {
    flags.insecure_skip_tls_verify
        || given(&flags.certificate_authority).or(given(&flags.tls_server_name)).is_some()
}

/// Refuses what is wrong whatever the kubeconfig says.
pub(super) fn check(flags: &Connection) -> Result<()> {
    if flags.insecure_skip_tls_verify && given(&flags.certificate_authority).is_some() {
        let words = "--certificate-authority and --insecure-skip-tls-verify exclude each other";
        return Err(UsageError(words.into()).into());
    }
    for (flag, path) in [
        ("--certificate-authority", &flags.certificate_authority),
        ("--client-certificate", &flags.client_certificate),
        ("--client-key", &flags.client_key),
    ] {
        if let Some(path) = given(path) {
            std::fs::metadata(&path).map_err(|error| anyhow::anyhow!("{flag} {path}: {error}"))?;
        }
    }
    Ok(())
}

pub(super) fn apply_to_cluster(flags: &Connection, cluster: &mut Cluster) {
    if let Some(server) = given(&flags.server) {
        (cluster.server, cluster.tls_server_name) = (Some(server), None);
    }
    if let Some(name) = given(&flags.tls_server_name) {
        cluster.tls_server_name = Some(name);
    }
    let authority = given(&flags.certificate_authority);
    if authority.is_some() || flags.insecure_skip_tls_verify {
        (cluster.certificate_authority, cluster.certificate_authority_data) = (authority, None);
        cluster.insecure_skip_tls_verify = Some(flags.insecure_skip_tls_verify);
    }
    if let Some(server) = cluster.server.as_mut().filter(|server| !server.contains("://")) {
        let has_tls = cluster.certificate_authority.is_some()
            || cluster.certificate_authority_data.is_some()
            || cluster.insecure_skip_tls_verify == Some(true)
            || given(&flags.client_certificate).is_some();
        server.insert_str(0, if has_tls { "https://" } else { "http://" });
    }
}

pub(super) fn apply_to_user(flags: &Connection, user: &mut AuthInfo, is_encrypted: bool) -> Result<()> {
    let token = flags.token.as_ref().map(|token| token.expose_secret().trim()).filter(|it| !it.is_empty());
    let certificate = given(&flags.client_certificate);
    // `--server localhost:8001` must not get the current context's credentials in the clear.
    let is_exposed = given(&flags.server).is_some() && !is_encrypted;
    if token.is_some() || is_exposed {
        (user.token, user.token_file) = (token.map(Into::into), None);
        (user.username, user.password, user.auth_provider) = (None, None, None);
    }
    if token.is_some() || certificate.is_some() || is_exposed {
        user.exec = None;
    }
    if certificate.is_some() {
        (user.client_certificate, user.client_certificate_data) = (certificate, None);
    }
    if let Some(key) = given(&flags.client_key) {
        (user.client_key, user.client_key_data) = (Some(key), None);
    }

    user.impersonate = given(&flags.impersonate).or(user.impersonate.take());
    user.impersonate_uid = given(&flags.impersonate_uid).or(user.impersonate_uid.take());
    if !flags.impersonate_groups.is_empty() {
        user.impersonate_groups = Some(flags.impersonate_groups.clone());
    }
    ensure!(
        user.impersonate.is_some()
            || (flags.impersonate_groups.is_empty() && given(&flags.impersonate_uid).is_none()),
        UsageError("--as-group and --as-uid need --as".into())
    );
    Ok(())
}
