//! The loop that pops, prints and applies.

use std::{
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use anyhow::Result;
use futures::future::select_all;
use kube_informer::{Deltas, PackedObject};
use kube_informer_recording::{Note, Record, Resource, Writer};
use tokio::sync::mpsc::UnboundedReceiver;

use super::{departures::Departures, source::Source, supervisor::News, wanted::Reason};
use crate::{
    args::Watch,
    render::narrator::Narrator,
    state::State,
    stderr::say,
    stop::Stop,
    text::count,
    timeline::{
        family::Family,
        mask::Masker,
        object::Object,
        pop::{Change, Pop},
        record::to_recorded,
        step::Step,
    },
};

/// With `--state`, this many waiting Pops share one sync of the file.
const BATCH: usize = 128;

pub(super) struct Consumer {
    pub(super) args: Arc<Watch>,
    pub(super) narrator: Narrator,
    pub(super) masker: Arc<Masker>,
    pub(super) departures: Departures,
    pub(super) family: Option<Family>,
    pub(super) state: Option<State>,
    pub(super) recorder: Option<Writer>,
    pub(super) queues: Queues,
}

/// The sources, as far as the supervisor has told of them.
pub(super) struct Queues {
    news: UnboundedReceiver<News>,
    sources: Vec<Source>,
    is_listed: Vec<bool>,
    /// Whether first lists go before the changes of other types.
    lists_first: bool,
    is_settled: bool,
    turn: usize,
    /// A type's notes are recorded after its first list, so that one that is cut short never counts as whole.
    notes: Vec<(SystemTime, usize, Note)>,
    /// The Pops that were taken, and not told before the stop.
    untold: Vec<Pop>,
}

type Popped = (usize, Deltas<PackedObject>);

enum Next {
    News(News),
    Pops(Vec<Popped>),
}

impl Queues {
    pub(super) fn new(news: UnboundedReceiver<News>, lists_first: bool) -> Self {
        let (sources, is_listed, notes, untold) = Default::default();
        Self { news, sources, is_listed, lists_first, is_settled: false, turn: 0, notes, untold }
    }

    fn listing(&self) -> Option<usize> {
        (0..self.sources.len()).find(|at| self.is_listed[*at] && !self.sources[*at].fifo.has_synced())
    }

    fn has_synced(&self) -> bool {
        self.is_settled && self.listing().is_none()
    }

    /// Waits for one Pop, and adds those that are ready. `None` when asked to stop.
    fn next(&mut self, size: usize, stop: &mut Stop) -> Option<Next> {
        if let Ok(news) = self.news.try_recv() {
            return Some(Next::News(news));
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
                Some(news) = self.news.recv() => Some(Next::News(news)),
                popped = async { select_all(pops).await.0 }, if has_pops => popped.map(|it| Next::Pops(vec![it])),
                else => None,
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
            self.turn = (self.turn + 1) % self.sources.len();
            Some((self.turn, self.is_listed[self.turn].then(|| self.sources[self.turn].fifo.try_pop())??))
        })
    }

    /// The number of keys that are left, and when the first of their changes arrived.
    fn drain(&self) -> (u64, Option<SystemTime>) {
        let queued = self.sources.iter().enumerate().flat_map(|(at, source)| {
            let all = std::iter::from_fn(|| source.fifo.try_pop()).take(source.fifo.len());
            all.map(move |deltas| {
                Pop::new(at, &deltas, source.known.get(deltas.key()).map(Object::Packed)).times()
            })
        });
        queued.chain(self.untold.iter().map(Pop::times)).fold((0, None), |(keys, first), times| {
            (keys + 1, times.into_iter().map(SystemTime::from).chain(first).min())
        })
    }
}

async fn pop_of(at: usize, source: &Source) -> Option<Popped> {
    Some((at, source.fifo.pop().await?))
}

impl Consumer {
    pub(super) fn run(mut self, scope: String, mut stop: Stop) -> Result<()> {
        let outcome = self.consume(scope, &mut stop).and_then(|()| {
            let ended = SystemTime::now();
            while let Ok(news) = self.queues.news.try_recv() {
                self.take(news)?;
            }
            let (left, first_left) = self.queues.drain();
            if left > 0 && !self.args.view.until_synced {
                say(format!("left in the queue: {}", count(left, "key")));
            }
            self.narrator.report_unmatched();
            self.record(|| Ok(Record::Note(first_left.map_or(ended, |it| it.min(ended)), 0, Note::Stopped)))
        });
        let closed = self.state.filter(|_| !self.args.dry_run).map_or(Ok(()), State::close);
        outcome.and(closed)
    }

