//! Finds the credentials in one text, known or not, however they are escaped, and replaces only them.

use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};

use super::{
    MASK,
    escapes::Unescaped,
    known::Known,
    patterns::{self, Span},
};

/// How many layers of JSON and base64 are taken off.
const LAYERS: usize = 3;
/// Shorter base64 holds no pattern worth the decoding.
const SHORTEST_BASE64: usize = 24;

/// Gives the places of the known credentials in a text.
type FindKnown<'a> = &'a dyn Fn(&str) -> Vec<Span>;

/// In order, and apart from each other.
pub(super) fn credentials(text: &str, known: &Known) -> Vec<Span> {
    credentials_but(text, known, &|_| false)
}

/// Without the known values that `is_harmless` takes. One whose place in the text shows it to be a credential stays.
pub(super) fn credentials_but(text: &str, known: &Known, is_harmless: &dyn Fn(&str) -> bool) -> Vec<Span> {
    let find_known = |text: &str| {
        let mut spans = known.find(text);
        spans.retain(|span| !is_harmless(&text[span.clone()]));
        spans
    };
    let mut spans = find(text, &find_known, LAYERS);
    spans.retain(|span| !span.is_empty());
    spans.sort_unstable_by_key(|span| span.start);
    spans.dedup_by(|later, earlier| {
        let touches = later.start <= earlier.end;
        if touches {
            earlier.end = earlier.end.max(later.end);
        }
        touches
    });
    spans
}

pub(super) fn replace(text: &str, spans: &[Span]) -> String {
    let (mut masked, mut copied) = (String::new(), 0);
    for span in spans {
        masked.extend([&text[copied..span.start], MASK]);
        copied = span.end;
    }
    masked + &text[copied..]
}

fn find(text: &str, known: FindKnown<'_>, layers: usize) -> Vec<Span> {
    let mut spans = known(text);
    for url in [Unescaped::from_url(text), Unescaped::from_query(text)].into_iter().flatten() {
        spans.extend(known(&url.text).into_iter().map(|span| url.origin(span)));
    }
    spans.extend(patterns::find(text));
    if layers == 0 {
        return spans;
    }
    if let Some(json) = Unescaped::from_json(text) {
        spans.extend(find(&json.text, known, layers - 1).into_iter().map(|span| json.origin(span)));
    }
    if text.len() >= SHORTEST_BASE64 {
        spans.extend(in_base64(text, known, layers - 1));
    }
    spans
}

/// The runs of base64 that decode to a text with a credential.
fn in_base64(text: &str, known: FindKnown<'_>, layers: usize) -> Vec<Span> {
    let (mut spans, mut start) = (Vec::new(), 0);
    for run in text.as_bytes().split(|byte| !byte.is_ascii_alphanumeric() && *byte != b'+' && *byte != b'/') {
        let decoded = (run.len() >= SHORTEST_BASE64).then(|| STANDARD_NO_PAD.decode(run).ok()).flatten();
        let inner = decoded.and_then(|bytes| String::from_utf8(bytes).ok());
        if inner.is_some_and(|inner| find(&inner, known, layers).iter().any(|span| !span.is_empty())) {
            let padding = text[start + run.len()..].bytes().take_while(|byte| *byte == b'=').count();
            spans.push(start..start + run.len() + padding);
        }
        start += run.len() + 1;
    }
    spans
}
