//! What is run, and by whom.
//!
//! We always have the default settings and the system's allocator. On Pods a peer has its fastest configuration, and its
//! smallest too where memory is compared.

use super::contender::{CONTROLLER_RUNTIME, EARLIER, Entry, GO, KUBE, OURS};

/// What is done with a job's contenders. The trials run in the order of [`JOBS`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Trial {
    Operator,
    Crowded,
    Sync,
    Relist,
    Scan,
    /// The program needs no commands, and its first report has all figures.
    SelfTimed,
    /// This and the next two change the Pods.
    Update,
    Trickle,
    Churn,
    /// A sync from the generator itself, which can serve more Pods than a real server holds.
    Replay,
    InMemory,
}

pub(super) struct Job {
    pub(super) name: &'static str,
    pub(super) trial: Trial,
    pub(super) arguments: &'static str,
    pub(super) entries: &'static [Entry],
    /// How many times the usual number of objects it has.
    pub(super) times: usize,
    /// It takes so long that one run is enough.
    pub(super) is_long: bool,
}

pub(super) const WE: Entry = Entry(OURS, "");
pub(super) const GO_DEFAULT: Entry = Entry(GO, "");
const GO_FASTEST: Entry = Entry(GO, "list");
pub(super) const GO_TRIMMED: Entry = Entry(GO, "trimmed");
const KUBE_FASTEST: Entry = Entry(KUBE, "mimalloc one-thread");
pub(super) const KUBE_SMALLEST: Entry = Entry(KUBE, "one-thread");

pub(super) const OPERATORS: [Entry; 3] = [WE, Entry(CONTROLLER_RUNTIME, ""), Entry(KUBE, "")];
const INFORMERS: [Entry; 5] = [WE, GO_DEFAULT, GO_FASTEST, KUBE_FASTEST, KUBE_SMALLEST];

const fn job(name: &'static str, trial: Trial, arguments: &'static str, entries: &'static [Entry]) -> Job {
    Job { name, trial, arguments, entries, times: 1, is_long: false }
}

#[rustfmt::skip]
pub(super) static JOBS: [Job; 29] = {
    use Trial::*;
    [
        job("operator", Operator, "", &OPERATORS),
        job("operator_tenfold", Operator, "", &[WE]).long(10),
        job("crowded", Crowded, "", &OPERATORS),
        job("sync", Sync, "pods", &INFORMERS),
        job("lazy", Sync, "lazy", &[WE]),
        job("lazy_namespaces", Sync, "lazy --per-namespace", &[WE]),
        job("decoded", Sync, "decoded", &[WE]),
        job("packed", Sync, "packed", &[WE]),
        job("packed_namespaces", Sync, "packed --per-namespace", &[WE]),
        job("slim", Sync, "slim", &[WE]),
        job("dynamic", Sync, "dynamic", &INFORMERS),
        job("relist", Relist, "pods", &INFORMERS),
        job("cold_reads", Scan, "pods", &[WE]),
        job("lazy_reads", Scan, "lazy", &[WE]),
        job("scans", SelfTimed, "scans", &[WE, Entry(EARLIER, "")]),
        job("agreement", SelfTimed, "agreement", &[WE]).long(1),
        job("update", Update, "pods", &INFORMERS),
        job("lazy_update", Update, "lazy", &[WE]),
        job("decoded_update", Update, "decoded", &[WE]),
        job("trimmed_update", Update, "pods", &[GO_TRIMMED]),
        job("lazy_trickle", Trickle, "lazy", &[WE]),
        job("trickle", Trickle, "pods", &[GO_DEFAULT, GO_FASTEST]),
        job("churn", Churn, "lazy", &[WE]).long(1),
        job("packed_replay", Replay, "packed", &[WE]),
        job("packed_tenfold", Replay, "packed", &[WE]).long(10),
        job("sync_replay", Replay, "pods", &[WE]),
        job("sync_tenfold", Replay, "pods", &[WE]).long(10),
        job("million", Replay, "lazy", &[WE]).long(50),
        job("reads", InMemory, "reads", &[WE, GO_DEFAULT, Entry(KUBE, "mimalloc")]),
    ]
};

impl Job {
    const fn long(self, times: usize) -> Self {
        Self { times, is_long: true, ..self }
    }

    pub(super) fn of(figure: &str) -> &'static Self {
        let name = figure.split('.').next();
        JOBS.iter().find(|job| Some(job.name) == name).expect("every figure has a job")
    }
}