    fn consume(&mut self, scope: String, stop: &mut Stop) -> Result<()> {
        let (delay, is_resumed) = (self.args.view.pop_delay.unwrap_or_default(), self.is_resumed());
        let started = SystemTime::now();
        if let Ok(news) = self.queues.news.try_recv() {
            self.take(news)?;
        }
        self.state.as_mut().filter(|_| !self.args.dry_run).map(State::prepare).transpose()?;
        self.record(|| Ok(Record::Note(started, 0, Note::Started { scope, resumed: is_resumed })))?;

        let (mut owed, mut has_synced, mut has_objects) = (Duration::ZERO, false, false);
        loop {
            if !has_synced && self.queues.has_synced() {
                has_synced = true;
                if self.args.view.until_synced {
                    return Ok(());
                }
                if has_objects {
                    self.narrator.report_unmatched_paths();
                }
            }
            if !owed.is_zero() {
                stop.sleep(std::mem::take(&mut owed));
            }
            let size = if self.state.is_some() && delay.is_zero() { BATCH } else { 1 };
            match self.queues.next(size, stop) {
                Some(Next::News(news)) => self.take(news)?,
                Some(Next::Pops(batch)) => {
                    has_objects = true;
                    let mut pops = self.apply(batch, stop)?;
                    let (told, has_printed) = self.tell(&pops, stop)?;
                    self.queues.untold.extend(pops.drain(told..));
                    self.record_notes()?;
                    owed = if has_printed { delay } else { Duration::ZERO };
                }
                None => return Ok(()),
            }
        }
    }

    fn is_resumed(&self) -> bool {
        self.state.as_ref().is_some_and(|state| !state.is_new())
    }

    fn record(&mut self, record: impl FnOnce() -> Result<Record>) -> Result<()> {
        self.recorder.as_mut().map_or(Ok(()), |recorder| Ok(recorder.write(&record()?)?))
    }

    fn record_notes(&mut self) -> Result<()> {
        let Queues { notes, sources, untold, .. } = &mut self.queues;
        let is_recorded = |at: usize| {
            sources[at].fifo.has_synced() && !untold.iter().any(|pop| pop.source == at && pop.initial)
        };
        let due: Vec<(SystemTime, usize, Note)> =
            notes.extract_if(.., |(_, at, _)| is_recorded(*at)).collect();
        due.into_iter().try_for_each(|(time, at, note)| self.record(|| Ok(Record::Note(time, at, note))))
    }

    fn take(&mut self, news: News) -> Result<()> {
        match news {
            News::Sources(sources) => {
                let (earlier, queues) = (self.queues.sources.len(), &mut self.queues);
                for (at, source) in sources.iter().enumerate().skip(earlier) {
                    self.state.iter_mut().for_each(|state| state.add_source(&source.selection));
                    if let Some(family) = &mut self.family {
                        source.known.list().iter().for_each(|told| family.restore(at, told.uid()));
                    }
                }
                let resources: Vec<Resource> = sources.iter().map(|source| source.resource.clone()).collect();
                self.narrator.several_types = resources.iter().any(|it| *it != resources[0]);
                queues.is_listed.resize(sources.len(), false);
                queues.sources = sources;
                self.record(|| {
                    Ok(if earlier == 0 {
                        Record::Run(resources)
                    } else {
                        Record::Types(SystemTime::now(), resources)
                    })
                })
            }
            News::Note(time, at, note) => {
                self.queues.is_listed[at] |= note == Note::Listed;
                self.queues.notes.push((time, at, note));
                self.record_notes()
            }
            News::Settled => {
                self.queues.is_settled = true;
                Ok(())
            }
        }
    }

