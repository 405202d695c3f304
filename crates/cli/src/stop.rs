//! The ways in which the command is asked to stop, and the threads that have to be stopped.

use std::{
    future::pending,
    io,
    os::fd::AsFd,
    pin::pin,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use tokio::{
    io::Interest,
    net::unix::pipe::Sender,
    runtime::Handle,
    signal::unix::{SignalKind, signal},
    sync::{oneshot, watch},
};

use crate::stderr::say;

/// How long a reader gets to take the Pop that is being written.
const GRACE: Duration = Duration::from_secs(3);
/// How long a recording gets to take all that has arrived. Only a pipe or a broken disk needs that long.
const RECORDING_GRACE: Duration = Duration::from_secs(30);

/// Takes over Ctrl-C and SIGTERM now, and ends when one comes.
pub(crate) fn signalled() -> Result<impl Future<Output = ()>> {
    // With a handler, a file size limit is a write error and not the end of the process.
    let _ = signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?;
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// Ends when the reader of standard output has gone, even if there is nothing to write.
pub(crate) async fn pipe_closed() {
    // Unchecked, because the check would make it non-blocking. Nothing is written through this copy.
    if let Ok(stdout) = io::stdout().as_fd().try_clone_to_owned().and_then(Sender::from_owned_fd_unchecked) {
        while let Ok(ready) = stdout.ready(Interest::WRITABLE).await {
            if ready.is_write_closed() {
                return;
            }
            // Forgets that it is writable, so that the next wait is for news.
            let _ = stdout.try_io(|| io::Result::<()>::Err(io::ErrorKind::WouldBlock.into()));
        }
    }
    pending().await
}

/// Ends after `length` from now, or never.
pub(crate) fn after(length: Option<Duration>) -> impl Future<Output = ()> {
    let timer = length.map(tokio::time::sleep);
    async move {
        match timer {
            Some(timer) => timer.await,
            None => pending().await,
        }
    }
}

/// A thread that may block on standard output while the rest of the command goes on.
pub(crate) struct Worker {
    stop: watch::Sender<Option<Instant>>,
    done: oneshot::Receiver<Result<()>>,
}

/// The worker's side.
pub(crate) struct Stop {
    asked: watch::Receiver<Option<Instant>>,
    runtime: Handle,
}

impl Worker {
    pub(crate) fn spawn(
        stack: usize,
        work: impl FnOnce(Stop) -> Result<()> + Send + 'static,
    ) -> Result<Self> {
        let ((stop, asked), (report, done)) = (watch::channel(None), oneshot::channel());
        let handle = Stop { asked, runtime: Handle::current() };
        let thread = std::thread::Builder::new().name("consumer".into()).stack_size(stack);
        thread.spawn(move || report.send(work(handle))).context("cannot start a thread")?;
        Ok(Self { stop, done })
    }

    fn ask_to_stop(&self) {
        self.stop.send_modify(|asked| _ = asked.get_or_insert_with(Instant::now));
    }

    /// Lets the work run to its end, or until `reason` ends and the work has had its grace.
    pub(crate) async fn run_until(mut self, reason: impl Future<Output = Result<()>>) -> Result<()> {
        let reason = tokio::select! {
            outcome = &mut self.done => return outcome.context("the consumer panicked")?,
            reason = reason => reason,
        };
        self.ask_to_stop();
        match tokio::time::timeout(GRACE, self.done).await {
            Ok(outcome) => outcome.context("the consumer panicked")??,
            Err(_) => say("standard output is blocked, so its last line may be incomplete"),
        }
        reason
    }

    /// As [`Self::run_until`], for a printer that a `recorder` feeds. That one is waited for, whatever the output does.
    pub(crate) async fn run_behind(
        self,
        mut recorder: Self,
        reason: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let (mut reason, mut recorded) = (pin!(reason), None);
        let stop_printing = async {
            let outcome = tokio::select! {
                outcome = &mut recorder.done => outcome,
                reason = &mut reason => {
                    recorder.ask_to_stop();
                    return reason;
                }
            };
            // After a good end, the printer still has its backlog.
            if matches!(recorded.insert(outcome), Ok(Ok(()))) { reason.await } else { Ok(()) }
        };
        let printed = self.run_until(stop_printing).await;
        recorder.ask_to_stop();
        let recorded = match recorded {
            Some(outcome) => outcome,
            None => tokio::time::timeout(RECORDING_GRACE, recorder.done)
                .await
                .map_err(|_| anyhow!("the recording is blocked, and lacks the last changes"))?,
        };
        recorded.context("the recorder panicked")?.and(printed)
    }
}

impl Stop {
    pub(crate) fn is_asked(&self) -> bool {
        self.asked_at().is_some()
    }

    pub(crate) fn asked_at(&self) -> Option<Instant> {
        *self.asked.borrow()
    }

    /// Blocks on `future`. `None` if asked to stop first.
    pub(crate) fn wait_for<T>(&mut self, future: impl Future<Output = T>) -> Option<T> {
        self.runtime.block_on(async {
            tokio::select! {
                biased;
                _ = self.asked.wait_for(Option::is_some) => None,
                value = future => Some(value),
            }
        })
    }

    pub(crate) fn sleep(&mut self, length: Duration) {
        self.wait_for(async { tokio::time::sleep(length).await });
    }
}
