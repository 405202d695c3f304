//! Joins the texts of several registries into one page in Prometheus' text format.
//!
//! One line that a scraper rejects loses the whole page. So a metric is described once and a series comes once, whichever
//! registries have them: the first wins. What only OpenMetrics has is translated, or left out as its exemplars are.

use std::collections::HashSet;
use std::fmt::Write;

use hashlink::LinkedHashMap;

/// The samples of one metric, with what describes them.
#[derive(Default)]
struct Family<'a> {
    help: Option<&'a str>,
    kind: Option<&'a str>,
    /// Each series, with the rest of its line.
    samples: Vec<(&'a str, &'a str)>,
}

/// What a sample's name may have after that of its metric.
const SUFFIXES: [&str; 8] = ["_total", "_created", "_info", "_bucket", "_sum", "_count", "_gcount", "_gsum"];

impl<'a> Family<'a> {
    /// Takes the series that it lacks.
    fn extend(&mut self, later: Self) {
        let known: HashSet<_> = self.samples.iter().map(|(series, _)| self.identity(series)).collect();
        let is_new = |(series, _): &&(&'a str, &'a str)| !known.contains(&later.identity(series));
        self.samples.extend(later.samples.iter().filter(is_new));
    }

    /// The name and the sorted labels. All the samples of one histogram or summary are the same in this, since the buckets of one
    /// registry are wrong beside the count of another.
    fn identity(&self, series: &'a str) -> (&'a str, Vec<&'a str>) {
        let (name, labels) = series.split_once('{').unwrap_or((series, ""));
        let (name, part) = match self.kind {
            Some("histogram") => ("", Some("le=")),
            Some("summary") => ("", Some("quantile=")),
            _ => (name, None),
        };
        let mut is_bare = outside_quotes();
        let labels =
            labels.split(|character| is_bare(character) && matches!(character, ',' | '}')).map(str::trim);
        let counts = |label: &&str| !label.is_empty() && !part.is_some_and(|part| label.starts_with(part));
        let mut labels = Vec::from_iter(labels.filter(counts));
        labels.sort_unstable();
        (name, labels)
    }
}

pub(super) fn join(texts: &[String]) -> String {
    let mut all: LinkedHashMap<String, Family<'_>> = LinkedHashMap::new();
    for (name, family) in texts.iter().flat_map(|text| families(text)) {
        match all.get_mut(&name) {
            Some(first) if first.kind == family.kind => first.extend(family),
            Some(_) => tracing::debug!("the metric {name} is left out: an earlier one has another type"),
            None => _ = all.insert(name, family),
        }
    }
    let (mut page, mut seen) = (String::new(), HashSet::new());
    for (name, Family { help, kind, samples }) in all {
        help.iter().for_each(|help| _ = writeln!(page, "# HELP {name} {help}"));
        kind.iter().for_each(|kind| _ = writeln!(page, "# TYPE {name} {kind}"));
        for (series, rest) in samples.into_iter().filter(|(series, _)| seen.insert(*series)) {
            let _ = writeln!(page, "{series} {rest}");
        }
    }
    page
}

/// Those of one registry, under the names and types that they have in Prometheus' format.
fn families(text: &str) -> Vec<(String, Family<'_>)> {
    let is_open_metrics = text.trim_end().ends_with("# EOF");
    let mut all: Vec<(&str, Family<'_>)> = Vec::new();
    for line in text.lines().map(str::trim).filter(|line| !line.is_empty()) {
        if let Some(comment) = line.strip_prefix('#') {
            let mut words = comment.trim_start().splitn(3, ' ');
            let (Some(keyword @ ("HELP" | "TYPE")), Some(name)) = (words.next(), words.next()) else {
                continue;
            };
            let family = family_of(&mut all, name, |last| last == name);
            *(if keyword == "HELP" { &mut family.help } else { &mut family.kind }) = words.next();
        } else {
            let (series, rest) = split_sample(line);
            // OpenMetrics has timestamps in another unit, and then an exemplar.
            let rest = rest.split(if is_open_metrics { ' ' } else { '#' }).next().unwrap_or_default();
            // A name that needs quotes is among the labels.
            let name = series.split('{').next().unwrap_or_default();
            let is_suffix = |rest: &str| rest.is_empty() || SUFFIXES.contains(&rest);
            family_of(&mut all, name, |last| {
                name.is_empty() || name.strip_prefix(last).is_some_and(is_suffix)
            })
            .samples
            .push((series, rest.trim_end()));
        }
    }
    all.into_iter().map(|(name, family)| translated(name, family)).collect()
}

/// The last one if its name fits, or else a new one.
fn family_of<'a, 'b>(
    all: &'b mut Vec<(&'a str, Family<'a>)>,
    name: &'a str,
    fits: impl FnOnce(&str) -> bool,
) -> &'b mut Family<'a> {
    if !all.last().is_some_and(|(last, _)| fits(last)) {
        all.push((name, Family::default()));
    }
    let last = all.len() - 1;
    &mut all[last].1
}

/// After its name and labels. A label's value may hold any character.
fn split_sample(line: &str) -> (&str, &str) {
    let (mut in_labels, mut is_bare) = (false, outside_quotes());
    for (place, character) in line.char_indices().filter(|(_, character)| is_bare(*character)) {
        match character {
            '{' | '}' => in_labels = character == '{',
            ' ' | '\t' if !in_labels => return (&line[..place], line[place..].trim_start()),
            _ => {}
        }
    }
    (line, "")
}

/// Is given a line's characters in order, and tells of each whether it is outside a quoted string.
fn outside_quotes() -> impl FnMut(char) -> bool {
    let (mut in_quotes, mut is_escaped) = (false, false);
    move |character| {
        match character {
            _ if is_escaped => is_escaped = false,
            '\\' => is_escaped = true,
            '"' => in_quotes = !in_quotes,
            _ => return !in_quotes,
        }
        false
    }
}

/// OpenMetrics describes the counter `jobs_total` as `jobs`, and has more types.
fn translated<'a>(name: &str, family: Family<'a>) -> (String, Family<'a>) {
    let (suffix, kind) = match family.kind {
        Some("counter") => ("_total", family.kind),
        Some("info") => ("_info", Some("gauge")),
        Some("stateset") => ("", Some("gauge")),
        Some("gauge" | "histogram" | "summary") => ("", family.kind),
        _ => ("", None),
    };
    let long = format!("{name}{suffix}");
    let is_long = family.samples.iter().any(|(series, _)| series.starts_with(&long));
    (if is_long { long } else { name.to_owned() }, Family { kind, ..family })
}
