//! From samples to ratios, tables and JSON.

use std::{fmt::Write, fs, path::Path};

use anyhow::{Context, Result};
use serde_json::{Map, Value, json};

use super::{
    contender::{Entry, GO, KUBE, OURS},
    generator::Workload,
    jobs::{Job, Kind},
    keys::{Against, CLAIMS, Claim, DETAILS},
    plan::RUNS,
    samples::{Samples, Series},
};

pub(super) struct Row {
    pub(super) claim: &'static Claim,
    /// Ours, client-go's and kube-rs's.
    cells: [String; 3],
    /// The ratio, and what our figure is divided by.
    pub(super) ratio: Option<(f64, &'static str)>,
}

fn amount(figure: &str, value: f64) -> String {
    match value {
        _ if figure.ends_with("rss") => format!("{:.0} MiB", value / f64::from(1 << 20)),
        _ if figure.ends_with("bytes") && value > 1e6 => format!("{:.0} MB", value / 1e6),
        _ if figure.ends_with("bytes") => format!("{value:.0} bytes"),
        _ if figure.ends_with("deliveries") || figure.ends_with("agreed") => format!("{value:.0}"),
        1.0.. => format!("{value:.2} s"),
        1e-2.. => format!("{:.0} ms", value * 1e3),
        1e-3.. => format!("{:.1} ms", value * 1e3),
        1e-6.. => format!("{:.1} µs", value * 1e6),
        _ => format!("{:.0} ns", value * 1e9),
    }
}

fn cell(series: Option<&Series>) -> String {
    let Some(series @ Series { figure, entry: Entry(_, how), .. }) = series else { return String::new() };
    let amount = amount(figure, series.median());
    if how.is_empty() { amount } else { format!("{amount} ({how})") }
}

fn row(claim: &'static Claim, samples: &Samples) -> Option<Row> {
    let ours = samples.best(claim.ours, &[OURS])?;
    let mut cells = [cell(Some(ours)), String::new(), String::new()];
    let divisor = match claim.against {
        Against::Peers(figure, peers) => {
            [cells[1], cells[2]] = [GO, KUBE].map(|who| cell(samples.best(figure, &[who])));
            samples.best(figure, peers).map(|peer| (peer.median(), peer.entry.0))
        }
        Against::Own(figure, factor, name) => {
            let other = samples.of(figure, ours.entry)?.median() * factor;
            cells[0] += &format!(", against {}", amount(figure, other));
            Some((other, name))
        }
        Against::Gibibyte => Some((f64::from(1 << 30), "a GiB")),
    };
    let ratio =
        divisor.filter(|(divisor, _)| *divisor > 0.0).map(|(divisor, name)| (ours.median() / divisor, name));
    Some(Row { claim, cells, ratio })
}

pub(super) fn rows(samples: &Samples) -> Vec<Row> {
    CLAIMS.iter().filter_map(|claim| row(claim, samples)).collect()
}

/// Enough digits to tell on which side of a goal like 0.09 or 1 it lies.
pub(super) fn digits(ratio: f64) -> String {
    format!("{ratio:.*}", if ratio < 0.2 || (ratio - 1.0).abs() < 0.01 { 3 } else { 2 })
}

/// Markdown.
pub(super) fn tables(rows: &[Row], samples: &Samples) -> String {
    let mut text = "| Key | What | kube-informer | client-go | kube-rs | Ratio | Goal |\n|---|---|---|---|---|---|---|\n".to_owned();
    for Row { claim: Claim { key, words, goal, .. }, cells, ratio } in rows {
        let key = if key.is_empty() { String::new() } else { format!("`{key}`") };
        let goal = match (goal, ratio) {
            (Some(goal), Some((ratio, _))) if ratio > goal => format!("{goal}, missed"),
            _ => goal.map(|goal| goal.to_string()).unwrap_or_default(),
        };
        let ratio =
            ratio.map(|(ratio, against)| format!("**{}** of {against}", digits(ratio))).unwrap_or_default();
        let _ = writeln!(text, "| {key} | {words} | {} | {ratio} | {goal} |", cells.join(" | "));
    }
    text += "\n| Also measured | kube-informer | client-go | kube-rs |\n|---|---|---|---|\n";
    for (words, figure) in DETAILS {
        let cells = [OURS, GO, KUBE].map(|who| cell(samples.best(figure, &[who])));
        if cells.iter().any(|cell| !cell.is_empty()) {
            let _ = writeln!(text, "| {words} | {} |", cells.join(" | "));
        }
    }
    text
}

/// Every configuration's CPU and memory, side by side.
pub(super) fn survey(samples: &Samples) -> String {
    let mut text = "| Job | Who | Configuration | CPU | RSS |\n|---|---|---|---|---|\n".to_owned();
    for series @ Series { figure, entry: entry @ Entry(who, how), .. } in &samples.0 {
        if let Some(job) = figure.strip_suffix(".cpu").filter(|job| !job.ends_with("_reads")) {
            let rss = samples.of(&format!("{job}.rss"), *entry).map(|rss| amount("rss", rss.median()));
            let (cpu, rss) = (amount(figure, series.median()), rss.unwrap_or_default());
            let _ = writeln!(text, "| {job} | {who} | {how} | {cpu} | {rss} |");
        }
    }
    text
}

/// Whether a figure of these contenders is there in just the configurations that its job names.
fn as_named(samples: &Samples, figure: &str, among: &[&str]) -> bool {
    let named = Job::of(figure).entries.iter().filter(|entry| among.contains(&entry.0));
    let there = samples.0.iter().filter(|series| series.figure == figure && among.contains(&series.entry.0));
    named.clone().count() == there.count()
        && named.into_iter().all(|entry| samples.of(figure, *entry).is_some())
}

/// Whether a claim has all that the docs need.
pub(super) fn is_whole(claim: &'static Claim, samples: &Samples) -> bool {
    let repeated = |figure| {
        let runs = if let Kind::Long(_) = Job::of(figure).kind { 1 } else { RUNS.into() };
        as_named(samples, figure, &[OURS])
            && samples.best(figure, &[OURS]).is_some_and(|ours| ours.values.len() >= runs)
    };
    let divisor = match claim.against {
        Against::Peers(figure, peers) => as_named(samples, figure, peers),
        Against::Own(figure, ..) => repeated(figure),
        Against::Gibibyte => true,
    };
    repeated(claim.ours) && divisor && row(claim, samples).is_some_and(|row| row.ratio.is_some())
}

/// The rows of both tables that the docs cannot have yet.
pub(super) fn gaps(samples: &Samples) -> Vec<&'static str> {
    let claims = CLAIMS.iter().filter(|claim| !is_whole(claim, samples)).map(|claim| claim.words);
    let details = DETAILS.iter().filter(|(_, figure)| !as_named(samples, figure, &[OURS, GO, KUBE]));
    claims.chain(details.map(|(words, _)| *words)).collect()
}

