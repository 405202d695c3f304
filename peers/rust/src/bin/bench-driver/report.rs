//! From samples to ratios, tables and JSON.

use std::{fmt::Write, fs, path::Path};

use anyhow::{Context, Result};
use serde_json::{Map, Value, json};

use super::{
    contender::{Entry, GO, KUBE, OURS},
    samples::{Samples, Series},
    trials::SCALE,
};

const BOTH: &[&str] = &[GO, KUBE];
/// A ratio's key, its words, our figure, the peers' figure, which peers count, and the goal.
type Definition = (&'static str, &'static str, &'static str, &'static str, &'static [&'static str], f64);
#[rustfmt::skip]
const RATIOS: [Definition; 13] = [
    ("sync_cpu", "First sync, CPU", "sync.cpu", "sync.cpu", BOTH, 0.65),
    ("sync_rss", "First sync, peak RSS", "sync.rss", "sync.rss", &[KUBE], 1.0),
    ("packed_cpu", "Packed sync, CPU", "packed.cpu", "sync.cpu", BOTH, 0.5),
    ("packed_rss", "Packed sync, peak RSS", "packed.rss", "sync.rss", BOTH, 0.15),
    ("slim_cpu", "Slim struct against whole Pods, CPU", "slim.cpu", "sync.cpu", BOTH, 0.3),
    ("relist_cpu", "Unchanged relist, CPU", "relist.cpu", "relist.cpu", BOTH, 0.2),
    ("relist_extra_rss", "Unchanged relist, added RSS", "relist.rss", "relist.rss", BOTH, 0.05),
    ("update_cpu", "5,000 status updates, CPU", "update.cpu", "update.cpu", BOTH, 0.5),
    ("custom_resource_cpu", "10,000 custom resources, CPU", "apps.cpu", "apps.cpu", &[KUBE], 0.6),
    ("fifo_time", "DeltaFIFO to Indexer, per update", "fifo.time", "fifo.time", &[GO], 0.33),
    ("informer_time", "Store to subscriber, per update", "informer.time", "informer.time", &[GO], 0.33),
    ("read_time", "Get by key during writes", "reads.key", "reads.key", BOTH, 1.0),
    ("read_time", "Get by index during writes", "reads.index", "reads.index", BOTH, 1.0),
];

