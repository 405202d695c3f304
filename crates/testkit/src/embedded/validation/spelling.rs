//! How names, ports, labels and selectors must be spelled.

use kube_informer_model::name::{is_label_key, is_label_value, is_subdomain};
use serde_json::Value;

use crate::embedded::field::Field;
use crate::json::items;

const MAX_ANNOTATIONS: usize = 256 << 10;

/// A test of a text, and what to say if it fails.
#[derive(Clone, Copy)]
pub(crate) struct Spelling(fn(&str) -> bool, &'static str);

pub(crate) const SUBDOMAIN: Spelling =
    Spelling(is_subdomain, "must be a lowercase RFC 1123 subdomain of at most 253 characters");
pub(crate) const DNS_LABEL: Spelling =
    Spelling(is_dns_label, "must be a lowercase RFC 1123 label, and must be no more than 63 characters");
pub(crate) const DNS_1035_LABEL: Spelling = Spelling(
    |name| is_dns_label(name) && name.starts_with(char::is_alphabetic),
    "must be a DNS-1035 label, which begins with a letter, and must be no more than 63 characters",
);
pub(crate) const PATH_SEGMENT: Spelling = Spelling(
    |name| !matches!(name, "." | "..") && !name.contains(['/', '%']),
    "may not be '.' or '..', or contain '/' or '%'",
);
pub(crate) const QUALIFIED_NAME: Spelling = Spelling(
    is_label_key,
    "must be at most 63 letters, digits, '-', '_' or '.', after an optional DNS subdomain and '/'",
);
pub(crate) const LABEL_VALUE: Spelling = Spelling(
    is_label_value,
    "must be no more than 63 characters: letters, digits, '-', '_' or '.', with a letter or digit at each end",
);
pub(crate) const PORT_NAME: Spelling = Spelling(
    |name| {
        is_dns_label(name) && name.len() <= 15 && name.contains(char::is_alphabetic) && !name.contains("--")
    },
    "must be no more than 15 characters: lowercase letters, digits and single hyphens, with at least one letter",
);
pub(crate) const DATA_KEY: Spelling = Spelling(
    |key| {
        let is_allowed = |character: char| character.is_ascii_alphanumeric() || "-_.".contains(character);
        (1..=253).contains(&key.len()) && key.chars().all(is_allowed) && key != "." && !key.starts_with("..")
    },
    "a valid config key must consist of alphanumeric characters, '-', '_' or '.'",
);

fn is_dns_label(name: &str) -> bool {
    name.len() <= 63 && !name.contains('.') && is_subdomain(name)
}

impl Spelling {
    /// Checks a field, if it is set.
    pub(crate) fn check(self, field: &Field<'_>) {
        if field.is_set() {
            self.check_text(field, field.text());
        }
    }

    pub(crate) fn require(self, field: Field<'_>) {
        field.required().inspect(|field| self.check(field));
    }

    /// Checks a text that belongs to a field, such as its key.
    pub(crate) fn check_text(self, field: &Field<'_>, text: &str) {
        if !self.0(text) {
            field.holding(&text.into()).invalid(self.1);
        }
    }
}

pub(super) fn port_number(port: &Field<'_>) {
    port.between(1, 65_535);
}

pub(super) fn port_number_or_name(port: &Field<'_>) {
    match port.value.as_str() {
        Some(name) => PORT_NAME.check_text(port, name),
        None => port_number(port),
    }
}

pub(super) fn protocol(protocol: &Field<'_>) {
    protocol.one_of(&["SCTP", "TCP", "UDP"]);
}

pub(super) fn relative_path(path: &Field<'_>) {
    if path.text().starts_with('/') || path.text().split('/').any(|step| step == "..") {
        path.invalid("must be a relative path without '..'");
    }
}

/// A count or a percentage. Gives its number.
pub(super) fn count_or_percent(field: &Field<'_>) -> Option<i64> {
    field.at_least(0);
    let Some(text) = field.value.as_str() else { return field.value.as_i64() };
    let digits =
        text.strip_suffix('%').filter(|it| !it.is_empty() && it.bytes().all(|byte| byte.is_ascii_digit()));
    if digits.is_none() {
        field.invalid("a valid percent string must be a numeric string followed by an ending '%'");
    }
    digits?.parse().ok()
}

/// As [`count_or_percent`], of at most 100%.
pub(super) fn share(field: &Field<'_>) -> Option<i64> {
    let number = count_or_percent(field);
    if field.value.is_string() && number > Some(100) {
        field.invalid("must not be greater than 100%");
    }
    number
}

pub(super) fn labels(labels: &Field<'_>) {
    for (key, value) in labels.value.as_object().into_iter().flatten() {
        QUALIFIED_NAME.check_text(labels, key);
        LABEL_VALUE.check(&labels.holding(value));
    }
}

pub(super) fn annotations(annotations: &Field<'_>) {
    let mut size = 0;
    for (key, value) in annotations.value.as_object().into_iter().flatten() {
        QUALIFIED_NAME.check_text(annotations, &key.to_lowercase());
        size += key.len() + value.as_str().map_or(0, str::len);
    }
    if size > MAX_ANNOTATIONS {
        annotations.too_long(MAX_ANNOTATIONS);
    }
}

pub(super) fn selector(selector: &Field<'_>) {
    labels(&selector.at("matchLabels"));
    for term in selector.at("matchExpressions").items() {
        let (operator, values) = (term.at("operator"), term.at("values"));
        match (operator.text(), values.is_set()) {
            ("In" | "NotIn", false) => values.missing("must be specified when `operator` is 'In' or 'NotIn'"),
            ("Exists" | "DoesNotExist", true) => values.forbidden("may not be specified for this `operator`"),
            ("In" | "NotIn" | "Exists" | "DoesNotExist", _) => {}
            _ => operator.invalid("not a valid selector operator"),
        }
        QUALIFIED_NAME.check_text(&term.at("key"), term.at("key").text());
    }
}

pub(super) fn selects(selector: &Value, labels: &Value) -> bool {
    let holds = |term: &Value| {
        let label = labels.get(term["key"].as_str().unwrap_or_default());
        let is_listed = label.is_some_and(|label| items(&term["values"]).contains(label));
        match term["operator"].as_str() {
            Some("In") => is_listed,
            Some("NotIn") => !is_listed,
            Some("Exists") => label.is_some(),
            _ => label.is_none(),
        }
    };
    selector["matchLabels"].as_object().into_iter().flatten().all(|(key, value)| labels[key] == *value)
        && items(&selector["matchExpressions"]).iter().all(holds)
}
