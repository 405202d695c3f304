//! Holds a change of another kind until the Secrets that are as old as it have arrived.
//!
//! Each kind has a watch of its own, so a copy of a value can come before its Secret. While the Secrets' watch is
//! live, a short wait covers that. While it lists or reconnects, the change waits for it.

use std::time::{Duration, SystemTime};

use kube_informer_recording::Resource;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::stderr::say;
use crate::stop::Stop;
use crate::timeline::event::is_event;
use crate::timeline::pop::Pop;
use crate::types::is_secret;

/// How far a live watch of Secrets may be behind another.
const LAG: Duration = Duration::from_millis(500);
/// A wait that is longer than this gets a notice.
const LONG_WAIT: Duration = Duration::from_secs(2);
/// How long a watch that has broken is waited for. This outlasts a Reflector's longest backoff.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(70);

/// How the watches of Secrets stand, taken together. From the best to the worst.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Secrets {
    /// There is no such watch, or waiting for it is of no use.
    #[default]
    Absent,
    Live,
    Reconnecting,
    Listing,
}

#[derive(Clone, Copy)]
struct BarrierState {
    secrets: Secrets,
    since: SystemTime,
    has_timed_out: bool,
}

pub(crate) struct Barrier {
    standing: watch::Sender<BarrierState>,
    /// Whether an output or a file gets whole objects. Otherwise only a change of a field or an Event shows a value.
    tells_objects: bool,
}

impl Default for Barrier {
    fn default() -> Self {
        Self::new(true)
    }
}

impl Barrier {
    pub(super) fn new(tells_objects: bool) -> Self {
        let standing =
            BarrierState { secrets: Secrets::Absent, since: SystemTime::UNIX_EPOCH, has_timed_out: false };
        Self { standing: watch::Sender::new(standing), tells_objects }
    }

    pub(crate) fn set(&self, secrets: Secrets) {
        if self.standing.borrow().secrets != secrets {
            self.standing.send_replace(BarrierState {
                secrets,
                since: SystemTime::now(),
                has_timed_out: false,
            });
        }
    }

    /// Whether there is a watch of Secrets to wait for.
    pub(crate) fn has_secrets(&self) -> bool {
        self.standing.borrow().secrets != Secrets::Absent
    }

    /// Whether the Pop may show a copy, and so has to wait for such a watch.
    pub(crate) fn holds(&self, pop: &Pop, resource: &Resource) -> bool {
        self.arrival(pop, resource).is_some()
    }

    /// When the Pop's last change came, if it has to wait for the Secrets of that time.
    fn arrival(&self, pop: &Pop, resource: &Resource) -> Option<SystemTime> {
        let shows_values =
            self.tells_objects || pop.previous.is_some() || pop.changes.len() > 1 || is_event(resource);
        let arrived = pop.changes.iter().filter_map(|change| change.arrived).max();
        arrived.map(SystemTime::from).filter(|_| shows_values && !is_secret(resource))
    }

    /// How long [`Self::wait`] would wait for a live watch of Secrets.
    pub(crate) fn lag_left(&self, pop: &Pop, resource: &Resource) -> Duration {
        let BarrierState { secrets, since, .. } = *self.standing.borrow();
        let arrived = self.arrival(pop, resource).filter(|_| secrets == Secrets::Live);
        arrived.map_or(Duration::ZERO, |arrived| lag_left(arrived, since))
    }

    /// Whether the Secrets that are as old as the Pop have arrived, or are not waited for.
    pub(crate) fn lets_pass(&self, pop: &Pop, resource: &Resource) -> bool {
        let Some(arrived) = self.arrival(pop, resource) else { return true };
        let BarrierState { secrets, since, has_timed_out } = *self.standing.borrow();
        match secrets {
            Secrets::Absent => true,
            Secrets::Live => lag_left(arrived, since).is_zero(),
            Secrets::Reconnecting => has_timed_out || arrived + LAG < since,
            Secrets::Listing => false,
        }
    }

    /// Blocks until the Pop can be masked. `false` if the stop came first: then it must not be told.
    pub(crate) fn wait(&self, pop: &Pop, resource: &Resource, stop: &mut Stop) -> bool {
        while !self.lets_pass(pop, resource) {
            let BarrierState { secrets, since, .. } = *self.standing.borrow();
            if secrets <= Secrets::Live {
                std::thread::sleep(self.lag_left(pop, resource));
            } else if stop.wait_for(self.outlast(secrets)).is_none() {
                return secrets == Secrets::Reconnecting && self.arrival(pop, resource) < Some(since);
            }
        }
        true
    }

    /// Blocks while the Secrets are being listed. `false` if the stop came first.
    pub(crate) fn wait_for_list(&self, stop: &mut Stop) -> bool {
        let is_listing = self.standing.borrow().secrets == Secrets::Listing;
        !is_listing || stop.wait_for(self.outlast(Secrets::Listing)).is_some()
    }

    async fn outlast(&self, secrets: Secrets) {
        let mut standing = self.standing.subscribe();
        let mut changed = async || _ = standing.wait_for(|now| now.secrets != secrets).await;
        if timeout(LONG_WAIT, changed()).await.is_ok() {
            return;
        }
        say("the other kinds wait for the Secrets, whose values must be masked in them");
        if secrets == Secrets::Listing {
            // The supervisor gives up on a first list that fails or stalls.
            changed().await;
        } else if timeout(RECONNECT_TIMEOUT, changed()).await.is_err() {
            say("going on without the Secrets' latest values: a copy of a new one may not be masked");
            self.standing.send_modify(|standing| standing.has_timed_out = standing.secrets == secrets);
        }
    }
}

/// A watch that has been live only `since` a moment ago is still bringing what it missed.
fn lag_left(arrived: SystemTime, since: SystemTime) -> Duration {
    LAG.saturating_sub(arrived.max(since).elapsed().unwrap_or(LAG))
}
