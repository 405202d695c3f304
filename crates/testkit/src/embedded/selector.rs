//! Which objects a list, a watch or a delete of a collection is about.

use super::{
    builtin,
    failure::{Failure, Outcome},
    object::Object,
    resource::Resource,
};
use crate::Request;

pub(super) struct Selection {
    namespace: Option<String>,
    labels: Vec<(String, Test)>,
    /// Stored path, whether it must be equal, value.
    fields: Vec<(String, bool, String)>,
}

#[derive(Debug, PartialEq)]
enum Test {
    Exists,
    Absent,
    In(Vec<String>),
    NotIn(Vec<String>),
    Above(i64),
    Below(i64),
}

impl Selection {
    pub(super) fn of(request: &Request, resource: &Resource) -> Outcome<Self> {
        let labels = terms(request.option("labelSelector").unwrap_or_default()).into_iter().map(|term| {
            label_term(term.trim())
                .ok_or_else(|| Failure::new(400, format!("unable to parse requirement: {term:?}")))
        });
        let fields = terms(request.option("fieldSelector").unwrap_or_default());
        let fields =
            fields.into_iter().filter(|term| !term.is_empty()).map(|term| field_term(term, resource));
        Ok(Self {
            namespace: request.namespace().map(String::from),
            labels: labels.collect::<Outcome<_>>()?,
            fields: fields.collect::<Outcome<_>>()?,
        })
    }

    pub(super) fn has_selector(&self) -> bool {
        !self.labels.is_empty() || !self.fields.is_empty()
    }

    pub(super) fn matches(&self, object: &Object) -> bool {
        let label_holds = |(key, test): &(String, Test)| {
            let label = object.labels.get(key);
            let number = || label.and_then(|label| label.parse::<i64>().ok());
            match test {
                Test::Exists => label.is_some(),
                Test::Absent => label.is_none(),
                Test::In(values) => label.is_some_and(|label| values.contains(label)),
                Test::NotIn(values) => label.is_none_or(|label| !values.contains(label)),
                Test::Above(bound) => number().is_some_and(|number| number > *bound),
                Test::Below(bound) => number().is_some_and(|number| number < *bound),
            }
        };
        let field_holds = |(path, equal, wanted): &(String, bool, String)| {
            let found = match path.as_str() {
                "metadata.name" => &object.name,
                "metadata.namespace" => &object.namespace,
                _ => object.fields.get(path).map_or(builtin::zero_of(path), String::as_str),
            };
            (found == wanted) == *equal
        };
        self.namespace.as_ref().is_none_or(|namespace| *namespace == object.namespace)
            && self.labels.iter().all(label_holds)
            && self.fields.iter().all(field_holds)
    }
}

/// Splits at commas that are neither escaped nor in parentheses.
fn terms(selector: &str) -> Vec<&str> {
    if selector.trim().is_empty() {
        return Vec::new();
    }
    let (mut in_set, mut escaped) = (false, false);
    let separates = |character| {
        match character {
            _ if escaped => escaped = false,
            '\\' => escaped = true,
            '(' | ')' => in_set = character == '(',
            ',' => return !in_set,
            _ => {}
        }
        false
    };
    selector.split(separates).collect()
}

fn label_term(term: &str) -> Option<(String, Test)> {
    if let Some(key) = term.strip_prefix('!').map(str::trim) {
        return is_label_key(key).then(|| (key.to_owned(), Test::Absent));
    }
    let (key, rest) = term.split_at(term.find([' ', '=', '!', '<', '>']).unwrap_or(term.len()));
    let rest = rest.trim();
    let value = |value: &str| is_label_value(value.trim()).then(|| value.trim().to_owned());
    let set = |set: &str| {
        set.trim().strip_prefix('(')?.strip_suffix(')')?.split(',').map(value).collect::<Option<Vec<_>>>()
    };
    let operator =
        ["==", "!=", "=", ">", "<", "in", "notin"].into_iter().find(|operator| rest.starts_with(operator));
    let operand = &rest[operator.map_or(0, str::len)..];
    let test = match operator {
        None if rest.is_empty() => Test::Exists,
        None => return None,
        Some("!=") => Test::NotIn(vec![value(operand)?]),
        Some(">") => Test::Above(value(operand)?.parse().ok()?),
        Some("<") => Test::Below(value(operand)?.parse().ok()?),
        Some("in") => Test::In(set(operand)?),
        Some("notin") => Test::NotIn(set(operand)?),
        Some(_) => Test::In(vec![value(operand)?]),
    };
    is_label_key(key).then(|| (key.to_owned(), test))
}

fn field_term(term: &str, resource: &Resource) -> Outcome<(String, bool, String)> {
    let split =
        ["!=", "==", "="].into_iter().find_map(|operator| Some((term.split_once(operator)?, operator)));
    let Some(((path, value), operator)) = split else {
        return Err(Failure::new(400, format!("invalid selector: can't understand {term:?}")));
    };
    if !matches!(path, "metadata.name" | "metadata.namespace")
        && !resource.selectable.iter().any(|known| known == path)
    {
        return Err(Failure::new(400, format!("field label not supported: {path}")));
    }
    let value = value.replace("\\,", ",").replace("\\=", "=").replace("\\\\", "\\");
    Ok((resource.stored_path(path), operator != "!=", value))
}

pub(super) fn is_label_value(value: &str) -> bool {
    value.len() <= 63
        && value.chars().all(|character| character.is_ascii_alphanumeric() || "-_.".contains(character))
        && value.trim_matches(['-', '_', '.']) == value
}

pub(super) fn is_label_key(key: &str) -> bool {
    let (prefix, name) = key.split_once('/').unwrap_or(("none", key));
    is_subdomain(prefix) && !name.is_empty() && is_label_value(name)
}

pub(super) fn is_subdomain(name: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    name.len() <= 253
        && name
            .split('.')
            .all(|part| !part.is_empty() && part.bytes().all(allowed) && part.trim_matches('-') == part)
}