/// Where two rows share a key, the worse one counts.
pub(super) fn json(rows: &[Row], samples: &Samples, workload: Workload) -> Value {
    let (mut ratios, mut goals) = (Map::new(), Map::new());
    for Row { claim, ratio, .. } in rows {
        if let (Some(goal), Some((ratio, _))) = (claim.goal, *ratio) {
            let worse = ratios.get(claim.key).and_then(Value::as_f64).map_or(ratio, |other| other.max(ratio));
            ratios.insert(claim.key.to_owned(), worse.into());
            goals.insert(claim.key.to_owned(), goal.into());
        }
    }
    let series = samples.0.iter().map(|series| {
        let Series { figure, entry: Entry(who, how), values } = series;
        json!({"figure": figure, "contender": who, "configuration": how, "median": series.median(), "runs": values})
    });
    json!({"ratios": ratios, "goals": goals, "workload": workload, "samples": series.collect::<Vec<_>>()})
}

/// Reads what [`json`] wrote.
pub(super) fn read(path: &Path) -> Result<(Samples, Workload)> {
    let file: Value = serde_json::from_slice(&fs::read(path)?)?;
    let series = |series: &Value| {
        let text = |key: &str| Some(series[key].as_str()?.to_owned());
        let entry = Entry(text("contender")?.leak(), text("configuration")?.leak());
        let values: Vec<f64> = series["runs"].as_array()?.iter().map(Value::as_f64).collect::<Option<_>>()?;
        (!values.is_empty()).then_some(Series { figure: text("figure")?, entry, values })
    };
    let all = file["samples"].as_array().and_then(|all| all.iter().map(series).collect());
    let workload = serde_json::from_value(file["workload"].clone()).ok();
    all.map(Samples).zip(workload).context("this benchmark did not write it")
}

