//! Turns the server's words for a missing right into the RBAC rule that grants it.

const ADVICE: &str = "Add this rule to";

/// Adds the rule to a text that quotes such a refusal. If its verb is one of `together`, the rule has them all.
pub(crate) fn with_missing_rule(text: String, together: &[&str]) -> String {
    match text.split(" cannot ").skip(1).find_map(|refusal| rule_for(refusal, together)) {
        Some(rule) if !text.contains(ADVICE) => format!("{text}. {rule}"),
        _ => text,
    }
}

fn rule_for(refusal: &str, together: &[&str]) -> Option<String> {
    let (verb, rest) = refusal.split_once(" resource \"").filter(|(verb, _)| !verb.contains(' '))?;
    let (resource, rest) = rest.split_once("\" in API group \"")?;
    let (group, rest) = rest.split_once('"')?;
    let role = match rest.strip_prefix(" in the namespace \"") {
        Some(rest) => format!("a Role in namespace {:?}", rest.split_once('"')?.0),
        None => rest.starts_with(" at the cluster scope").then(|| "a ClusterRole".to_owned())?,
    };
    let verbs = if together.contains(&verb) { together } else { &[verb] };
    Some(format!("{ADVICE} {role}: {{apiGroups: [{group:?}], resources: [{resource:?}], verbs: {verbs:?}}}"))
}

#[test]
fn only_a_refusal_by_the_authorizer_gets_a_rule() {
    let added = |text: &str| with_missing_rule(text.to_owned(), &["list", "watch"])[text.len()..].to_owned();
    assert_eq!(
        added(
            r#"we cannot go on: User "u" cannot watch resource "pods" in API group "" at the cluster scope"#
        ),
        r#". Add this rule to a ClusterRole: {apiGroups: [""], resources: ["pods"], verbs: ["list", "watch"]}"#
    );
    assert_eq!(
        added(
            r#"User "u" cannot patch resource "apps/status" in API group "a.io" in the namespace "n": RBAC"#
        ),
        r#". Add this rule to a Role in namespace "n": {apiGroups: ["a.io"], resources: ["apps/status"], verbs: ["patch"]}"#
    );
    assert_eq!(added(r#"pods "p" is forbidden: exceeded quota, so it cannot be made"#), "");
}
