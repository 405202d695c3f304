//! The loop that pops, applies, masks and records, and then hands each Pop to the printer.
//!
//! Without a recording the printer runs on this thread, so a slow reader lets changes gather in the queues. With
//! one, it runs behind a backlog, and at the end all that is still queued is recorded.

use std::future::pending;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use kube_informer_recording::{Note, Resource};

use super::backlog::{self, Job};
use super::departures::Departures;
use super::printer::{self, Printer, SharedState};
use super::queues::{Next, Popped, Queues};
use super::recorder::{FLUSH_EVERY, Recorder};
use super::source::Source;
use super::supervisor::Notification;
use super::wanted::Reason;
use crate::args::Watch;
use crate::render::narrator::Narrator;
use crate::run_scope::can_be_left;
use crate::stderr::say;
use crate::stop::{self, Stop};
use crate::text::count;
use crate::timeline::family::Family;
use crate::timeline::mask::Masker;
use crate::timeline::object::Object;
use crate::timeline::pop::Pop;
use crate::timeline::record::to_recorded;

/// This many waiting Pops share one sync of the state file, and one round of questions about their deletes.
const BATCH: usize = 128;

pub(super) struct Consumer {
    pub(super) args: Arc<Watch>,
    pub(super) masker: Arc<Masker>,
    pub(super) departures: Departures,
    pub(super) family: Option<Family>,
    pub(super) state: Option<SharedState>,
    /// An earlier run has left a state.
    pub(super) is_resumed: bool,
    pub(super) recorder: Option<Recorder>,
    /// When to save the drafts of the held Pops again. `None` while none are saved or needed.
    pub(super) drafts_due: Option<Instant>,
    pub(super) output: Output,
    pub(super) queues: Queues,
}

pub(super) enum Output {
    Direct(Box<Printer>),
    Behind(backlog::Sender),
    Closed,
}

impl Consumer {
    pub(super) fn run(mut self, mut stop: Stop) -> Result<()> {
        if let Some(recorder) = &self.recorder
            && !recorder.take_over(&mut stop)?
        {
            return Ok(());
        }
        let outcome = self.consume(&mut stop);
        // A backlog is closed here, so that its printer does not wait for the last of the recording.
        let printer = match std::mem::replace(&mut self.output, Output::Closed) {
            Output::Direct(printer) => Some(printer),
            Output::Behind(backlog) => {
                drop(backlog);
                None
            }
            Output::Closed => None,
        };
        let outcome =
            outcome.and_then(|()| self.finish(printer.as_ref().map_or(0, |it| it.skipped), &mut stop));
        let closed = printer::release(self.state.filter(|_| !self.args.dry_run));
        match printer {
            Some(printer) => printer.finish(outcome),
            None => outcome.and(closed),
        }
    }

    fn consume(&mut self, stop: &mut Stop) -> Result<()> {
        let args = self.args.clone();
        let delay = args.view.pop_delay.unwrap_or_default();
        let has_selector = args.view.selector.is_some() || args.view.field_selector.is_some();
        let size = if (self.state.is_some() || has_selector) && delay.is_zero() { BATCH } else { 1 };
        // The printer may be far behind, so this tells which Pops get a delay.
        let narrator = Narrator::new(&args.view);
        if let Ok(news) = self.queues.news.try_recv() {
            self.take(news, stop)?;
        }
        self.state.as_ref().filter(|_| !args.dry_run).map(|state| state.lock().prepare()).transpose()?;

        let (mut owed, mut has_synced, mut has_objects) = (Duration::ZERO, false, false);
        loop {
            if !has_synced && self.queues.has_synced() {
                has_synced = true;
                self.hand_over(Job::Synced { has_objects }, 0, stop)?;
                if args.view.until_synced {
                    return Ok(());
                }
            }
            if !owed.is_zero() {
                self.sleep(std::mem::take(&mut owed), stop)?;
            }
            self.save_drafts_if_due()?;
            let wait_left = self.queues.held.wait_left(&self.masker, &self.queues.sources);
            // The slow consumer takes no Pop before it has told the last.
            if wait_left.is_some_and(|left| left.is_zero() || !delay.is_zero()) && !stop.is_asked() {
                if let Some(left) = wait_left.filter(|left| !left.is_zero()) {
                    self.sleep(left, stop)?;
                }
                let pops = self.prepare(stop)?;
                let is_printed = |pop: &Pop| {
                    let steps = narrator.steps(pop, &self.queues.sources[pop.source].resource);
                    steps.iter().any(|step| narrator.prints(step))
                };
                if !delay.is_zero() && pops.iter().any(is_printed) {
                    owed = delay;
                }
                self.tell(pops, stop)?;
                continue;
            }
            let alarm = async {
                tokio::select! {
                    () = check_is_due(&mut self.recorder, self.drafts_due) => {}
                    () = stop::after(wait_left) => {}
                }
            };
            match self.queues.next(size, alarm, stop) {
                Some(Next::Notification(news)) => self.take(news, stop)?,
                Some(Next::Pops(batch)) => {
                    has_objects = true;
                    batch.into_iter().for_each(|popped| self.apply(popped));
                    self.record_notes()?;
                }
                Some(Next::Alarm) => self.check_recording()?,
                None => return self.tell_held(stop),
            }
        }
    }

