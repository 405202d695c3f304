//! Tells an object that has left the selectors from one that is deleted. A watch says `DELETED` for both.
//!
//! The server is asked for the name. Without its answer, the change is marked as being either.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};

use super::source::Source;
use crate::{cluster::ApiServer, run_scope::can_be_left, stop::Stop, timeline::pop::Pop};

const CONCURRENT_REQUESTS: usize = 16;
/// The longest that one batch of Pops waits for its answers.
const TIMEOUT: Duration = Duration::from_secs(10);
/// A server that has answered nothing is left alone for this long, so that it does not hold up every delete.
const PAUSE: Duration = Duration::from_secs(10);

pub(super) struct Departures {
    server: Arc<ApiServer>,
    paused_until: Instant,
}

impl Departures {
    pub(super) fn new(server: Arc<ApiServer>) -> Self {
        Self { server, paused_until: Instant::now() }
    }

    pub(super) fn mark(&mut self, pops: &mut [Pop], sources: &[Source], stop: &mut Stop) {
        let mut questions = Vec::new();
        for Pop { source, key, changes, .. } in pops {
            let source = &sources[*source];
            let has_delete = changes.iter().any(|change| change.outcome().is_none());
            if !has_delete || !can_be_left(&source.selection.labels, &source.selection.fields) {
                continue;
            }
            let (namespace, name) = key.split_once('/').unwrap_or(("", key));
            let mut changes = changes.iter_mut().peekable();
            while let Some(change) = changes.next() {
                match changes.peek() {
                    _ if change.outcome().is_some() => {}
                    _ if change.object.uid().is_empty() => change.may_have_left = true,
                    // What has the name next shows the answer.
                    Some(next) => change.left = next.object.uid() == change.object.uid(),
                    None => {
                        change.may_have_left = true;
                        questions.push((change, source.path(namespace), name));
                    }
                }
            }
        }
        if questions.is_empty() || Instant::now() < self.paused_until {
            return;
        }

        let server = &self.server;
        let mut answers = stream::iter(questions)
            .map(|(change, path, name)| async move {
                // One slow answer should not leave it open.
                match server.uid_of(&path, name).await {
                    None => (change, server.uid_of(&path, name).await),
                    answer => (change, answer),
                }
            })
            .buffer_unordered(CONCURRENT_REQUESTS);
        let (mut answered, mut failed) = (0, 0);
        let ask = async {
            while let Some((change, answer)) = answers.next().await {
                match answer {
                    Some(uid) => {
                        (change.left, change.may_have_left) = (uid == change.object.uid(), false);
                        answered += 1;
                    }
                    None if answered == 0 && failed + 1 == CONCURRENT_REQUESTS => return,
                    None => failed += 1,
                }
            }
        };
        stop.wait_for(async { tokio::time::timeout(TIMEOUT, ask).await });
        if answered == 0 {
            self.paused_until = Instant::now() + PAUSE;
        }
    }
}
