//! The trials of a first sync, and of what follows on the same objects.

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};

use super::{Trials, check, digest, synced};
use crate::cluster::Cluster;
use crate::contender::{Entry, OURS, Process};
use crate::generator::{Generator, Workload};
use crate::jobs::{Kind, Trial};
use crate::keys::{MILLION, SCALE};
use crate::plan::JobRun;

impl Trials<'_> {
    fn sync(&mut self, job_run @ (job, entry): JobRun, objects: usize, kubeconfig: &Path) -> Result<Process> {
        let start = Instant::now();
        let (contender, cpu) = synced(job_run, objects, kubeconfig)?;
        self.add(job.name, "wall", entry, start.elapsed().as_secs_f64());
        self.add(job.name, "cpu", entry, cpu);
        self.add(job.name, "rss", entry, contender.peak()?);
        Ok(contender)
    }

    pub(super) fn first_syncs(&mut self, job_runs: &[JobRun], cluster: &Cluster) -> Result<()> {
        let pods = cluster.summary.pods;
        for &job_run @ (job, entry) in job_runs.iter().filter(|(job, _)| !matches!(job.kind, Kind::After(_)))
        {
            if matches!(job.name, "floor" | "agreement") {
                self.once(job_run, pods, cluster.kubeconfig())?;
                continue;
            }
            let (mut contender, mut events) = (self.sync(job_run, pods, cluster.kubeconfig())?, pods);
            for (next, _) in
                job_runs.iter().filter(|next| next.0.kind == Kind::After(job.name) && next.1 == entry)
            {
                if next.name == "relist" {
                    self.relist(&mut contender, entry)?;
                    // The peers announce every unchanged Pod again. We must not.
                    events += if entry.0 == OURS { 0 } else { pods };
                } else {
                    self.note(next.name, entry, &contender.ask("scan")?)?;
                }
            }
            check(job_run, &mut contender, cluster.summary, events)?;
        }
        Ok(())
    }

    fn relist(&mut self, contender: &mut Process, entry: Entry) -> Result<()> {
        let before = contender.ask("expect 0")?.get("cpu")?;
        contender.reset_peak()?;
        let (resident, start) = (contender.peak()?, Instant::now());
        let after = contender.ask("relist")?;
        self.add("relist", "wall", entry, start.elapsed().as_secs_f64());
        self.add("relist", "cpu", entry, after.get("cpu")? - before);
        self.add("relist", "rss", entry, (contender.peak()? - resident).max(0.0));
        Ok(())
    }

    pub(super) fn custom_resources(&mut self, cluster: &Cluster) -> Result<()> {
        // The server gives them their uids, so all stores are held to the first.
        let (apps, mut first) = (cluster.load_apps()?, None);
        self.rounds(Trial::CustomResource, |trials, job_runs| {
            job_runs.iter().try_for_each(|job_run| {
                if job_run.0.name == "parsers" {
                    return trials.once(*job_run, apps, cluster.kubeconfig());
                }
                let mut contender = trials.sync(*job_run, apps, cluster.kubeconfig())?;
                let digest = digest(&mut contender, apps, apps)?;
                ensure!(
                    digest == *first.get_or_insert(digest),
                    "{} has other Apps than the rest",
                    contender.name
                );
                Ok(())
            })
        })
    }

    pub(super) fn replayed(&mut self, job_run: JobRun) -> Result<()> {
        // Where CPU is compared, the list is made beforehand and comes at one pace. A million Pods would take 10 GB.
        let (times, hold) = match job_run.0.name {
            "million" => (MILLION, false),
            "scale_to" => (SCALE, true),
            _ => (1, true),
        };
        let pods = self.workload.pods * times;
        let (mut generator, kubeconfig) = Generator::replay(Workload { pods, ..self.workload }, hold)?;
        let mut contender = self.sync(job_run, pods, kubeconfig.path())?;
        check(job_run, &mut contender, generator.ask("describe")?, pods)
    }
}
