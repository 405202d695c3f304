//! What the benchmark claims: each key, the figures that it divides, and its goal.
//!
//! A figure is named `JOB.QUANTITY`. `jobs.rs` has the jobs.

use super::contender::{GO, KUBE};

pub(super) struct Claim {
    /// Where two claims share a key, the worse one counts. One without a key is only shown.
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
}

/// How many times the usual number of Pods `scale` and `million_gib` have.
pub(super) const SCALE: usize = 10;
pub(super) const MILLION: usize = 50;

const fn claim(
    key: &'static str,
    words: &'static str,
    ours: &'static str,
    against: Against,
    goal: f64,
) -> Claim {
    Claim { key, words, ours, against, goal: Some(goal) }
}

const fn better(figure: &'static str) -> Against {
    Against::Peers(figure, &[GO, KUBE])
}

const fn tenfold(figure: &'static str) -> Against {
    Against::Own(figure, SCALE as f64, "ten times ours at 20,000")
}

#[rustfmt::skip]
pub(super) static CLAIMS: [Claim; 28] = [
    claim("lazy_cpu", "Lazy sync, CPU", "lazy.cpu", better("sync.cpu"), 0.3),
    claim("lazy_rss", "Lazy sync, peak RSS", "lazy.rss", better("sync.rss"), 0.09),
    claim("lazy_floor", "Lazy sync against dropping the list, CPU", "lazy.cpu", Against::Own("floor.cpu", 1.0, "the floor"), 1.8),
    claim("lazy_update_cpu", "Lazy, 5,000 status updates, CPU", "lazy_update.cpu", better("update.cpu"), 0.25),
    claim("lazy_scan", "Three fields of every Pod through a view", "lazy_reads.view", Against::Own("lazy_reads.decode", 1.0, "`decode()`"), 0.05),
    claim("owns_cpu", "A controller that owns lazy Pods, CPU", "lazy_owns.cpu", better("owns.cpu"), 0.3),
    Claim { key: "", words: "The same, against peers on metadata alone", ours: "lazy_owns.cpu", against: better("metadata_owns.cpu"), goal: None },
    claim("dynamic_cpu", "Untyped lazy sync, CPU", "dynamic.cpu", better("dynamic.cpu"), 0.15),
    claim("dynamic_rss", "Untyped lazy sync, peak RSS", "dynamic.rss", better("dynamic.rss"), 0.1),
    claim("million_gib", "A million lazy Pods, peak RSS", "million.rss", Against::Gibibyte, 1.75),
    claim("churn_rss", "Lazy, all Pods replaced ten times, RSS", "churned.rss", Against::Own("fresh.rss", 1.0, "a fresh sync"), 1.5),
    claim("namespaces_cpu", "Lazy, a watch for each of 100 namespaces, CPU", "lazy_namespaces.cpu", Against::Own("lazy.cpu", 1.0, "one watch"), 1.5),
    claim("namespaces_cpu", "Packed, a watch for each of 100 namespaces, CPU", "packed_namespaces.cpu", Against::Own("packed.cpu", 1.0, "one watch"), 1.5),
    claim("sync_cpu", "First sync, CPU", "sync.cpu", better("sync.cpu"), 0.8),
    claim("sync_rss", "First sync, peak RSS", "sync.rss", Against::Peers("sync.rss", &[KUBE]), 1.0),
    claim("packed_cpu", "Packed sync, CPU", "packed.cpu", better("sync.cpu"), 0.8),
    claim("packed_rss", "Packed sync, peak RSS", "packed.rss", better("sync.rss"), 0.15),
    claim("slim_cpu", "Slim struct against whole Pods, CPU", "slim.cpu", better("sync.cpu"), 0.3),
    claim("relist_cpu", "Unchanged relist, CPU", "relist.cpu", better("relist.cpu"), 0.2),
    claim("relist_extra_rss", "Unchanged relist, added RSS", "relist.rss", better("relist.rss"), 0.05),
    claim("update_cpu", "5,000 status updates, CPU", "update.cpu", better("update.cpu"), 0.5),
    claim("custom_resource_cpu", "10,000 custom resources, CPU", "apps.cpu", Against::Peers("apps.cpu", &[KUBE]), 0.6),
    claim("fifo_time", "DeltaFIFO to Indexer, per update", "fifo.time", Against::Peers("fifo.time", &[GO]), 0.33),
    claim("informer_time", "Store to subscriber, per update", "informer.time", Against::Peers("informer.time", &[GO]), 0.33),
    claim("read_time", "Get by key during writes", "reads.key", better("reads.key"), 1.0),
    claim("read_time", "Get by index during writes", "reads.index", better("reads.index"), 1.0),
    claim("scale", "200,000 packed Pods, CPU", "scale_to.cpu", tenfold("scale_from.cpu"), 1.2),
    claim("scale", "200,000 packed Pods, peak RSS", "scale_to.rss", tenfold("scale_from.rss"), 1.2),
];

/// The second table.
#[rustfmt::skip]
pub(super) const DETAILS: [(&str, &str); 33] = [
    ("The floor, wall time", "floor.wall"),
    ("The floor, size of the list", "floor.bytes"),
    ("First sync, wall time", "sync.wall"),
    ("Lazy sync, wall time", "lazy.wall"),
    ("Packed sync, wall time", "packed.wall"),
    ("Unchanged relist, wall time", "relist.wall"),
    ("5,000 status updates, wall time", "update.wall"),
    ("10,000 custom resources, wall time", "apps.wall"),
    ("Lazy Pods that equal the default mode's and the server's JSON", "agreement.agreed"),
    ("First sync with fewer collections, CPU", "seldom.cpu"),
    ("First sync with fewer collections, peak RSS", "seldom.rss"),
    ("First sync with more collections, CPU", "often.cpu"),
    ("First sync with more collections, peak RSS", "often.rss"),
    ("Lazy, peak RSS after the status updates", "lazy_update.rss"),
    ("A million lazy Pods, CPU", "million.cpu"),
    ("A controller that owns lazy Pods, peak RSS", "lazy_owns.rss"),
    ("A controller that owns Pods' metadata, peak RSS", "metadata_owns.rss"),
    ("A controller that owns Pods' metadata, CPU", "metadata_owns.cpu"),
    ("The same slim struct for both, CPU", "slim.cpu"),
    ("The same slim struct for both, peak RSS", "slim.rss"),
    ("The same slim struct for both, wall time", "slim.wall"),
    ("First sync as a paged list with gzip, CPU", "gzip.cpu"),
    ("Cold get of a whole Pod, default store", "sync_reads.get"),
    ("Cold get of a whole Pod, lazy store", "lazy_reads.get"),
    ("Cold get of a whole Pod, packed store", "packed_reads.get"),
    ("Full scan of whole Pods, default store", "sync_reads.scan"),
    ("Full scan of whole Pods, lazy store", "lazy_reads.decode"),
    ("Full scan of whole Pods, packed store", "packed_reads.scan"),
    ("Store to subscriber: events for 2,000,000 updates", "informer.deliveries"),
    ("One custom resource on the wire", "parsers.bytes"),
    ("Parsing it with `serde_json`", "parsers.serde_json"),
    ("Parsing it with `sonic-rs`", "parsers.sonic-rs"),
    ("Parsing it with `simd-json`", "parsers.simd-json"),
];
