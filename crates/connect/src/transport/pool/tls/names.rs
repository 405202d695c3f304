//! Which names in a certificate are well formed. None passes here that Go cannot read.

use std::net::{IpAddr, Ipv6Addr};

use x509_parser::asn1_rs::{Any, Class, Tag};
use x509_parser::prelude::GeneralName::{self, DNSName, IPAddress, Invalid, RFC822Name, URI};

/// A value in the name of a subject or an issuer.
pub(super) fn is_text(value: &Any<'_>) -> bool {
    let bytes = value.data;
    match value.tag() {
        _ if value.class() != Class::Universal || value.header.is_constructed() => false,
        Tag::Utf8String => str::from_utf8(bytes).is_ok(),
        Tag::PrintableString => has_only(bytes, " '()+,-./:=?*&"),
        Tag::Ia5String => bytes.is_ascii(),
        Tag::NumericString => bytes.iter().all(|byte| byte.is_ascii_digit() || *byte == b' '),
        Tag::T61String => true,
        Tag::BmpString => bytes.chunks(2).all(|pair| {
            let unit = pair.try_into().map(u16::from_be_bytes);
            unit.is_ok_and(|unit| !matches!(unit, 0xd800..=0xdfff | 0xfdd0..=0xfdef | 0xfffe..))
        }),
        _ => false,
    }
}

/// An entry of `subjectAltName`.
pub(super) fn is_name(name: &GeneralName<'_>) -> bool {
    match name {
        DNSName(text) | RFC822Name(text) => text.is_ascii(),
        URI(text) => is_uri(text),
        IPAddress(address) => matches!(address.len(), 4 | 16),
        Invalid(..) => false,
        _ => true,
    }
}

/// Below an issuer with name constraints of any sort, Go asks more of such an entry.
pub(super) fn is_comparable(name: &GeneralName<'_>) -> bool {
    match name {
        DNSName(text) => is_domain(text),
        RFC822Name(text) => is_mailbox(text),
        _ => true,
    }
}

/// An entry of `nameConstraints`.
pub(super) fn is_constraint(name: &GeneralName<'_>) -> bool {
    let is_suffix = |text: &str| text != "." && is_domain(text.strip_prefix('.').unwrap_or(text));
    match name {
        RFC822Name(text) if text.contains('@') => is_mailbox(text),
        DNSName(text) | RFC822Name(text) => is_suffix(text),
        URI(text) => is_suffix(text) && text.parse::<IpAddr>().is_err(),
        IPAddress(range) => matches!(range.len(), 8 | 32) && is_mask(&range[range.len() / 2..]),
        Invalid(..) => false,
        _ => true,
    }
}

/// Ones, and then zeros.
fn is_mask(bytes: &[u8]) -> bool {
    let bits = bytes.iter().flat_map(|byte| (0..8).rev().map(move |place| (byte >> place) & 1));
    bits.skip_while(|bit| *bit == 1).all(|bit| bit == 0)
}

fn is_domain(text: &str) -> bool {
    let is_label = |label: &str| !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_graphic());
    text.is_empty() || text.split('.').all(is_label)
}

fn is_mailbox(text: &str) -> bool {
    let is_word = |word: &str| !word.is_empty() && has_only(word, "!#$%&'*+-/=?^_`{|}~");
    text.split_once('@').is_some_and(|(user, domain)| user.split('.').all(is_word) && is_domain(domain))
}

fn is_uri(text: &str) -> bool {
    let is_escape =
        |rest: &str| rest.get(..2).is_some_and(|it| it.bytes().all(|byte| byte.is_ascii_hexdigit()));
    if !text.bytes().all(|byte| matches!(byte, b' '..=b'~')) || !text.split('%').skip(1).all(is_escape) {
        return false;
    }
    let is_scheme = |it: &str| it.starts_with(|c: char| c.is_ascii_alphabetic()) && has_only(it, "+-.");
    let text = before(text, &['?', '#']);
    let rest = match text.split_once(':').filter(|(scheme, _)| !scheme.contains('/')) {
        Some((scheme, rest)) if is_scheme(scheme) => rest,
        Some(_) => return false,
        None => text,
    };
    rest.strip_prefix("//").is_none_or(|rest| is_authority(before(rest, &['/'])))
}

/// `user@host:port`, of which each part may be missing.
fn is_authority(text: &str) -> bool {
    let (user, address) = text.rsplit_once('@').unwrap_or(("", text));
    let (host, port) = address.rsplit_once(':').filter(|_| !address.ends_with(']')).unwrap_or((address, ""));
    let is_host = match host.strip_prefix('[').and_then(|it| it.strip_suffix(']')) {
        Some(inside) => inside.parse::<Ipv6Addr>().is_ok(),
        None => has_only(host, "-._~*") && is_domain(host),
    };
    is_host && has_only(user, "-._~:%") && port.bytes().all(|byte| byte.is_ascii_digit())
}

fn before<'a>(text: &'a str, ends: &[char]) -> &'a str {
    text.split_once(ends).map_or(text, |(start, _)| start)
}

/// Letters, digits and these marks.
fn has_only(text: impl AsRef<[u8]>, marks: &str) -> bool {
    text.as_ref().iter().all(|byte| byte.is_ascii_alphanumeric() || marks.as_bytes().contains(byte))
}
