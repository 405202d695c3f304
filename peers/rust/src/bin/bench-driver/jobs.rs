//! What is measured, and the configuration that each contender has for it.
//!
//! We have one configuration in a job, so its CPU and its memory are those of one process. A peer has its fastest,
//! and its smallest too where memory is compared. `--survey` shows whether they still are.

use super::contender::{Entry, GO, KUBE, OURS};

/// Jobs whose contenders take turns. They run in this order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Trial {
    Sync,
    Dynamic,
    CustomResource,
    /// This and the next change the Pods.
    Update,
    Churn,
    Scale,
    Million,
    InMemory,
}

impl Trial {
    pub(super) const SERVED: [Self; 5] =
        [Self::Sync, Self::Dynamic, Self::CustomResource, Self::Update, Self::Churn];
    pub(super) const UNSERVED: [Self; 3] = [Self::Scale, Self::Million, Self::InMemory];
}

pub(super) struct Job {
    pub(super) name: &'static str,
    pub(super) trial: Trial,
    pub(super) kind: Kind,
    pub(super) entries: &'static [Entry],
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// A process with these arguments.
    Run(&'static str),
    /// The same, but so long that one run is enough.
    Long(&'static str),
    /// More work for the process of that job.
    After(&'static str),
}

const WHOLE: Entry = Entry(OURS, "malloc streaming");
const LAZY: Entry = Entry(OURS, "malloc streaming");
/// It builds and frees each Pod twice, of which malloc would take a quarter.
const PACKED: Entry = Entry(OURS, "mimalloc no-thp streaming");
/// For claims about CPU alone. In a virtual machine a new huge page can cost more than all the work done in it.
const QUICK: Entry = Entry(OURS, "mimalloc no-thp streaming");
/// The replay has no other kind of list.
const REPLAYED: Entry = Entry(OURS, "malloc streaming");

const GO_FASTEST: Entry = Entry(GO, "list");
const GO_SMALLEST: Entry = Entry(GO, "streaming");
const KUBE_FASTEST: Entry = Entry(KUBE, "mimalloc no-thp one-thread streaming");
const KUBE_SMALLEST: Entry = Entry(KUBE, "malloc one-thread streaming");

/// The custom resources compress well enough for gzip to pay.
const GZIP: [Entry; 3] = [
    Entry(OURS, "mimalloc no-thp list gzip"),
    KUBE_FASTEST,
    Entry(KUBE, "mimalloc no-thp one-thread paged gzip"),
];

const IN_MEMORY: [Entry; 3] = [Entry(OURS, "mimalloc"), Entry(GO, ""), Entry(KUBE, "mimalloc")];

/// What `--survey` tries. This server never compresses a streaming list.
pub(super) const CANDIDATES: [Entry; 24] = [
    Entry(OURS, "malloc streaming"),
    Entry(OURS, "malloc list"),
    Entry(OURS, "malloc paged"),
    Entry(OURS, "mimalloc streaming"),
    Entry(OURS, "mimalloc list"),
    Entry(OURS, "mimalloc list gzip"),
    Entry(OURS, "mimalloc no-thp streaming"),
    Entry(OURS, "mimalloc no-thp list"),
    Entry(OURS, "mimalloc no-thp list gzip"),
    Entry(GO, "streaming"),
    Entry(GO, "list"),
    Entry(GO, "list gzip"),
    Entry(GO, "paged"),
    Entry(GO, "paged gzip"),
    Entry(KUBE, "mimalloc streaming"),
    Entry(KUBE, "mimalloc one-thread streaming"),
    Entry(KUBE, "mimalloc one-thread list"),
    Entry(KUBE, "mimalloc one-thread paged"),
    Entry(KUBE, "mimalloc one-thread paged gzip"),
    Entry(KUBE, "mimalloc no-thp one-thread streaming"),
    Entry(KUBE, "mimalloc no-thp one-thread paged"),
    Entry(KUBE, "mimalloc no-thp one-thread paged gzip"),
    Entry(KUBE, "malloc one-thread paged"),
    Entry(KUBE, "malloc one-thread streaming"),
];

const fn job(name: &'static str, trial: Trial, kind: Kind, entries: &'static [Entry]) -> Job {
    Job { name, trial, kind, entries }
}

#[rustfmt::skip]
pub(super) static JOBS: [Job; 31] = {
    use {Kind::*, Trial::*};
    [
        job("floor", Sync, Run("floor"), &[LAZY]),
        job("lazy", Sync, Run("lazy"), &[LAZY]),
        job("lazy_reads", Sync, After("lazy"), &[LAZY]),
        job("lazy_namespaces", Sync, Run("lazy --per-namespace"), &[LAZY]),
        job("sync", Sync, Run("pods"), &[WHOLE, GO_FASTEST, GO_SMALLEST, KUBE_FASTEST, KUBE_SMALLEST]),
        job("relist", Sync, After("sync"), &[WHOLE, GO_FASTEST, GO_SMALLEST, KUBE_FASTEST, KUBE_SMALLEST]),
        job("sync_reads", Sync, After("sync"), &[WHOLE]),
        job("packed", Sync, Run("packed"), &[PACKED]),
        job("packed_reads", Sync, After("packed"), &[PACKED]),
        job("packed_namespaces", Sync, Run("packed --per-namespace"), &[PACKED]),
        job("slim", Sync, Run("slim"), &[QUICK, KUBE_FASTEST, KUBE_SMALLEST]),
        job("gzip", Sync, Run("pods"), &[Entry(OURS, "malloc paged gzip")]),
        job("seldom", Sync, Run("pods"), &[Entry(GO, "list GOGC=400")]),
        job("often", Sync, Run("pods"), &[Entry(GO, "streaming GOGC=25")]),
        job("agreement", Sync, Long("agreement"), &[LAZY]),
        job("dynamic", Dynamic, Run("dynamic"), &[LAZY, GO_FASTEST, GO_SMALLEST, KUBE_FASTEST, KUBE_SMALLEST]),
        job("apps", CustomResource, Run("apps"), &GZIP),
        job("parsers", CustomResource, Run("parsers"), &[QUICK]),
        job("update", Update, Run("pods"), &[QUICK, GO_FASTEST, KUBE_FASTEST]),
        job("lazy_update", Update, Run("lazy"), &[LAZY]),
        job("owns", Update, Run("pods --owns"), &[GO_FASTEST, KUBE_FASTEST]),
        job("lazy_owns", Update, Run("lazy --owns"), &[LAZY]),
        job("metadata_owns", Update, Run("metadata --owns"), &[LAZY, GO_FASTEST, KUBE_FASTEST]),
        job("churned", Churn, Long("lazy"), &[LAZY]),
        job("fresh", Churn, Long("lazy"), &[LAZY]),
        job("scale_from", Scale, Run("packed"), &[REPLAYED]),
        job("scale_to", Scale, Long("packed"), &[REPLAYED]),
        job("million", Million, Long("lazy"), &[REPLAYED]),
        job("fifo", InMemory, Run("fifo"), &[IN_MEMORY[0], IN_MEMORY[1]]),
        job("informer", InMemory, Run("informer"), &[IN_MEMORY[0], IN_MEMORY[1]]),
        job("reads", InMemory, Run("reads"), &IN_MEMORY),
    ]
};

impl Job {
    /// By its name, or by one of its figures.
    pub(super) fn of(figure: &str) -> &'static Self {
        let name = figure.split_once('.').map_or(figure, |(name, _)| name);
        JOBS.iter().find(|job| job.name == name).expect("every figure has a job")
    }

    pub(super) fn arguments(&self) -> &'static str {
        match self.kind {
            Kind::Run(arguments) | Kind::Long(arguments) => arguments,
            Kind::After(first) => Self::of(first).arguments(),
        }
    }
}

#[test]
fn we_have_one_configuration_in_a_job_and_a_peer_has_at_most_two() {
    for job in &JOBS {
        for (who, most) in [(OURS, 1), (GO, 2), (KUBE, 2)] {
            assert!(job.entries.iter().filter(|entry| entry.0 == who).count() <= most, "{}", job.name);
        }
        if let Kind::After(first) = job.kind {
            assert!(job.entries.iter().all(|entry| Job::of(first).entries.contains(entry)), "{}", job.name);
        }
    }
    for claim in &super::keys::CLAIMS {
        if let super::keys::Against::Own(figure, ..) = claim.against {
            assert_eq!(Job::of(claim.ours).entries, Job::of(figure).entries, "{}", claim.key);
        }
    }
}
