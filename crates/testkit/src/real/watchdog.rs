//! A shell that cleans up after this process if it dies without running its destructors.
//!
//! The shell reads a pipe whose other end only this process has, so the system wakes it whatever the death.

use std::path::Path;
use std::process::{Child, Command};

use crate::error::Result;

/// Dropping it ends the shell before that has done anything. There is none outside Unix.
pub(crate) struct Watchdog(Option<Child>);

impl Watchdog {
    /// Will kill the program that `command` starts. The two get a process group of their own, which unlike a
    /// process id cannot have become somebody else's by then.
    pub(crate) fn of_program(command: &mut Command) -> Result<Self> {
        let watchdog = Self::start("kill -s KILL 0", Path::new(""))?;
        #[cfg(unix)]
        if let Some(shell) = &watchdog.0 {
            std::os::unix::process::CommandExt::process_group(command, shell.id().cast_signed());
        }
        Ok(watchdog)
    }

    /// Does now what it would do at this process's death, and waits until that is done.
    pub(crate) fn fire(&mut self) {
        if let Some(shell) = &mut self.0 {
            // Waiting closes the pipe first.
            _ = shell.wait();
        }
    }

    /// Will remove a folder, once the programs that write to it have had time to die.
    pub(super) fn of_folder(folder: &Path) -> Result<Self> {
        Self::start("sleep 1; rm -rf -- \"$1\"", folder)
    }

    #[cfg(unix)]
    fn start(script: &str, argument: &Path) -> Result<Self> {
        use std::os::unix::process::CommandExt;
        use std::process::Stdio;

        use crate::error::IoContext;

        // A group that has a frozen member gets SIGHUP when its parent dies.
        let script = format!("trap '' HUP; read -r line; {script}");
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", &script, "testkit-watchdog"]).arg(argument).process_group(0);
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        shell.spawn().map(Some).map(Self).context("run /bin/sh")
    }

    #[cfg(not(unix))]
    fn start(_: &str, _: &Path) -> Result<Self> {
        Ok(Self(None))
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        if let Some(shell) = &mut self.0 {
            _ = shell.kill();
            _ = shell.wait();
        }
    }
}