pub(super) struct Row {
    pub(super) key: &'static str,
    pub(super) words: &'static str,
    /// Ours, client-go's and kube-rs's.
    cells: [String; 3],
    /// The ratio, and whose figure it is divided by.
    pub(super) ratio: Option<(f64, &'static str)>,
    pub(super) goal: f64,
}

fn amount(figure: &str, value: f64) -> String {
    match value {
        _ if figure.ends_with("rss") => format!("{:.0} MiB", value / f64::from(1 << 20)),
        _ if figure.ends_with("bytes") && value > 1e6 => format!("{:.0} MB", value / 1e6),
        _ if figure.ends_with("bytes") => format!("{value:.0} bytes"),
        _ if figure.ends_with("deliveries") => format!("{value:.0}"),
        1.0.. => format!("{value:.2} s"),
        1e-2.. => format!("{:.0} ms", value * 1e3),
        1e-3.. => format!("{:.1} ms", value * 1e3),
        1e-6.. => format!("{:.1} µs", value * 1e6),
        _ => format!("{:.0} ns", value * 1e9),
    }
}

/// With the contender's configuration, where it had a choice.
fn cell(samples: &Samples, series: Option<&Series>) -> String {
    let Some(series @ Series { figure, entry: Entry(who, how), .. }) = series else { return String::new() };
    let choices = samples.0.iter().filter(|other| other.figure == *figure && other.entry.0 == *who).count();
    let amount = amount(figure, series.median());
    match *how {
        _ if choices == 1 => amount,
        "" => format!("{amount} (streaming)"),
        _ => format!("{amount} ({how})"),
    }
}

fn cells(samples: &Samples, ours: Option<&Series>, theirs: &str) -> [String; 3] {
    [ours, samples.best(theirs, GO), samples.best(theirs, KUBE)].map(|series| cell(samples, series))
}

pub(super) fn rows(samples: &Samples) -> Vec<Row> {
    let against_peers = RATIOS.into_iter().filter_map(|(key, words, figure, theirs, peers, goal)| {
        let ours = samples.best(figure, OURS)?;
        let peers = peers.iter().filter_map(|who| samples.best(theirs, who));
        let better = peers.min_by(|a, b| a.median().total_cmp(&b.median()));
        let ratio = better.map(|peer| (ours.median() / peer.median(), peer.entry.0));
        Some(Row { key, words, cells: cells(samples, Some(ours), theirs), ratio, goal })
    });
    let scale = [("cpu", "200,000 packed Pods, CPU per Pod"), ("rss", "200,000 packed Pods, RSS per Pod")];
    let against_ourselves = scale.into_iter().filter_map(|(figure, words)| {
        let median = |name: &str| Some(samples.best(&format!("{name}.{figure}"), OURS)?.median());
        let (from, to) = (median("scale_from")?, median("scale_to")?);
        let ours = format!("{} in all, from {}", amount(figure, to), amount(figure, from));
        let ratio = Some((to / SCALE as f64 / from, "ours at 20,000"));
        Some(Row { key: "scale", words, cells: [ours, String::new(), String::new()], ratio, goal: 1.2 })
    });
    against_peers.chain(against_ourselves).collect()
}

#[rustfmt::skip]
const DETAILS: [(&str, &str); 21] = [
    ("The floor: fetch the protobuf list and drop it, CPU", "floor.cpu"),
    ("The floor, wall time", "floor.wall"),
    ("The floor, size of the list", "floor.bytes"),
    ("First sync, wall time", "sync.wall"),
    ("Packed sync, wall time", "packed.wall"),
    ("Unchanged relist, wall time", "relist.wall"),
    ("5,000 status updates, wall time", "update.wall"),
    ("10,000 custom resources, wall time", "apps.wall"),
    ("The same slim struct for both, CPU", "slim.cpu"),
    ("The same slim struct for both, peak RSS", "slim.rss"),
    ("The same slim struct for both, wall time", "slim.wall"),
    ("First sync as a paged list with gzip, CPU", "gzip.cpu"),
    ("Cold get of a Pod, default store", "whole_reads.get"),
    ("Cold get of a Pod, packed store", "packed_reads.get"),
    ("Full scan, default store", "whole_reads.scan"),
    ("Full scan, packed store", "packed_reads.scan"),
    ("Store to subscriber: events for 2,000,000 updates", "informer.deliveries"),
    ("One custom resource on the wire", "parsers.bytes"),
    ("Parsing it with `serde_json`", "parsers.serde_json"),
    ("Parsing it with `sonic-rs`", "parsers.sonic-rs"),
    ("Parsing it with `simd-json`", "parsers.simd-json"),
];

/// Markdown.
pub(super) fn tables(rows: &[Row], samples: &Samples) -> String {
    let mut text = "| Key | What | kube-informer | client-go | kube-rs | Ratio | Goal |\n|---|---|---|---|---|---|---|\n".to_owned();
    for Row { key, words, cells, ratio, goal } in rows {
        let verdict = if ratio.is_some_and(|(ratio, _)| ratio > *goal) { ", missed" } else { "" };
        let ratio = ratio.map(|(ratio, against)| format!("**{ratio:.2}** of {against}")).unwrap_or_default();
        let _ = writeln!(text, "| `{key}` | {words} | {} | {ratio} | {goal}{verdict} |", cells.join(" | "));
    }
    text += "\n| Also measured | kube-informer | client-go | kube-rs |\n|---|---|---|---|\n";
    for (words, figure) in DETAILS {
        if let Some(ours) = samples.best(figure, OURS) {
            let _ = writeln!(text, "| {words} | {} |", cells(samples, Some(ours), figure).join(" | "));
        }
    }
    text
}

/// Where two rows share a key, the worse one counts.
pub(super) fn json(rows: &[Row], samples: &Samples) -> Value {
    let mut ratios = Map::new();
    for (key, (ratio, _)) in rows.iter().filter_map(|row| Some((row.key, row.ratio?))) {
        let worse = ratios.get(key).and_then(Value::as_f64).map_or(ratio, |other| other.max(ratio));
        ratios.insert(key.to_owned(), worse.into());
    }
    let series = samples.0.iter().map(|series| {
        let Series { figure, entry: Entry(who, how), values } = series;
        json!({"figure": figure, "contender": who, "configuration": how, "median": series.median(), "runs": values})
    });
    json!({"ratios": ratios, "samples": series.collect::<Vec<_>>()})
}

/// Reads what [`json`] wrote.
pub(super) fn samples_in(path: &Path) -> Result<Samples> {
    let file: Value = serde_json::from_slice(&fs::read(path)?)?;
    let series = |series: &Value| {
        let text = |key: &str| Some(series[key].as_str()?.to_owned());
        let entry = Entry(text("contender")?.leak(), text("configuration")?.leak());
        let values: Vec<f64> = series["runs"].as_array()?.iter().map(Value::as_f64).collect::<Option<_>>()?;
        (!values.is_empty()).then_some(Series { figure: text("figure")?, entry, values })
    };
    let all = file["samples"].as_array().and_then(|all| all.iter().map(series).collect());
    all.map(Samples).context("the benchmark did not write it")
}

/// Replaces what stands between the page's two markers.
pub(super) fn splice(page: &str, tables: &str) -> Result<String> {
    const START: &str = "<!-- cargo xtask bench --docs writes from here -->\n";
    const END: &str = "<!-- to here -->\n";
    let (before, rest) = page.split_once(START).context("the page lacks its first marker")?;
    let (_, after) = rest.split_once(END).context("the page lacks its second marker")?;
    Ok(format!("{before}{START}\n{tables}\n{END}{after}"))
}

#[test]
fn a_ratio_is_against_the_better_peer_and_the_worse_of_two_rows_counts() {
    let mut samples = Samples::default();
    for (figure, values) in [("reads.key", [3.0, 4.0, 8.0]), ("reads.index", [1.0, 9.0, 2.0])] {
        let entries = [Entry(OURS, ""), Entry(GO, ""), Entry(KUBE, "")];
        entries.into_iter().zip(values).for_each(|(entry, value)| samples.add(figure, entry, value));
    }
    assert_eq!(json(&rows(&samples), &samples)["ratios"], json!({"read_time": 0.75}));
}
