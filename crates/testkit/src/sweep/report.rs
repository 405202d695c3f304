//! What a sweep tells its user at the end.

use std::path::{Path, PathBuf};
use std::{env, fmt, fs};

use super::case::kind_of;
use super::role::Rights;
use super::schedule::{CLEAN, Failure, Finished, Results, Verdict};
use super::script::Script;
use super::stop::{Remedy, Stop};
use crate::Error;
use crate::error::{IoContext, Result};

pub(super) const CASE_VARIABLE: &str = "KUBE_SWEEP_CASE";
const LOG_LINES: usize = 12;

/// Advice is worded as Rust for a test, and as flags for the command.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Caller {
    Test,
    Command,
}

/// What a [`Sweep`](crate::Sweep) that passed has tried.
#[derive(Clone, Debug, Default)]
pub struct SweepReport {
    passed: Vec<String>,
    not_reached: Vec<String>,
    notes: Vec<String>,
    rights: Rights,
    server: &'static str,
}

impl SweepReport {
    /// The names of the cases whose fault struck, and did no harm.
    pub fn passed(&self) -> &[String] {
        &self.passed
    }

    /// The names of the cases that tested nothing: this time the controller did not make their request, or the server
    /// refused what they wanted to do.
    pub fn not_reached(&self) -> &[String] {
        &self.not_reached
    }

    /// What a right controller may do too, such as to create a Pod too many. Each begins with the name that
    /// [`Sweep::fail_on`](crate::Sweep::fail_on) takes.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// A ClusterRole in YAML, with just the rights that the controller asked for in any run.
    pub fn least_role(&self) -> String {
        self.rights.manifest()
    }
}

impl fmt::Display for SweepReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} passed on {}", count(self.passed.len(), "case"), self.server)?;
        if !self.not_reached.is_empty() {
            write!(f, "; {} could not be played", self.not_reached.join(", "))?;
        }
        self.notes.iter().try_for_each(|note| write!(f, "\n  {note}"))
    }
}

/// Why a [`Sweep`](crate::Sweep) failed. For each cause it tells a fault, what came of it, the writes that led there,
/// and how to run that case alone. `Debug` prints the same text as `Display`, so `?` and `unwrap` both show it.
pub struct SweepError {
    cases: Vec<String>,
    is_finding: bool,
    text: String,
}

impl SweepError {
    /// The name of the first case that failed, for [`Sweep::only`](crate::Sweep::only). None if the sweep failed before
    /// it came to any fault.
    pub fn case(&self) -> Option<&str> {
        self.cases.first().map(String::as_str)
    }

    /// The names of all cases that failed.
    pub fn cases(&self) -> &[String] {
        &self.cases
    }

    /// Whether the controller is at fault, and not the sweep's arguments or the machine.
    pub fn is_finding(&self) -> bool {
        self.is_finding
    }
}

pub(super) fn conclude(script: &Script<'_>, results: &Results) -> Result<SweepReport, SweepError> {
    let names = |is: fn(&Verdict) -> bool| -> Vec<String> {
        results.cases.iter().filter(|case| is(&case.verdict)).map(|case| case.name.clone()).collect()
    };
    let report = SweepReport {
        passed: names(|verdict| matches!(verdict, Verdict::Passed)),
        not_reached: names(|verdict| matches!(verdict, Verdict::NotReached)),
        notes: notes(&results.cases),
        rights: results.rights.clone(),
        server: results.server,
    };
    let groups = by_cause(&results.cases);
    if groups.is_empty() {
        results
            .progress
            .finish(&report.to_string(), !report.not_reached.is_empty() || !report.notes.is_empty());
        return Ok(report);
    }

    let mut folder = None;
    let mut sections = Vec::new();
    for (failure, names) in &groups {
        let mut text = describe(script, names[0], failure);
        match save(script, &mut folder, names[0], failure) {
            Ok(lines) => text += &lines,
            Err(error) => text += &format!("\nThe run could not be saved: {error}"),
        }
        if names.len() > 1 {
            text += &format!("\nThe same came of {}.", names[1..].join(", "));
        }
        sections.push(text);
    }
    let mut cases = names(|verdict| matches!(verdict, Verdict::Failed(_)));
    cases.retain(|name| name != CLEAN);
    let mut summary = match cases.len() {
        0 => format!("The sweep ran on {}.", results.server),
        failed => {
            let (all, causes) = (count(results.cases.len(), "case"), count(groups.len(), "cause"));
            format!("{failed} of {all} failed on {}, for {causes}.", results.server)
        }
    };
    if let not_run @ 1.. = names(|verdict| matches!(verdict, Verdict::NotRun)).len() {
        summary += &format!(" The sweep ended early, and did not run {not_run}.");
    }
    report.notes.iter().for_each(|note| summary += &format!("\n  {note}"));
    let is_finding = groups.iter().any(|(failure, _)| !failure.is_mistake);
    Err(SweepError { cases, is_finding, text: format!("{}\n\n{summary}", sections.join("\n\n---\n\n")) })
}

