//! The server's `Warning` headers, such as for an API that is about to be removed.

use std::collections::HashSet;

use http::HeaderMap;
use http::header::WARNING;
use parking_lot::Mutex;

use crate::text::line;

/// Warnings may name objects, and so have no end. At this many, those that were logged are forgotten.
const REMEMBERED: usize = 1000;

#[derive(Default)]
pub(crate) struct Warnings(Mutex<HashSet<String>>);

impl Warnings {
    pub(crate) fn log(&self, headers: &HeaderMap) {
        for text in self.news(headers) {
            tracing::warn!("{text}");
        }
    }

    fn news(&self, headers: &HeaderMap) -> Vec<String> {
        let values = headers.get_all(WARNING).iter();
        let mut texts: Vec<String> =
            values.flat_map(|value| texts(&String::from_utf8_lossy(value.as_bytes()))).collect();
        texts.retain(|text| {
            let mut logged = self.0.lock();
            if logged.len() >= REMEMBERED {
                logged.clear();
            }
            logged.insert(text.clone())
        });
        texts
    }
}

/// Each is `299 - "text"`, perhaps with a quoted date after it. A gateway may join several with commas. Other codes
/// are a cache's.
fn texts(header: &str) -> Vec<String> {
    let (mut texts, mut before, mut chars) = (Vec::new(), String::new(), header.chars());
    while let Some(c) = chars.next() {
        if c != '"' {
            before.push(c);
            continue;
        }
        let quoted = std::iter::from_fn(|| match chars.next()? {
            '"' => None,
            '\\' => chars.next(),
            c => Some(c),
        });
        let text = line(&quoted.collect::<String>());
        if std::mem::take(&mut before).trim_start_matches([',', ' ']).starts_with("299 ") {
            texts.push(text);
        }
    }
    texts
}

#[test]
fn each_warning_is_news_once() {
    let header = r#"299 - "v1 \"x\", is old" "Sun, 27 Dec", 110 cache "stale", 299 - "b", 299 - "b""#;
    let (warnings, headers) =
        (Warnings::default(), HeaderMap::from_iter([(WARNING, header.parse().unwrap())]));
    assert_eq!(warnings.news(&headers), [r#"v1 "x", is old"#, "b"]);
    assert_eq!(warnings.news(&headers), [""; 0]);
}
