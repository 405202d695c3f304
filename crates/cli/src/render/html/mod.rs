//! `-o html`: a replay as one page that needs no network.
//!
//! All that is said of a change is worked out here, by the code of the other outputs. The script in `page/` only
//! filters, groups and draws it, and `page/src/data.js` declares what it gets.
//!
//! 1. Each step becomes an `Entry`, and a `Version` in its object's `History`.
//! 2. At the end, `lanes` gives each object its owner and each Event its object.
//! 3. `document` packs the entries, which are read at once, apart from the histories, which are read on demand.

mod document;
mod entry;
mod history;
mod lanes;

use std::collections::HashMap;
use std::io::IsTerminal;

use anyhow::{Result, bail};
use jiff::Timestamp;
use kube_informer_recording::Resource;
use serde::Serialize;

use self::entry::{Entry, Role};
use self::lanes::{Lane, Lanes};
use super::summary::{self, Summary};
use crate::args::{Replay, UsageError};
use crate::text::escape;
use crate::timeline::pop::Pop;
use crate::timeline::shown::ShownFields;
use crate::timeline::step::Step;
use crate::types::full_name;

/// What the recording has seen.
pub(crate) struct Coverage {
    /// Its first record and its last.
    pub(crate) span: Option<[Timestamp; 2]>,
    /// The times in which it did not see a type, a type and a key, or with `None` anything.
    pub(crate) blind: Vec<(Option<String>, [Timestamp; 2])>,
    /// It was read to its end.
    pub(crate) is_whole: bool,
}

pub(crate) struct Page {
    title: String,
    filters: Vec<String>,
    is_masked: bool,
    period: [Timestamp; 2],
    notices: Vec<String>,
    /// The fields of a whole object.
    whole: ShownFields,
    lanes: Lanes,
    entries: Vec<Entry>,
    bytes: usize,
    bytes_by_type: HashMap<String, usize>,
    max_bytes: usize,
}

/// What the script reads first. Times are milliseconds since 1970.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Index {
    title: String,
    filters: Vec<String>,
    is_masked: bool,
    span: [i64; 2],
    notices: Vec<String>,
    gaps: Vec<Gap>,
    findings: Vec<Finding>,
    lanes: Vec<Lane>,
    entries: Vec<Entry>,
}

#[derive(Serialize)]
struct Gap {
    of: Option<String>,
    span: [i64; 2],
}

/// A fight or a loop.
#[derive(Serialize)]
struct Finding {
    label: &'static str,
    words: String,
    entries: Vec<usize>,
}

/// Text from a cluster, with the characters spelled out that would hide or reorder others.
fn safe(text: &str) -> String {
    escape(text).into_owned()
}

impl Page {
    pub(crate) fn new(args: &Replay, namespace: Option<&str>, period: [Timestamp; 2]) -> Result<Self> {
        if std::io::stdout().is_terminal() {
            bail!(UsageError("-o html writes a page for a browser: add > incident.html".into()));
        }
        Ok(Self {
            title: safe(&args.file.file_name().unwrap_or_default().to_string_lossy()),
            filters: filters(args, namespace),
            is_masked: !args.view.show_secrets,
            period,
            notices: Vec::new(),
            whole: ShownFields::new(&[], &args.view.ignore, true, args.view.show_managed_fields),
            lanes: Lanes::default(),
            entries: Vec::new(),
            bytes: 0,
            bytes_by_type: HashMap::new(),
            max_bytes: args.max_page_bytes,
        })
    }

    pub(crate) fn notice(&mut self, words: &str) {
        self.notices.push(safe(words));
    }

