//! Who runs in each round.

use anyhow::{Result, ensure};

use super::contender::{Entry, GO, KUBE, OURS};
use super::jobs::{CANDIDATES, JOBS, Job, Kind, Trial};
use super::keys::{Against, CLAIMS, Claim, DETAILS};
use super::samples::Samples;

/// The fewest runs that `--docs` takes.
pub(super) const RUNS: u16 = 3;
/// A peer that is further than this behind the best one will not catch up in later runs.
const MARGIN: f64 = 2.0;

#[derive(clap::Args)]
pub(super) struct Plan {
    /// Runs per figure, of which the median counts
    #[arg(long, default_value_t = RUNS, value_parser = clap::value_parser!(u16).range(1..))]
    pub(super) runs: u16,
    /// Only these keys, or those that begin so: lazy_cpu,owns
    #[arg(long, value_delimiter = ',', value_name = "KEYS")]
    only: Vec<String>,
    /// Only kube-informer, for tuning. The peers' figures can come from --base
    #[arg(long)]
    no_peers: bool,
    /// Run kube-informer in this configuration, such as "mimalloc no-thp list"
    #[arg(long, value_name = "WORDS")]
    ours: Option<String>,
    /// Try every configuration in the first syncs, and print their figures instead of ratios
    #[arg(long, conflicts_with = "ours")]
    pub(super) survey: bool,
}

pub(super) type JobRun = (&'static Job, Entry);

impl Plan {
    pub(super) fn validate(&self) -> Result<()> {
        for word in &self.only {
            let mut keys: Vec<_> =
                CLAIMS.iter().map(|claim| claim.key).filter(|key| !key.is_empty()).collect();
            keys.dedup();
            ensure!(
                keys.iter().any(|key| selects(word, key)),
                "no key begins with {word:?}: {}",
                keys.join(", ")
            );
        }
        Ok(())
    }

    pub(super) fn includes(&self, claim: &Claim) -> bool {
        // One without a key goes with the claim that has the same figure of ours.
        let keyed =
            CLAIMS.iter().find(|other| claim.key.is_empty() && other.ours == claim.ours).unwrap_or(claim);
        self.only.is_empty() || self.only.iter().any(|word| selects(word, keyed.key))
    }

    fn entries(&self, job: &Job, who: &str) -> Vec<Entry> {
        let first_sync = matches!(job.trial, Trial::Sync | Trial::Dynamic | Trial::CustomResource);
        let named = job.entries.iter().filter(|entry| entry.0 == who && (who == OURS || !self.no_peers));
        match (named.copied().collect::<Vec<_>>(), &self.ours) {
            (named, _) if named.is_empty() => named,
            _ if self.survey && first_sync => CANDIDATES.into_iter().filter(|entry| entry.0 == who).collect(),
            (_, Some(words)) if who == OURS => vec![Entry(OURS, words.clone().leak())],
            (named, _) => named,
        }
    }

    /// The first round has everyone. Later ones have those that can still decide a ratio.
    pub(super) fn job_runs(&self, trial: Trial, round: u16, samples: &Samples) -> Vec<JobRun> {
        let mut wanted: Vec<JobRun> = Vec::new();
        let mut want = |figure: &str, who: &str, keep: &dyn Fn(Entry) -> bool| {
            let job = Job::of(figure);
            for entry in self.entries(job, who).into_iter().filter(|entry| round == 1 || keep(*entry)) {
                match job.kind {
                    Kind::Long(_) if round > 1 => {}
                    Kind::After(first) => wanted.extend([(Job::of(first), entry), (job, entry)]),
                    _ => wanted.push((job, entry)),
                }
            }
        };
        for claim in CLAIMS.iter().filter(|claim| self.includes(claim)) {
            want(claim.ours, OURS, &|_| true);
            match claim.against {
                Against::Own(figure, ..) => want(figure, OURS, &|_| true),
                Against::Peers(figure, peers) => {
                    let contends = |entry| self.survey || contends(samples, figure, peers, entry);
                    peers.iter().for_each(|who| want(figure, who, &contends));
                }
                Against::Gibibyte => {}
            }
        }
        for (_, figure) in DETAILS.iter().filter(|_| self.only.is_empty() && !self.survey) {
            [OURS, GO, KUBE].into_iter().for_each(|who| want(figure, who, &|_| false));
        }

        let mut job_runs: Vec<JobRun> = Vec::new();
        for job in JOBS.iter().filter(|job| job.trial == trial) {
            for (_, entry) in wanted.iter().filter(|(other, _)| other.name == job.name) {
                if !has(&job_runs, job.name, *entry) {
                    job_runs.push((job, *entry));
                }
            }
        }
        job_runs
    }
}

pub(super) fn has(job_runs: &[JobRun], job: &str, entry: Entry) -> bool {
    job_runs.iter().any(|job_run| job_run.0.name == job && job_run.1 == entry)
}

fn selects(word: &str, key: &str) -> bool {
    !word.is_empty() && key.starts_with(&word.replace('-', "_"))
}

fn contends(samples: &Samples, figure: &str, peers: &[&str], entry: Entry) -> bool {
    // Memory repeats, except where it depends on when a collector ran.
    let varies = !figure.ends_with("rss") || entry.0 == GO;
    let pair = samples.of(figure, entry).zip(samples.best(figure, peers));
    // One collection more than triples client-go's CPU for the updates, so one run of them says little.
    let is_erratic = Job::of(figure).trial == Trial::Update;
    varies && pair.is_some_and(|(own, best)| is_erratic || own.median() <= best.median() * MARGIN)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn only(key: &str) -> Plan {
        Plan { runs: RUNS, only: vec![key.into()], no_peers: false, ours: None, survey: false }
    }

    fn names(job_runs: &[JobRun]) -> Vec<(&str, &str)> {
        job_runs.iter().map(|(job, entry)| (job.name, entry.0)).collect()
    }

    #[test]
    fn a_key_runs_only_the_jobs_that_it_needs() {
        let job_runs = |key, trial| only(key).job_runs(trial, 1, &Samples::default());
        assert_eq!(names(&job_runs("lazy_scan", Trial::Sync)), [("lazy", OURS), ("lazy_reads", OURS)]);
        assert_eq!(names(&job_runs("lazy_scan", Trial::Update)), []);
        assert!(names(&job_runs("owns", Trial::Update)).contains(&("metadata_owns", GO)));
        assert!(only("custom-resource").validate().is_ok() && only("cpu").validate().is_err());
    }

    #[test]
    fn only_a_peer_that_is_far_behind_runs_once() {
        let (plan, mut samples) = (only("lazy_cpu"), Samples::default());
        let first = plan.job_runs(Trial::Sync, 1, &samples);
        for ((_, entry), cpu) in first[1..].iter().zip([6.0, 13.0, 11.0, 18.0]) {
            samples.add("sync.cpu", *entry, cpu);
        }
        let second = plan.job_runs(Trial::Sync, 2, &samples);
        assert_eq!(
            second.iter().map(|job_run| job_run.1).collect::<Vec<_>>(),
            [0, 1, 3].map(|at| first[at].1)
        );
    }

    #[test]
    fn a_collection_in_the_first_updates_does_not_put_a_peer_out() {
        let (plan, mut samples) = (only("update_cpu"), Samples::default());
        let first = plan.job_runs(Trial::Update, 1, &samples);
        for (_, entry) in &first {
            samples.add("update.cpu", *entry, if entry.0 == GO { 2.6 } else { 0.8 });
        }
        assert!(names(&plan.job_runs(Trial::Update, 2, &samples)).contains(&("update", GO)));
    }
}
