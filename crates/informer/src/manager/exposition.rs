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

pub(super) fn join(texts: &[String]) -> String {
    let mut all: LinkedHashMap<String, Family<'_>> = LinkedHashMap::new();
    for (name, family) in texts.iter().flat_map(|text| families(text)) {
        match all.get_mut(&name) {
            Some(first) if first.kind == family.kind => first.samples.extend(family.samples),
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
            family_of(&mut all, name, |last| name.is_empty() || name.starts_with(last))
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
    let (mut in_labels, mut in_value, mut is_escaped) = (false, false, false);
    for (place, character) in line.char_indices() {
        match character {
            _ if is_escaped => is_escaped = false,
            '\\' => is_escaped = true,
            '"' => in_value = !in_value,
            '{' | '}' if !in_value => in_labels = character == '{',
            ' ' | '\t' if !in_labels => return (&line[..place], line[place..].trim_start()),
            _ => {}
        }
    }
    (line, "")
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
