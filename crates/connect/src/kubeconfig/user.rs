//! From a user's entry to the credentials that kubectl would use of it.

use std::collections::HashMap;
use std::path::Path;

use kube::config::{AuthInfo, AuthProviderConfig, ExecAuthCluster, ExecConfig, ExecInteractiveMode};

use super::file::{Exec, User};
use super::flags::Flags;
use super::kuberc;
use crate::text;

/// Adds all that the entry has. A login that `info` has from the server's URL stays, and beats any token.
pub(super) fn apply(user: &User, file: &Path, cluster: ExecAuthCluster, info: &mut AuthInfo) {
    if info.username.is_none() {
        (info.token, info.token_file) = (user.token.get().map(Into::into), user.token_file.beside(file));
        if user.username.get().or(user.password.get()).is_some() {
            (info.username, info.password) = (user.username.owned(), Some(user.password.or_empty().into()));
        }
    }
    info.client_certificate = user.client_certificate.beside(file);
    info.client_certificate_data = user.client_certificate_data.owned();
    info.client_key = user.client_key.beside(file);
    info.client_key_data = user.client_key_data.get().map(Into::into);
    (info.impersonate, info.impersonate_uid) = (user.as_user.owned(), user.as_uid.owned());
    info.impersonate_groups = Some(user.as_groups.strings()).filter(|groups| !groups.is_empty());
    let extra = user.as_user_extra.as_ref();
    info.impersonate_user_extra =
        extra.map(|extra| extra.iter().map(|(key, values)| (key.clone(), values.strings())).collect());
    info.auth_provider = user.auth_provider.as_ref().map(|provider| AuthProviderConfig {
        name: provider.name.or_empty().to_owned(),
        config: provider.config(),
        ..AuthProviderConfig::default()
    });
    info.exec = user.exec.as_ref().map(|exec| plugin(exec, file, cluster));
}

fn plugin(exec: &Exec, file: &Path, cluster: ExecAuthCluster) -> ExecConfig {
    let is_path = exec.command.or_empty().contains(std::path::is_separator);
    let variables = exec.env.iter().filter(|variable| variable.name.get().is_some()).map(|variable| {
        let pairs = [("name", &variable.name), ("value", &variable.value)];
        HashMap::from(pairs.map(|(key, text)| (key.to_owned(), text.or_empty().to_owned())))
    });
    ExecConfig {
        api_version: exec.api_version.owned(),
        command: if is_path { exec.command.beside(file) } else { exec.command.owned() },
        args: Some(exec.args.strings()),
        env: Some(variables.collect()),
        install_hint: exec.install_hint.owned(),
        interactive_mode: Some(match exec.interactive_mode.get() {
            Some("Always") => ExecInteractiveMode::Always,
            Some("IfAvailable") | None => ExecInteractiveMode::IfAvailable,
            Some(_) => ExecInteractiveMode::Never,
        }),
        provide_cluster_info: exec.provide_cluster_info == Some(true),
        cluster: Some(cluster),
        ..ExecConfig::default()
    }
}

/// A flag takes the place of all that the entry has of its sort.
pub(super) fn apply_flags(info: &mut AuthInfo, flags: &Flags) {
    if flags.token.is_some() {
        (info.token, info.token_file, info.username, info.password) = (flags.token.clone(), None, None, None);
    }
    if flags.client_certificate.is_some() {
        (info.client_certificate, info.client_certificate_data) = (flags.client_certificate.clone(), None);
    }
    if flags.client_key.is_some() {
        (info.client_key, info.client_key_data) = (flags.client_key.clone(), None);
    }
    info.impersonate = flags.as_user.clone().or(info.impersonate.take());
    info.impersonate_uid = flags.as_uid.clone().or(info.impersonate_uid.take());
    if !flags.as_groups.is_empty() {
        info.impersonate_groups = Some(flags.as_groups.clone());
    }
}

/// Leaves only what is to be used. Like kubectl, it does not guess which of two identities was meant.
pub(super) fn settle(info: &mut AuthInfo, flags: &Flags) -> Result<(), String> {
    let has_certificate = info.client_certificate.is_some() || info.client_certificate_data.is_some();
    let rivals = [
        ("exec and auth-provider", info.exec.is_some() && info.auth_provider.is_some()),
        (
            "client-certificate and client-certificate-data",
            info.client_certificate.is_some() && info.client_certificate_data.is_some(),
        ),
        (
            "client-key and client-key-data",
            has_certificate && info.client_key.is_some() && info.client_key_data.is_some(),
        ),
    ];
    if let Some((both, _)) = rivals.iter().find(|(_, has_both)| *has_both) {
        return Err(format!("its user has both {both}; remove one"));
    }
    // A file is kept up to date, and a token beside it is not.
    if let (Some(_), Some(file)) = (&info.token, &info.token_file) {
        match text::read(file).is_ok_and(|token| !token.trim().is_empty()) {
            true => info.token = None,
            false => info.token_file = None,
        }
    }
    let has_header = info.token.is_some() || info.token_file.is_some() || info.username.is_some();
    if !has_certificate && flags.client_key.is_none() {
        (info.client_key, info.client_key_data) = (None, None);
    }
    if has_header {
        info.auth_provider = None;
    }
    if has_header || has_certificate {
        info.exec = None;
    }
    let plugin = info.exec.as_mut().and_then(|exec| exec.command.as_mut());
    let provider = info.auth_provider.as_mut().filter(|provider| provider.name != "oidc");
    plugin
        .or(provider.and_then(|provider| provider.config.get_mut("cmd-path")))
        .map_or(Ok(()), kuberc::permit)
}
