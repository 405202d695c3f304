//! What the benchmark claims: each key, the figures that it divides, and its goal.
//!
//! A figure is named `JOB.QUANTITY`. `jobs.rs` has the jobs.

use super::contender::{CONTROLLER_RUNTIME, EARLIER, GO, KUBE, OURS};

pub(super) struct Claim {
    /// Where two claims share a key, the worse one counts.
    pub(super) key: &'static str,
    pub(super) words: &'static str,
    pub(super) ours: &'static str,
    pub(super) against: Against,
    pub(super) goal: Option<f64>,
}

#[derive(Clone, Copy)]
pub(super) enum Against {
    /// The lowest figure that any of these peers has, in any of its configurations.
    Peers(&'static str, &'static [&'static str]),
    /// Another figure of ours, times a factor, and what to call that.
    Own(&'static str, f64, &'static str),
    Gibibyte,
    Nothing,
}

impl Claim {
    /// The figures that it needs, and whose.
    pub(super) fn needs(&self) -> Vec<(&'static str, &'static str)> {
        let mut needs = vec![(self.ours, OURS)];
        match self.against {
            Against::Peers(figure, peers) => needs.extend(peers.iter().map(|who| (figure, *who))),
            Against::Own(figure, ..) => needs.push((figure, OURS)),
            Against::Gibibyte | Against::Nothing => {}
        }
        needs
    }

    /// The proof of growth runs only when `--only` names it.
    pub(super) fn is_optional(&self) -> bool {
        self.key.starts_with("growth")
    }
}

const fn claim(
    key: &'static str,
    words: &'static str,
    ours: &'static str,
    against: Against,
    goal: f64,
) -> Claim {
    Claim { key, words, ours, against, goal: Some(goal) }
}

const fn shown(key: &'static str, words: &'static str, ours: &'static str, against: Against) -> Claim {
    Claim { key, words, ours, against, goal: None }
}

const fn twin(key: &'static str, words: &'static str, figure: &'static str, goal: f64) -> Claim {
    claim(key, words, figure, Against::Peers(figure, &[CONTROLLER_RUNTIME]), goal)
}

const fn kube_twin(key: &'static str, figure: &'static str, goal: f64) -> Claim {
    claim(key, "The same", figure, Against::Peers(figure, &[KUBE]), goal)
}

const fn better(figure: &'static str) -> Against {
    Against::Peers(figure, &[GO, KUBE])
}

const fn client_go(figure: &'static str) -> Against {
    Against::Peers(figure, &[GO])
}

const fn earlier(figure: &'static str) -> Against {
    Against::Peers(figure, &[EARLIER])
}

const fn tenfold(figure: &'static str) -> Against {
    Against::Own(figure, 10.0, "the usual size")
}

#[rustfmt::skip]
pub(super) static CLAIMS: &[Claim] = &[
    twin("operator_cpu", "Create all WebApps and roll out, CPU", "operator.cpu", 0.5),
    kube_twin("operator_cpu_kube_rs", "operator.cpu", 0.9),
    twin("operator_requests", "Create all and roll out, requests", "operator.requests", 1.2),
    kube_twin("operator_requests_kube_rs", "operator.requests", 1.2),
    twin("operator_rss", "Create all and roll out, peak RSS", "operator.rss", 0.5),
    kube_twin("operator_rss_kube_rs", "operator.rss", 1.0),
    twin("operator_restart_cpu", "A restart at rest, CPU", "operator.restart_cpu", 0.5),
    kube_twin("operator_restart_cpu_kube_rs", "operator.restart_cpu", 0.9),
    shown("operator_restart_requests", "A restart at rest, requests", "operator.restart_requests", Against::Peers("operator.restart_requests", &[CONTROLLER_RUNTIME])),
    twin("operator_change_cpu", "A status change of each child, CPU", "operator.change_cpu", 0.4),
    kube_twin("operator_change_cpu_kube_rs", "operator.change_cpu", 0.9),
    shown("operator_change_reconciles", "A status change of each child, reconciles", "operator.change_reconciles", Against::Peers("operator.change_reconciles", &[CONTROLLER_RUNTIME])),
    twin("operator_rest_requests", "A minute at rest, requests", "operator.rest_requests", 1.0),
    twin("operator_crowded_rss", "A restart among others' objects, peak RSS", "crowded.rss", 0.25),
    kube_twin("operator_crowded_rss_kube_rs", "crowded.rss", 0.25),

    claim("sync_rss", "First sync and 5,000 updates, peak RSS", "update.rss", client_go("update.rss"), 0.25),
    claim("sync_cpu", "First sync and 5,000 updates, CPU", "update.total_cpu", better("update.total_cpu"), 0.7),
    claim("sync_cpu", "First sync, CPU", "sync.cpu", better("sync.cpu"), 0.7),
    shown("update_cpu", "5,000 status updates, CPU", "update.cpu", better("update.cpu")),
    shown("trimmed_rss", "Sync and updates against a transform, peak RSS", "update.rss", client_go("trimmed_update.rss")),
    shown("trimmed_cpu", "Sync and updates against a transform, CPU", "update.total_cpu", client_go("trimmed_update.total_cpu")),
    claim("hot_scan", "`list()` of all, after the first", "scans.list", earlier("scans.list"), 1.5),
    shown("cold_scan", "The first `list()` of all", "scans.first_list", earlier("scans.first_list")),
    shown("cold_get", "The first `get` of each Pod", "cold_reads.get", Against::Nothing),
    claim("matching_time", "A selector that finds 10", "scans.matching", earlier("scans.matching"), 0.02),
    claim("matching_time", "Lazy, a selector that finds 10", "scans.lazy_matching", earlier("scans.lazy_matching"), 0.02),
    shown("matching_first_time", "The first call with that selector", "scans.first_matching", earlier("scans.first_matching")),
    claim("relist_cpu", "Unchanged relist, CPU", "relist.cpu", better("relist.cpu"), 0.2),
    claim("relist_extra_rss", "Unchanged relist, added RSS", "relist.rss", better("relist.rss"), 0.05),

    claim("lazy_cpu", "Lazy sync, CPU", "lazy.cpu", better("sync.cpu"), 0.3),
    claim("lazy_rss", "Lazy sync, peak RSS", "lazy.rss", better("sync.rss"), 0.09),
    claim("lazy_update_cpu", "Lazy, 5,000 status updates, CPU", "lazy_update.cpu", better("update.cpu"), 0.25),
    shown("lazy_decoded_cpu", "Lazy sync with one decode of each Pod, CPU", "decoded.cpu", better("sync.cpu")),
    shown("lazy_decoded_update_cpu", "Lazy, 5,000 updates with one decode each, CPU", "decoded_update.cpu", better("update.cpu")),
    claim("lazy_scan", "Three fields of every Pod through a view", "lazy_reads.view", Against::Own("lazy_reads.decode", 1.0, "`decode()`"), 0.05),
    shown("lazy_get", "A `get` and a `decode()` of each Pod", "lazy_reads.get", Against::Nothing),
    shown("lazy_agreement", "Lazy Pods that equal the default store's and the server's JSON", "agreement.agreed", Against::Nothing),
    claim("trickle_cpu", "Lazy, 200 updates a second, CPU", "lazy_trickle.cpu", client_go("trickle.cpu"), 0.3),
    claim("churn_rss", "Lazy, all Pods replaced ten times, RSS", "churn.rss", Against::Own("churn.fresh_rss", 1.0, "a fresh sync"), 1.5),
    claim("million_gib", "A million lazy Pods, peak RSS", "million.rss", Against::Gibibyte, 1.75),
    shown("million_cpu", "A million lazy Pods, CPU", "million.cpu", Against::Nothing),
    claim("dynamic_rss", "Untyped lazy sync, peak RSS", "dynamic.rss", better("dynamic.rss"), 0.1),
    shown("dynamic_cpu", "Untyped lazy sync, CPU", "dynamic.cpu", better("dynamic.cpu")),

    claim("packed_cpu", "Packed sync, CPU", "packed.cpu", better("sync.cpu"), 0.8),
    claim("packed_rss", "Packed sync, peak RSS", "packed.rss", better("sync.rss"), 0.15),
    claim("slim_cpu", "Slim struct against whole Pods, CPU", "slim.cpu", better("sync.cpu"), 0.3),
    claim("namespaces_cpu", "Lazy, a watch for each of 100 namespaces, CPU", "lazy_namespaces.cpu", Against::Own("lazy.cpu", 1.0, "one watch"), 1.5),
    claim("namespaces_cpu", "Packed, a watch for each of 100 namespaces, CPU", "packed_namespaces.cpu", Against::Own("packed.cpu", 1.0, "one watch"), 1.5),
    claim("read_time", "Get by key during writes", "reads.key", better("reads.key"), 1.0),
    claim("read_time", "Get by index during writes", "reads.index", better("reads.index"), 1.0),
    claim("scale", "200,000 packed Pods, CPU", "packed_tenfold.cpu", tenfold("packed_replay.cpu"), 1.2),
    claim("scale", "200,000 packed Pods, peak RSS", "packed_tenfold.rss", tenfold("packed_replay.rss"), 1.2),

    claim("growth_sync_cpu", "First sync of 200,000 Pods, CPU", "sync_tenfold.cpu", tenfold("sync_replay.cpu"), 1.5),
    claim("growth_sync_rss", "First sync of 200,000 Pods, peak RSS", "sync_tenfold.rss", tenfold("sync_replay.rss"), 1.5),
    claim("growth_operator_cpu", "Create 20,000 WebApps and roll out, CPU", "operator_tenfold.cpu", tenfold("operator.cpu"), 1.5),
    claim("growth_operator_rss", "Create 20,000 and roll out, peak RSS", "operator_tenfold.rss", tenfold("operator.rss"), 1.5),
    claim("growth_operator_restart_cpu", "A restart with 20,000, CPU", "operator_tenfold.restart_cpu", tenfold("operator.restart_cpu"), 1.5),
    claim("growth_operator_change_cpu", "A status change of each child of 20,000, CPU", "operator_tenfold.change_cpu", tenfold("operator.change_cpu"), 1.5),
];
