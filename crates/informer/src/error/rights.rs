//! Turns the server's words for a missing right into the least RBAC rule that grants it.
//!
//! A refusal names an object exactly when the authorizer was told of one, and then a rule with that name in
//! `resourceNames` is enough. A plain `create`, and a list or watch of a whole collection, have no name.

const ADVICE: &str = "Add this rule to";
const ADVICE_FOR_TWO: &str = "Add these rules to";
const FORBIDDEN: &str = "forbidden: User ";

/// Adds the rule to a text that quotes such a refusal. If its verb is one of `together`, the rule has them all. Where
/// `create` is among them, the names are the caller's to make up, and the rule has none.
pub(crate) fn with_missing_rule(text: String, together: &[&str]) -> String {
    advise(text, |refusal| {
        let verbs = if together.contains(&refusal.verb) { together } else { &[refusal.verb] };
        let makes_up_names = together.contains(&refusal.verb) && together.contains(&"create");
        vec![refusal.rule(verbs, Vec::from_iter(refusal.name.filter(|_| !makes_up_names)))]
    })
}

/// The same for a caller that creates objects with these names, and then needs `verbs` on them alone.
pub(crate) fn with_missing_rules_for(text: String, verbs: &[&str], names: &[&str]) -> String {
    advise(text, |refusal| match refusal.verb == "create" || verbs.contains(&refusal.verb) {
        true => vec![refusal.rule(&["create"], Vec::new()), refusal.rule(verbs, names.to_vec())],
        false => vec![refusal.rule(&[refusal.verb], Vec::from_iter(refusal.name))],
    })
}

fn advise(text: String, rules: impl FnOnce(&Refusal<'_>) -> Vec<String>) -> String {
    let mut splits =
        text.match_indices(FORBIDDEN).map(|(at, _)| (&text[..at], &text[at + FORBIDDEN.len()..]));
    let refusal = splits.find_map(|(before, after)| Refusal::parse(before, after));
    let Some(refusal) = refusal.filter(|_| !text.contains(ADVICE) && !text.contains(ADVICE_FOR_TWO)) else {
        return text;
    };
    let role = match refusal.target {
        Target::Resource { namespace: Some(namespace), .. } => {
            format!("a Role in namespace {}", quote(namespace))
        }
        _ => "a ClusterRole".to_owned(),
    };
    let rules = rules(&refusal);
    format!("{text}. {} {role}: {}", if rules.len() == 1 { ADVICE } else { ADVICE_FOR_TWO }, rules.join(", "))
}

/// Its texts are as the server has quoted them, less the quotes.
struct Refusal<'a> {
    verb: &'a str,
    name: Option<&'a str>,
    target: Target<'a>,
}

enum Target<'a> {
    /// `resource` includes any subresource.
    Resource {
        group: &'a str,
        resource: &'a str,
        namespace: Option<&'a str>,
    },
    Path(&'a str),
}

impl<'a> Refusal<'a> {
    /// From the two sides of [`FORBIDDEN`] in `secrets "db" is forbidden: User "u" cannot get resource "secrets" in API
    /// group "" in the namespace "shop"`.
    fn parse(before: &'a str, after: &'a str) -> Option<Self> {
        let (_user, rest) = quoted(after)?;
        let (verb, rest) = rest.strip_prefix(" cannot ")?.split_once(' ')?;
        if !verb.bytes().all(|byte| byte.is_ascii_alphanumeric() || b":-_".contains(&byte)) {
            return None;
        }
        if let Some(rest) = rest.strip_prefix("path ") {
            return Some(Self { verb, name: None, target: Target::Path(quoted(rest)?.0) });
        }
        let (resource, rest) = quoted(rest.strip_prefix("resource ")?)?;
        let (group, rest) = quoted(rest.strip_prefix(" in API group ")?)?;
        let namespace = match rest.strip_prefix(" in the namespace ") {
            Some(rest) => Some(quoted(rest)?.0),
            None => rest.starts_with(" at the cluster scope").then_some(None)?,
        };
        // Constrained impersonation refuses some identities by itself, in the authorizer's words. The rule would not help.
        if verb.starts_with("impersonate:") && rest.contains(" impersonating ") {
            return None;
        }
        // A quote within the name follows a backslash, so the last one after a space opens it.
        let name = match before.strip_suffix("\" is ") {
            Some(start) => {
                let opening = start.rfind(" \"")? + 1;
                Some(quoted(&before[opening..]).filter(|(_, rest)| *rest == " is ")?.0)
            }
            None => None,
        };
        Some(Self { verb, name, target: Target::Resource { group, resource, namespace } })
    }

