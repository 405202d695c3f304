//! The lock and the clock around a controller's [`Keys`].

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::{Keys, Options, Presence, Wake};
use crate::controller::context::Read;
use crate::coop::yield_if_due;
use crate::key::Key;

pub(in crate::controller) struct SharedKeys {
    keys: Mutex<Keys<Read>>,
    /// For the dispatcher.
    changed: Notify,
    /// Asks for every key of the primary to be woken.
    pub(in crate::controller) wake_all: Notify,
}

impl SharedKeys {
    pub(in crate::controller) fn new(options: Options) -> Arc<Self> {
        Arc::new(Self {
            keys: Mutex::new(Keys::new(options)),
            changed: Notify::new(),
            wake_all: Notify::new(),
        })
    }

    /// For what cannot give the dispatcher anything to do.
    pub(in crate::controller) fn with<T>(&self, work: impl FnOnce(&mut Keys<Read>, Instant) -> T) -> T {
        work(&mut self.keys.lock(), Instant::now())
    }

    pub(in crate::controller) fn change<T>(&self, change: impl FnOnce(&mut Keys<Read>, Instant) -> T) -> T {
        let result = self.with(change);
        self.changed.notify_one();
        result
    }

    /// After a [`Next::Wait`](super::Next::Wait), waits until there may be something to do.
    pub(in crate::controller) async fn wait(&self, until: Option<Instant>) {
        match until {
            Some(time) if time <= Instant::now() => {}
            Some(time) => _ = timeout_at(time, self.changed.notified()).await,
            None => self.changed.notified().await,
        }
    }

    pub(in crate::controller) fn waker(self: &Arc<Self>) -> Waker {
        Waker(Arc::downgrade(self))
    }
}

/// For the tasks behind tracked reads. The keys own those, so they must not own the keys.
#[derive(Clone)]
pub(in crate::controller) struct Waker(Weak<SharedKeys>);

impl Waker {
    pub(in crate::controller) fn wake(&self, key: &Key, wake: &Wake) {
        self.0.upgrade().iter().for_each(|keys| keys.change(|keys, now| keys.wake(key, wake, now)));
    }

    pub(in crate::controller) fn wake_own(&self, key: &Key, wake: &Wake, presence: Presence) {
        if let Some(keys) = self.0.upgrade() {
            keys.change(|keys, now| keys.wake_own(key, wake, presence, now));
        }
    }

    pub(in crate::controller) async fn wake_each(&self, keys: impl IntoIterator<Item = Key>, wake: &Wake) {
        for key in keys {
            self.wake(&key, wake);
            yield_if_due().await;
        }
    }

    pub(in crate::controller) fn wake_all(&self) {
        self.0.upgrade().iter().for_each(|keys| keys.wake_all.notify_one());
    }
}
