//! Follows one informer's changes, and wakes the keys that have read what they touch.

use std::collections::BTreeSet;
use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use kube::Resource;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::Readable;
use super::dependents::{Dependents, Topic};
use crate::controller::cache::Cache;
use crate::controller::cause::Cause;
use crate::controller::ledger::{Ledger, Wake};
use crate::coop::{time_sliced, yield_if_due};
use crate::informer::Running;
use crate::key::Key;
use crate::store::{ChangeStream, Changes, MergeClock};
use crate::table::{Body, Change};
use crate::task::Task;

pub(super) struct Tracker<T> {
    informer: Arc<Running<T>>,
    pub(super) dependents: Arc<Mutex<Dependents<T>>>,
    pub(super) clock: MergeClock,
    _task: Task,
}

impl<T: Resource + Send + Sync + 'static> Tracker<T> {
    /// It hears of every change after this call. If it no longer can, it tells `deafness` why.
    pub(super) fn start(
        informer: &Arc<Running<T>>,
        ledger: &Arc<Ledger>,
        deafness: watch::Sender<Option<String>>,
    ) -> Arc<Self> {
        let (clock, dependents) = (MergeClock::default(), Arc::new(Mutex::new(Dependents::new())));
        let (resource, health) = (Arc::<str>::from(&*informer.scope.resource), informer.health.clone());
        let changes = informer.store.later_changes(&clock);
        let following = follow(changes, resource.clone(), dependents.clone(), ledger.clone());
        let task = Task::spawn(async move {
            let why = tokio::select! {
                biased;
                () = health.stopped() => format!("a watch of {resource} has ended, by a panic or with its runtime"),
                _ = AssertUnwindSafe(time_sliced(following)).catch_unwind() => {
                    format!("the task that tracks reads of {resource} has panicked")
                }
            };
            deafness.send_replace(Some(why));
        });
        Arc::new(Self { informer: informer.clone(), dependents, clock, _task: task })
    }
}

impl<T: Resource + Send + Sync + 'static> Readable for Tracker<T> {
    fn release(&self, topic: Topic, reader: &Key) {
        let _unused_index = self.dependents.lock().remove(topic, reader);
    }

    fn cache(&self) -> Option<Arc<dyn Cache>> {
        Some(self.informer.clone())
    }
}

async fn follow<T: Resource>(
    stream: ChangeStream<T>,
    resource: Arc<str>,
    dependents: Arc<Mutex<Dependents<T>>>,
    ledger: Arc<Ledger>,
) {
    loop {
        if let Changes::Of(changes, _) = poll_fn(|context| stream.poll(context)).await {
            for change in changes {
                let dependents = dependents.lock().clone();
                let readers = readers(dependents, &change).await;
                let wake = (!readers.is_empty()).then(|| Wake::Urgent(Cause::of(&resource, &change)));
                for (reader, wake) in readers.into_iter().zip(wake.iter().cycle()) {
                    ledger.wake(&reader, wake);
                    yield_if_due().await;
                }
            }
        }
        yield_if_due().await;
    }
}

/// Those of the object's name, and of the selectors and index values that it has on either side.
async fn readers<T: Resource>(
    dependents: Dependents<T>,
    Change { key, old, new, .. }: &Change<T>,
) -> BTreeSet<Key> {
    let (mut topics, mut whole_indexes) = (vec![Topic::name(key)], Vec::<u64>::new());
    for body in old.iter().chain(new) {
        if let Some(head) = dependents.has_selectors().then(|| body.head(T::meta)) {
            for (topic, query) in dependents.candidates(key, &head) {
                topics.extend(query.matches(&head).then_some(*topic));
                yield_if_due().await;
            }
        }
        match body
            .last_good()
            .filter(|_| !dependents.indexes.is_empty())
            .map(|body: &Body<T>| body.object(key))
        {
            Some(Some(object)) => {
                topics.extend(dependents.indexes.values().flat_map(|index| index(key, &object)))
            }
            // A packed state that no longer decodes may have had any value.
            Some(None) => whole_indexes.extend(dependents.indexes.keys()),
            None => topics.extend(dependents.indexes.keys().map(|index| Topic::unindexed(*index))),
        }
    }
    topics.sort_unstable();
    topics.dedup();
    let mut readers: BTreeSet<Key> = BTreeSet::new();
    for topic in topics {
        for reader in dependents.readers(topic) {
            readers.insert(reader.clone());
            yield_if_due().await;
        }
    }
    for index in whole_indexes {
        for reader in dependents.readers_of_index(index) {
            readers.insert(reader.clone());
            yield_if_due().await;
        }
    }
    readers
}
