//! Freezes connections by not polling them.

use std::{
    future::poll_fn,
    pin::pin,
    task::{Poll, Waker},
};

use parking_lot::Mutex;

/// Holds the tasks that wait while it is closed; None while it is open.
#[derive(Default)]
pub(super) struct Gate(Mutex<Option<Vec<Waker>>>);

impl Gate {
    pub(super) fn set_closed(&self, closed: bool) {
        let mut waiting = self.0.lock();
        if closed {
            waiting.get_or_insert_default();
        } else {
            waiting.take().into_iter().flatten().for_each(Waker::wake);
        }
    }

    pub(super) async fn pass<F: Future>(&self, future: F) -> F::Output {
        let mut future = pin!(future);
        poll_fn(|context| {
            if let Some(waiting) = self.0.lock().as_mut() {
                waiting.push(context.waker().clone());
                return Poll::Pending;
            }
            future.as_mut().poll(context)
        })
        .await
    }
}
