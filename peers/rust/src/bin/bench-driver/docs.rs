//! `--docs`: the short table and the chart of `docs/performance.md`, and the table of all rows in `peers/README.md`.

use std::fmt::Write;
use std::path::Path;
use std::process::Command;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};

use super::contender::Entry;
use super::control_plane::Assets;
use super::jobs::{GO_DEFAULT, GO_TRIMMED, Job, KUBE_SMALLEST, OPERATORS, WE};
use super::keys::CLAIMS;
use super::plan::RUNS;
use super::samples::{Samples, Series};
use super::{chart, report};

/// A figure, and whose.
type Cell = Option<(&'static str, Entry)>;

const fn operators(figure: &'static str) -> [Cell; 3] {
    [Some((figure, OPERATORS[0])), Some((figure, OPERATORS[1])), Some((figure, OPERATORS[2]))]
}

/// A peer has one configuration here, so that its CPU and its memory are those of one process.
const fn informers(figure: &'static str) -> [Cell; 3] {
    [Some((figure, WE)), Some((figure, GO_DEFAULT)), Some((figure, KUBE_SMALLEST))]
}

/// The cells are ours, Go's and kube-rs's.
#[rustfmt::skip]
const HEADLINES: [(&str, [Cell; 3]); 12] = [
    ("Operator: create and roll out, CPU", operators("operator.cpu")),
    ("Operator: create and roll out, memory", operators("operator.rss")),
    ("Operator: create and roll out, requests", operators("operator.requests")),
    ("Operator: restart, CPU", operators("operator.restart_cpu")),
    ("Operator: each child changes, CPU", operators("operator.change_cpu")),
    ("Operator: a minute at rest, requests", operators("operator.rest_requests")),
    ("Operator: in a crowded cluster, memory", operators("crowded.rss")),
    ("Pods: CPU", informers("update.total_cpu")),
    ("Pods: memory", informers("update.rss")),
    ("Pods, tuned to read two fields: CPU", [Some(("lazy_update.total_cpu", WE)), Some(("trimmed_update.total_cpu", GO_TRIMMED)), None]),
    ("Pods, tuned to read two fields: memory", [Some(("lazy_update.rss", WE)), Some(("trimmed_update.rss", GO_TRIMMED)), None]),
    ("Pods, lazy with one decode each: CPU", [Some(("decoded_update.total_cpu", WE)), None, None]),
];

pub(super) type Headline<'a> = (&'static str, [Option<&'a Series>; 3]);

/// Fails if a claim lacks a figure, a configuration or runs, but for the figures that are still `coming`.
pub(super) fn refuse_gaps(samples: &Samples, coming: &[(&str, &str)]) -> Result<()> {
    let is_there = |(figure, who): (&str, &str)| {
        let job = Job::of(figure);
        let runs = if job.is_long { 1 } else { RUNS.into() };
        let mut entries = job.entries.iter().filter(|entry| entry.0 == who);
        coming.contains(&(figure, who))
            || entries
                .all(|entry| samples.of(figure, *entry).is_some_and(|series| series.values.len() >= runs))
    };
    let due = CLAIMS.iter().filter(|claim| !claim.is_optional());
    let gaps: Vec<_> =
        due.filter(|claim| !claim.needs().into_iter().all(is_there)).map(|claim| claim.key).collect();
    ensure!(
        gaps.is_empty(),
        "--docs writes only whole tables. These lack figures or runs: {}",
        gaps.join(", ")
    );
    Ok(())
}

pub(super) fn write(samples: &Samples, assets: &Assets) -> Result<()> {
    refuse_gaps(samples, &[])?;
    let headlines = HEADLINES.map(|(words, cells)| {
        (words, cells.map(|cell| cell.and_then(|(figure, entry)| samples.of(figure, entry))))
    });
    let mut table = "| | kube-informer | Go | kube-rs |\n|---|---|---|---|\n".to_owned();
    for (words, cells) in &headlines {
        writeln!(
            table,
            "| {words} | {} |",
            cells.map(|cell| cell.map(report::amount).unwrap_or_default()).join(" | ")
        )?;
    }
    let (root, setting) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("../.."), setting(samples, assets)?);
    let picture = "![The table's CPU and memory, as bars](performance.svg)";
    splice(&root.join("docs/performance.md"), &format!("{table}\n{setting}\n\n{picture}\n"))?;
    splice(&root.join("peers/README.md"), &format!("{}\n{setting}\n", report::table(samples)))?;
    Ok(fs::write(root.join("docs/performance.svg"), chart::svg(&headlines))?)
}

fn setting(samples: &Samples, assets: &Assets) -> Result<String> {
    let runs = samples.of("operator.cpu", WE).map_or(0, |series| series.values.len());
    let server = String::from_utf8(Command::new(&assets.api_server).arg("--version").output()?.stdout)?;
    let processors = fs::read_to_string("/proc/cpuinfo")?;
    let model = processors.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    Ok(format!(
        "Each figure is a median of `cargo xtask bench --runs {runs}`, with the range of the runs. The server was {}, and shared\n{} cores ({}) with the contenders.",
        server.trim(),
        thread::available_parallelism()?,
        model.map_or(std::env::consts::ARCH, |(_, model)| model),
    ))
}

/// Replaces what stands between the page's two markers.
fn splice(path: &Path, text: &str) -> Result<()> {
    const START: &str = "<!-- cargo xtask bench --docs writes from here -->\n";
    const END: &str = "<!-- to here -->\n";
    let page = fs::read_to_string(path)?;
    let around = page.split_once(START).and_then(|(before, rest)| Some((before, rest.split_once(END)?.1)));
    let (before, after) = around.with_context(|| format!("{} lacks a marker", path.display()))?;
    Ok(fs::write(path, format!("{before}{START}\n{text}\n{END}{after}"))?)
}

#[test]
fn the_docs_need_every_figure_of_every_configuration() {
    let mut samples = Samples::default();
    for (figure, who) in CLAIMS.iter().filter(|claim| !claim.is_optional()).flat_map(|claim| claim.needs()) {
        for entry in Job::of(figure).entries.iter().filter(|entry| entry.0 == who) {
            (0..RUNS).for_each(|_| samples.add(figure, *entry, 1.0));
        }
    }
    refuse_gaps(&samples, &[]).unwrap();
    for at in 0..samples.0.len() {
        let mut fewer = Samples(samples.0.clone());
        let gone = fewer.0.remove(at);
        assert!(refuse_gaps(&fewer, &[]).is_err(), "{}", gone.figure);
    }
}
