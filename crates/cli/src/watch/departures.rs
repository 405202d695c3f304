//! Tells an object that has left the selectors from one that is deleted. A watch says `DELETED` for both.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::source::Source;
use crate::{cluster::ApiServer, stop::Stop, timeline::pop::Pop};

/// The output waits for answers for at most this long in each [`PERIOD`]. Further deletes are printed as they come.
const BUDGET: Duration = Duration::from_secs(3);
const PERIOD: Duration = Duration::from_secs(30);

pub(super) struct Departures {
    server: Arc<ApiServer>,
    period_began: Instant,
    spent: Duration,
}

impl Departures {
    pub(super) fn new(server: Arc<ApiServer>) -> Self {
        Self { server, period_began: Instant::now(), spent: Duration::ZERO }
    }

    /// Asks the server, unless the Pop itself shows the answer.
    pub(super) fn mark(&mut self, pop: &mut Pop, source: &Source, stop: &mut Stop) {
        if source.selection.labels.is_empty() && source.selection.fields.is_empty() {
            return;
        }
        if self.period_began.elapsed() >= PERIOD {
            (self.period_began, self.spent) = (Instant::now(), Duration::ZERO);
        }
        let (namespace, name) = pop.key.split_once('/').unwrap_or(("", &pop.key));
        for at in 0..pop.changes.len() {
            let ([.., change], later) = pop.changes.split_at_mut(at + 1) else { continue };
            if change.outcome().is_some() || change.hidden {
                continue;
            }
            change.left = match later.first() {
                Some(next) => next.object.uid() == change.object.uid(),
                None if self.spent >= BUDGET => false,
                None if !change.object.value()["metadata"]["deletionTimestamp"].is_null() => false,
                None => {
                    let asked = Instant::now();
                    let found = stop.wait_for(self.server.uid_of(&source.path(namespace), name)).flatten();
                    self.spent += if found.is_some() { asked.elapsed() } else { BUDGET };
                    found.is_some_and(|uid| !uid.is_empty() && uid == change.object.uid())
                }
            };
        }
    }
}
