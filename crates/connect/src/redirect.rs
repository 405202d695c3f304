//! Where a redirect leads.

use http::header::LOCATION;
use http::{Method, Response, Uri};

use crate::error::{Error, Result};
use crate::url::{host_and_port, is_encrypted, origin_of};

/// The URL at which to repeat the request, if the response asks for that.
///
/// After a 301, 302 or 303, Go turns a write into a GET, whose success then passes for the write's. Here the caller
/// gets the redirect itself.
pub(crate) fn target<B>(method: &Method, from: &Uri, response: &Response<B>) -> Result<Option<Uri>> {
    let follows = match response.status().as_u16() {
        301..=303 => method.is_safe(),
        307 | 308 => true,
        _ => false,
    };
    let Some(location) = response.headers().get(LOCATION).filter(|_| follows) else { return Ok(None) };
    let to = location.to_str().ok().and_then(|location| resolve(from, location));
    match to.filter(|to| matches!(to.scheme_str(), Some("http" | "https"))) {
        None => Err(Error::config("it redirects to something that is no URL")),
        Some(to) if is_encrypted(from) && !is_encrypted(&to) => {
            Err(Error::config(format!("it redirects to {}, which is not encrypted", origin_of(&to))))
        }
        to => Ok(to),
    }
}

fn resolve(from: &Uri, location: &str) -> Option<Uri> {
    let (origin, path) = (origin_of(from), from.path());
    let whole = match location.as_bytes() {
        [b'/', b'/', ..] => format!("{}:{location}", from.scheme_str()?),
        [b'/', ..] => format!("{origin}{location}"),
        [b'?', ..] => format!("{origin}{path}{location}"),
        _ if location.split(['/', '?']).next()?.contains(':') => location.to_owned(),
        _ => format!("{origin}{}/{location}", path.rsplit_once('/')?.0),
    };
    let to: Uri = whole.parse().ok()?;
    format!("{}{}", origin_of(&to), to.path_and_query()?).parse().ok()
}

/// Whether credentials for the one may go to the other.
pub(crate) fn is_same_server(one: &Uri, other: &Uri) -> bool {
    let ((host, port), (other_host, other_port)) = (host_and_port(one), host_and_port(other));
    one.scheme() == other.scheme() && port == other_port && host.eq_ignore_ascii_case(other_host)
}

#[test]
fn a_location_is_resolved_and_only_the_same_server_is_the_same() {
    let from: Uri = "https://k.test/api/v1/pods?watch=true".parse().unwrap();
    let cases = [
        ("/x?a=b", "https://k.test/x?a=b", true),
        ("nodes?a=b:c", "https://k.test/api/v1/nodes?a=b:c", true),
        ("?a", "https://k.test/api/v1/pods?a", true),
        ("https://K.test:443/x", "https://K.test:443/x", true),
        ("//k.test:6443/x", "https://k.test:6443/x", false),
        ("https://k.test@other.test/x", "https://other.test/x", false),
        ("http://k.test:443/x", "http://k.test:443/x", false),
    ];
    for (location, expected, same) in cases {
        let to = resolve(&from, location).unwrap();
        assert_eq!((to.to_string().as_str(), is_same_server(&from, &to)), (expected, same));
    }
}
