//! What is run, and what is checked afterwards.

use std::{collections::HashMap, path::Path, time::Instant};

use anyhow::{Result, ensure};
use tokio::runtime::Runtime;

use super::{
    Trial,
    contender::{Contender, Entry, GO, KUBE, OURS, Programs},
    replay::Replay,
    samples::Samples,
    workload::{APPS, Cluster, PODS, UPDATES},
};

/// The library's default settings, on the runtime that `#[tokio::main]` gives. The allocator is the program's choice.
const DEFAULTS: [Entry; 3] = [Entry(OURS, "mimalloc"), Entry(OURS, "mimalloc no-thp"), Entry(OURS, "malloc")];
const DEFAULT: Entry = DEFAULTS[0];
const PACKED: [Entry; 2] = [Entry(OURS, "mimalloc packed"), Entry(OURS, "malloc packed")];
const WITH_GZIP: Entry = Entry(OURS, "mimalloc paged gzip");

/// All use protobuf. Without `list` or `paged` it is a streaming list, which this server never compresses.
const GO_ENTRIES: [Entry; 4] =
    [Entry(GO, ""), Entry(GO, "list"), Entry(GO, "paged"), Entry(GO, "paged gzip")];
const KUBE_ENTRIES: [Entry; 6] = [
    Entry(KUBE, "mimalloc"),
    Entry(KUBE, "mimalloc one-thread paged"),
    Entry(KUBE, "mimalloc no-thp one-thread paged"),
    Entry(KUBE, "mimalloc no-thp one-thread paged gzip"),
    Entry(KUBE, "malloc one-thread paged"),
    Entry(KUBE, "malloc one-thread"),
];
pub(super) const SCALE: usize = 10;

pub(super) struct Trials {
    programs: Programs,
    runs: usize,
    peers: bool,
    samples: Samples,
    /// What the first contender ended with, by collection. All the others must match it.
    digests: HashMap<String, f64>,
}

impl Trials {
    pub(super) fn new(programs: Programs, runs: usize, peers: bool) -> Self {
        Self { programs, runs, peers, samples: Samples::default(), digests: HashMap::new() }
    }

    pub(super) fn samples(&self) -> &Samples {
        &self.samples
    }

    fn field(&self, groups: &[&[Entry]]) -> Vec<Entry> {
        groups.concat().into_iter().filter(|entry| self.peers || entry.0 == OURS).collect()
    }

    /// Contenders take turns, so that a slow minute on the machine is shared. After the first round a
    /// configuration stays only if it came near its contender's best in one of `figures`.
    fn rounds(
        &mut self,
        groups: &[&[Entry]],
        figures: &[&str],
        run: impl Fn(&mut Self, Entry) -> Result<()>,
    ) -> Result<()> {
        let mut entries = self.field(groups);
        let alone = entries.len() == 1;
        for round in 1..=self.runs {
            eprintln!("{}: run {round} of {}", figures[0], self.runs);
            entries.iter().try_for_each(|entry| run(self, *entry))?;
            entries.retain(|entry| {
                let near_best = |figure: &&str| {
                    let margin = if figure.ends_with("rss") { 1.0 } else { 1.2 };
                    let pair = self.samples.of(figure, *entry).zip(self.samples.best(figure, entry.0));
                    pair.is_some_and(|(own, best)| own.median() <= best.median() * margin)
                };
                round > 1 || alone || figures.iter().any(near_best)
            });
        }
        Ok(())
    }

    fn sync(
        &mut self,
        name: &str,
        entry: Entry,
        what: &str,
        objects: usize,
        kubeconfig: &Path,
    ) -> Result<Contender> {
        let start = Instant::now();
        let contender = self.programs.start(entry, what, objects, kubeconfig)?;
        let report = contender.report()?;
        self.samples.add(format!("{name}.wall"), entry, start.elapsed().as_secs_f64());
        self.samples.add(format!("{name}.cpu"), entry, report.get("cpu")?);
        self.samples.add(format!("{name}.rss"), entry, contender.peak()?);
        ensure!(report.get("events")? == objects as f64, "{} did not deliver every object", contender.name);
        Ok(contender)
    }

    fn check(
        &mut self,
        contender: &mut Contender,
        collection: &str,
        objects: usize,
        events: usize,
    ) -> Result<()> {
        let report = contender.ask("digest")?;
        let (name, digest) = (&contender.name, report.get("digest")?);
        let counts = (report.get("objects")? as usize, report.get("events")? as usize);
        ensure!(
            counts == (objects, events),
            "{name} has {counts:?} objects and events, not {:?}",
            (objects, events)
        );
        let expected = *self.digests.entry(collection.to_owned()).or_insert(digest);
        ensure!(digest == expected, "{name} ended with other {collection} than the rest");
        Ok(())
    }

    /// Keeps every figure of a report.
    fn note(&mut self, name: &str, entry: Entry, report: &super::contender::Report) -> Result<()> {
        for figure in report.0.keys().filter(|figure| *figure != "events") {
            self.samples.add(format!("{name}.{figure}"), entry, report.get(figure)?);
        }
        Ok(())
    }

    fn once(&mut self, name: &str, entry: Entry, kubeconfig: &Path) -> Result<()> {
        let start = Instant::now();
        let report = self.programs.start(entry, name, 0, kubeconfig)?.report()?;
        self.samples.add(format!("{name}.wall"), entry, start.elapsed().as_secs_f64());
        self.note(name, entry, &report)
    }

