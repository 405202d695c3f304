//! A value that tasks can wait on.

use std::pin::pin;

use parking_lot::Mutex;
use tokio::sync::Notify;

/// Unlike tokio's `watch`, it wakes those who wait in a fixed order, so that a simulation replays.
#[derive(Default)]
pub(crate) struct Signal<T> {
    value: Mutex<T>,
    changed: Notify,
}

impl<T> Signal<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { value: Mutex::new(value), changed: Notify::new() }
    }

    pub(crate) fn read<R>(&self, look: impl FnOnce(&T) -> R) -> R {
        look(&self.value.lock())
    }

    pub(crate) fn modify<R>(&self, edit: impl FnOnce(&mut T) -> R) -> R {
        let result = edit(&mut self.value.lock());
        self.changed.notify_waiters();
        result
    }

    /// Waits until `look` gives an answer.
    pub(crate) async fn until<R>(&self, mut look: impl FnMut(&T) -> Option<R>) -> R {
        loop {
            let changed = pin!(self.changed.notified());
            if let Some(answer) = self.read(&mut look) {
                return answer;
            }
            changed.await;
        }
    }
}

/// A flag that is raised once.
impl Signal<bool> {
    pub(crate) fn raise(&self) {
        self.modify(|is_raised| *is_raised = true);
    }

    pub(crate) async fn raised(&self) {
        self.until(|is_raised| is_raised.then_some(())).await;
    }
}
