//! From samples to ratios, their table and JSON.

use std::fmt::Write;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Map, Value, json};

use super::contender::{Entry, OURS};
use super::keys::{Against, CLAIMS, Claim};
use super::plan::Workload;
use super::samples::{Samples, Series};

struct Row<'a> {
    claim: &'static Claim,
    ours: &'a Series,
    /// What our figure is divided by, as a number and in words.
    divisor: Option<(f64, String)>,
}

impl<'a> Row<'a> {
    fn new(claim: &'static Claim, samples: &'a Samples) -> Option<Self> {
        let divisor = match claim.against {
            Against::Peers(figure, peers) => samples.best(figure, peers).map(|peer| {
                let Entry(who, how) = peer.entry;
                (peer.median(), format!("{}: {}", format!("{who} {how}").trim(), amount(peer)))
            }),
            Against::Own(figure, factor, name) => samples.best(figure, &[OURS]).map(|own| {
                let times = if factor == 1.0 { String::new() } else { format!("{factor} × ") };
                (own.median() * factor, format!("{name}: {times}{}", amount(own)))
            }),
            Against::Gibibyte => Some((f64::from(1 << 30), "1 GiB".into())),
            Against::Nothing => None,
        };
        Some(Self { claim, ours: samples.best(claim.ours, &[OURS])?, divisor })
    }

    fn ratio(&self) -> Option<f64> {
        self.divisor
            .as_ref()
            .map(|(divisor, _)| self.ours.median() / divisor)
            .filter(|ratio| ratio.is_finite())
    }
}

fn rows(samples: &Samples) -> impl Iterator<Item = Row<'_>> {
    CLAIMS.iter().filter_map(|claim| Row::new(claim, samples))
}

/// Two significant digits, since runs differ by more than a third could tell.
fn rounded(value: f64) -> String {
    let text = format!("{value:.1e}");
    let exponent: i32 = text.split('e').nth(1).and_then(|exponent| exponent.parse().ok()).unwrap_or_default();
    let decimals = if value == 0.0 { 0 } else { (1 - exponent).max(0) as usize };
    format!("{:.decimals$}", text.parse().unwrap_or(value))
}

/// The median, and the range of the runs where it shows.
pub(super) fn amount(series: &Series) -> String {
    let is_count = ["requests", "reconciles", "agreed"].iter().any(|end| series.figure.ends_with(end));
    let (factor, unit) = match series.median() {
        _ if is_count => (1.0, ""),
        _ if series.figure.ends_with("rss") => (1.0 / f64::from(1 << 20), " MiB"),
        0.1.. => (1.0, " s"),
        1e-3.. => (1e3, " ms"),
        1e-6.. => (1e6, " µs"),
        _ => (1e9, " ns"),
    };
    let extreme = |pick: fn(f64, f64) -> f64| series.values.iter().copied().fold(f64::NAN, pick);
    let [median, least, most] = [series.median(), extreme(f64::min), extreme(f64::max)]
        .map(|value| if is_count { format!("{value:.0}") } else { rounded(value * factor) });
    if least == most { format!("{median}{unit}") } else { format!("{median}{unit} ({least}–{most})") }
}

/// Markdown.
pub(super) fn table(samples: &Samples) -> String {
    let mut text =
        "| Key | What | kube-informer | Against | Ratio | Goal |\n|---|---|---|---|---|---|\n".to_owned();
    for row in rows(samples) {
        let (Claim { key, words, goal, .. }, ours) = (row.claim, amount(row.ours));
        let goal = match (*goal, row.ratio()) {
            (Some(goal), Some(ratio)) if ratio > goal => format!("{goal}, missed"),
            _ => goal.map(|goal| goal.to_string()).unwrap_or_default(),
        };
        let ratio = row.ratio().map(rounded).unwrap_or_default();
        let against = row.divisor.unwrap_or_default().1;
        let _ = writeln!(text, "| `{key}` | {words} | {ours} | {against} | {ratio} | {goal} |");
    }
    text
}

/// Where two rows share a key, the worse one counts.
pub(super) fn json(samples: &Samples, workload: Workload) -> Value {
    let (mut ratios, mut goals) = (Map::new(), Map::new());
    for (claim, ratio) in rows(samples).filter_map(|row| Some((row.claim, row.ratio()?))) {
        let worse = ratios.get(claim.key).and_then(Value::as_f64).map_or(ratio, |other| other.max(ratio));
        ratios.insert(claim.key.to_owned(), worse.into());
        goals.extend(claim.goal.map(|goal| (claim.key.to_owned(), goal.into())));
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::contender::{GO, KUBE};
    use crate::jobs::{OPERATORS, WE};

    #[test]
    fn a_ratio_is_against_the_named_or_the_better_peer_and_the_worse_of_two_rows_counts() {
        let mut samples = Samples::default();
        for (figure, values) in [("reads.key", [3.0, 4.0, 8.0]), ("reads.index", [1.0, 9.0, 2.0])] {
            let entries = [WE, Entry(GO, ""), Entry(KUBE, "")];
            entries.into_iter().zip(values).for_each(|(entry, value)| samples.add(figure, entry, value));
        }
        for (entry, value) in OPERATORS.into_iter().zip([1.0, 4.0, 2.0]) {
            samples.add("operator.cpu", entry, value);
        }
        for (figure, value) in [("million.rss", 3 << 29), ("operator_tenfold.cpu", 12)] {
            samples.add(figure, WE, f64::from(value));
        }
        let ratios = json!({
            "read_time": 0.75, "million_gib": 1.5,
            "operator_cpu": 0.25, "operator_cpu_kube_rs": 0.5, "growth_operator_cpu": 1.2,
        });
        assert_eq!(json(&samples, Workload { apps: 10, pods: 100, seed: 1 })["ratios"], ratios);
    }

    #[test]
    fn the_table_has_two_digits_and_ranges_and_shows_a_narrow_miss() {
        let mut samples = Samples::default();
        [0.996, 1.004, 2.46].into_iter().for_each(|value| samples.add("operator.cpu", WE, value));
        samples.add("operator.cpu", OPERATORS[1], 2.0);
        let table = table(&samples);
        assert!(
            table.contains("| 1.0 s (1.0–2.5) | controller-runtime: 2.0 s | 0.50 | 0.5, missed |"),
            "{table}"
        );
        assert_eq!([726.0, 0.0794, 0.0].map(rounded), ["730", "0.079", "0"]);
    }
}
