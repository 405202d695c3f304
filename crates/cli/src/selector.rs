//! Label and field selectors, for `replay`, which has no server to apply them.

use anyhow::{Result, anyhow};
use serde_json::Value;

#[derive(Debug, PartialEq)]
enum Test {
    Exists,
    In(Vec<String>),
    Above(i64),
    Below(i64),
}

#[derive(Debug, PartialEq)]
struct Requirement {
    key: String,
    test: Test,
    negated: bool,
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Selector {
    labels: Vec<Requirement>,
    fields: Vec<Requirement>,
}

impl Selector {
    pub(crate) fn parse(labels: &str, fields: &str) -> Result<Self> {
        let bad = |what, term: &str| anyhow!("unable to parse the {what} selector at \"{term}\"");
        let labels = terms(labels).into_iter().map(|term| label(term).ok_or_else(|| bad("label", term)));
        let fields = terms(fields).into_iter().map(|term| equality(term).ok_or_else(|| bad("field", term)));
        Ok(Self { labels: labels.collect::<Result<_>>()?, fields: fields.collect::<Result<_>>()? })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.labels.is_empty() && self.fields.is_empty()
    }

    pub(crate) fn matches(&self, object: &Value) -> bool {
        let field_holds = |rule: &Requirement| match field(object, &rule.key) {
            // JSON leaves out what is false or zero.
            Value::Null => {
                ["", "false", "0"].iter().any(|zero| rule.holds(Some(zero)) != rule.negated) != rule.negated
            }
            Value::String(text) => rule.holds(Some(text)),
            other => rule.holds(Some(&other.to_string())),
        };
        self.labels.iter().all(|rule| rule.holds(object["metadata"]["labels"][&rule.key].as_str()))
            && self.fields.iter().all(field_holds)
    }

    /// The selected fields that `object` lacks.
    pub(crate) fn absent_fields(&self, object: &Value) -> Vec<String> {
        self.fields.iter().map(|rule| rule.key.clone()).filter(|key| field(object, key).is_null()).collect()
    }
}

fn field<'a>(object: &'a Value, path: &str) -> &'a Value {
    path.split('.').fold(object, |value, step| &value[step])
}

impl Requirement {
    fn holds(&self, value: Option<&str>) -> bool {
        let holds = value.is_some_and(|value| match &self.test {
            Test::Exists => true,
            Test::In(values) => values.iter().any(|allowed| allowed == value),
            Test::Above(bound) => value.parse::<i64>().is_ok_and(|number| number > *bound),
            Test::Below(bound) => value.parse::<i64>().is_ok_and(|number| number < *bound),
        });
        holds != self.negated
    }
}

/// Splits at the commas that are neither escaped nor inside parentheses.
pub(crate) fn terms(selector: &str) -> Vec<&str> {
    let (mut inside, mut escaped) = (false, false);
    let is_separator = |c| {
        inside = (inside || c == '(') && c != ')';
        !std::mem::replace(&mut escaped, c == '\\') && c == ',' && !inside
    };
    if selector.trim().is_empty() {
        Vec::new()
    } else {
        selector.split(is_separator).map(str::trim).collect()
    }
}

fn equality(term: &str) -> Option<Requirement> {
    let (key, value) = term.split_once('=')?;
    let (key, value, negated) = match key.strip_suffix('!') {
        Some(key) => (key, value, true),
        None => (key, value.strip_prefix('=').unwrap_or(value), false),
    };
    let value = value.trim().replace("\\,", ",").replace("\\=", "=").replace("\\\\", "\\");
    (!key.trim().is_empty()).then(|| Requirement {
        key: key.trim().into(),
        test: Test::In(vec![value]),
        negated,
    })
}

fn label(term: &str) -> Option<Requirement> {
    let rule = |key: &str, test, negated| Requirement { key: key.trim().into(), test, negated };
    let rule = if let Some((head, values)) = term.strip_suffix(')').and_then(|term| term.split_once('(')) {
        let (key, operator) = head.trim().split_once(' ')?;
        let negated =
            [("in", false), ("notin", true)].into_iter().find(|(name, _)| *name == operator.trim())?.1;
        rule(key, Test::In(values.split(',').map(|value| value.trim().into()).collect()), negated)
    } else if term.contains('=') {
        equality(term)?
    } else if let Some((key, bound)) = term.split_once('>') {
        rule(key, Test::Above(bound.trim().parse().ok()?), false)
    } else if let Some((key, bound)) = term.split_once('<') {
        rule(key, Test::Below(bound.trim().parse().ok()?), false)
    } else {
        rule(term.strip_prefix('!').unwrap_or(term), Test::Exists, term.starts_with('!'))
    };
    let is_word = |text: &String| text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
    let values_are_words = if let Test::In(values) = &rule.test { values.iter().all(is_word) } else { true };
    (!rule.key.is_empty() && is_word(&rule.key) && values_are_words).then_some(rule)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selectors_mean_what_they_mean_to_the_server() {
        let pod =
            serde_json::json!({"metadata": {"labels": {"app": "web", "n": "3"}}, "spec": {"nodeName": "a"}});
        let matches = |labels, fields| Selector::parse(labels, fields).unwrap().matches(&pod);
        for labels in ["", "app", "!x", "app == web, x!=y", "app in (db, web),n>2", "x notin (a)"] {
            assert!(matches(labels, ""), "{labels}");
        }
        for labels in ["x", "!app", "app=db", "app notin (web)", "n<3", "x in (a)", "x="] {
            assert!(!matches(labels, ""), "{labels}");
        }
        assert!(matches("", "spec.nodeName=a,spec.hostNetwork=false,status.phase!=Running,status.podIP="));
        assert!(!matches("", "spec.nodeName!=a") && !matches("", "status.podIP!="));
        for labels in ["a b", "a in b", "a in (b", "=b", "a=b=c", "a,,b", "a>b"] {
            assert!(Selector::parse(labels, "").is_err(), "{labels}");
        }
    }
}
