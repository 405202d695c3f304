//! What the command line asks for: which claims, at which size, and how often.

use anyhow::{Result, ensure};
use clap::builder::RangedU64ValueParser;
use serde::{Deserialize, Serialize};

use super::contender::{Entry, OURS};
use super::jobs::{JOBS, Job};
use super::keys::{CLAIMS, Claim};

/// The fewest runs that `--docs` takes.
pub(super) const RUNS: u16 = 3;
/// The sizes that the claims' words and goals are for.
const PODS: usize = 20_000;
const APPS: usize = 2_000;

#[derive(clap::Args)]
pub(super) struct Plan {
    /// Runs per figure, of which the median counts
    #[arg(long, default_value_t = RUNS, value_parser = clap::value_parser!(u16).range(1..))]
    pub(super) runs: u16,
    /// Only these keys, or those that begin so: operator,lazy_cpu. Those of `growth` run only if they are named
    #[arg(long, value_delimiter = ',', value_name = "KEYS")]
    only: Vec<String>,
    /// Only kube-informer, for tuning. The peers' figures can come from --base
    #[arg(long)]
    no_peers: bool,
}

#[derive(Clone, Copy, PartialEq, clap::Args, Deserialize, Serialize)]
pub(super) struct Workload {
    /// How many WebApps. Others have ten times as many Deployments and Secrets in the crowded cluster
    #[arg(long, default_value_t = APPS, value_parser = RangedU64ValueParser::<usize>::new().range(10..))]
    pub(super) apps: usize,
    /// How many Pods. A quarter of them are updated
    #[arg(long, default_value_t = PODS, value_parser = RangedU64ValueParser::<usize>::new().range(100..))]
    pub(super) pods: usize,
    /// Picks one of many clusters of the same kind
    #[arg(long, default_value_t = 1)]
    pub(super) seed: u64,
}

impl Workload {
    pub(super) fn is_full_size(self) -> bool {
        (self.apps, self.pods) == (APPS, PODS)
    }
}

pub(super) type JobRun = (&'static Job, Entry);

impl Plan {
    pub(super) fn validate(&self) -> Result<()> {
        let mut keys: Vec<_> = CLAIMS.iter().map(|claim| claim.key).collect();
        keys.dedup();
        for word in &self.only {
            ensure!(
                keys.iter().any(|key| selects(word, key)),
                "no key begins with {word:?}: {}",
                keys.join(", ")
            );
        }
        Ok(())
    }

    fn includes(&self, claim: &Claim) -> bool {
        self.only.is_empty() && !claim.is_optional() || self.only.iter().any(|word| selects(word, claim.key))
    }

    /// The figures to measure, and whose.
    pub(super) fn needs(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        let needs = CLAIMS.iter().filter(|claim| self.includes(claim)).flat_map(Claim::needs);
        needs.filter(|(_, who)| *who == OURS || !self.no_peers)
    }

    /// Whether a claim needs one of a job's quantities that begin so.
    pub(super) fn wants(&self, job: &Job, quantity: &str) -> bool {
        self.needs().any(|(figure, _)| figure.starts_with(&format!("{}.{quantity}", job.name)))
    }

    /// In the order of the jobs.
    pub(super) fn job_runs(&self) -> Vec<JobRun> {
        let all = JOBS.iter().flat_map(|job| job.entries.iter().map(move |entry| (job, *entry)));
        all.filter(|(job, entry)| {
            self.needs().any(|(figure, who)| Job::of(figure).name == job.name && who == entry.0)
        })
        .collect()
    }
}

fn selects(word: &str, key: &str) -> bool {
    !word.is_empty() && key.starts_with(&word.replace('-', "_"))
}

#[test]
fn a_key_runs_only_the_jobs_that_it_needs() {
    let plan = |only: &[&str]| Plan {
        runs: RUNS,
        only: only.iter().map(|key| key.to_string()).collect(),
        no_peers: false,
    };
    let names = |only| Vec::from_iter(plan(only).job_runs().iter().map(|(job, entry)| (job.name, entry.0)));
    assert_eq!(names(&["lazy_scan"]), [("lazy_reads", OURS)]);
    assert_eq!(names(&["operator_rest_"]), [("operator", OURS), ("operator", "controller-runtime")]);
    assert_eq!(names(&["growth_operator"]), [("operator", OURS), ("operator_tenfold", OURS)]);
    assert!(!names(&[]).contains(&("operator_tenfold", OURS)));
    assert!(!plan(&["operator_restart"]).wants(Job::of("operator"), "rest_"));
    assert!(plan(&["hot-scan"]).validate().is_ok() && plan(&["cpu"]).validate().is_err());
}
