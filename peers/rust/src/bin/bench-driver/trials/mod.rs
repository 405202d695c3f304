//! What is run, and what is checked afterwards. `operators/` has the trials of whole operators.

mod changes;
mod syncs;

use std::collections::HashMap;
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};

use super::cluster::Cluster;
use super::contender::{Process, Report};
use super::control_plane::Assets;
use super::generator::Summary;
use super::jobs::Trial;
use super::operators::Outcome;
use super::plan::{JobRun, Plan, Workload};
use super::samples::Samples;

pub(super) struct Trials<'a> {
    pub(super) assets: &'a Assets,
    pub(super) plan: &'a Plan,
    pub(super) workload: Workload,
    /// The folder for our operator's profiles.
    pub(super) perf: Option<&'a Path>,
    pub(super) samples: Samples,
    /// What the first operator left, by the number of WebApps.
    pub(super) outcomes: HashMap<usize, Outcome>,
    /// Called after every round, so that a failure late in a long run loses little.
    pub(super) save: &'a dyn Fn(&Samples) -> Result<()>,
}

impl Trials<'_> {
    pub(super) fn run(&mut self) -> Result<()> {
        // The trials on the real server's Pods follow each other, and share it.
        let mut pods = None;
        for job_runs in self.plan.job_runs().chunk_by(|a, b| a.0.trial == b.0.trial) {
            let (trial, earlier) = (job_runs[0].0.trial, pods.take());
            if matches!(trial, Trial::Operator | Trial::Crowded | Trial::Replay | Trial::InMemory) {
                drop(earlier);
                self.run_alone(trial, job_runs)?;
            } else {
                let cluster = earlier.map_or_else(|| Cluster::start(self.assets, self.workload, &[]), Ok)?;
                self.run_on_pods(trial, job_runs, pods.insert(cluster))?;
            }
        }
        Ok(())
    }

    fn run_alone(&mut self, trial: Trial, job_runs: &[JobRun]) -> Result<()> {
        match trial {
            Trial::Operator => self.each(job_runs, Self::operator),
            Trial::Crowded => self.crowded(job_runs),
            Trial::Replay => self.each(job_runs, Self::replay),
            _ => self.each(job_runs, |trials, job_run| trials.self_timed(job_run, 0, Path::new(""))),
        }
    }

    fn run_on_pods(&mut self, trial: Trial, job_runs: &[JobRun], cluster: &mut Cluster) -> Result<()> {
        if matches!(trial, Trial::Update | Trial::Trickle) {
            return self.rounds(job_runs, |trials, job_runs| trials.update(trial, job_runs, cluster));
        }
        self.each(job_runs, |trials, job_run| match trial {
            Trial::Relist => trials.relist(job_run, cluster),
            Trial::Scan => trials.scan(job_run, cluster),
            Trial::SelfTimed => trials.self_timed(job_run, cluster.summary.pods, cluster.kubeconfig()),
            Trial::Churn => trials.churn(job_run, cluster),
            _ => check(
                &mut trials.sync(job_run, cluster.summary.pods, cluster.kubeconfig())?,
                cluster.summary,
                0,
            ),
        })
    }

    /// Contenders take turns, so that a slow minute on the machine is shared.
    fn rounds(
        &mut self,
        job_runs: &[JobRun],
        mut run: impl FnMut(&mut Self, &[JobRun]) -> Result<()>,
    ) -> Result<()> {
        for round in 1..=self.plan.runs {
            let due: Vec<JobRun> =
                job_runs.iter().filter(|(job, _)| round == 1 || !job.is_long).copied().collect();
            let (Some((job, _)), start) = (due.first(), Instant::now()) else { break };
            run(self, &due)?;
            eprintln!("{:?}: round {round} took {:.0?}", job.trial, start.elapsed());
            (self.save)(&self.samples)?;
        }
        Ok(())
    }

    pub(super) fn each(
        &mut self,
        job_runs: &[JobRun],
        mut run: impl FnMut(&mut Self, JobRun) -> Result<()>,
    ) -> Result<()> {
        self.rounds(job_runs, |trials, due| due.iter().try_for_each(|job_run| run(trials, *job_run)))
    }

    pub(super) fn add(&mut self, (job, entry): JobRun, quantity: &str, value: f64) {
        self.samples.add(format!("{}.{quantity}", job.name), entry, value);
    }

    /// Keeps every figure of a report.
    fn note(&mut self, job_run: JobRun, report: &Report) -> Result<()> {
        report
            .0
            .keys()
            .try_for_each(|quantity| report.get(quantity).map(|value| self.add(job_run, quantity, value)))
    }

    fn self_timed(
        &mut self,
        job_run @ (job, entry): JobRun,
        objects: usize,
        kubeconfig: &Path,
    ) -> Result<()> {
        self.note(job_run, &entry.start(job.arguments, objects, kubeconfig)?.report()?)
    }
}

/// Starts a contender, and gives the CPU that its first sync took.
fn synced((job, entry): JobRun, objects: usize, kubeconfig: &Path) -> Result<(Process, f64)> {
    let contender = entry.start(job.arguments, objects, kubeconfig)?;
    let report = contender.report()?;
    ensure!(report.get("events")? == objects as f64, "{} did not deliver every object", contender.name);
    Ok((contender, report.get("cpu")?))
}

/// Holds a contender's store to the Pods that the generator made, and its subscriber to the events since its first sync.
fn check(contender: &mut Process, made: Summary, later_events: usize) -> Result<()> {
    let report = contender.ask("digest")?;
    let counts = (report.get("objects")? as usize, report.get("events")? as usize);
    let due = (made.pods, made.pods + later_events);
    ensure!(counts == due, "{} has {counts:?} objects and events, not {due:?}", contender.name);
    ensure!(report.get("digest")? == f64::from(made.digest), "{} has the wrong Pods", contender.name);
    Ok(())
}