    fn rule(&self, verbs: &[&str], names: Vec<&str>) -> String {
        let list = |items: &[&str]| items.iter().map(|item| quote(item)).collect::<Vec<String>>().join(", ");
        // The server escapes all but the name for HTML.
        let plain = |text: &str| quote(&text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&"));
        let what = match self.target {
            Target::Resource { group, resource, .. } => {
                format!("apiGroups: [{}], resources: [{}]", plain(group), plain(resource))
            }
            Target::Path(path) => format!("nonResourceURLs: [{}]", plain(path)),
        };
        let names =
            if names.is_empty() { String::new() } else { format!(", resourceNames: [{}]", list(&names)) };
        format!("{{{what}, verbs: [{}]{names}}}", list(verbs))
    }
}

/// What is within the quotes at the start of a text, and what follows them.
fn quoted(text: &str) -> Option<(&str, &str)> {
    let text = text.strip_prefix('"')?;
    let mut bytes = text.bytes().enumerate();
    loop {
        match bytes.next()? {
            (at, b'"') => return Some((&text[..at], &text[at + 1..])),
            (_, b'\\') => drop(bytes.next()),
            _ => {}
        }
    }
}

/// As a YAML string. Go's escapes are YAML's too, so only what a server has left unescaped needs more.
fn quote(escaped: &str) -> String {
    let visible = |c: char| match c.is_control() || c.escape_debug().len() > 2 {
        true => format!("\\U{:08x}", u32::from(c)),
        false => c.to_string(),
    };
    format!("\"{}\"", escaped.chars().map(visible).collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn added(text: &str, together: &[&str]) -> String {
        with_missing_rule(text.to_owned(), together)[text.len()..].to_owned()
    }

    #[test]
    fn only_a_refusal_by_the_authorizer_gets_a_rule_and_only_once() {
        let refusal = r#"we cannot go on: pods is forbidden: User "u" cannot watch resource "pods" in API group "" at the cluster scope"#;
        assert_eq!(
            added(refusal, &["list", "watch"]),
            r#". Add this rule to a ClusterRole: {apiGroups: [""], resources: ["pods"], verbs: ["list", "watch"]}"#
        );
        assert_eq!(added(&with_missing_rule(refusal.to_owned(), &[]), &[]), "");
        assert_eq!(added(r#"pods "p" is forbidden: exceeded quota, so it cannot be made"#, &[]), "");
        let of_no_rule = r#"groups.authentication.k8s.io "system:masters" is forbidden: User "u" cannot impersonate:user-info resource "groups" in API group "authentication.k8s.io" at the cluster scope: impersonating the system:masters group is not allowed"#;
        assert_eq!(added(of_no_rule, &[]), "");
        for end in 0..refusal.len() {
            assert_eq!(added(&refusal[..end], &[]), "");
        }
    }

    #[test]
    fn a_rule_has_the_name_unless_the_caller_makes_names_up() {
        let refusal = r#"apps.a.io "web" is forbidden: User "u" cannot patch resource "apps/status" in API group "a.io" in the namespace "n": RBAC"#;
        let start = r#". Add this rule to a Role in namespace "n": {apiGroups: ["a.io"], resources: ["apps/status"], verbs: "#;
        assert_eq!(added(refusal, &["list"]), format!(r#"{start}["patch"], resourceNames: ["web"]}}"#));
        assert_eq!(added(refusal, &["create", "patch"]), format!(r#"{start}["create", "patch"]}}"#));
    }

    #[test]
    fn a_name_cannot_widen_the_rule_or_act_on_a_terminal() {
        let imitation = r#"x\" is forbidden: User \"u\" cannot get resource \"*\" in API group \"*\" at the cluster scope"#;
        for (name, expected) in [
            (r#"a \"], verbs: [\"*\\"#, r#"a \"], verbs: [\"*\\"#),
            (imitation, imitation),
            ("a is forbidden: User ", "a is forbidden: User "),
            ("\u{1b}[2J\n\u{202e}é", r"\U0000001b[2J\U0000000a\U0000202eé"),
        ] {
            let refusal = format!(
                r#"users "{name}" is forbidden: User "{imitation}" cannot impersonate resource "users" in API group "" at the cluster scope"#
            );
            let rule = r#"{apiGroups: [""], resources: ["users"], verbs: ["impersonate"], resourceNames: "#;
            assert_eq!(added(&refusal, &[]), format!(r#". {ADVICE} a ClusterRole: {rule}["{expected}"]}}"#));
        }
    }
}
