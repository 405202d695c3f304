//! Tells the user how far a sweep has come.

use std::{
    io::{self, Write},
    pin::pin,
    time::Duration,
};

use tokio::time::{Instant, timeout_at};

use super::report::{SweepReport, test_name};

const EVERY: Duration = Duration::from_secs(3);

pub(super) struct Progress {
    began: Instant,
    shown: Option<Instant>,
}

impl Progress {
    pub(super) fn start() -> Self {
        Self { began: Instant::now(), shown: None }
    }

    pub(super) async fn during<T>(&mut self, title: &str, what: &str, run: impl Future<Output = T>) -> T {
        // The test harness captures this line, where it divides the controller's log into runs.
        eprintln!("sweep: {title}: {what}");
        let mut run = pin!(run);
        loop {
            if let Ok(outcome) = timeout_at(self.shown.unwrap_or(self.began) + EVERY, &mut run).await {
                return outcome;
            }
            self.shown = Some(Instant::now());
            self.show(title);
        }
    }

    pub(super) fn finish(&self, report: &SweepReport) {
        if self.shown.is_some() || !report.not_reached.is_empty() {
            self.show(&report.to_string());
        } else {
            eprintln!("sweep: {report} ({:.1?})", self.began.elapsed());
        }
    }

    /// Past the harness's capture, since a long test that is silent looks like one that hangs.
    fn show(&self, text: &str) {
        let test = test_name().map(|name| format!(" {name}")).unwrap_or_default();
        let line = format!("sweep{test}: {text} ({:.1?})\n", self.began.elapsed());
        _ = io::stderr().write_all(line.as_bytes());
    }
}
