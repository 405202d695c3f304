//! A contender is a process, `PROGRAM WHO WHAT [FLAGS]`, that finds its server in `KUBECONFIG`.
//!
//! It reports in lines of JSON, each with its `cpu` seconds and its subscriber's `events` so far. The first
//! comes when it has synced. It then obeys lines on its input, and exits when that ends:
//!
//! - `relist`: list again, then report.
//! - `expect N`: report now, and again after N more events.
//! - `digest`: report the number of `objects` in the store, and their `digest`.
//! - `scan`: report the seconds per `get`, and for a full `scan`.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::mpsc,
    time::Duration,
};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

pub(super) const OURS: &str = "ours";
pub(super) const GO: &str = "client-go";
pub(super) const KUBE: &str = "kube-rs";
const PATIENCE: Duration = Duration::from_secs(300);

/// Who runs, and how: words that are each a flag of the program, or the name of an allocator, or `no-thp`
/// to keep mimalloc from using transparent huge pages.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Entry(pub(super) &'static str, pub(super) &'static str);

/// The folder with the built contenders.
pub(super) struct Programs(PathBuf);

impl Programs {
    pub(super) fn beside_this_one() -> Result<Self> {
        Ok(Self(std::env::current_exe()?.with_file_name("")))
    }

    pub(super) fn start(
        &self,
        Entry(who, how): Entry,
        what: &str,
        objects: usize,
        kubeconfig: &Path,
    ) -> Result<Contender> {
        let (allocator, flags): (Vec<&str>, Vec<&str>) =
            how.split_whitespace().partition(|word| word.ends_with("malloc"));
        let mut child = Command::new(self.0.join(format!("bench-{}", allocator.first().unwrap_or(&"go"))))
            .args([who, what, &format!("--objects={objects}")])
            .args(flags.iter().filter(|flag| **flag != "no-thp").map(|flag| format!("--{flag}")))
            .env("MIMALLOC_ALLOW_THP", if flags.contains(&"no-thp") { "0" } else { "1" })
            .env("KUBECONFIG", kubeconfig)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let (sender, reports) = mpsc::channel();
        let output = BufReader::new(child.stdout.take().expect("piped above"));
        std::thread::spawn(move || {
            output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        Ok(Contender { name: format!("{who} {what} ({how})"), child, reports })
    }
}

/// Dropping it kills the process.
pub(super) struct Contender {
    pub(super) name: String,
    child: Child,
    reports: mpsc::Receiver<String>,
}

pub(super) struct Report(pub(super) serde_json::Map<String, Value>);

impl Report {
    pub(super) fn get(&self, figure: &str) -> Result<f64> {
        self.0.get(figure).and_then(Value::as_f64).with_context(|| format!("a report lacks {figure}"))
    }
}

impl Contender {
    pub(super) fn report(&self) -> Result<Report> {
        let line =
            self.reports.recv_timeout(PATIENCE).with_context(|| format!("{} does not report", self.name))?;
        Ok(Report(serde_json::from_str(&line)?))
    }

    pub(super) fn ask(&mut self, command: &str) -> Result<Report> {
        writeln!(self.child.stdin.as_mut().expect("piped at the start"), "{command}")?;
        self.report()
    }

    /// The peak resident size in bytes, since the start or since [`Self::reset_peak`].
    pub(super) fn peak(&self) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id()))?;
        let line =
            status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("/proc has no VmHWM")?;
        Ok(line.trim_end_matches("kB").trim().parse::<f64>()? * 1024.0)
    }

    /// Lowers the peak to the present resident size.
    pub(super) fn reset_peak(&self) -> Result<()> {
        Ok(fs::write(format!("/proc/{}/clear_refs", self.child.id()), "5")?)
    }

    pub(super) fn set_frozen(&self, frozen: bool) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), if frozen { Signal::STOP } else { Signal::CONT })?)
    }
}

impl Drop for Contender {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
