//! Which proxy a host is reached through, by the rules of Go's HTTP client.

use std::net::IpAddr;

use http::Uri;
use ipnet::IpNet;

use crate::error::{Error, Result};
use crate::url::{host_and_port, is_encrypted, is_loopback};

/// `source` names the setting. The URL itself may hold a password, so no error quotes it.
pub(crate) fn parse(text: &str, source: &str) -> Result<Uri> {
    let text = text.trim();
    let (scheme, rest) = text.split_once("://").unwrap_or(("http", text));
    let scheme = scheme.to_ascii_lowercase();
    if !matches!(&*scheme, "http" | "https" | "socks5" | "socks5h") {
        return Err(Error::config(format!("{source} must begin with http://, https:// or socks5://")));
    }
    let url = format!("{scheme}://{rest}").parse::<Uri>().ok();
    // A `/`, `?` or `#` in a password would make a host of the user's name.
    url.filter(|url| url.authority().is_some_and(|it| it.as_str().contains('@') == rest.contains('@')))
        .ok_or_else(|| Error::config(format!("{source} is not a URL; percent-encode any password in it")))
}

pub(crate) fn by_environment(target: &Uri) -> Result<Option<Uri>> {
    choose(target, |name| std::env::var(name).ok())
}

fn choose(target: &Uri, variable: impl Fn(&str) -> Option<String>) -> Result<Option<Uri>> {
    let setting = |name: &str| {
        [name, &name.to_ascii_lowercase()].into_iter().filter_map(&variable).find(|value| !value.is_empty())
    };
    let name = if is_encrypted(target) { "HTTPS_PROXY" } else { "HTTP_PROXY" };
    let (host, port) = host_and_port(target);
    let host = host.to_ascii_lowercase();
    let address = host.parse::<IpAddr>().ok().map(|address| address.to_canonical());
    let exemptions = setting("NO_PROXY").unwrap_or_default().to_ascii_lowercase();
    let is_direct = is_loopback(target)
        || exemptions.split(',').any(|entry| exempts(entry.trim(), &host, address, port))
        // Under CGI, a client's `Proxy` header arrives as this variable.
        || (name == "HTTP_PROXY" && variable("REQUEST_METHOD").is_some_and(|method| !method.is_empty()));
    setting(name).filter(|_| !is_direct).map(|proxy| parse(&proxy, name)).transpose()
}

/// An entry that makes no sense, such as `<local>`, matches nothing.
fn exempts(entry: &str, host: &str, address: Option<IpAddr>, port: u16) -> bool {
    if entry == "*" {
        return true;
    }
    if let Ok(network) = entry.parse::<IpNet>() {
        return address.is_some_and(|address| network.contains(&address));
    }
    let name = match entry.rsplit_once(':') {
        Some((name, only)) if name.ends_with(']') || !name.contains(':') => {
            if !only.is_empty() && only != port.to_string() {
                return false;
            }
            name.trim_matches(['[', ']'])
        }
        _ => entry,
    };
    if let Some(address) = address {
        return name.parse::<IpAddr>().is_ok_and(|named| named.to_canonical() == address);
    }
    match name.strip_prefix("*.").or(name.strip_prefix('.')) {
        Some(domain) => host.ends_with(&format!(".{domain}")),
        None => !name.is_empty() && (host == name || host.ends_with(&format!(".{name}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn route(target: &str, variables: &[(&str, &str)]) -> Result<Option<String>> {
        let variable = |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
        Ok(choose(&target.parse().unwrap(), variable)?.map(|proxy| proxy.to_string()))
    }

    #[test]
    fn no_proxy_is_read_as_go_reads_it() {
        let cases = [
            ("https://api.shop.test", "shop.test", true),
            ("https://shop.test", " SHOP.test ,", true),
            ("https://shop.test", ".shop.test", false),
            ("https://api.shop.test", "*.shop.test", true),
            ("https://workshop.test", "shop.test", false),
            ("https://shop.test", "shop.test:443", true),
            ("https://shop.test:6443", "shop.test:443", false),
            ("https://shop.test", "localhost,,<local>,:443", false),
            ("https://shop.test", "x,*", true),
            ("https://10.1.2.3:6443", "10.9.9.9/8", true),
            ("https://10.1.2.3:6443", "10.1.2.3:6443", true),
            ("https://10.1.2.3:6443", "10.1.2.*,.3,10.2.0.0/16", false),
            ("https://[fd00::1]:6443", "fd00:0::1", true),
            ("https://[fd00::1]:6443", "[fd00::1]:443", false),
            ("https://[fd00::1]", "fd00::/8", true),
            ("https://127.0.0.2", "", true),
            ("https://[::1]", "", true),
            ("https://localhost", "", true),
        ];
        for (target, exemptions, direct) in cases {
            let proxy = route(target, &[("HTTPS_PROXY", "p:3128"), ("no_proxy", exemptions)]).unwrap();
            assert_eq!(proxy.as_deref(), (!direct).then_some("http://p:3128/"), "{target} {exemptions}");
        }
    }

    #[test]
    fn each_scheme_has_its_variable_and_capitals_win() {
        let all = [("HTTPS_PROXY", "a"), ("https_proxy", "b"), ("HTTP_PROXY", ""), ("http_proxy", "c")];
        assert_eq!(route("https://x", &all).unwrap().unwrap(), "http://a/");
        assert_eq!(route("http://x", &all).unwrap().unwrap(), "http://c/");
        assert_eq!(route("http://x", &all[..3]).unwrap(), None);
    }

    #[test]
    fn a_broken_proxy_is_named_and_not_quoted() {
        for proxy in ["ftp://u:private@p", "http://u:private word@p", "http://private:1/2@p"] {
            let error = route("https://x", &[("HTTPS_PROXY", proxy)]).unwrap_err().to_string();
            assert!(error.starts_with("HTTPS_PROXY") && !error.contains("private"), "{error}");
        }
    }
}
