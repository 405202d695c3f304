//! A watch that writes events and lists, a step at a time, and whose futures may be dropped at any await.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Context, Waker};

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::Mutex;

use super::one_in;
use super::truth::{State, Truth, Version, any_key};
use crate::key::{AsKey, Key};
use crate::store::{AnyWriter, Store, Writer};

/// The listed keys, each with its new version unless it was kept.
type List = BTreeMap<Key, Option<Version>>;

enum Phase {
    Watching,
    Listing(List),
    Committing(List),
}

pub(super) struct Watch {
    pub(super) namespace: Option<&'static str>,
    pub(super) is_open: bool,
    /// Locked by `task`, so that the writer outlives a task that is dropped.
    writer: Arc<Mutex<Writer<u32>>>,
    task: Option<BoxFuture<'static, ()>>,
    phase: Phase,
}

impl Watch {
    pub(super) fn open(store: &Arc<Store<u32>>, truth: &mut Truth, namespace: Option<&'static str>) -> Self {
        truth.watches.insert(namespace, None);
        let writer = Arc::new(Mutex::new(store.open(namespace)));
        Self { namespace, is_open: true, writer, task: None, phase: Phase::Listing(List::new()) }
    }

    pub(super) fn step(&mut self, truth: &mut Truth) {
        if let Some(task) = &mut self.task {
            let mut polls = 0..fastrand::u32(1..12);
            if polls.any(|_| task.poll_unpin(&mut Context::from_waker(Waker::noop())).is_ready()) || one_in(6)
            {
                self.task = None;
            }
            return;
        }
        let mut writer = self.writer.clone().try_lock_owned().expect("no task");
        self.phase = match std::mem::replace(&mut self.phase, Phase::Watching) {
            Phase::Watching if one_in(4) => Phase::Listing(List::new()),
            Phase::Watching => return self.event(&mut writer, truth),
            Phase::Listing(_) | Phase::Committing(_) if one_in(12) => {
                self.task = Some(async move { writer.abandon_list().await }.boxed());
                // Polled at once, as by an `await`: a future that never ran would leave the list in place.
                self.step(truth);
                let has_listed = truth.watches.get(&self.namespace).is_some_and(Option::is_some);
                if has_listed && one_in(2) { Phase::Watching } else { Phase::Listing(List::new()) }
            }
            Phase::Listing(mut list) => {
                (0..fastrand::u32(..6)).for_each(|_| self.list_one(&mut writer, truth, &mut list));
                if one_in(3) { Phase::Listing(list) } else { Phase::Committing(list) }
            }
            Phase::Committing(list) => {
                let number = truth.numbers.len() as u32;
                if writer.commit(&number.to_string()) {
                    self.committed(truth, list, number);
                    self.task = (!one_in(6)).then(|| async move { writer.settle().await }.boxed());
                    Phase::Watching
                } else {
                    self.task = Some(async move { writer.prepare().await }.boxed());
                    Phase::Committing(list)
                }
            }
        };
    }

    /// Enough events that a follower who reads none of them begins to merge.
    pub(super) fn flood(&mut self, truth: &mut Truth) {
        if let (Phase::Watching, Ok(mut writer)) = (&self.phase, self.writer.try_lock()) {
            (0..5000).for_each(|_| self.event(&mut writer, truth));
        }
    }

    fn event(&self, writer: &mut Writer<u32>, truth: &mut Truth) {
        let key = any_key(self.namespace);
        let (version, deletes) = (truth.invent(&key), one_in(4));
        let (object, resource_version) = (version.state.object(), version.number.to_string());
        if deletes {
            writer.delete(
                key.key_ref(),
                version.fingerprint(),
                object.map(|_| version.body(&key)),
                &resource_version,
            );
        } else {
            writer.put(
                key.key_ref(),
                version.fingerprint(),
                version.body(&key),
                object.as_ref(),
                &resource_version,
            );
        }
        if self.is_open {
            if deletes {
                truth.delete(&key)
            } else {
                truth.put(&key, version)
            }
            truth.watches.insert(self.namespace, Some(version.number));
        }
    }

    fn list_one(&self, writer: &mut Writer<u32>, truth: &mut Truth, list: &mut List) {
        let key = any_key(self.namespace);
        if list.contains_key(&key) {
            return;
        }
        let same = truth.entries.get(&key).copied().filter(|_| self.is_open && one_in(2));
        let version = same.unwrap_or_else(|| truth.invent(&key));
        assert_eq!(writer.keep(key.key_ref(), version.fingerprint()), same.is_some());
        if same.is_none() {
            let object = if let State::Good(object) = &version.state { Some(object) } else { None };
            writer.stage(key.key_ref(), version.fingerprint(), version.body(&key), object);
        }
        list.insert(key, same.is_none().then_some(version));
    }

    fn committed(&self, truth: &mut Truth, list: List, number: u32) {
        if self.is_open {
            let held = truth.keys_in(self.namespace);
            held.iter().filter(|key| !list.contains_key(key)).for_each(|key| truth.delete(key));
            for (key, version) in list {
                version.into_iter().for_each(|version| truth.put(&key, version));
            }
            truth.watches.insert(self.namespace, Some(number));
        }
    }
}
