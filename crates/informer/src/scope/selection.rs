//! Tells whether an informer's watch will show an object, so that nobody waits for one that it hides.

use std::collections::BTreeMap;

use kube::api::ObjectMeta;

use crate::shared::Origin;

/// Whether the object is certainly outside the selectors or the shard.
///
/// What cannot be judged from metadata counts as shown: that costs a wait, and the opposite a duplicate.
pub(super) fn hides(origin: &Origin, object: &ObjectMeta) -> bool {
    let no_labels = BTreeMap::new();
    let labels = object.labels.as_ref().unwrap_or(&no_labels);
    !origin.shard_holds(object.namespace.as_deref(), object.uid.as_deref())
        || terms(&origin.options.labels).any(|term| label_matches(term, labels) == Some(false))
        || terms(&origin.options.fields).any(|term| field_matches(term, object) == Some(false))
}

/// Splits at the commas that are not in a set of values. Escapes are rare enough to leave unjudged.
fn terms(selector: &str) -> impl Iterator<Item = &str> {
    let mut in_set = false;
    let separates = move |character| {
        in_set = character == '(' || (in_set && character != ')');
        character == ',' && !in_set
    };
    let selector = if selector.contains('\\') { "" } else { selector };
    selector.split(separates).map(str::trim).filter(|term| !term.is_empty())
}

/// The name, whether it must be equal, and the value.
fn equation(term: &str) -> Option<(&str, bool, &str)> {
    let (name, value) = term.split_once('=')?;
    let (name, equal) = name.strip_suffix('!').map_or((name, true), |name| (name, false));
    Some((name.trim(), equal, value.trim_start_matches('=').trim()))
}

fn label_matches(term: &str, labels: &BTreeMap<String, String>) -> Option<bool> {
    let label = |name: &str| labels.get(name.trim()).map(String::as_str);
    if let Some((head, values)) = term.split_once('(') {
        let (name, operator) = head.trim().split_once(char::is_whitespace)?;
        let member = values.strip_suffix(')')?.split(',').any(|value| Some(value.trim()) == label(name));
        return match operator.trim() {
            "in" => Some(member),
            "notin" => Some(!member),
            _ => None,
        };
    }
    if let Some((name, equal, value)) = equation(term) {
        return Some((label(name) == Some(value)) == equal);
    }
    if let Some((name, bound)) = term.split_once(['<', '>']) {
        let bound: i64 = bound.trim().parse().ok()?;
        let value = label(name).and_then(|value| value.parse::<i64>().ok());
        return Some(
            value.is_some_and(|value| if term.contains('<') { value < bound } else { value > bound }),
        );
    }
    Some(term.strip_prefix('!').map_or_else(|| label(term).is_some(), |name| label(name).is_none()))
}

fn field_matches(term: &str, object: &ObjectMeta) -> Option<bool> {
    let (name, equal, value) = equation(term)?;
    let field = match name {
        "metadata.name" => &object.name,
        "metadata.namespace" => &object.namespace,
        _ => return None,
    };
    Some((field.as_deref().unwrap_or_default() == value) == equal)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_label_selector_is_judged() {
        let labels = [("team", "ads"), ("n", "5"), ("empty", "")].map(|(k, v)| (k.into(), v.into())).into();
        let matches = |selector| terms(selector).all(|term| label_matches(term, &labels).unwrap());
        let shown =
            "|team|!x|team=ads|team == ads|team!=web|x!=y|empty=|team in (web, ads),n|x notin (a,b)|n>4|n<6";
        let hidden = "x|!team|team=web|team!=ads|x=|n,team in (a,b)|team notin (ads)|x in (a)|n>5|team<1";
        shown.split('|').for_each(|selector| assert!(matches(selector), "{selector}"));
        hidden.split('|').for_each(|selector| assert!(!matches(selector), "{selector}"));
    }

    #[test]
    fn only_fields_of_the_metadata_are_judged() {
        let object = ObjectMeta { name: Some("web".into()), ..ObjectMeta::default() };
        let judged = ["metadata.name=web", "metadata.name!=web", "spec.nodeName=n"];
        assert_eq!(judged.map(|term| field_matches(term, &object)), [Some(true), Some(false), None]);
        assert_eq!(terms(r"metadata.name=a\,b").count(), 0);
    }
}
