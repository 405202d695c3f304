//! From the command's flags to those that choose and override a kubeconfig.

use anyhow::Result;
use kube_informer_connect::Flags;
use secrecy::ExposeSecret;

use crate::args::{Connection, UsageError};

/// An empty value, as from an unset variable, is no value.
pub(crate) fn given(flag: &Option<String>) -> Option<String> {
    flag.clone().filter(|value| !value.is_empty())
}

/// Refuses what is wrong whatever the kubeconfig says.
fn check(flags: &Connection) -> Result<()> {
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

pub(super) fn for_kubeconfig(flags: &Connection) -> Result<Flags> {
    check(flags)?;
    Ok(Flags {
        kubeconfig: flags.kubeconfig.clone().filter(|path| !path.is_empty()).map(Into::into),
        context: given(&flags.context),
        cluster: given(&flags.cluster),
        user: given(&flags.user),
        server: given(&flags.server),
        certificate_authority: given(&flags.certificate_authority),
        insecure_skip_tls_verify: flags.insecure_skip_tls_verify,
        tls_server_name: given(&flags.tls_server_name),
        token: flags.token.clone().filter(|token| !token.expose_secret().trim().is_empty()),
        client_certificate: given(&flags.client_certificate),
        client_key: given(&flags.client_key),
        as_user: given(&flags.impersonate),
        as_groups: flags.impersonate_groups.clone(),
        as_uid: given(&flags.impersonate_uid),
        of_command: true,
    })
}