/// Replaces what stands between the page's two markers.
pub(super) fn splice(page: &str, tables: &str) -> Result<String> {
    const START: &str = "<!-- cargo xtask bench --docs writes from here -->\n";
    const END: &str = "<!-- to here -->\n";
    let (before, rest) = page.split_once(START).context("the page lacks its first marker")?;
    let (_, after) = rest.split_once(END).context("the page lacks its second marker")?;
    Ok(format!("{before}{START}\n{tables}\n{END}{after}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const WORKLOAD: Workload = Workload { pods: 100, seed: 1 };

    #[test]
    fn a_ratio_is_against_the_better_peer_and_the_worse_of_two_rows_counts() {
        let mut samples = Samples::default();
        for (figure, values) in [("reads.key", [3.0, 4.0, 8.0]), ("reads.index", [1.0, 9.0, 2.0])] {
            let entries = [Entry(OURS, ""), Entry(GO, ""), Entry(KUBE, "")];
            entries.into_iter().zip(values).for_each(|(entry, value)| samples.add(figure, entry, value));
        }
        for (figure, value) in [("million.rss", 3 << 29), ("scale_from.cpu", 2), ("scale_to.cpu", 25)] {
            samples.add(figure, Entry(OURS, ""), f64::from(value));
        }
        let ratios = json!({"read_time": 0.75, "million_gib": 1.5, "scale": 1.25});
        assert_eq!(json(&rows(&samples), &samples, WORKLOAD)["ratios"], ratios);
    }

    #[test]
    fn the_tables_show_a_narrow_miss_and_a_figure_that_only_a_peer_has() {
        let mut samples = Samples::default();
        samples.add("sync.rss", Entry(OURS, ""), 1004.0);
        samples.add("sync.rss", Entry(KUBE, ""), 1000.0);
        samples.add("seldom.cpu", Entry(GO, "GOGC=400"), 3.0);
        let tables = tables(&rows(&samples), &samples);
        assert!(tables.contains("| **1.004** of kube-rs | 1, missed |"), "{tables}");
        assert!(tables.contains("fewer collections, CPU |  | 3.00 s (GOGC=400) |"), "{tables}");
    }

    #[test]
    fn the_docs_need_every_figure_in_its_named_configurations() {
        let divisors = CLAIMS.iter().filter_map(|claim| match claim.against {
            Against::Peers(figure, _) | Against::Own(figure, ..) => Some(figure),
            Against::Gibibyte => None,
        });
        let mut samples = Samples::default();
        for figure in
            CLAIMS.iter().map(|claim| claim.ours).chain(divisors).chain(DETAILS.map(|detail| detail.1))
        {
            for entry in Job::of(figure).entries {
                (0..RUNS).for_each(|_| samples.add(figure, *entry, 1.0));
            }
        }
        assert_eq!(gaps(&samples), [""; 0]);
        for at in 0..samples.0.len() {
            let mut other = Samples(samples.0.clone());
            other.0[at].entry.1 = "unnamed";
            assert!(!gaps(&other).is_empty(), "{}", other.0[at].figure);
        }
        samples
            .0
            .iter_mut()
            .filter(|series| series.figure == "floor.cpu")
            .for_each(|series| series.values.truncate(1));
        assert_eq!(gaps(&samples), ["Lazy sync against dropping the list, CPU"]);
    }
}
