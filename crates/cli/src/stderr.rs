//! Standard error: notices, progress and logs.
//!
//! A thread of its own writes them, so a reader that has stopped cannot keep a signal from being handled.

use std::{
    io::{self, IsTerminal, Write},
    sync::{
        LazyLock, OnceLock,
        mpsc::{self, SyncSender},
    },
    time::{Duration, Instant},
};

use tracing::Level;
use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use crate::text::escape;

type Redactor = Box<dyn Fn(String) -> String + Send + Sync>;

enum Message {
    Line(String),
    Quote(String),
    Progress(String),
    Flush(SyncSender<()>),
}

static REDACTOR: OnceLock<Redactor> = OnceLock::new();

static QUEUE: LazyLock<SyncSender<Message>> = LazyLock::new(|| {
    let (queue, messages) = mpsc::sync_channel(65_536);
    std::thread::spawn(move || {
        let mut erase = "";
        for message in messages {
            let mut write_line = |line: String| {
                io::stderr()
                    .write_all(format!("{}{}\n", std::mem::take(&mut erase), escape(&line)).as_bytes())
            };
            let _ = match message {
                Message::Line(line) => write_line(line),
                Message::Quote(line) => write_line(redact(line)),
                Message::Progress(line) => {
                    let before = std::mem::replace(&mut erase, if line.is_empty() { "" } else { "\r\x1b[K" });
                    write!(io::stderr(), "{before}{}", escape(&line))
                }
                Message::Flush(done) => done.send(()).map_err(io::Error::other),
            };
        }
    });
    queue
});

fn redact(line: String) -> String {
    match REDACTOR.get() {
        Some(redactor) => redactor(line),
        None => line,
    }
}

/// Writes one line, with control characters spelled out.
pub(crate) fn say(line: impl Into<String>) {
    let _ = QUEUE.try_send(Message::Line(line.into()));
}

/// As [`say`], for a line that holds an error's words, which may quote a Secret.
pub(crate) fn quote(line: impl Into<String>) {
    let _ = QUEUE.try_send(Message::Quote(line.into()));
}

/// A line about long work. On a terminal each overwrites the last, and elsewhere there is one every few seconds.
pub(crate) struct Progress {
    is_terminal: bool,
    next: Instant,
    is_shown: bool,
}

impl Progress {
    pub(crate) fn new() -> Self {
        let is_terminal =
            io::stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        Self { is_terminal, ..Self::in_lines() }
    }

    /// For work during which standard output may go to the same terminal.
    pub(crate) fn in_lines() -> Self {
        Self { is_terminal: false, next: Instant::now(), is_shown: false }
    }

    pub(crate) fn show(&mut self, line: impl FnOnce() -> Option<String>) {
        let Some(line) = (Instant::now() >= self.next).then(line).flatten() else { return };
        self.next = Instant::now() + Duration::from_millis(if self.is_terminal { 200 } else { 5000 });
        self.is_shown = self.is_terminal;
        let _ = QUEUE.try_send(if self.is_terminal { Message::Progress(line) } else { Message::Line(line) });
    }

    pub(crate) fn erase(&mut self) {
        if std::mem::take(&mut self.is_shown) {
            let _ = QUEUE.try_send(Message::Progress(String::new()));
        }
    }
}

/// Passes every later [`quote`] through `redactor`.
pub(crate) fn redact_with(redactor: impl Fn(String) -> String + Send + Sync + 'static) {
    let _ = REDACTOR.set(Box::new(redactor));
}

/// Waits until all that was said is written, or until it is clear that nobody reads it.
pub(crate) fn flush() {
    let (done, wait) = mpsc::sync_channel(1);
    if QUEUE.try_send(Message::Flush(done)).is_ok() {
        let _ = wait.recv_timeout(Duration::from_secs(2));
    }
}

/// Turns on the logs that `-v` asks for. Without it there are only the warnings about connecting, and the server's.
pub(crate) fn log_at(verbosity: u8) {
    let level = match verbosity {
        0 => {
            let warnings = Targets::new().with_target("kube_informer_connect", Level::WARN);
            let lines = tracing_subscriber::fmt::layer().without_time().with_level(false).with_target(false);
            return tracing_subscriber::registry()
                .with(warnings)
                .with(lines.with_writer(|| LogLine("warning: ")))
                .init();
        }
        1..=3 => Level::INFO,
        4..=6 => Level::DEBUG,
        _ => Level::TRACE,
    };
    // Only our own: the HTTP crates' logs hold headers and bodies.
    let ours = Targets::new().with_target("kube_informer", level).with_target("kubectl_deltas", level);
    let lines = tracing_subscriber::fmt::layer().with_writer(|| LogLine(""));
    tracing_subscriber::registry().with(ours).with(lines).init();
}

/// Each line begins with this.
struct LogLine(&'static str);

impl Write for LogLine {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        quote(format!("{}{}", self.0, String::from_utf8_lossy(line).trim_end()));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
