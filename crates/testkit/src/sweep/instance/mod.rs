//! One instance of the controller, from its start to its crash. Its requests wait for the run to answer them.

mod function;
mod program;

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use self::function::{Function, Thread};
use self::program::Process;
use super::api::PendingRequest;
use super::script::Script;
use crate::error::Result;

pub(super) enum Controller {
    Function(Function),
    /// With its arguments.
    Program(Vec<OsString>),
}

pub(super) enum Instance {
    Thread(Thread),
    Process(Box<Process>),
}

pub(super) enum Advanced {
    /// It waits again, after this long by its clock.
    Took(Duration),
    /// It has returned, panicked or exited, as this says.
    Ended(String),
    /// It has not stopped working.
    Stuck,
}

impl Instance {
    /// A program's output is added to `log`.
    pub(super) fn start(controller: &Controller, script: &Script<'_>, log: &Path) -> Result<Self> {
        Ok(match controller {
            Controller::Function(function) => {
                Self::Thread(Thread::start(function.clone(), &script.namespace, script.real_time)?)
            }
            Controller::Program(words) => {
                Self::Process(Box::new(Process::start(words, &script.namespace, log)?))
            }
        })
    }

    /// Lets the controller do what it can at once, and then lets time pass until it makes a request, or `time` is up.
    pub(super) async fn advance(&mut self, time: Duration) -> Advanced {
        match self {
            Self::Thread(thread) => thread.advance(time).await,
            Self::Process(process) => process.advance(time).await,
        }
    }

    /// The time that has passed for it since it was last asked. A function's clock stands still between its turns.
    pub(super) fn take_elapsed(&mut self) -> Duration {
        match self {
            Self::Thread(_) => Duration::ZERO,
            Self::Process(process) => process.take_elapsed(),
        }
    }

    pub(super) fn next_request(&mut self) -> Option<PendingRequest> {
        match self {
            Self::Thread(thread) => thread.requests.try_recv().ok(),
            Self::Process(process) => process.next_request(),
        }
    }

    /// Returns once nothing of the controller runs any more.
    pub(super) async fn crash(self) {
        match self {
            Self::Thread(thread) => thread.crash().await,
            Self::Process(process) => drop(process),
        }
    }
}
