//! A child process that dies with its handle, or with this process.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use super::watchdog::Watchdog;
use crate::Error;
use crate::error::{IoContext, Result};

pub(super) struct Process {
    child: Child,
    log: PathBuf,
    _watchdog: Watchdog,
}

impl Process {
    pub(super) fn spawn(program: &Path, flags: &[String], log: PathBuf) -> Result<Self> {
        let action = format!("open {}", log.display());
        let output = File::options().create(true).append(true).open(&log).context(&action)?;
        let mut command = Command::new(program);
        command.args(flags).stdin(Stdio::null()).stdout(output.try_clone().context(&action)?).stderr(output);
        let watchdog = Watchdog::of_program(&mut command)?;
        let child = command.spawn().context(format_args!("run {}", program.display()))?;
        Ok(Self { child, log, _watchdog: watchdog })
    }

    pub(super) fn has_exited(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }

    /// The log is removed with its folder, so an error has to carry the end of it.
    pub(super) fn failure(&self, what: &str) -> Error {
        Error::Launch(format!(
            "{what}; its log ends:\n{}",
            crate::log_file::last_lines(&self.log, 12).join("\n")
        ))
    }

    #[cfg(unix)]
    pub(super) fn set_frozen(&mut self, frozen: bool) -> Result<()> {
        use rustix::process::{Pid, Signal, kill_process};
        // Once the child has been reaped, its id may be somebody else's.
        if self.has_exited() {
            return Err(self.failure("the process has exited"));
        }
        let signal = if frozen { Signal::STOP } else { Signal::CONT };
        kill_process(Pid::from_child(&self.child), signal).map_err(Into::into).context("signal the process")
    }

    #[cfg(not(unix))]
    pub(super) fn set_frozen(&mut self, _: bool) -> Result<()> {
        Err(Error::Unsupported("freezing a process needs Unix".into()))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