    /// What has only waited for the Secrets is not lost to a stop.
    fn tell_held(&mut self, stop: &mut Stop) -> Result<()> {
        loop {
            let pops = self.prepare(stop)?;
            if pops.is_empty() {
                return Ok(());
            }
            self.tell(pops, stop)?;
        }
    }

    /// Records what is still queued, and the end of the run. The printer has `skipped` some Pops already.
    fn finish(&mut self, skipped: u64, stop: &mut Stop) -> Result<()> {
        let ended = SystemTime::now();
        while let Ok(news) = self.queues.news.try_recv() {
            self.take(news, stop)?;
        }
        let mut recorded = 0;
        if self.recorder.is_some() && stop.is_asked() {
            for (at, source) in self.queues.sources.clone().into_iter().enumerate() {
                // The Reflectors go on, so this is what there is now.
                let queued = std::iter::from_fn(|| source.fifo.try_pop()).take(source.fifo.len());
                queued.for_each(|deltas| self.apply((at, deltas)));
            }
            while let pops @ [_, ..] = &self.prepare(stop)?[..] {
                recorded += pops.len() as u64;
                self.record(pops)?;
            }
            self.record_notes()?;
        }
        if recorded > 0 {
            say(format!("recorded and not printed: {}", count(recorded, "key")));
        }
        let (left, first_left) = self.queues.discard();
        if left + skipped > 0 && !self.args.view.until_synced {
            say(format!("left in the queue: {}", count(left + skipped, "key")));
        }
        self.recorder.iter().filter(|_| self.drafts_due.is_some()).for_each(|recorder| recorder.hold(&[]));
        let stopped = first_left.map_or(ended, |it| it.min(ended));
        self.recorder.as_mut().map_or(Ok(()), |recorder| recorder.note(stopped, 0, Note::Stopped))
    }

    /// A draft gets those steps of [`prepare`](Self::prepare) that change nothing else, and ask no server.
    fn save_drafts_if_due(&mut self) -> Result<()> {
        let (Some(recorder), Queues { held, sources, .. }) = (&mut self.recorder, &mut self.queues) else {
            return Ok(());
        };
        let (view, is_needed) = (&self.args.view, held.waits_for_an_apply());
        if !self.drafts_due.map_or(is_needed, |due| due <= Instant::now()) {
            return Ok(());
        }
        let next = Instant::now() + FLUSH_EVERY;
        let drafts = held.drafts(&self.masker, sources, |mut pop| {
            let Source { resource, selection, .. } = &sources[pop.source];
            if view.watch_only && !self.is_resumed {
                pop.hide_first_list();
            }
            if !view.show_secrets {
                recorder.inherit_masks(&pop);
                self.masker.pop_ahead(&mut pop, resource);
            }
            // The server is asked only when their turn comes.
            for delete in pop.changes.iter_mut().filter(|change| change.outcome().is_none()) {
                delete.may_have_left = can_be_left(&selection.labels, &selection.fields);
            }
            to_recorded(&pop)
        })?;
        recorder.hold(&drafts);
        self.drafts_due = (is_needed || !drafts.is_empty()).then_some(next);
        Ok(())
    }

    /// The recording's path is followed meanwhile.
    fn sleep(&mut self, length: Duration, stop: &mut Stop) -> Result<()> {
        let end = tokio::time::Instant::now() + length;
        while let Some(Ok(())) = stop.wait_for(async {
            tokio::time::timeout_at(end, check_is_due(&mut self.recorder, self.drafts_due)).await
        }) {
            self.check_recording()?;
            self.save_drafts_if_due()?;
        }
        Ok(())
    }

