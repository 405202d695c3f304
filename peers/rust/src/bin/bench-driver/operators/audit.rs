//! Counts an operator's requests, from the API server's audit log.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::contender::Entry;

pub(super) struct Audit {
    log: BufReader<File>,
    /// The server may be in the middle of it.
    line: Vec<u8>,
    /// The requests of this phase, by names such as `patch deployments.apps 201`.
    counts: BTreeMap<String, usize>,
}

impl Audit {
    /// Also gives the server's flags.
    pub(super) fn new(folder: &Path, user: &str) -> Result<(Self, [String; 3])> {
        let (policy, log) = (folder.join("policy.json"), folder.join("audit.log"));
        let rule = json!({"level": "Metadata", "users": [user], "omitStages": ["RequestReceived"]});
        fs::write(
            &policy,
            json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [rule]}).to_string(),
        )?;
        File::create(&log)?;
        let flags = [
            format!("--audit-policy-file={}", policy.display()),
            format!("--audit-log-path={}", log.display()),
            // In megabytes. The log must not be rotated.
            "--audit-log-maxsize=100000".into(),
        ];
        Ok((Self { log: BufReader::new(File::open(log)?), line: Vec::new(), counts: BTreeMap::new() }, flags))
    }

    fn read(&mut self) -> Result<()> {
        while self.log.read_until(b'\n', &mut self.line)? > 0 && self.line.ends_with(b"\n") {
            let entry: Value = serde_json::from_slice(&std::mem::take(&mut self.line))?;
            // A watch is logged twice: at its start, and at its end.
            if entry["verb"] != "watch" || entry["stage"] == "ResponseStarted" {
                *self.counts.entry(name(&entry)).or_default() += 1;
            }
        }
        Ok(())
    }

    pub(super) fn count(&mut self, name: &str) -> Result<usize> {
        self.read()?;
        Ok(self.counts.get(name).copied().unwrap_or_default())
    }

    pub(super) fn clear(&mut self) -> Result<()> {
        self.read().map(|()| self.counts.clear())
    }

    /// Prints the phase's requests, and gives their number.
    pub(super) fn end_phase(&mut self, Entry(who, _): Entry, phase: &str) -> Result<f64> {
        self.read()?;
        let counts = std::mem::take(&mut self.counts);
        let total: usize = counts.values().sum();
        eprintln!("{who}, {phase}: {total} requests: {counts:?}");
        ensure!(!counts.keys().any(|name| name.ends_with(" 403")), "{who} lacks a right");
        Ok(total as f64)
    }

    pub(super) fn end_phase_without_writes(&mut self, entry: Entry, phase: &str) -> Result<f64> {
        self.read()?;
        let writes: Vec<_> = self.counts.iter().filter(|(name, _)| is_write(name)).collect();
        ensure!(writes.is_empty(), "{} writes in the phase {phase}: {writes:?}", entry.0);
        self.end_phase(entry, phase)
    }
}

fn name(entry: &Value) -> String {
    let (about, verb) = (&entry["objectRef"], entry["verb"].as_str().unwrap_or_default());
    let part = |before: &str, field: &str| {
        about[field].as_str().map(|text| format!("{before}{text}")).unwrap_or_default()
    };
    let resource = about["resource"].as_str().unwrap_or("discovery");
    format!(
        "{verb} {resource}{}{} {}",
        part(".", "apiGroup"),
        part("/", "subresource"),
        entry["responseStatus"]["code"]
    )
}

/// A leader election writes its Lease, and in Go also an Event of the core group.
fn is_write(name: &str) -> bool {
    let is_read = ["get ", "list ", "watch "].iter().any(|verb| name.starts_with(verb));
    !is_read && !name.contains(" leases.") && !name.starts_with("create events ")
}

#[test]
fn a_watch_counts_once_and_a_line_counts_when_it_is_whole() -> Result<()> {
    use std::io::Write;

    let (folder, we) = (tempfile::tempdir()?, crate::jobs::WE);
    let (mut audit, _) = Audit::new(folder.path(), "user")?;
    let mut log = File::options().append(true).open(folder.path().join("audit.log"))?;
    let line = |verb: &str, resource: &str, stage: &str| {
        let about = json!({"resource": resource, "apiGroup": "group"});
        format!(
            "{}\n",
            json!({"verb": verb, "stage": stage, "objectRef": about, "responseStatus": {"code": 200}})
        )
    };
    let patch = line("patch", "pods", "ResponseComplete");
    let watch = line("watch", "pods", "ResponseStarted") + &line("watch", "pods", "ResponseComplete");
    write!(log, "{watch}{}{}", line("update", "leases", "ResponseComplete"), &patch[..9])?;
    assert_eq!(audit.end_phase_without_writes(we, "first")?, 2.0);
    write!(log, "{}", &patch[9..])?;
    assert_eq!(audit.count("patch pods.group 200")?, 1);
    assert!(audit.end_phase_without_writes(we, "second").is_err());
    Ok(())
}
