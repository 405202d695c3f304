//! A schema's `format`. Where Go's parser for one is intricate, the test here lets more pass, and never less.

use std::net::Ipv6Addr;

use super::pattern;

const TIME: &str = r"^([01]\d|2[0-3]):[0-5]\d:[0-5]\d(.\d+)?(z|[+-]\d\d:\d\d)$";
const UUID: &str = "^[0-9a-fA-F]{8}(-?[0-9a-fA-F]{4}){3}-?[0-9a-fA-F]{12}$";

/// A format that is not known fits everything.
pub(super) fn fits(format: &str, text: &str) -> bool {
    let matches = |pattern: &str, text: &str| pattern::is_match(pattern, text) != Some(false);
    match format {
        "date" => is_date(text),
        "date-time" | "datetime" => {
            let lower = text.to_lowercase();
            let mut parts = lower.split('t');
            parts.next().is_some_and(is_date) && parts.next().is_some_and(|time| matches(TIME, time))
        }
        "duration" => text.trim_start_matches(['+', '-']) == "0" || matches(r"\d\.?\s*[A-Za-zµμ]", text),
        "byte" => text.len().is_multiple_of(4) && matches("^[A-Za-z0-9+/]*={0,2}$", text),
        "uuid" | "uuid3" | "uuid4" | "uuid5" => matches(UUID, text),
        "ipv4" => is_address(text) && text.contains('.'),
        "ipv6" => is_address(text) && text.contains(':'),
        "cidr" => text.split_once('/').is_some_and(|(address, bits)| {
            let most = if address.contains(':') { 128 } else { 32 };
            is_address(address) && bits.parse::<u8>().is_ok_and(|bits| bits <= most)
        }),
        "mac" => matches("^[0-9a-fA-F]{2,4}([-:.][0-9a-fA-F]{2,4}){2,}$", text),
        "uri" => is_uri(text),
        "email" => text.rsplit_once('@').is_some_and(|(name, host)| !name.is_empty() && !host.is_empty()),
        "hostname" => {
            let is_foreign = |character: char| " !\"#%&'()*,/:;?@[\\]_{}".contains(character);
            !text.is_empty()
                && text.len() <= 255
                && !text.contains(is_foreign)
                && !text.starts_with(['-', '.'])
        }
        _ => true,
    }
}

/// It has a scheme, or is an absolute path.
pub(super) fn is_uri(text: &str) -> bool {
    !text.contains(|character: char| character.is_ascii_control())
        && pattern::is_match(r"^(/|\*$|[A-Za-z][A-Za-z0-9+.-]*:)", text) != Some(false)
}

fn is_date(text: &str) -> bool {
    text.len() == 10 && text.as_bytes()[4] == b'-' && text.parse::<jiff::civil::Date>().is_ok()
}

/// Zeros may lead a part of an IPv4 address.
fn is_address(text: &str) -> bool {
    let is_byte = |part: &str| !part.starts_with('+') && part.parse::<u8>().is_ok();
    (text.split('.').count() == 4 && text.split('.').all(is_byte)) || text.parse::<Ipv6Addr>().is_ok()
}
