//! What is run, and what is checked afterwards.

mod changes;
mod syncs;

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};

use super::cluster::Cluster;
use super::contender::{Entry, Process, Report};
use super::generator::{Summary, Workload};
use super::jobs::Trial;
use super::plan::{JobRun, Plan};
use super::samples::Samples;

pub(super) struct Trials<'a> {
    pub(super) plan: &'a Plan,
    pub(super) workload: Workload,
    pub(super) samples: Samples,
    /// Called after every round, so that a failure late in a long run loses little.
    pub(super) save: &'a dyn Fn(&Samples) -> Result<()>,
}

impl Trials<'_> {
    pub(super) fn wants(&self, trial: Trial) -> bool {
        !self.plan.job_runs(trial, 1, &self.samples).is_empty()
    }

    pub(super) fn run_served(&mut self, trial: Trial, cluster: &mut Cluster) -> Result<()> {
        match trial {
            _ if !self.wants(trial) => Ok(()),
            Trial::CustomResource => self.custom_resources(cluster),
            Trial::Update => self.update(cluster),
            Trial::Churn => self.rounds(trial, |trials, job_runs| trials.churn(job_runs, cluster)),
            _ => self.rounds(trial, |trials, job_runs| trials.first_syncs(job_runs, cluster)),
        }
    }

    pub(super) fn run_unserved(&mut self, trial: Trial) -> Result<()> {
        self.rounds(trial, |trials, job_runs| {
            job_runs.iter().try_for_each(|job_run| match trial {
                Trial::InMemory => trials.once(*job_run, 0, Path::new("")),
                _ => trials.replayed(*job_run),
            })
        })
    }

    /// Contenders take turns, so that a slow minute on the machine is shared.
    fn rounds(
        &mut self,
        trial: Trial,
        mut run: impl FnMut(&mut Self, &[JobRun]) -> Result<()>,
    ) -> Result<()> {
        for round in 1..=self.plan.runs {
            let (job_runs, start) = (self.plan.job_runs(trial, round, &self.samples), Instant::now());
            if !job_runs.is_empty() {
                run(self, &job_runs)?;
                eprintln!("{trial:?}: round {round} took {:.0?}", start.elapsed());
                (self.save)(&self.samples)?;
            }
        }
        Ok(())
    }

    fn add(&mut self, job: &str, quantity: &str, entry: Entry, value: f64) {
        self.samples.add(format!("{job}.{quantity}"), entry, value);
    }

    /// Keeps every figure of a report.
    fn note(&mut self, job: &str, entry: Entry, report: &Report) -> Result<()> {
        for quantity in report.0.keys().filter(|quantity| *quantity != "events") {
            self.add(job, quantity, entry, report.get(quantity)?);
        }
        Ok(())
    }

    /// A job whose first report has all of its figures.
    fn once(&mut self, (job, entry): JobRun, objects: usize, kubeconfig: &Path) -> Result<()> {
        let start = Instant::now();
        let report = entry.start(job.arguments(), objects, kubeconfig)?.report()?;
        self.add(job.name, "wall", entry, start.elapsed().as_secs_f64());
        self.note(job.name, entry, &report)
    }
}

/// Starts a contender, and gives the CPU that its first sync took.
fn synced((job, entry): JobRun, objects: usize, kubeconfig: &Path) -> Result<(Process, f64)> {
    let contender = entry.start(job.arguments(), objects, kubeconfig)?;
    let report = contender.report()?;
    ensure!(report.get("events")? == objects as f64, "{} did not deliver every object", contender.name);
    Ok((contender, report.get("cpu")?))
}

/// Checks a contender's counts, and gives its store's digest.
fn digest(contender: &mut Process, objects: usize, events: usize) -> Result<f64> {
    let report = contender.ask("digest")?;
    let (counts, due) =
        ((report.get("objects")? as usize, report.get("events")? as usize), (objects, events));
    ensure!(counts == due, "{} has {counts:?} objects and events, not {due:?}", contender.name);
    report.get("digest")
}

/// Holds a contender's store to the Pods that the generator made.
fn check((job, _): JobRun, contender: &mut Process, made: Summary, events: usize) -> Result<()> {
    let due = if job.arguments().starts_with("metadata") { made.metadata_digest } else { made.digest };
    ensure!(digest(contender, made.pods, events)? == f64::from(due), "{} has the wrong Pods", contender.name);
    Ok(())
}
