//! Pops that wait a moment for the Secrets that may be needed to mask them.
//!
//! They wait here and not in their queues, where a key's changes would gather and overtake those of its owner.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    time::Duration,
};

use super::source::Source;
use crate::{
    stop::Stop,
    timeline::{mask::Masker, pop::Pop},
};

#[derive(Default)]
pub(super) struct Held {
    waiting: VecDeque<Pop>,
    /// The stop came before they could be masked, so they are never told. Nor is any later Pop of their sources.
    refused: Vec<Pop>,
    refused_sources: HashSet<usize>,
    /// For each source, how many of both are of a first list.
    initial: HashMap<usize, usize>,
}

impl Held {
    pub(super) fn push(&mut self, pop: Pop) {
        *self.initial.entry(pop.source).or_default() += usize::from(pop.initial);
        self.waiting.push_back(pop);
    }

    pub(super) fn has_first_list_of(&self, source: usize) -> bool {
        self.initial.get(&source).is_some_and(|count| *count > 0)
    }

    /// How long the first has yet to wait. `None` if there is none.
    pub(super) fn wait_left(&self, masker: &Masker, sources: &[Source]) -> Option<Duration> {
        self.waiting.front().map(|pop| masker.barrier.lag_left(pop, &sources[pop.source].resource))
    }

    /// Waits for the first, and adds those that are ready, up to `most` in all.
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
            let Some(pop) = self.waiting.pop_front() else { break };
            if !self.refused_sources.contains(&pop.source)
                && masker.barrier.wait(&pop, &sources[pop.source].resource, stop)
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

    pub(super) fn all(&self) -> impl Iterator<Item = &Pop> {
        self.waiting.iter().chain(&self.refused)
    }
}