    /// Applies the deltas, and gives what there is to tell of them.
    fn apply(&mut self, batch: Vec<Popped>, stop: &mut Stop) -> Result<Vec<Pop>> {
        let (sources, is_resumed, view) = (&self.queues.sources, self.is_resumed(), &self.args.view);
        let current = |source: usize, key: &str| sources[source].known.get(key).map(Object::Packed);
        let mut pops: Vec<Pop> = Vec::new();
        for (at, deltas) in batch {
            let mut pop = Pop::new(at, &deltas, current(at, deltas.key().as_str()));
            sources[at].known.apply(&deltas);
            pop.initial &= !sources[at].is_late;
            match &mut self.family {
                Some(family) => {
                    pops.extend(family.admit(pop, |_| sources[at].reason != Reason::Child, current))
                }
                None => pops.push(pop),
            }
        }
        let can_be_masked = |pop: &&Pop| self.masker.barrier.wait(pop, &sources[pop.source].resource, stop);
        let ready = pops.iter().take_while(can_be_masked).count();
        self.queues.untold.extend(pops.drain(ready..));
        for pop in &mut pops {
            pop.follows_a_state = is_resumed;
            // After a restart the first list is what was missed, and to hide that would lose it for good.
            if view.watch_only && !is_resumed {
                pop.hide_first_list();
            }
            self.state.as_mut().map(|state| state.catch_up(pop)).transpose()?;
            if !view.show_secrets {
                self.masker.pop(pop, &sources[pop.source].resource);
            }
            self.departures.mark(pop, &sources[pop.source], stop);
        }
        Ok(pops)
    }

    /// Says how many it has got through, and whether it has printed anything.
    fn tell(&mut self, pops: &[Pop], stop: &Stop) -> Result<(usize, bool)> {
        let (narrator, sources) = (&self.narrator, &self.queues.sources);
        let steps: Vec<Vec<Step<'_>>> =
            pops.iter().map(|pop| narrator.steps(pop, &sources[pop.source].resource)).collect();
        let mut state = self.state.as_mut().filter(|_| !self.args.dry_run);
        let mut narrowed: Vec<Option<Pop>> = Vec::new();
        if let Some(state) = &mut state {
            state.prepare()?;
            for (pop, steps) in pops.iter().zip(&steps) {
                narrowed.push(as_told(narrator, state, pop, steps)?);
                state.note(narrowed.last().and_then(Option::as_ref).unwrap_or(pop))?;
            }
            state.commit()?;
        }
        let (began, mut has_printed) = (Instant::now(), false);
        for (at, (pop, steps)) in pops.iter().zip(steps).enumerate() {
            // For a slow reader it is better to end between two lines. The rest stays pending.
            if stop.is_asked() && began.elapsed() > Duration::from_secs(1) {
                return Ok((at, has_printed));
            }
            if let Some(recorder) = &mut self.recorder {
                recorder.write(&to_recorded(pop)?)?;
            }
            has_printed |= narrator.tell(pop, &sources[pop.source].resource, steps)?;
            state.as_mut().map(|state| state.confirm(narrowed[at].as_ref().unwrap_or(pop))).transpose()?;
        }
        Ok((pops.len(), has_printed))
    }
}

/// The Pop as its reader comes to know it, if the output may leave some of it out. The rest is kept for a later run.
fn as_told(narrator: &Narrator, state: &State, pop: &Pop, steps: &[Step<'_>]) -> Result<Option<Pop>> {
    if !narrator.narrows_fields {
        return Ok(None);
    }
    let (mut told, mut changes) = (state.told(pop)?, Vec::<Change>::new());
    let (mut steps, baseline) = (steps.iter(), if pop.follows_a_state { 0 } else { pop.first_list_length() });
    for (at, change) in pop.changes.iter().enumerate() {
        let object = match (!change.hidden).then(|| steps.next()).flatten() {
            // The list that starts a state is no change, and is kept whole.
            _ if at < baseline => change.object.clone(),
            Some(step) if narrator.prints(step) && !step.is_delete() => step.added_to(told.as_ref()),
            Some(step) if narrator.prints(step) => change.object.clone(),
            _ => continue,
        };
        changes.push(Change { object, ..change.clone() });
        told = changes.last().and_then(Change::outcome).cloned();
    }
    Ok(Some(Pop { source: pop.source, key: pop.key.clone(), changes, ..Pop::default() }))
}
