//! Label selectors, such as `app=web,tier in (a, b),!canary`.

use super::{Parentheses, ParseError, split};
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
    In(Vec<String>),
    NotIn(Vec<String>),
    GreaterThan(i64),
    LessThan(i64),
}

/// Which words may stand as a key and as a value.
#[derive(Clone, Copy)]
struct Words {
    is_key: fn(&str) -> bool,
    is_value: fn(&str) -> bool,
}

impl LabelSelector {
    /// Reads a selector as the API server does.
    pub fn parse(selector: &str) -> Result<Self, ParseError> {
        Self::parse_with(selector, Words { is_key: is_label_key, is_value: is_label_value })
    }

    /// Also takes words that no label can be, such as a value of 64 characters or a negative bound.
    pub fn parse_lenient(selector: &str) -> Result<Self, ParseError> {
        fn is_word(text: &str) -> bool {
            text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c))
        }
        let is_key = |key: &str| !key.is_empty() && is_word(key);
        let is_value = |value: &str| is_word(value) || value.parse::<i64>().is_ok();
        Self::parse_with(selector, Words { is_key, is_value })
    }

    fn parse_with(selector: &str, words: Words) -> Result<Self, ParseError> {
        let requirements = split(selector, Parentheses::Group).map(str::trim).map(|term| {
            Requirement::parse(term, words).ok_or_else(|| ParseError { language: "label", term: term.into() })
        });
        Ok(Self { requirements: requirements.collect::<Result<_, _>>()? })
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
    fn parse(term: &str, words: Words) -> Option<Self> {
        let (key, operator) = match term.strip_prefix('!') {
            Some(key) => (key.trim_start(), Operator::DoesNotExist),
            None => {
                let end = term.find(|c: char| c.is_whitespace() || "=!<>".contains(c));
                let (key, rest) = term.split_at(end.unwrap_or(term.len()));
                (key, Operator::parse(rest.trim_start(), words)?)
            }
        };
        (words.is_key)(key).then(|| Self { key: key.to_owned(), operator })
    }
}

impl Operator {
    /// Reads what follows a key.
    fn parse(text: &str, words: Words) -> Option<Self> {
        if text.is_empty() {
            return Some(Self::Exists);
        }
        let value = |text: &str| (words.is_value)(text.trim()).then(|| text.trim().to_owned());
        let set = |text: &str| -> Option<Vec<String>> {
            text.trim().strip_prefix('(')?.strip_suffix(')')?.split(',').map(value).collect()
        };
        let (operator, operand) = ["==", "!=", "=", ">", "<", "in", "notin"]
            .into_iter()
            .find_map(|operator| Some((operator, text.strip_prefix(operator)?)))?;
        Some(match operator {
            "in" => Self::In(set(operand)?),
            "notin" => Self::NotIn(set(operand)?),
            ">" => Self::GreaterThan(value(operand)?.parse().ok()?),
            "<" => Self::LessThan(value(operand)?.parse().ok()?),
            "!=" => Self::NotIn(vec![value(operand)?]),
            _ => Self::In(vec![value(operand)?]),
        })
    }

    fn holds(&self, label: Option<&str>) -> bool {
        let is_among = |values: &[String]| values.iter().any(|value| Some(value.as_str()) == label);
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
                assert_eq!(LabelSelector::parse_lenient(text), Ok(selector));
            }
        }
    }

    #[test]
    fn a_malformed_term_is_named() {
        for text in r"a b|a in b|a in (b|a in (b)c|=b|a=b=c|a,,b|a,|a>b|a>|!|!a=b|a=b\,c".split('|') {
            assert!(LabelSelector::parse(text).is_err(), "{text}");
            assert!(LabelSelector::parse_lenient(text).is_err(), "{text}");
        }
        let error = LabelSelector::parse("a=b, c d").unwrap_err();
        assert_eq!(error.to_string(), r#"unable to parse the label selector at "c d""#);
    }

    #[test]
    fn only_the_lenient_reading_takes_words_that_no_label_can_be() {
        for text in ["n>-1", "n>+1", "x!=a/b", "!-x", "!A.io/x", &format!("x!={}", "a".repeat(64))] {
            assert!(LabelSelector::parse(text).is_err(), "{text}");
            assert!(matches(&LabelSelector::parse_lenient(text).unwrap()), "{text}");
        }
    }
}
