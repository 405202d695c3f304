//! Field selectors, such as `spec.nodeName=a,status.phase!=Running`.

use super::ParseError;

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
    /// Reads a selector as the API server does. White space is part of the value that it touches.
    pub fn parse(selector: &str) -> Result<Self, ParseError> {
        let mut is_escaped = false;
        let ends_a_term = |character| {
            let was_escaped = is_escaped;
            is_escaped = !was_escaped && character == '\\';
            !was_escaped && character == ','
        };
        // The server passes over a term that has neither a path nor a value.
        let terms = selector.split(ends_a_term).filter(|term| !matches!(*term, "" | "=" | "==" | "!="));
        let parse =
            |term| FieldTerm::parse(term).ok_or_else(|| ParseError { language: "field", term: term.into() });
        Ok(Self { terms: terms.map(parse).collect::<Result<_, _>>()? })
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
    fn parse(term: &str) -> Option<Self> {
        let (path, value) = term.split_once('=')?;
        let (path, value, negated) = match path.strip_suffix('!') {
            Some(path) => (path, value, true),
            None => (path, value.strip_prefix('=').unwrap_or(value), false),
        };
        // No resource has a field with white space in its name, so the server refuses `a = b`.
        let is_path = !path.is_empty() && !path.contains(char::is_whitespace);
        is_path.then_some(Self { path: path.to_owned(), value: unescape(value)?, negated })
    }

    /// The field, such as `spec.nodeName`.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// Whether its operator is `!=`.
    pub fn is_negated(&self) -> bool {
        self.negated
    }

    /// The text of the term that holds exactly where this one does not.
    pub fn negation(&self) -> String {
        Self { negated: !self.negated, ..self.clone() }.to_string()
    }

    /// Whether it holds for an object whose field has this value.
    pub fn matches(&self, value: &str) -> bool {
        (value == self.value) != self.negated
    }
}

impl std::fmt::Display for FieldTerm {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{}{}{}",
            self.path,
            if self.negated { "!=" } else { "=" },
            FieldSelector::escape(&self.value)
        )
    }
}

/// `None` unless every special character, and no other, follows a backslash.
fn unescape(written: &str) -> Option<String> {
    let (mut value, mut characters) = (String::new(), written.chars());
    while let Some(character) = characters.next() {
        value.push(match character {
            '\\' => characters.next().filter(|escaped| SPECIAL.contains(escaped))?,
            _ if SPECIAL.contains(&character) => return None,
            _ => character,
        });
    }
    Some(value)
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
        for term in ["a", "=b", "a in (b)", " ", "a=b=c", r"a=b\c", r"a=b\", "a = b", " a=b"] {
            assert_eq!(FieldSelector::parse(&format!("x=y,{term}")).unwrap_err().term(), term);
        }
        assert_eq!(FieldSelector::parse("a=(b,c)").unwrap_err().term(), "c)");
        assert!(FieldSelector::parse(" ").is_err());
    }

    #[test]
    fn a_negation_holds_exactly_where_its_term_does_not() {
        let selector = FieldSelector::parse(r"a=web,b!=web,c==,d!=\=x\,\\").unwrap();
        let negations = Vec::from_iter(selector.terms().map(FieldTerm::negation));
        assert_eq!(negations, ["a!=web", "b=web", "c!=", r"d=\=x\,\\"]);
        for (term, negation) in
            selector.terms().zip(FieldSelector::parse(&negations.join(",")).unwrap().terms())
        {
            for value in ["", "web", r"=x,\"] {
                assert_ne!(term.matches(value), negation.matches(value), "{term:?} {value}");
            }
        }
    }
}
