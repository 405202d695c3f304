//! Label selectors, such as `app=web,tier in (a, b),!canary`.

use std::collections::BTreeSet;

use super::ParseError;
use crate::name::{is_label_key, is_label_value};

/// A parsed label selector. The default one matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LabelSelector {
    requirements: Vec<Requirement>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Requirement {
    key: String,
    operator: Operator,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Operator {
    Exists,
    DoesNotExist,
    In(BTreeSet<String>),
    NotIn(BTreeSet<String>),
    GreaterThan(i64),
    LessThan(i64),
}

/// What the server takes for white space.
const BLANKS: [char; 4] = [' ', '\t', '\r', '\n'];

impl LabelSelector {
    /// Reads a selector as the API server does.
    pub fn parse(selector: &str) -> Result<Self, ParseError> {
        if selector.trim_matches(BLANKS).is_empty() {
            return Ok(Self::default());
        }
        let mut is_in_set = false;
        let ends_a_term = |character| {
            is_in_set = (is_in_set || character == '(') && character != ')';
            character == ',' && !is_in_set
        };
        let requirements = selector.split(ends_a_term).map(|term| term.trim_matches(BLANKS)).map(|term| {
            Requirement::parse(term).ok_or_else(|| ParseError { language: "label", term: term.into() })
        });
        Ok(Self { requirements: requirements.collect::<Result<_, _>>()? })
    }

    /// For each term, the text of the term that holds exactly where it does not. `>` and `<` have none, since both
    /// fail where the label is absent or no number.
    pub fn negations(&self) -> Vec<Option<String>> {
        self.requirements.iter().map(Requirement::negation).collect()
    }

    /// Each term as a selector of its own.
    pub fn terms(&self) -> impl Iterator<Item = Self> {
        self.requirements.iter().map(|requirement| Self { requirements: vec![requirement.clone()] })
    }

    /// Whether all its terms are of the form `!key`.
    pub fn asks_only_for_absence(&self) -> bool {
        self.requirements.iter().all(|requirement| requirement.operator == Operator::DoesNotExist)
    }

    /// Whether it has no terms, and so matches everything.
    pub fn is_empty(&self) -> bool {
        self.requirements.is_empty()
    }

    /// Whether it selects the object whose labels `label` looks up.
    pub fn matches<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.requirements.iter().all(|Requirement { key, operator }| operator.holds(label(key)))
    }
}

impl Requirement {
    fn parse(term: &str) -> Option<Self> {
        let (key, operator) = match term.strip_prefix('!') {
            Some(key) => (key.trim_start_matches(BLANKS), Operator::DoesNotExist),
            None => {
                let end = term.find(|c: char| BLANKS.contains(&c) || "=!<>".contains(c));
                let (key, rest) = term.split_at(end.unwrap_or(term.len()));
                (key, Operator::parse(rest.trim_start_matches(BLANKS))?)
            }
        };
        is_label_key(key).then(|| Self { key: key.to_owned(), operator })
    }

    fn negation(&self) -> Option<String> {
        let Self { key, operator } = self;
        let list = |values: &BTreeSet<String>| Vec::from_iter(values.iter().map(String::as_str)).join(",");
        match operator {
            Operator::Exists => Some(format!("!{key}")),
            Operator::DoesNotExist => Some(key.clone()),
            Operator::In(values) => Some(format!("{key} notin ({})", list(values))),
            Operator::NotIn(values) => Some(format!("{key} in ({})", list(values))),
            Operator::GreaterThan(_) | Operator::LessThan(_) => None,
        }
    }
}

fn value(text: &str) -> Option<String> {
    let text = text.trim_matches(BLANKS);
    is_label_value(text).then(|| text.to_owned())
}

/// Reads `(a, b)`. A value may be empty.
fn set(text: &str) -> Option<BTreeSet<String>> {
    let list = text.trim_matches(BLANKS).strip_prefix('(')?.strip_suffix(')')?;
    // kube-apiserver 1.34 reads commas in pairs, and refuses a set that ends with a whole pair, such as `(a,,)`.
    let final_commas = list.chars().rev().filter(|c| !BLANKS.contains(c)).take_while(|c| *c == ',').count();
    if final_commas > 0 && final_commas.is_multiple_of(2) {
        return None;
    }
    list.split(',').map(value).collect()
}

