//! Keeps credentials off connections that are not encrypted.
//!
//! Those of a kubeconfig and of `--token` go over no plain HTTP, as with kubectl. Those that a program gives may, as
//! long as they stay on this machine. The requests are then sent without them, and a warning says so.

use http::header::{AUTHORIZATION, COOKIE, PROXY_AUTHORIZATION};
use http::{HeaderMap, HeaderName, HeaderValue};
use kube::config::AuthInfo;

use crate::url::{is_encrypted, is_loopback};

/// Whether requests leave this machine unencrypted. A proxy reads what it forwards.
pub(crate) fn is_exposed(config: &kube::Config) -> bool {
    let is_local = is_loopback(&config.cluster_url) && config.proxy_url.as_ref().is_none_or(is_loopback);
    !is_encrypted(&config.cluster_url) && !is_local
}

/// Leaves only whom to impersonate, so that no plugin is run either. Tells whether there were any credentials.
pub(crate) fn withhold(config: &mut kube::Config) -> bool {
    let had_any = !is_anonymous(&config.auth_info)
        || config.headers.iter().any(|(name, value)| is_credential(name, value));
    config.headers.retain(|(name, value)| !is_credential(name, value));
    let AuthInfo { impersonate, impersonate_uid, impersonate_groups, impersonate_user_extra, .. } =
        std::mem::take(&mut config.auth_info);
    let none = AuthInfo::default();
    config.auth_info =
        AuthInfo { impersonate, impersonate_uid, impersonate_groups, impersonate_user_extra, ..none };
    had_any
}

/// The same for the headers that a caller has put on one request.
pub(crate) fn withhold_headers(headers: &mut HeaderMap) -> bool {
    let credentials = headers.iter().filter(|(name, value)| is_credential(name, value));
    let names: Vec<HeaderName> = credentials.map(|(name, _)| name.clone()).collect();
    for name in &names {
        headers.remove(name);
    }
    !names.is_empty()
}

pub(crate) fn warn(address: &str) {
    tracing::warn!("no credentials are sent to {address}, since it is not encrypted; use https://");
}

fn is_credential(name: &HeaderName, value: &HeaderValue) -> bool {
    value.is_sensitive() || [AUTHORIZATION, PROXY_AUTHORIZATION, COOKIE].contains(name)
}

pub(crate) fn is_anonymous(info: &AuthInfo) -> bool {
    let texts = [&info.token_file, &info.username, &info.client_certificate, &info.client_certificate_data];
    texts.iter().all(|it| it.is_none())
        && info.token.is_none()
        && info.exec.is_none()
        && info.auth_provider.is_none()
}