    pub(super) fn against_server(
        &mut self,
        trial: Trial,
        cluster: &Cluster,
        runtime: &Runtime,
    ) -> Result<()> {
        let kubeconfig = cluster.server.kubeconfig();
        match trial {
            Trial::Sync => {
                self.rounds(&[&[DEFAULT]], &["floor"], |trials, entry| {
                    trials.once("floor", entry, kubeconfig)
                })?;
                self.rounds(&[&[WITH_GZIP]], &["gzip"], |trials, entry| {
                    let mut contender = trials.sync("gzip", entry, "pods", PODS, kubeconfig)?;
                    trials.check(&mut contender, "Pods", PODS, PODS)
                })?;
                // All in the same rounds, because the packed and slim figures are divided by the peers' whole ones.
                let entries = [&DEFAULTS[..], &PACKED, &GO_ENTRIES, &KUBE_ENTRIES];
                let figures = [
                    "sync.cpu",
                    "sync.rss",
                    "relist.cpu",
                    "relist.rss",
                    "packed.cpu",
                    "packed.rss",
                    "slim.cpu",
                ];
                self.rounds(&entries, &figures, |trials, entry| match entry.0 {
                    OURS if PACKED.contains(&entry) => trials.packed(entry, kubeconfig),
                    GO => trials.sync_and_relist(entry, kubeconfig),
                    _ => trials
                        .sync_and_relist(entry, kubeconfig)
                        .and_then(|()| trials.slim(entry, kubeconfig)),
                })
            }
            Trial::CustomResource => {
                self.once("parsers", DEFAULT, kubeconfig)?;
                self.rounds(&[&DEFAULTS, &KUBE_ENTRIES], &["apps.cpu"], |trials, entry| {
                    let mut contender = trials.sync("apps", entry, "apps", APPS, kubeconfig)?;
                    trials.check(&mut contender, "Apps", APPS, APPS)
                })
            }
            Trial::Scale => {
                let replay = runtime.block_on(Replay::record(cluster))?;
                self.rounds(&[&PACKED[..1]], &["scale"], |trials, entry| {
                    for (name, copies) in [("scale_from", 1), ("scale_to", SCALE)] {
                        replay.serve(copies, |kubeconfig| {
                            trials.sync(name, entry, "pods", PODS * copies, kubeconfig)
                        })?;
                    }
                    Ok(())
                })
            }
            Trial::Update => self.update(cluster, runtime),
            Trial::Fifo | Trial::Informer | Trial::Read => self.in_memory(trial),
        }
    }

    fn packed(&mut self, entry: Entry, kubeconfig: &Path) -> Result<()> {
        let mut contender = self.sync("packed", entry, "pods", PODS, kubeconfig)?;
        self.note("packed_reads", entry, &contender.ask("scan")?)?;
        self.check(&mut contender, "Pods", PODS, PODS)
    }

    fn slim(&mut self, entry: Entry, kubeconfig: &Path) -> Result<()> {
        let mut contender = self.sync("slim", entry, "slim", PODS, kubeconfig)?;
        self.check(&mut contender, "Pods", PODS, PODS)
    }

    fn sync_and_relist(&mut self, entry: Entry, kubeconfig: &Path) -> Result<()> {
        let mut contender = self.sync("sync", entry, "pods", PODS, kubeconfig)?;
        let before = contender.ask("expect 0")?.get("cpu")?;
        contender.reset_peak()?;
        let (resident, start) = (contender.peak()?, Instant::now());
        let after = contender.ask("relist")?;
        self.samples.add("relist.wall", entry, start.elapsed().as_secs_f64());
        self.samples.add("relist.cpu", entry, after.get("cpu")? - before);
        self.samples.add("relist.rss", entry, (contender.peak()? - resident).max(0.0));
        if entry.0 == OURS {
            self.note("whole_reads", entry, &contender.ask("scan")?)?;
        }
        // The peers announce every unchanged Pod again. We must not.
        self.check(&mut contender, "Pods", PODS, if entry.0 == OURS { PODS } else { 2 * PODS })
    }

    /// Everyone syncs and is frozen, the Pods change, and then each catches up alone.
    fn update(&mut self, cluster: &Cluster, runtime: &Runtime) -> Result<()> {
        let mut contenders = Vec::new();
        for entry in self.field(&[&DEFAULTS[..2], &GO_ENTRIES[..1], &KUBE_ENTRIES[1..3]]) {
            let contender = self.programs.start(entry, "pods", PODS, cluster.server.kubeconfig())?;
            contender.report()?;
            contenders.push((entry, contender));
        }
        for round in 1..=self.runs {
            eprintln!("update: run {round} of {}", self.runs);
            let mut before = Vec::new();
            for (_, contender) in &mut contenders {
                before.push(contender.ask(&format!("expect {UPDATES}"))?.get("cpu")?);
                contender.set_frozen(true)?;
            }
            runtime.block_on(cluster.update_statuses(round))?;
            for ((entry, contender), before) in contenders.iter().zip(before) {
                let start = Instant::now();
                contender.set_frozen(false)?;
                self.samples.add("update.cpu", *entry, contender.report()?.get("cpu")? - before);
                self.samples.add("update.wall", *entry, start.elapsed().as_secs_f64());
            }
        }
        let events = PODS + self.runs * UPDATES;
        contenders
            .iter_mut()
            .try_for_each(|(_, contender)| self.check(contender, "updated Pods", PODS, events))
    }

    pub(super) fn in_memory(&mut self, trial: Trial) -> Result<()> {
        let (name, figures, kube): (_, &[&str], &[Entry]) = match trial {
            Trial::Fifo => ("fifo", &["fifo.time"], &[]),
            Trial::Informer => ("informer", &["informer.time"], &[]),
            _ => ("reads", &["reads.key", "reads.index"], &KUBE_ENTRIES[..1]),
        };
        self.rounds(&[&[DEFAULT], &GO_ENTRIES[..1], kube], figures, |trials, entry| {
            trials.once(name, entry, Path::new(""))
        })
    }
}
