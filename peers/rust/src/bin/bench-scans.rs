//! Times `matching` and `list` on all Pods, and prints the seconds per call as a line of JSON.
//!
//! `cargo xtask bench` also builds this file against version 0.1.1, so it uses only what both versions have.

use std::collections::BTreeMap;
use std::time::Instant;

use k8s_openapi::api::core::v1::Pod;
use kube::core::Selector;
use kube_informer::{Cluster, Error};
use serde_json::json;

const LABEL: &str = "app.kubernetes.io/name";
const WANTED: usize = 10;
const CALLS: u32 = 50;

#[tokio::main]
async fn main() -> Result<(), Error> {
    let cluster = Cluster::infer().await?;
    let (whole, lazy) = (cluster.informer::<Pod>().start(), cluster.informer::<Pod>().lazy().start());
    whole.synced().await?;
    lazy.synced().await?;

    let mut counts = BTreeMap::<String, usize>::new();
    for name in lazy.list().iter().filter_map(|pod| pod.label(LABEL).map(str::to_owned)) {
        *counts.entry(name).or_default() += 1;
    }
    // A small cluster may have no workload of just that size.
    let (name, found) = counts.into_iter().min_by_key(|(_, count)| count.abs_diff(WANTED)).expect("a Pod");
    let selector = Selector::from_iter([(LABEL.to_owned(), name)]);

    let [lazy_first_matching, lazy_matching] = time(found, || lazy.matching(&selector).len());
    // Before the lists, after which the store may hold more objects decoded.
    let [first_matching, matching] = time(found, || whole.matching(&selector).len());
    let [first_list, list] = time(lazy.len(), || whole.list().len());
    let report = json!({
        "objects": lazy.len(), "found": found,
        "lazy_first_matching": lazy_first_matching, "lazy_matching": lazy_matching,
        "first_matching": first_matching, "matching": matching,
        "first_list": first_list, "list": list,
    });
    println!("{report}");
    Ok(())
}

/// The first call, and the mean of those after it.
fn time(due: usize, count: impl Fn() -> usize) -> [f64; 2] {
    [1, CALLS].map(|calls| {
        let start = Instant::now();
        (0..calls).for_each(|_| assert_eq!(count(), due));
        (start.elapsed() / calls).as_secs_f64()
    })
}
