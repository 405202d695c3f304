//! The parts of a URL, as connecting needs them.

use std::net::IpAddr;

use http::Uri;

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

/// Whether its host is this machine.
pub(crate) fn is_loopback(url: &Uri) -> bool {
    let (host, _) = host_and_port(url);
    host.eq_ignore_ascii_case("localhost")
        || host.parse::<IpAddr>().is_ok_and(|address| address.to_canonical().is_loopback())
}
