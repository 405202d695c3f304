//! CPU time, live heap, and a runtime of one thread that says when it has nothing left to do.

use std::alloc::System;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Notify;

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;
static IDLE: Notify = Notify::const_new();

/// Steps stop after this many CPU seconds, so that dear ones still end in time.
const STEP_BUDGET: f64 = 0.5;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Sample {
    pub(crate) value: f64,
    /// Where the value is the heap that is left, the most that was in use.
    pub(crate) most_held: f64,
}

impl From<f64> for Sample {
    fn from(value: f64) -> Self {
        Self { value, most_held: 0.0 }
    }
}

pub(crate) fn runtime() -> std::io::Result<Runtime> {
    Builder::new_current_thread().enable_time().on_thread_park(|| IDLE.notify_waiters()).build()
}

/// In seconds, of this thread.
pub(crate) fn cpu() -> f64 {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

pub(crate) fn live_bytes() -> f64 {
    let stats = HEAP.stats();
    stats.bytes_allocated as f64 - stats.bytes_deallocated as f64
}

/// Waits until `done` holds and no task can run, so that every wake-up that a step caused is paid for.
pub(crate) async fn settle(mut done: impl FnMut() -> bool) {
    loop {
        IDLE.notified().await;
        if done() {
            return;
        }
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

/// The mean CPU time of a step. The inputs are made beforehand, so that making them does not count.
pub(crate) async fn per_step<T>(inputs: Vec<T>, mut step: impl AsyncFnMut(usize, T)) -> Sample {
    let (began, mut steps) = (cpu(), 0);
    for input in inputs {
        steps += 1;
        step(steps, input).await;
        if cpu() - began > STEP_BUDGET {
            break;
        }
    }
    ((cpu() - began) / steps as f64).into()
}
