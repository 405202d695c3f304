//! Tells the user how far a sweep has come.

use std::cell::{Cell, RefCell};
use std::io::{self, Write};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::report::{Caller, test_name};

const EVERY: Duration = Duration::from_secs(3);

pub(super) struct Progress {
    caller: Caller,
    pub(super) began: Instant,
    stage: RefCell<String>,
    was_shown: Cell<bool>,
}

impl Progress {
    pub(super) fn start(caller: Caller) -> Self {
        Self { caller, began: Instant::now(), stage: RefCell::default(), was_shown: Cell::new(false) }
    }

    pub(super) fn set(&self, stage: String) {
        self.stage.replace(stage);
    }

    /// The test harness captures this line, where it divides the controller's log into runs.
    pub(super) fn mark(&self, run: &str, what: &str) {
        if self.caller == Caller::Test {
            eprintln!("sweep: {run}: {what}");
        }
    }

    pub(super) async fn during<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        loop {
            tokio::select! {
                outcome = &mut work => return outcome,
                () = sleep(EVERY) => self.show(&self.stage.borrow()),
            }
        }
    }

    /// Past the harness's capture, since a long test that is silent looks like one that hangs.
    pub(super) fn show(&self, text: &str) {
        self.was_shown.set(true);
        let test = test_name().map(|name| format!(" {name}")).unwrap_or_default();
        let line = format!("sweep{test}: {text} ({:.1?})\n", self.began.elapsed());
        _ = io::stderr().write_all(line.as_bytes());
    }

    /// Ends what a test has shown. The command prints the report itself.
    pub(super) fn finish(&self, summary: &str, is_notable: bool) {
        match self.caller {
            Caller::Test if is_notable || self.was_shown.get() => self.show(summary),
            Caller::Test => eprintln!("sweep: {summary} ({:.1?})", self.began.elapsed()),
            Caller::Command => {}
        }
    }
}
