//! A contender on Pods is a process, `PROGRAM WHO WHAT [FLAGS]`, that finds its server in `KUBECONFIG`.
//!
//! It reports in lines of JSON, each with its `cpu` seconds and its subscriber's `events` so far. The first
//! comes when it has synced. It then obeys lines on its input, and exits when that ends:
//!
//! - `relist`: list again, then report.
//! - `expect N`: report now, and again after N more events.
//! - `digest`: report the number of `objects` in the store, and their `digest`.
//! - `scan`: report the seconds per `get`, and for full scans.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use serde::de::DeserializeOwned;
use serde_json::Value;

pub(super) const OURS: &str = "ours";
pub(super) const GO: &str = "client-go";
pub(super) const CONTROLLER_RUNTIME: &str = "controller-runtime";
pub(super) const KUBE: &str = "kube-rs";
pub(super) const EARLIER: &str = "version 0.1.1";
const REPORT_TIMEOUT: Duration = Duration::from_secs(900);

/// Who runs, and how. Each word is `mimalloc` or a flag of the program.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Entry(pub(super) &'static str, pub(super) &'static str);

/// They are all built into one folder.
pub(super) fn program(name: &str) -> Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name(format!("bench-{name}")))
}

impl Entry {
    pub(super) fn start(self, arguments: &str, objects: usize, kubeconfig: &Path) -> Result<Process> {
        let Self(who, how) = self;
        let mut command = Command::new(program(match who {
            GO => "go",
            EARLIER => "scans-earlier",
            _ if arguments == "scans" => "scans",
            _ if how.contains("mimalloc") => "mimalloc",
            _ => "malloc",
        })?);
        command.arg(who).args(arguments.split(' ')).arg(format!("--objects={objects}"));
        command
            .args(how.split_whitespace().filter(|word| *word != "mimalloc").map(|flag| format!("--{flag}")));
        // In a virtual machine a new huge page can cost more than all the work done in it.
        command.env("MIMALLOC_ALLOW_THP", "0");
        Process::start(format!("{who} {arguments} ({how})"), command.env("KUBECONFIG", kubeconfig))
    }
}

/// One that answers lines with lines of JSON. Dropping it kills it.
pub(super) struct Process {
    pub(super) name: String,
    child: Child,
    lines: mpsc::Receiver<String>,
}

pub(super) struct Report(pub(super) serde_json::Map<String, Value>);

impl Report {
    pub(super) fn get(&self, figure: &str) -> Result<f64> {
        self.0.get(figure).and_then(Value::as_f64).with_context(|| format!("a report lacks {figure}"))
    }
}

impl Process {
    pub(super) fn start(name: String, command: &mut Command) -> Result<Self> {
        let started = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = started.with_context(|| format!("cannot run {}", command.get_program().display()))?;
        let (sender, lines) = mpsc::channel();
        let output = BufReader::new(child.stdout.take().expect("piped above"));
        std::thread::spawn(move || {
            output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        Ok(Self { name, child, lines })
    }

    pub(super) fn tell(&mut self, command: &str) -> Result<()> {
        let input = self.child.stdin.as_mut().expect("piped at the start");
        writeln!(input, "{command}").with_context(|| format!("{} has exited", self.name))
    }

    pub(super) fn hear<T: DeserializeOwned>(&self) -> Result<T> {
        let line = self
            .lines
            .recv_timeout(REPORT_TIMEOUT)
            .with_context(|| format!("{} does not report", self.name))?;
        serde_json::from_str(&line).with_context(|| format!("{} says {line}", self.name))
    }

    pub(super) fn report(&self) -> Result<Report> {
        self.hear().map(Report)
    }

    pub(super) fn ask(&mut self, command: &str) -> Result<Report> {
        self.tell(command)?;
        self.report()
    }

    pub(super) fn id(&self) -> u32 {
        self.child.id()
    }

    /// Its user and system time, in seconds. The kernel counts in hundredths.
    pub(super) fn cpu(&self) -> Result<f64> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.id()))?;
        let after_name = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
        Ok(after_name.skip(11).take(2).map(str::parse::<f64>).sum::<Result<f64, _>>()? / 100.0)
    }

    fn memory(&self, field: &str) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id()))?;
        let line = status.lines().find_map(|line| line.strip_prefix(field));
        let line = line.with_context(|| format!("{} has exited", self.name))?;
        Ok(line.trim_end_matches("kB").trim().parse::<f64>()? * 1024.0)
    }

    /// In bytes.
    pub(super) fn resident(&self) -> Result<f64> {
        self.memory("VmRSS:")
    }

    /// The peak resident size, since the start or since [`Self::reset_peak`].
    pub(super) fn peak(&self) -> Result<f64> {
        self.memory("VmHWM:")
    }

    /// Lowers the peak to the present resident size.
    pub(super) fn reset_peak(&self) -> Result<()> {
        Ok(fs::write(format!("/proc/{}/clear_refs", self.id()), "5")?)
    }

    pub(super) fn set_frozen(&self, frozen: bool) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), if frozen { Signal::STOP } else { Signal::CONT })?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
