//! Tells an object that has left the selectors from one that is deleted. A watch says `DELETED` for both.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::source::Source;
use crate::{cluster::ApiServer, stop::Stop, timeline::pop::Pop};

/// After a question that got no answer, deletes are printed as they come for this long.
const REST: Duration = Duration::from_secs(30);

pub(super) struct Departures {
    server: Arc<ApiServer>,
    failed: Option<Instant>,
}

impl Departures {
    pub(super) fn new(server: Arc<ApiServer>) -> Self {
        Self { server, failed: None }
    }

    /// Asks the server, unless the Pop itself shows the answer.
    pub(super) fn mark(&mut self, pop: &mut Pop, source: &Source, stop: &mut Stop) {
        if source.selection.labels.is_empty() && source.selection.fields.is_empty() {
            return;
        }
        let (namespace, name) = pop.key.split_once('/').unwrap_or(("", &pop.key));
        for at in 0..pop.changes.len() {
            let ([.., change], later) = pop.changes.split_at_mut(at + 1) else { continue };
            if change.outcome().is_some() || change.hidden {
                continue;
            }
            change.left = match later.first() {
                Some(next) => next.object.uid() == change.object.uid(),
                None if self.failed.is_some_and(|at| at.elapsed() < REST) => false,
                None if !change.object.value()["metadata"]["deletionTimestamp"].is_null() => false,
                None => {
                    let found = stop.wait_for(self.server.uid_of(&source.path(namespace), name)).flatten();
                    self.failed = found.is_none().then(Instant::now);
                    found.is_some_and(|uid| !uid.is_empty() && uid == change.object.uid())
                }
            };
        }
    }
}
