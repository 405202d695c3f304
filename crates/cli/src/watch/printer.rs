//! Prints Pops, and keeps in the state file what the reader has been told. It blocks for as long as the reader does.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use kube_informer_recording::Resource;
use parking_lot::Mutex;

use super::backlog::{Job, Receiver};
use crate::{
    render::narrator::Narrator,
    state::State,
    stderr::{self, say},
    stop::Stop,
    timeline::{
        pop::{Change, Pop},
        step::Step,
    },
};

/// After a stop, printing goes on for this long. For a slow reader it is better to end between two lines.
const LAST_WORDS: Duration = Duration::from_secs(1);

/// The state file. The consumer compares first lists with it, and nobody holds its lock while printing.
pub(super) type SharedState = Arc<Mutex<State>>;

/// Whoever is done with it last closes it.
pub(super) fn release(state: Option<SharedState>) -> Result<()> {
    state.and_then(Arc::into_inner).map_or(Ok(()), |state| state.into_inner().close())
}

pub(super) struct Printer {
    narrator: Narrator,
    /// `None` with `--dry-run` too.
    state: Option<SharedState>,
    types: Vec<Resource>,
    /// The Pops that it was given, and has not got to before the stop.
    pub(super) skipped: u64,
}

impl Printer {
    pub(super) fn new(narrator: Narrator, state: Option<SharedState>) -> Self {
        // Until the first lists are printed.
        narrator.summary.lock().may_lack_a_change = true;
        Self { narrator, state, types: Vec::new(), skipped: 0 }
    }

    /// Works through a backlog, on a thread of its own.
    pub(super) fn run(mut self, mut backlog: Receiver, stop: Stop) -> Result<()> {
        let mut print_all = || {
            while let Some(job) = backlog.receive()? {
                self.take(job, &stop)?;
                if self.skipped > 0 {
                    say("the output ends early; the recording has the rest");
                    break;
                }
            }
            Ok(())
        };
        let outcome = print_all();
        self.finish(outcome)
    }

    pub(super) fn finish(self, outcome: Result<()>) -> Result<()> {
        if outcome.is_ok() {
            self.narrator.report_unmatched();
        }
        outcome.and(release(self.state))
    }

    pub(super) fn take(&mut self, job: Job, stop: &Stop) -> Result<()> {
        match job {
            Job::Types(types) => {
                // On a terminal, the progress line has to be gone before the first Pop is printed.
                if self.types.is_empty() {
                    stderr::flush();
                }
                self.narrator.several_types = types.iter().any(|it| *it != types[0]);
                self.types = types;
            }
            Job::Pops(pops) => self.print(&pops, stop)?,
            Job::Synced { has_objects } => {
                self.narrator.summary.lock().may_lack_a_change = self.skipped > 0;
                if has_objects {
                    self.narrator.report_unmatched_paths();
                }
            }
        }
        Ok(())
    }

    fn print(&mut self, pops: &[Pop], stop: &Stop) -> Result<()> {
        let Self { narrator, state, types, skipped } = self;
        let steps: Vec<Vec<Step<'_>>> =
            pops.iter().map(|pop| narrator.steps(pop, &types[pop.source])).collect();
        let mut narrowed: Vec<Option<Pop>> = Vec::new();
        if let Some(mut state) = state.as_ref().map(|it| it.lock()) {
            state.prepare()?;
            for (pop, steps) in pops.iter().zip(&steps) {
                narrowed.push(as_told(narrator, &state, pop, steps)?);
                state.note(narrowed.last().and_then(Option::as_ref).unwrap_or(pop))?;
            }
            state.commit()?;
        }
        for (at, (pop, steps)) in pops.iter().zip(steps).enumerate() {
            // The rest stays pending.
            if stop.asked_at().is_some_and(|asked| asked.elapsed() > LAST_WORDS) {
                *skipped += (pops.len() - at) as u64;
                break;
            }
            narrator.tell(pop, &types[pop.source], steps)?;
            if let Some(state) = state {
                state.lock().confirm(narrowed[at].as_ref().unwrap_or(pop))?;
            }
        }
        Ok(())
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
