//! The trials of a first sync, and of what follows on the same objects.

use std::path::Path;
use std::time::Instant;

use anyhow::Result;

use super::{Trials, check, synced};
use crate::cluster::Cluster;
use crate::contender::{OURS, Process};
use crate::generator::Generator;
use crate::plan::{JobRun, Workload};

impl Trials<'_> {
    pub(super) fn sync(&mut self, job_run: JobRun, objects: usize, kubeconfig: &Path) -> Result<Process> {
        let start = Instant::now();
        let (contender, cpu) = synced(job_run, objects, kubeconfig)?;
        self.add(job_run, "wall", start.elapsed().as_secs_f64());
        self.add(job_run, "cpu", cpu);
        self.add(job_run, "rss", contender.peak()?);
        Ok(contender)
    }

    pub(super) fn scan(&mut self, job_run: JobRun, cluster: &Cluster) -> Result<()> {
        let (mut contender, _) = synced(job_run, cluster.summary.pods, cluster.kubeconfig())?;
        self.note(job_run, &contender.ask("scan")?)?;
        check(&mut contender, cluster.summary, 0)
    }

    pub(super) fn relist(&mut self, job_run @ (_, entry): JobRun, cluster: &Cluster) -> Result<()> {
        let (mut contender, _) = synced(job_run, cluster.summary.pods, cluster.kubeconfig())?;
        let before = contender.ask("expect 0")?.get("cpu")?;
        contender.reset_peak()?;
        let resident = contender.peak()?;
        let after = contender.ask("relist")?.get("cpu")?;
        self.add(job_run, "cpu", after - before);
        self.add(job_run, "rss", (contender.peak()? - resident).max(0.0));
        // The peers announce every unchanged Pod again. We must not.
        check(&mut contender, cluster.summary, if entry.0 == OURS { 0 } else { cluster.summary.pods })
    }

    pub(super) fn replay(&mut self, job_run @ (job, _): JobRun) -> Result<()> {
        let pods = self.workload.pods * job.times;
        // Where CPU is compared, the list is made beforehand and comes at one pace. A million Pods would take 10 GB.
        let (mut generator, kubeconfig) =
            Generator::replay(Workload { pods, ..self.workload }, job.name != "million")?;
        let mut contender = self.sync(job_run, pods, kubeconfig.path())?;
        check(&mut contender, generator.ask("describe")?, 0)
    }
}