impl Operator {
    /// Reads what follows a key.
    fn parse(text: &str) -> Option<Self> {
        if text.is_empty() {
            return Some(Self::Exists);
        }
        let (operator, operand) = ["==", "!=", "=", ">", "<", "in", "notin"]
            .into_iter()
            .find_map(|operator| Some((operator, text.strip_prefix(operator)?)))?;
        Some(match operator {
            "in" => Self::In(set(operand)?),
            "notin" => Self::NotIn(set(operand)?),
            ">" => Self::GreaterThan(value(operand)?.parse().ok()?),
            "<" => Self::LessThan(value(operand)?.parse().ok()?),
            "!=" => Self::NotIn([value(operand)?].into()),
            _ => Self::In([value(operand)?].into()),
        })
    }

    fn holds(&self, label: Option<&str>) -> bool {
        let is_among = |values: &BTreeSet<String>| label.is_some_and(|label| values.contains(label));
        let number = || label.and_then(|label| label.parse::<i64>().ok());
        match self {
            Self::Exists => label.is_some(),
            Self::DoesNotExist => label.is_none(),
            Self::In(values) => is_among(values),
            Self::NotIn(values) => !is_among(values),
            Self::GreaterThan(bound) => number().is_some_and(|number| number > *bound),
            Self::LessThan(bound) => number().is_some_and(|number| number < *bound),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(selector: &LabelSelector) -> bool {
        let labels = [("team", "ads"), ("n", "5"), ("empty", ""), ("a.io/in", "notin")];
        selector.matches(|wanted| labels.iter().find(|(key, _)| *key == wanted).map(|(_, value)| *value))
    }

    #[test]
    fn every_form_means_what_it_means_to_the_server() {
        let selected = "| |team|!x|! x|team=ads|team == ads, x!=y|team!=web|empty=|team in (web, ads),n|n>4|n<6\
            |x notin (a,b)|team in(ads)|team\tin\t(ads)|empty in ()|empty in (a,,b)|a.io/in in (in,notin)";
        let left_out = "x|!team|team=web|team!=ads|x=|n,team in (a,b)|team notin (ads)|x in (a)|x in ()|n>5|n<5\
            |team<1|x<1";
        for (selectors, expected) in [(selected, true), (left_out, false)] {
            for text in selectors.split('|') {
                let selector = LabelSelector::parse(text).unwrap();
                assert_eq!(matches(&selector), expected, "{text}");
                assert_eq!(selector.is_empty(), text.trim().is_empty(), "{text}");
                for (term, negation) in selector.terms().zip(selector.negations()) {
                    assert_eq!(negation.is_none(), text.contains(['<', '>']), "{text}");
                    let negation = negation.map(|text| LabelSelector::parse(&text).unwrap());
                    assert!(negation.is_none_or(|negation| matches(&negation) != matches(&term)), "{text}");
                }
            }
        }
    }

    #[test]
    fn a_malformed_term_is_named() {
        for text in r"a b|a in b|a in (b|a in (b)c|=b|a=b=c|a,,b|a,|a>b|a>|!|!a=b|a=b\,c".split('|') {
            assert!(LabelSelector::parse(text).is_err(), "{text}");
        }
        let error = LabelSelector::parse("a=b, c d").unwrap_err();
        assert_eq!(error.to_string(), r#"unable to parse the label selector at "c d""#);
    }

    #[test]
    fn what_the_server_refuses_is_refused() {
        let long = format!("x!={}", "a".repeat(64));
        for text in ["n>-1", "n>+1", "x!=a/b", "!-x", "!A.io/x", &long, "a=\u{a0}b", "\u{c}", "a in (b, ,)"] {
            assert!(LabelSelector::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn each_term_has_its_negation() {
        let selector = LabelSelector::parse("a,!b,c=1,d!=,e in (2,1,,,),f>3").unwrap();
        let expected =
            ["!a", "b", "c notin (1)", "d in ()", "e notin (,1,2)"].map(|text| Some(text.to_owned()));
        assert_eq!(selector.negations(), [&expected[..], &[None]].concat());
    }
}
