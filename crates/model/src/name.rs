//! How names and labels may be spelled.

/// At most 63 letters, digits, `-`, `_` and `.`, with a letter or digit at each end. It may be empty.
pub fn is_label_value(value: &str) -> bool {
    value.len() <= 63
        && value.chars().all(|character| character.is_ascii_alphanumeric() || "-_.".contains(character))
        && value.trim_matches(['-', '_', '.']) == value
}

/// A name spelled like a value, but not empty, after an optional subdomain and `/`.
pub fn is_label_key(key: &str) -> bool {
    let (prefix, name) = key.split_once('/').unwrap_or(("none", key));
    is_subdomain(prefix) && !name.is_empty() && is_label_value(name)
}

/// A DNS subdomain in lower case, as the names of most objects are.
pub fn is_subdomain(name: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    name.len() <= 253
        && name
            .split('.')
            .all(|part| !part.is_empty() && part.bytes().all(allowed) && part.trim_matches('-') == part)
}