    /// `steps` are those of the Pop that pass the filters.
    pub(crate) fn add(&mut self, pop: &Pop, resource: &Resource, steps: &[Step<'_>]) -> Result<()> {
        self.lanes.observe(pop, resource, self.period[1]);
        // Events expire, which says nothing about anything.
        for step in steps.iter().filter(|step| !(step.is_event && step.is_delete())) {
            let (lane, history) = self.lanes.of(&pop.key, resource, step);
            let entry = Entry::new(step, lane, history.len());
            let bytes = history.add(step, &self.whole)? + serde_json::to_vec(&entry)?.len();
            self.entries.push(entry);
            self.bytes += bytes;
            *self.bytes_by_type.entry(full_name(resource)).or_default() += bytes;
            if self.bytes > self.max_bytes {
                bail!(self.refusal(step.time));
            }
        }
        Ok(())
    }

    fn refusal(&self, time: Timestamp) -> String {
        let largest = self.bytes_by_type.iter().max_by_key(|(name, bytes)| (**bytes, *name));
        let (name, share) = largest.map_or(("", 0), |(name, bytes)| (name, bytes * 100 / self.bytes));
        let limit = match self.max_bytes {
            bytes if bytes >= 1 << 20 => format!("{} MiB", bytes >> 20),
            bytes => format!("{} KiB", bytes >> 10),
        };
        format!(
            "the page would hold more than {limit}, which it reaches at {time:.0} with {} changes. Narrow it with \
             --since and --until, types or names, -n, -l or --ignore. {share}% of it is {name}, which --exclude \
             {name} leaves out. --max-page-bytes raises the limit",
            self.entries.len()
        )
    }

    pub(super) fn finish(mut self, summary: &Summary, coverage: Coverage) -> Result<String> {
        if !coverage.is_whole {
            self.notice("the replay was stopped before the end of the recording");
        }
        // Each type has a watch of its own, so their Pops are not quite in order.
        self.entries.sort_by_key(|entry| entry.time);
        self.lanes.warn_of_finalizers(&mut self.entries);
        let findings = self.findings(summary);
        let [first, last] = coverage.span.unwrap_or_default();
        let mut span = self.period.map(|time| time.clamp(first, last.max(first)).as_millisecond());
        if let Some((first, last)) = self.entries.first().zip(self.entries.last()) {
            span = [span[0].min(first.time), span[1].max(last.time)];
        }
        let gap = |(of, times): (Option<String>, [Timestamp; 2])| Gap {
            of: of.as_deref().map(safe),
            span: times.map(|time| time.as_millisecond().clamp(span[0], span[1])),
        };
        let gaps = coverage.blind.into_iter().map(gap).filter(|gap| gap.span[0] < gap.span[1]).collect();
        let (lanes, histories) = self.lanes.finish();
        let Self { title, filters, is_masked, notices, entries, .. } = self;
        document::write(
            Index { title, filters, is_masked, span, notices, gaps, findings, lanes, entries },
            histories,
        )
    }

    /// A change that has nothing but the fields of a fight or a loop is told only as a part of that.
    fn findings(&mut self, summary: &Summary) -> Vec<Finding> {
        let mut by_object: HashMap<(String, &str), Vec<usize>> = HashMap::new();
        for (at, entry) in self.entries.iter().enumerate() {
            by_object.entry(self.lanes.identity(entry.lane)).or_default().push(at);
        }
        let fights = summary.fights.all().into_iter().map(|it| {
            (
                "Fight",
                summary::fight(it),
                (it.object.clone(), &*it.uid),
                std::slice::from_ref(&it.path),
                it.span,
                Vec::from_iter(it.sides.iter().flat_map(|side| &side.writers)),
            )
        });
        let loops = summary.loops.all().into_iter();
        let loops = loops.map(|it| {
            (
                "Loop",
                summary::hot_loop(it),
                (it.object.clone(), &*it.uid),
                &it.paths[..],
                it.span,
                Vec::from_iter(&it.writers),
            )
        });
        let mut findings = Vec::new();
        for (label, words, object, paths, span, writers) in fights.chain(loops) {
            let [from, to] = span.map(Timestamp::as_millisecond);
            let mut entries = by_object.get(&object).cloned().unwrap_or_default();
            entries.retain(|at| {
                let entry = &mut self.entries[*at];
                let is_part = (from..=to).contains(&entry.time)
                    // Whoever steps in must stand out.
                    && entry.writers.iter().all(|name| writers.iter().any(|it| safe(it) == *name))
                    && paths.iter().all(|it| entry.paths.contains(it));
                if is_part && entry.paths.len() == paths.len() && entry.role != Role::Warning {
                    entry.role = Role::Repeat;
                }
                is_part
            });
            findings.extend((!entries.is_empty()).then(|| Finding { label, words: safe(&words), entries }));
        }
        findings
    }
}

/// The flags that have left something out, for a reader who has only the page.
fn filters(args: &Replay, namespace: Option<&str>) -> Vec<String> {
    let view = &args.view;
    let flag = |name: &str, value: &dyn std::fmt::Display| format!("{name} {value}");
    let mut words = args.targets.clone();
    for (name, value) in [
        ("-n", namespace),
        ("-l", view.selector.as_deref()),
        ("--field-selector", view.field_selector.as_deref()),
    ] {
        words.extend(value.map(|it| flag(name, &it)));
    }
    for (name, values) in [("--exclude", &view.exclude), ("--by", &view.by), ("--not-by", &view.not_by)] {
        words.extend(values.iter().map(|it| flag(name, it)));
    }
    for (name, paths) in [("--focus", &view.focus), ("--ignore", &view.ignore)] {
        words.extend(paths.iter().map(|it| flag(name, it)));
    }
    let switches =
        [("--children", view.children), ("--net", args.net), ("--until-synced", view.until_synced)];
    words.extend(switches.into_iter().filter(|(_, is_on)| *is_on).map(|(name, _)| name.to_owned()));
    words.iter().map(|it| safe(it)).collect()
}
