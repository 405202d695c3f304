//! The trials in which the Pods change.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::{Trials, check, synced};
use crate::cluster::Cluster;
use crate::contender::{GO, Process};
use crate::jobs::Trial;
use crate::plan::{JobRun, has};

const REPLACEMENTS: usize = 10;

/// A contender that has synced.
struct Follower {
    job_run: JobRun,
    process: Process,
    events: usize,
    /// For a controller, the CPU of its sync, which its figure includes.
    controller: Option<f64>,
}

impl Trials<'_> {
    /// Everyone syncs and is frozen, the Pods change, and then each catches up alone.
    pub(super) fn update(&mut self, cluster: &mut Cluster) -> Result<()> {
        let (mut followers, owners) = (Vec::<Follower>::new(), cluster.summary.owners);
        self.rounds(Trial::Update, |trials, job_runs| {
            // Only a controller needs a new process for each run.
            followers.retain(|Follower { job_run: (job, entry), controller, .. }| {
                controller.is_none() && has(job_runs, job.name, *entry)
            });
            let staying: Vec<JobRun> = followers.iter().map(|follower| follower.job_run).collect();
            for job_run in job_runs.iter().filter(|(job, entry)| !has(&staying, job.name, *entry)) {
                let (mut process, _) = synced(*job_run, cluster.summary.pods, cluster.kubeconfig())?;
                let owns = job_run.0.arguments().ends_with("--owns");
                let controller = owns.then(|| settle(&mut process, owners)).transpose()?;
                followers.push(Follower {
                    job_run: *job_run,
                    process,
                    events: cluster.summary.pods,
                    controller,
                });
            }
            // Go collects after two minutes without a collection, and should not be charged for a long wait.
            followers.sort_by_key(|follower| follower.job_run.1.0 != GO);
            trials.catch_up(&mut followers, cluster)
        })
    }

    fn catch_up(&mut self, followers: &mut [Follower], cluster: &mut Cluster) -> Result<()> {
        let (updates, mut before) = (cluster.summary.pods / 4, Vec::new());
        for Follower { process, .. } in &mut *followers {
            before.push(process.ask(&format!("expect {updates}"))?.get("cpu")?);
            process.set_frozen(true)?;
        }
        let made = cluster.command("update")?;
        ensure!(made.written == updates, "the generator updated {} Pods, not {updates}", made.written);
        for (Follower { job_run: (job, entry), process, controller, .. }, before) in
            followers.iter_mut().zip(before)
        {
            let start = Instant::now();
            process.set_frozen(false)?;
            let mut after = process.report()?.get("cpu")?;
            self.add(job.name, "wall", *entry, start.elapsed().as_secs_f64());
            if let Some(sync) = controller {
                after = *sync + settle(process, made.owners)?;
            }
            self.add(job.name, "cpu", *entry, after - before);
            self.add(job.name, "rss", *entry, process.peak()?);
        }
        followers.iter_mut().try_for_each(|Follower { job_run, process, events, .. }| {
            *events += updates;
            check(*job_run, process, made, *events)
        })
    }

    /// One process follows every replacement, and then another starts afresh.
    pub(super) fn churn(&mut self, job_runs: &[JobRun], cluster: &mut Cluster) -> Result<()> {
        let pods = cluster.summary.pods;
        for &job_run @ (job, entry) in job_runs {
            let (mut contender, _) = synced(job_run, pods, cluster.kubeconfig())?;
            let replacements = if job.name == "churned" { REPLACEMENTS } else { 0 };
            for _ in 0..replacements {
                contender.ask(&format!("expect {pods}"))?;
                cluster.command("replace")?;
                contender.report()?;
            }
            self.add(job.name, "rss", entry, contender.resident()?);
            check(job_run, &mut contender, cluster.summary, pods * (1 + replacements))?;
        }
        Ok(())
    }
}

/// Waits until a controller has reconciled exactly this many owners and has come to rest. Gives its CPU so far.
fn settle(controller: &mut Process, owners: usize) -> Result<f64> {
    let (start, mut last) = (Instant::now(), None);
    loop {
        let report = controller.ask("reconciles")?;
        let (reconciles, woken) = (report.get("reconciles")?, report.get("owners")? as usize);
        if woken == owners && last == Some(reconciles) {
            return report.get("cpu");
        }
        let hopeful = woken <= owners && start.elapsed() < Duration::from_secs(120);
        ensure!(hopeful, "{} reconciled {woken} owners, not {owners}", controller.name);
        last = Some(reconciles);
        thread::sleep(Duration::from_millis(200));
    }
}
