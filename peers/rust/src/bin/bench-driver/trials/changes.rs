//! The trials in which the Pods change.

use anyhow::{Result, ensure};

use super::{Trials, check, synced};
use crate::cluster::Cluster;
use crate::contender::GO;
use crate::jobs::Trial;
use crate::plan::JobRun;

const REPLACEMENTS: usize = 10;

impl Trials<'_> {
    /// Everyone syncs, and a quarter of the Pods change. All follow a trickle as it happens. Otherwise they are frozen
    /// meanwhile, and then each catches up alone.
    pub(super) fn update(&mut self, trial: Trial, job_runs: &[JobRun], cluster: &mut Cluster) -> Result<()> {
        let (pods, is_trickle) = (cluster.summary.pods, trial == Trial::Trickle);
        let (updates, mut job_runs, mut followers) = (pods / 4, job_runs.to_vec(), Vec::new());
        // Go collects after two minutes without a collection, and should not be charged for a long wait. So it is the
        // last to sync and the first to catch up.
        job_runs.sort_by_key(|(_, entry)| entry.0 == GO);
        for job_run in job_runs {
            followers.push((job_run, synced(job_run, pods, cluster.kubeconfig())?.0));
        }
        followers.reverse();

        let mut before = Vec::new();
        for (_, process) in &mut followers {
            before.push(process.ask(&format!("expect {updates}"))?.get("cpu")?);
            process.set_frozen(!is_trickle)?;
        }
        let made = cluster.command(if is_trickle { "trickle" } else { "update" })?;
        ensure!(made.written == updates, "the generator updated {} Pods, not {updates}", made.written);
        for ((job_run, process), before) in followers.iter().zip(before) {
            process.set_frozen(false)?;
            let cpu = process.report()?.get("cpu")?;
            self.add(*job_run, "cpu", cpu - before);
            self.add(*job_run, "total_cpu", cpu);
            self.add(*job_run, "rss", process.peak()?);
        }
        followers.iter_mut().try_for_each(|(_, process)| check(process, made, updates))
    }

    /// One process follows every replacement, and then another starts afresh.
    pub(super) fn churn(&mut self, job_run: JobRun, cluster: &mut Cluster) -> Result<()> {
        let pods = cluster.summary.pods;
        for (quantity, replacements) in [("rss", REPLACEMENTS), ("fresh_rss", 0)] {
            let (mut contender, _) = synced(job_run, pods, cluster.kubeconfig())?;
            for _ in 0..replacements {
                contender.ask(&format!("expect {pods}"))?;
                cluster.command("replace")?;
                contender.report()?;
            }
            self.add(job_run, quantity, contender.resident()?);
            check(&mut contender, cluster.summary, pods * replacements)?;
        }
        Ok(())
    }
}
