//! The loop that pops, prints and applies.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use futures::future::select_all;
use kube_informer::{Deltas, PackedObject};
use kube_informer_recording::{Record, Writer};
use parking_lot::Mutex;

use super::source::Source;
use crate::{
    args::View,
    render::{Printer, summary::Summary},
    state::State,
    stdout::print,
    stop::Stop,
    timeline::{mask, object::Object, pop::Pop, record::to_recorded},
    types::is_secret,
};

/// With `--state`, this many waiting Pops share one sync of the file.
const BATCH: usize = 128;

pub(super) struct Consumer {
    pub(super) sources: Vec<Source>,
    pub(super) view: View,
    pub(super) state: Option<State>,
    pub(super) recorder: Option<Writer>,
    pub(super) summary: Arc<Mutex<Summary>>,
}

type Popped = (usize, Deltas<PackedObject>);

impl Consumer {
    /// Every source's first list is in its queue by now.
    pub(super) fn run(mut self, mut stop: Stop) -> Result<()> {
        let outcome = self.consume(&mut stop);
        let closed = self.state.map_or(Ok(()), State::close);
        outcome.and(closed)
    }

    fn consume(&mut self, stop: &mut Stop) -> Result<()> {
        let mut printer = Printer::new(&self.view);
        printer.several_types = self.sources.iter().any(|it| it.resource != self.sources[0].resource);
        let delay = self.view.pop_delay.unwrap_or_default();
        // After a restart the first list is what was missed, and to hide that would lose it for good.
        let hide_first_list = self.view.watch_only && self.state.as_ref().is_none_or(State::is_new);
        self.state.as_mut().map(State::prepare).transpose()?;
        if let Some(recorder) = &mut self.recorder {
            recorder.write(&Record::Run(self.sources.iter().map(|it| it.resource.clone()).collect()))?;
        }

        let mut turn = 0;
        let mut owed = Duration::ZERO;
        while !(self.view.until_synced && self.sources.iter().all(|source| source.fifo.has_synced())) {
            if !owed.is_zero() {
                stop.sleep(std::mem::take(&mut owed));
            }
            let size = if self.state.is_some() && delay.is_zero() { BATCH } else { 1 };
            let Some(batch) = self.next_batch(size, &mut turn, stop) else { break };
            let mut pops: Vec<_> = batch.iter().map(|popped| self.to_pop(popped, hide_first_list)).collect();
            if let Some(state) = &mut self.state {
                state.prepare()?;
                for pop in &mut pops {
                    state.catch_up(pop)?;
                    state.note(pop)?;
                }
                state.commit()?;
            }
            let began = Instant::now();
            for ((source, deltas), pop) in batch.into_iter().zip(pops) {
                // For a slow reader it is better to end between two lines. The rest stays pending.
                if stop.is_asked() && began.elapsed() > Duration::from_secs(1) {
                    return Ok(());
                }
                let Source { resource, known, .. } = &self.sources[source];
                if let Some(recorder) = &mut self.recorder {
                    recorder.write(&to_recorded(&pop)?)?;
                }
                let text = printer.render(&pop, resource);
                if !text.is_empty() {
                    print(&text)?;
                    owed = delay;
                }
                self.state.as_mut().map(|state| state.confirm(&pop)).transpose()?;
                self.summary.lock().add(&pop, resource);
                known.apply(&deltas);
            }
        }
        Ok(())
    }

    /// Waits for one Pop, and adds those that are ready. `None` when asked to stop.
    fn next_batch(&self, size: usize, turn: &mut usize, stop: &mut Stop) -> Option<Vec<Popped>> {
        let mut batch: Vec<_> = std::iter::from_fn(|| self.try_pop(turn, stop)).take(size).collect();
        if batch.is_empty() {
            let pops = self.sources.iter().map(|source| Box::pin(source.fifo.pop()));
            let (deltas, source, _) = stop.wait_for(select_all(pops))?;
            batch.push((source, deltas?));
        }
        Some(batch)
    }

    /// First lists come first, one type after another. Then the types take turns.
    fn try_pop(&self, turn: &mut usize, stop: &Stop) -> Option<Popped> {
        if stop.is_asked() {
            return None;
        }
        if let Some(listing) = self.sources.iter().position(|source| !source.fifo.has_synced()) {
            return Some((listing, self.sources[listing].fifo.try_pop()?));
        }
        (0..self.sources.len()).find_map(|_| {
            *turn = (*turn + 1) % self.sources.len();
            Some((*turn, self.sources[*turn].fifo.try_pop()?))
        })
    }

    fn to_pop(&self, (source, deltas): &Popped, hide_first_list: bool) -> Pop {
        let Source { resource, known, .. } = &self.sources[*source];
        let mut pop = Pop::new(*source, deltas, known.get(deltas.key()).map(Object::Packed));
        if is_secret(resource) && !self.view.show_secrets {
            mask::pop(&mut pop);
        }
        if hide_first_list {
            pop.hide_first_list();
        }
        pop
    }
}