/// The first failure of each cause, and the names of all its cases.
fn by_cause(cases: &[Finished]) -> Vec<(&Failure, Vec<&str>)> {
    let cause = |failure: &Failure| match failure.evidence.forbidden.as_slice() {
        [] => failure.stop.cause(),
        [first, ..] => first.clone(),
    };
    let mut groups: Vec<(&Failure, Vec<&str>)> = Vec::new();
    for case in cases {
        let Verdict::Failed(failure) = &case.verdict else { continue };
        match groups.iter_mut().find(|(first, _)| cause(first) == cause(failure)) {
            Some((_, names)) => names.push(&case.name),
            None => groups.push((failure, vec![&case.name])),
        }
    }
    groups
}

fn notes(cases: &[Finished]) -> Vec<String> {
    let mut groups: Vec<(String, Vec<&str>)> = Vec::new();
    for (case, note) in cases.iter().flat_map(|case| case.notes.iter().map(move |note| (case, note))) {
        let text = format!("{}: {}", note.kind, note.text);
        match groups.iter_mut().find(|(known, _)| *known == text) {
            Some((_, names)) => names.push(&case.name),
            None => groups.push((text, vec![&case.name])),
        }
    }
    groups.into_iter().map(|(text, names)| format!("{text} ({})", names.join(", "))).collect()
}

pub(super) fn describe(script: &Script<'_>, case: &str, failure: &Failure) -> String {
    let Failure { fault, stop, evidence, .. } = failure;
    let mut text = match case {
        CLEAN => format!("the sweep failed in {fault}.\n\n"),
        _ => format!("the sweep failed in case {case}: {fault}.\n\n"),
    };
    if !evidence.forbidden.is_empty() && !matches!(stop, Stop::Forbidden(_)) {
        text += &format!("{}\n", Stop::Forbidden(evidence.forbidden.clone()).explanation());
    }
    text += &stop.explanation();
    if !evidence.timeline.is_empty() {
        text += &format!("\n\nWhat happened, by the controller's clock:\n{}", evidence.timeline);
    }
    if matches!(stop, Stop::Ended(_) | Stop::Silent | Stop::Idle) {
        text += &end_of_log(evidence.log.path());
    }
    script.masks.lock().mask_report(&mut text);
    let mut lines = advice(script, case, failure);
    if case != CLEAN {
        if script.real_time
            && matches!(stop, Stop::Differs { .. })
            && matches!(kind_of(case), "refused" | "lost" | "read" | "conflict")
        {
            let option = if script.caller == Caller::Test { ".longest_retry(..)" } else { "--longest-retry" };
            lines.push(format!("If it retries later than that, raise {option}"));
        }
        let test = test_name().map(|name| format!(" {name}")).unwrap_or_default();
        lines.push(match script.caller {
            Caller::Test => format!("To run this case alone: {CASE_VARIABLE}={case} cargo test{test}"),
            Caller::Command => format!("To run this case alone, add --only {case}"),
        });
    }
    if lines.is_empty() { text } else { format!("{text}\n\n{}", lines.join("\n")) }
}

