//! Field selectors, such as `spec.nodeName=a,status.phase!=Running`.

use super::{Parentheses, ParseError, split};

/// What a value must put a backslash before.
const SPECIAL: [char; 3] = ['\\', ',', '='];

/// A parsed field selector. The default one matches everything.
///
/// Which paths exist, and what stands for an absent field, depends on the resource. So the caller finds each value.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FieldSelector {
    terms: Vec<FieldTerm>,
}

/// One `path=value` or `path!=value` of a [`FieldSelector`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FieldTerm {
    path: String,
    value: String,
    negated: bool,
}

impl FieldSelector {
    /// Reads a selector as the API server does. White space is part of the path or the value that it touches.
    pub fn parse(selector: &str) -> Result<Self, ParseError> {
        let is_escaped = |written: &str| Self::escape(&unescape(written)) == written;
        Self::from_terms(split(selector, Parentheses::Literal), is_escaped)
    }

    /// Also takes a value with a bare `=` or `\`, or with commas in parentheses.
    pub fn parse_lenient(selector: &str) -> Result<Self, ParseError> {
        Self::from_terms(split(selector, Parentheses::Group), |_| true)
    }

    fn from_terms<'a>(
        terms: impl Iterator<Item = &'a str>,
        is_value: fn(&str) -> bool,
    ) -> Result<Self, ParseError> {
        let terms = terms.filter(|term| !term.is_empty()).map(|term| {
            FieldTerm::parse(term, is_value)
                .ok_or_else(|| ParseError { language: "field", term: term.into() })
        });
        Ok(Self { terms: terms.collect::<Result<_, _>>()? })
    }

    /// Drops the white space around each path and value.
    #[must_use]
    pub fn trimmed(mut self) -> Self {
        for text in self.terms.iter_mut().flat_map(|term| [&mut term.path, &mut term.value]) {
            *text = text.trim().to_owned();
        }
        self
    }

    /// Writes a value so that it can follow a term's operator.
    pub fn escape(value: &str) -> String {
        value.chars().flat_map(|c| SPECIAL.contains(&c).then_some('\\').into_iter().chain([c])).collect()
    }

    /// Whether it has no terms, and so matches everything.
    pub fn is_empty(&self) -> bool {
        self.terms.is_empty()
    }

    /// An object is selected if all of these match.
    pub fn terms(&self) -> std::slice::Iter<'_, FieldTerm> {
        self.terms.iter()
    }
}

impl FieldTerm {
    fn parse(term: &str, is_value: fn(&str) -> bool) -> Option<Self> {
        let (path, value) = term.split_once('=')?;
        let (path, value, negated) = match path.strip_suffix('!') {
            Some(path) => (path, value, true),
            None => (path, value.strip_prefix('=').unwrap_or(value), false),
        };
        (!path.trim().is_empty() && is_value(value)).then(|| Self {
            path: path.to_owned(),
            value: unescape(value),
            negated,
        })
    }

    /// The field, such as `spec.nodeName`.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// Whether its operator is `!=`.
    pub fn is_negated(&self) -> bool {
        self.negated
    }

    /// Whether it holds for an object whose field has this value.
    pub fn matches(&self, value: &str) -> bool {
        (value == self.value) != self.negated
    }
}

/// A backslash that escapes nothing stays.
fn unescape(written: &str) -> String {
    let (mut value, mut characters) = (String::new(), written.chars().peekable());
    while let Some(character) = characters.next() {
        let escaped = characters.next_if(|next| character == '\\' && SPECIAL.contains(next));
        value.push(escaped.unwrap_or(character));
    }
    value
}

#[cfg(test)]
mod tests {
    use super::*;

    fn terms(selector: &FieldSelector) -> Vec<(&str, &str)> {
        selector.terms().map(|term| (term.path(), term.value.as_str())).collect()
    }

    #[test]
    fn each_operator_compares_the_whole_value() {
        let selector = FieldSelector::parse("a=web,b==web,,c!=web,d=,e!=,").unwrap();
        let matches = |value| selector.terms().map(|term| term.matches(value)).collect::<Vec<_>>();
        assert_eq!(selector.terms().map(FieldTerm::path).collect::<String>(), "abcde");
        assert_eq!(matches("web"), [true, true, false, false, true]);
        assert_eq!(matches(""), [false, false, true, true, false]);
        assert!(FieldSelector::parse("").unwrap().is_empty());
    }

    #[test]
    fn an_escaped_value_reads_back_and_leaves_the_next_term_alone() {
        for value in ["", "a,b", "=a", "a!=b", r"a\", r"\,", r"\\=", "(", " é "] {
            let selector = FieldSelector::parse(&format!("a={},b=c", FieldSelector::escape(value))).unwrap();
            assert_eq!(terms(&selector), [("a", value), ("b", "c")]);
        }
    }

    #[test]
    fn a_malformed_term_is_named() {
        for term in ["a", "=b", "a in (b)", " "] {
            let text = format!("x=y,{term}");
            assert_eq!(FieldSelector::parse(&text).unwrap_err().term(), term);
            assert_eq!(FieldSelector::parse_lenient(&text).unwrap_err().term(), term);
        }
    }

    #[test]
    fn only_the_lenient_reading_takes_a_value_that_is_not_escaped() {
        for value in ["b=c", r"b\c", r"b\", "(b,c)"] {
            let text = format!("a={value}");
            assert!(FieldSelector::parse(&text).is_err(), "{text}");
            assert_eq!(terms(&FieldSelector::parse_lenient(&text).unwrap()), [("a", value)]);
        }
    }

    #[test]
    fn white_space_counts_unless_it_is_trimmed() {
        let selector = FieldSelector::parse("a = b, c!=d").unwrap();
        assert_eq!(terms(&selector), [("a ", " b"), (" c", "d")]);
        assert_eq!(terms(&selector.trimmed()), [("a", "b"), ("c", "d")]);
    }
}
