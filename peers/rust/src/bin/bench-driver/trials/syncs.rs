//! The trials of a first sync, and of what follows on the same objects.

use std::{path::Path, time::Instant};

use anyhow::{Result, ensure};

use super::{Trials, check, digest, synced};
use crate::{
    cluster::Cluster,
    contender::{Entry, OURS, Process},
    generator::{Generator, Workload},
    jobs::{Kind, Trial},
    keys::{MILLION, SCALE},
    plan::Turn,
};

impl Trials<'_> {
    fn sync(&mut self, turn @ (job, entry): Turn, objects: usize, kubeconfig: &Path) -> Result<Process> {
        let start = Instant::now();
        let (contender, cpu) = synced(turn, objects, kubeconfig)?;
        self.add(job.name, "wall", entry, start.elapsed().as_secs_f64());
        self.add(job.name, "cpu", entry, cpu);
        self.add(job.name, "rss", entry, contender.peak()?);
        Ok(contender)
    }

    pub(super) fn first_syncs(&mut self, turns: &[Turn], cluster: &Cluster) -> Result<()> {
        let pods = cluster.summary.pods;
        for &turn @ (job, entry) in turns.iter().filter(|(job, _)| !matches!(job.kind, Kind::After(_))) {
            if matches!(job.name, "floor" | "agreement") {
                self.once(turn, pods, cluster.kubeconfig())?;
                continue;
            }
            let (mut contender, mut events) = (self.sync(turn, pods, cluster.kubeconfig())?, pods);
            for (next, _) in
                turns.iter().filter(|next| next.0.kind == Kind::After(job.name) && next.1 == entry)
            {
                if next.name == "relist" {
                    self.relist(&mut contender, entry)?;
                    // The peers announce every unchanged Pod again. We must not.
                    events += if entry.0 == OURS { 0 } else { pods };
                } else {
                    self.note(next.name, entry, &contender.ask("scan")?)?;
                }
            }
            check(turn, &mut contender, cluster.summary, events)?;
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
        self.rounds(Trial::CustomResource, |trials, turns| {
            turns.iter().try_for_each(|turn| {
                if turn.0.name == "parsers" {
                    return trials.once(*turn, apps, cluster.kubeconfig());
                }
                let mut contender = trials.sync(*turn, apps, cluster.kubeconfig())?;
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

    pub(super) fn replayed(&mut self, turn: Turn) -> Result<()> {
        // Where CPU is compared, the list is made beforehand and comes at one pace. A million Pods would take 10 GB.
        let (times, hold) = match turn.0.name {
            "million" => (MILLION, false),
            "scale_to" => (SCALE, true),
            _ => (1, true),
        };
        let pods = self.workload.pods * times;
        let (mut generator, kubeconfig) = Generator::replay(Workload { pods, ..self.workload }, hold)?;
        let mut contender = self.sync(turn, pods, kubeconfig.path())?;
        check(turn, &mut contender, generator.ask("describe")?, pods)
    }
}
