//! kubectl runs the program of this name to complete `kubectl deltas`. The command itself knows the answer.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

fn main() -> ExitCode {
    let error = Command::new("kubectl-deltas").arg("__complete").args(std::env::args_os().skip(1)).exec();
    eprintln!("error: cannot run kubectl-deltas: {error}");
    ExitCode::FAILURE
}
