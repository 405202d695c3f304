//! A running operator: `PROGRAM --serve ADDRESS`, where it counts its reconciles under controller-runtime's name.

use std::io::{self, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

use super::stage::Stage;
use crate::contender::{CONTROLLER_RUNTIME, Entry, OURS, Process, program};

/// Longer than a twin waits before it tries again. A look at the metrics costs the operator a little CPU.
const LOOKS_APART: Duration = Duration::from_millis(1500);
const PATIENCE: Duration = Duration::from_secs(180);

pub(super) struct Operator {
    // First, so that `perf` ends while the process is still there.
    perf: Option<Perf>,
    pub(super) process: Process,
    address: SocketAddr,
}

impl Operator {
    pub(super) fn start(Entry(who, _): Entry, stage: &Stage) -> Result<Self> {
        let mut command = Command::new(program(match who {
            OURS => "webapp",
            CONTROLLER_RUNTIME => "webapp-go",
            _ => "webapp-kube-rs",
        })?);
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        command.args(["--serve", &address.to_string()]).env("KUBECONFIG", &stage.kubeconfig);
        Ok(Self { perf: None, process: Process::start(who.into(), &mut command)?, address })
    }

    /// If it is ours and there is a folder, records it there until the next call or its end.
    pub(super) fn profile(&mut self, folder: Option<&Path>, phase: &str) -> Result<()> {
        let Some(folder) = folder.filter(|_| self.process.name == OURS) else { return Ok(()) };
        self.process.set_frozen(true)?;
        fs::create_dir_all(folder)?;
        let mut perf = Command::new("perf");
        perf.args([
            "record",
            "--quiet",
            "--freq=999",
            "--call-graph=dwarf,32768",
            &format!("--pid={}", self.process.id()),
        ]);
        let perf = perf
            .arg("--output")
            .arg(folder.join(format!("{phase}.data")))
            .spawn()
            .context("cannot run perf")?;
        let Perf(perf) = self.perf.insert(Perf(perf));
        // It does not say when it has attached.
        thread::sleep(Duration::from_secs(2));
        ensure!(perf.try_wait()?.is_none(), "perf cannot record the operator");
        self.process.set_frozen(false)
    }

    /// Waits for as long as the count grows.
    pub(super) fn wait_for(
        &self,
        what: &str,
        due: usize,
        mut count: impl FnMut() -> Result<usize>,
    ) -> Result<usize> {
        let (mut last, mut since) = (0, Instant::now());
        loop {
            thread::sleep(LOOKS_APART);
            self.process.resident()?;
            match count()? {
                now if now >= due => return Ok(now),
                now if now > last => (last, since) = (now, Instant::now()),
                _ => ensure!(
                    since.elapsed() < PATIENCE,
                    "{} stops at {last} of {due}: {what}",
                    self.process.name
                ),
            }
        }
    }

    /// Waits until it has done at least this many reconciles and does no more. Gives their number.
    pub(super) fn settle(&self, due: usize) -> Result<usize> {
        let (start, mut last) = (Instant::now(), self.wait_for("reconciles", due, || self.reconciles())?);
        loop {
            let now = self.wait_for("reconciles", due, || self.reconciles())?;
            if now == std::mem::replace(&mut last, now) {
                return Ok(now);
            }
            ensure!(start.elapsed() < 10 * PATIENCE, "{} does not come to rest", self.process.name);
        }
    }

    fn reconciles(&self) -> Result<usize> {
        // It may not be listening yet.
        let Ok(mut stream) = TcpStream::connect(self.address) else { return Ok(0) };
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
        let page = io::read_to_string(stream)?;
        let series = page.lines().filter(|line| line.starts_with("controller_runtime_reconcile_total"));
        series.map(|line| Ok(line.rsplit(' ').next().unwrap_or_default().parse::<f64>()? as usize)).sum()
    }
}

/// Dropping it has it write its file.
struct Perf(Child);

impl Drop for Perf {
    fn drop(&mut self) {
        if let Ok(None) = self.0.try_wait() {
            let _ = kill_process(Pid::from_child(&self.0), Signal::INT);
            let _ = self.0.wait();
        }
    }
}