    fn check_recording(&mut self) -> Result<()> {
        self.recorder.as_mut().map_or(Ok(()), |recorder| recorder.check(self.queues.held.all().next()))
    }

    fn take(&mut self, news: Notification, stop: &Stop) -> Result<()> {
        match news {
            Notification::Sources(sources) => {
                for (at, source) in sources.iter().enumerate().skip(self.queues.sources.len()) {
                    self.state.iter().for_each(|state| state.lock().add_source(&source.selection));
                    if let Some(family) = &mut self.family {
                        source.known.list().iter().for_each(|told| family.restore(at, told.uid()));
                    }
                }
                let types: Vec<Resource> = sources.iter().map(|source| source.resource.clone()).collect();
                self.queues.set_sources(sources);
                self.recorder.as_mut().map(|recorder| recorder.set_types(types.clone())).transpose()?;
                self.hand_over(Job::Types(types), 0, stop)
            }
            Notification::Note(time, at, note) => {
                self.queues.add_note(time, at, note);
                self.record_notes()
            }
            Notification::Settled => {
                self.queues.is_settled = true;
                Ok(())
            }
        }
    }

    fn record_notes(&mut self) -> Result<()> {
        let due = self.queues.due_notes();
        let Some(recorder) = &mut self.recorder else { return Ok(()) };
        due.into_iter().try_for_each(|(time, at, note)| recorder.note(time, at, note))
    }

    /// Applies the deltas, and holds what there is to tell of them.
    fn apply(&mut self, (at, deltas): Popped) {
        let Queues { sources, held, .. } = &mut self.queues;
        let current = |source: usize, key: &str| sources[source].known.get(key).map(Object::Packed);
        let mut pop = Pop::new(at, &deltas, current(at, deltas.key().as_str()));
        sources[at].known.apply(&deltas);
        pop.initial &= !sources[at].is_late;
        let pops = match &mut self.family {
            Some(family) => family.admit(pop, |_| sources[at].reason != Reason::Child, current),
            None => vec![pop],
        };
        for pop in pops {
            let resource = &sources[pop.source].resource;
            held.push(pop, &self.masker, resource);
        }
    }

    /// Takes the next of the held Pops, and makes them ready to be told.
    fn prepare(&mut self, stop: &mut Stop) -> Result<Vec<Pop>> {
        let (sources, is_resumed, view) = (&self.queues.sources, self.is_resumed, &self.args.view);
        let mut pops = self.queues.held.take(BATCH, &self.masker, sources, stop);
        for pop in &mut pops {
            pop.follows_a_state = is_resumed;
            // After a restart the first list is what was missed, and to hide that would lose it for good.
            if view.watch_only && !is_resumed {
                pop.hide_first_list();
            }
            self.state.as_ref().map(|state| state.lock().catch_up(pop)).transpose()?;
            if !view.show_secrets {
                self.recorder.iter_mut().for_each(|recorder| recorder.inherit_masks(pop));
                self.masker.pop(pop, &sources[pop.source].resource);
            }
        }
        self.departures.mark(&mut pops, sources, stop);
        Ok(pops)
    }

    /// Gives the size of their objects.
    fn record(&mut self, pops: &[Pop]) -> Result<usize> {
        let Some(recorder) = &mut self.recorder else { return Ok(0) };
        pops.iter().map(|pop| recorder.pop(pop)).sum()
    }

    fn tell(&mut self, pops: Vec<Pop>, stop: &Stop) -> Result<()> {
        let size = self.record(&pops)?;
        self.record_notes()?;
        self.hand_over(Job::Pops(pops), size, stop)
    }

    fn hand_over(&mut self, job: Job, size: usize, stop: &Stop) -> Result<()> {
        match &mut self.output {
            Output::Direct(printer) => printer.take(job, stop)?,
            Output::Behind(backlog) => backlog.send(job, size),
            Output::Closed => {}
        }
        Ok(())
    }
}

async fn check_is_due(recorder: &mut Option<Recorder>, drafts_due: Option<Instant>) {
    match recorder {
        Some(recorder) => tokio::select! {
            () = recorder.check_is_due() => {}
            () = stop::after(drafts_due.map(|due| due - Instant::now())) => {}
        },
        None => pending().await,
    }
}
