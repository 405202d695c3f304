//! Pops that wait a moment for the Secrets that may be needed to mask them.
//!
//! They wait here and not in their queues, where a key's changes would gather and overtake those of its owner.
//!
//! kubectl applies files in the order of their names, so `deployment.yaml` comes well before `secret.yaml`. What it
//! makes of a file therefore waits until kubectl has gone quiet. That is longer than a kill may cost, so a
//! recorder meanwhile saves drafts of them: what a stop would record now.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use anyhow::Result;
use kube_informer::DeltaKind;
use kube_informer_recording::{self as recording, Resource};

use super::source::Source;
use crate::stop::Stop;
use crate::timeline::mask::Masker;
use crate::timeline::pop::Pop;

/// The field managers of `kubectl apply`, with `--server-side` too, `kubectl create` and `kubectl replace`.
const APPLIERS: [&str; 4] = ["kubectl-client-side-apply", "kubectl", "kubectl-create", "kubectl-replace"];
/// An apply is taken to be over when it has written nothing for this long.
const APPLY_PAUSE: Duration = Duration::from_secs(3);
/// No change waits longer for that, since a script may apply without end.
const APPLY_TIMEOUT: Duration = Duration::from_secs(15);

struct Waiting {
    pop: Pop,
    /// When it came, if it waits for the rest of an apply.
    applied_at: Option<Instant>,
    /// With the number of credentials that were known when it was masked. A Pop that has one has passed the barrier.
    draft: Option<(usize, recording::Pop)>,
}

#[derive(Default)]
pub(super) struct Held {
    waiting: VecDeque<Waiting>,
    last_applied_at: Option<Instant>,
    /// The stop came before they could be masked, so they are never told. Nor is any later Pop of their sources.
    refused: Vec<Pop>,
    refused_sources: HashSet<usize>,
    /// For each source, how many of both are of a first list.
    initial: HashMap<usize, usize>,
}

impl Held {
    pub(super) fn push(&mut self, pop: Pop, masker: &Masker, resource: &Resource) {
        let now = (masker.barrier.has_secrets() && is_applied(&pop)).then(Instant::now);
        self.last_applied_at = now.or(self.last_applied_at);
        *self.initial.entry(pop.source).or_default() += usize::from(pop.initial);
        let applied_at = now.filter(|_| masker.barrier.holds(&pop, resource));
        self.waiting.push_back(Waiting { pop, applied_at, draft: None });
    }

    pub(super) fn has_first_list_of(&self, source: usize) -> bool {
        self.initial.get(&source).is_some_and(|count| *count > 0)
    }

    /// How long the first has yet to wait. `None` if there is none.
    pub(super) fn wait_left(&self, masker: &Masker, sources: &[Source]) -> Option<Duration> {
        let Waiting { pop, applied_at, .. } = self.waiting.front()?;
        let apply_left = applied_at.zip(self.last_applied_at).map_or(Duration::ZERO, |(own, last)| {
            (last + APPLY_PAUSE).min(own + APPLY_TIMEOUT).saturating_duration_since(Instant::now())
        });
        Some(masker.barrier.lag_left(pop, &sources[pop.source].resource).max(apply_left))
    }

    /// Waits for the Secrets that are as old as the first, and adds those that are ready, up to `most` in all.
    pub(super) fn take(
        &mut self,
        most: usize,
        masker: &Masker,
        sources: &[Source],
        stop: &mut Stop,
    ) -> Vec<Pop> {
        let mut pops: Vec<Pop> = Vec::new();
        while pops.is_empty()
            || (pops.len() < most && self.wait_left(masker, sources) == Some(Duration::ZERO))
        {
            let Some(Waiting { pop, draft, .. }) = self.waiting.pop_front() else { break };
            if !self.refused_sources.contains(&pop.source)
                && (draft.is_some() || masker.barrier.wait(&pop, &sources[pop.source].resource, stop))
            {
                *self.initial.entry(pop.source).or_default() -= usize::from(pop.initial);
                pops.push(pop);
            } else {
                self.refused_sources.insert(pop.source);
                self.refused.push(pop);
            }
        }
        pops
    }

    pub(super) fn waits_for_an_apply(&self) -> bool {
        self.waiting.front().is_some_and(|first| first.applied_at.is_some())
    }

    /// Of those for which the Secrets' watch has had its time. One is made again when more credentials are known.
    pub(super) fn drafts(
        &mut self,
        masker: &Masker,
        sources: &[Source],
        mut make: impl FnMut(Pop) -> Result<recording::Pop>,
    ) -> Result<Vec<&recording::Pop>> {
        let (credentials, mut drafts) = (masker.credentials(), Vec::new());
        for Waiting { pop, draft, .. } in &mut self.waiting {
            if draft.is_none() && !masker.barrier.lets_pass(pop, &sources[pop.source].resource) {
                break;
            }
            let current = match draft.take() {
                Some((known, current)) if known == credentials => current,
                _ => make(pop.clone())?,
            };
            drafts.push(&draft.insert((credentials, current)).1);
        }
        Ok(drafts)
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Pop> {
        self.waiting.iter().map(|it| &it.pop).chain(&self.refused)
    }
}

fn is_applied(pop: &Pop) -> bool {
    let writes = pop.changes.iter().filter(|it| matches!(it.kind, DeltaKind::Added | DeltaKind::Updated));
    writes.flat_map(|write| write.object.latest_managers()).any(|name| APPLIERS.contains(&&*name))
}
