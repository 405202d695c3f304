//! The sources' queues, and whose turn it is.

use std::time::SystemTime;

use futures::future::select_all;
use kube_informer::{Deltas, PackedObject};
use kube_informer_recording::Note;
use tokio::sync::mpsc::UnboundedReceiver;

use super::held::Held;
use super::source::Source;
use super::supervisor::Notification;
use crate::stop::Stop;
use crate::timeline::object::Object;
use crate::timeline::pop::Pop;

/// The sources, as far as the supervisor has told of them.
pub(super) struct Queues {
    pub(super) news: UnboundedReceiver<Notification>,
    pub(super) sources: Vec<Source>,
    is_listed: Vec<bool>,
    /// Whether first lists go before the changes of other types.
    lists_first: bool,
    pub(super) is_settled: bool,
    last_served: usize,
    /// A type's notes are recorded after its first list, so that one that is cut short never counts as whole.
    notes: Vec<(SystemTime, usize, Note)>,
    pub(super) held: Held,
}

pub(super) type Popped = (usize, Deltas<PackedObject>);

pub(super) enum Next {
    Notification(Notification),
    Pops(Vec<Popped>),
    Alarm,
}

impl Queues {
    pub(super) fn new(news: UnboundedReceiver<Notification>, lists_first: bool) -> Self {
        let (sources, is_listed, notes, held) = Default::default();
        Self { news, sources, is_listed, lists_first, is_settled: false, last_served: 0, notes, held }
    }

    pub(super) fn set_sources(&mut self, sources: Vec<Source>) {
        self.is_listed.resize(sources.len(), false);
        self.sources = sources;
    }

    pub(super) fn add_note(&mut self, time: SystemTime, at: usize, note: Note) {
        self.is_listed[at] |= note == Note::Listed;
        self.notes.push((time, at, note));
    }

    /// The notes of the types whose first lists have been told.
    pub(super) fn due_notes(&mut self) -> Vec<(SystemTime, usize, Note)> {
        let Self { notes, sources, held, .. } = self;
        let is_told = |at: usize| sources[at].fifo.has_synced() && !held.has_first_list_of(at);
        notes.extract_if(.., |(_, at, _)| is_told(*at)).collect()
    }

    fn listing(&self) -> Option<usize> {
        (0..self.sources.len()).find(|at| self.is_listed[*at] && !self.sources[*at].fifo.has_synced())
    }

    pub(super) fn has_synced(&self) -> bool {
        self.is_settled
            && self.listing().is_none()
            && !(0..self.sources.len()).any(|at| self.held.has_first_list_of(at))
    }

    /// Waits for one Pop or the `alarm`, and adds those that are ready. `None` when asked to stop.
    pub(super) fn next(
        &mut self,
        size: usize,
        alarm: impl Future<Output = ()>,
        stop: &mut Stop,
    ) -> Option<Next> {
        if let Ok(news) = self.news.try_recv() {
            return Some(Next::Notification(news));
        }
        let batch: Vec<Popped> = std::iter::from_fn(|| self.try_pop(stop)).take(size).collect();
        if !batch.is_empty() {
            return Some(Next::Pops(batch));
        }
        let listed = (0..self.sources.len()).filter(|at| self.is_listed[*at]);
        let pops: Vec<_> = listed.map(|at| Box::pin(pop_of(at, &self.sources[at]))).collect();
        let next = async {
            let has_pops = !pops.is_empty();
            tokio::select! {
                biased;
                Some(news) = self.news.recv() => Some(Next::Notification(news)),
                popped = async { select_all(pops).await.0 }, if has_pops => popped.map(|it| Next::Pops(vec![it])),
                () = alarm => Some(Next::Alarm),
            }
        };
        stop.wait_for(next)?
    }

    /// The types take turns.
    fn try_pop(&mut self, stop: &Stop) -> Option<Popped> {
        if stop.is_asked() {
            return None;
        }
        if let Some(listing) = self.lists_first.then(|| self.listing()).flatten() {
            return Some((listing, self.sources[listing].fifo.try_pop()?));
        }
        (0..self.sources.len()).find_map(|_| {
            self.last_served = (self.last_served + 1) % self.sources.len();
            Some((
                self.last_served,
                self.is_listed[self.last_served].then(|| self.sources[self.last_served].fifo.try_pop())??,
            ))
        })
    }

    /// The number of keys that are left, and when the first of their changes arrived.
    pub(super) fn discard(&self) -> (u64, Option<SystemTime>) {
        let queued = self.sources.iter().enumerate().flat_map(|(at, source)| {
            let all = std::iter::from_fn(|| source.fifo.try_pop()).take(source.fifo.len());
            all.map(move |deltas| {
                Pop::new(at, &deltas, source.known.get(deltas.key()).map(Object::Packed)).times()
            })
        });
        queued.chain(self.held.all().map(Pop::times)).fold((0, None), |(keys, first), times| {
            (keys + 1, times.into_iter().map(SystemTime::from).chain(first).min())
        })
    }
}

async fn pop_of(at: usize, source: &Source) -> Option<Popped> {
    Some((at, source.fifo.pop().await?))
}