fn advice(script: &Script<'_>, case: &str, failure: &Failure) -> Vec<String> {
    let in_a_test = script.caller == Caller::Test;
    let skip = |name: &str| if in_a_test { format!(".skip({name:?})") } else { format!("--skip {name}") };
    let ignore = |(kind, pointer): (&str, &str)| match script.caller {
        Caller::Test => format!(".ignore({kind:?}, {pointer:?})"),
        Caller::Command => format!("--ignore '{kind}:{}'", pointer.replace('\'', r"'\''")),
    };
    let ignores: Vec<String> = failure.stop.ignorable(case == CLEAN).into_iter().map(ignore).collect();
    let ignores = ignores.join(if in_a_test { "" } else { " " });
    let slow = match script.caller {
        Caller::Test => "If it waits for another thread, a process or the time of day, add .real_time().",
        Caller::Command => "If it takes its time, raise --quiet-for.",
    };
    let has_workloads = || {
        [" Deployment ", "Set ", "Job ", " Pod "]
            .iter()
            .any(|kind| failure.evidence.timeline.to_string().contains(kind))
    };
    match &failure.stop {
        Stop::Restless(_, Remedy::Skip(check)) => vec![format!("If that is meant, add {}", skip(check))],
        Stop::Restless(_, Remedy::Ignore(kind, pointer)) if case == CLEAN => {
            vec![format!("If that is a heartbeat or a counter, add {}", ignore((kind, pointer)))]
        }
        Stop::Idle if in_a_test => {
            vec![format!("Give it work with .step(..), and the types that it watches with .crd(..). {slow}")]
        }
        Stop::Idle => {
            vec![format!("Give it work with --steps, and the types that it watches with --crds. {slow}")]
        }
        Stop::Differs { .. } if case == CLEAN => {
            let reset = if in_a_test { "Reset what outlives the controller in .setup(..). " } else { "" };
            vec![format!("If that may differ, leave it out with {ignores}"), format!("{reset}{slow}")]
        }
        Stop::Failed { .. }
            if case == CLEAN && !in_a_test && !script.kubelet && has_workloads() && !failure.is_mistake =>
        {
            vec!["No Pod runs here. If it waits for a workload to be ready, add --kubelet".to_owned()]
        }
        Stop::Noted(_) => Vec::new(),
        _ if case == CLEAN || failure.is_mistake || !failure.evidence.forbidden.is_empty() => Vec::new(),
        _ if ignores.is_empty() => vec![format!(
            "If that is meant, add {}, or {} for all of its kind",
            skip(case),
            skip(kind_of(case))
        )],
        _ => vec![format!("If that is meant, add {ignores}")],
    }
}

fn end_of_log(log: &Path) -> String {
    match &crate::log_file::last_lines(log, LOG_LINES)[..] {
        [] => String::new(),
        last => {
            last.iter().fold("\n\nIts output ends:".to_owned(), |text, line| format!("{text}\n  {line:.400}"))
        }
    }
}

/// Gives the lines that say where. `folder` is made at its first use.
fn save(script: &Script<'_>, folder: &mut Option<PathBuf>, case: &str, failure: &Failure) -> Result<String> {
    let (journal, log) = (&failure.evidence.journal, failure.evidence.log.path());
    if journal.is_empty() || failure.is_mistake {
        return Ok(String::new());
    }
    let folder = match folder {
        Some(folder) => folder,
        None => folder.insert(new_folder(script).context("make a folder for it")?),
    };
    let recording = folder.join(format!("{case}.rec"));
    journal.save(&recording, &script.masks.lock())?;
    let gap = if case == CLEAN { "\n" } else { "" };
    let mut lines =
        format!("{gap}\nTo see each change: kubectl deltas replay {} -o diff", recording.display());
    if fs::metadata(log).is_ok_and(|log| log.len() > 0) {
        let copy = folder.join(format!("{case}.log"));
        fs::copy(log, &copy).context(format_args!("write {}", copy.display()))?;
        lines += &format!("\nThe program's output is in {}", copy.display());
    }
    Ok(lines)
}

fn new_folder(script: &Script<'_>) -> std::io::Result<PathBuf> {
    // Cargo keeps a test's program in target/debug/deps, or in target/debug/examples.
    let under_target = || {
        let (test, program) = (test_name()?, env::current_exe().ok()?);
        env::var_os("CARGO_MANIFEST_DIR").filter(|_| script.caller == Caller::Test)?;
        Some(program.parent()?.parent()?.join("sweep").join(test.replace("::", ".")))
    };
    match script.save_to.clone().or_else(under_target) {
        Some(folder) => fs::create_dir_all(&folder).map(|()| folder),
        None => Ok(tempfile::TempDir::with_prefix("sweep-")?.keep()),
    }
}

fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The test harness names a test's thread after it.
pub(super) fn test_name() -> Option<String> {
    std::thread::current().name().filter(|name| *name != "main").map(str::to_owned)
}

impl From<Error> for SweepError {
    fn from(error: Error) -> Self {
        Self { cases: Vec::new(), is_finding: false, text: format!("the sweep cannot run: {error}") }
    }
}

impl fmt::Display for SweepError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl fmt::Debug for SweepError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl std::error::Error for SweepError {}
