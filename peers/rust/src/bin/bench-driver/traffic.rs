//! `--shards` and `--savings`: what the server sends to lazy stores, and what that costs them and the server.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use kube_informer_testkit::Proxy;

use super::cluster::Cluster;
use super::contender::Process;
use super::jobs::WE;
use super::samples::{Samples, Series};

/// Each with its unit, and the decimals that are shown.
const COLUMNS: [(&str, &str, usize); 7] = [
    ("Sync: CPU", "s", 2),
    ("Peak RSS", "MiB", 0),
    ("Download", "MB", 0),
    ("Server's CPU", "s", 1),
    ("Updates: CPU", "s", 2),
    ("Download ", "MB", 1),
    ("Server's CPU ", "s", 1),
];

/// The proxy counts its bytes.
type Replica = (Process, Proxy);

/// The feature gate without which a server sends `managedFields` whatever it is asked.
pub(super) const OPT_OUT_GATE: &str = "--feature-gates=ManagedFieldsOptOut=true";

/// For 1, 2, 4 and 8 shards, on a server that ignores them, and then on one that cuts them if its version can.
pub(super) fn shards(mut cluster: Cluster, runs: u16) -> Result<()> {
    let rows = |cluster: &mut Cluster, server: &str| {
        [1, 2, 4, 8].into_iter().try_for_each(|count: u32| {
            let replicas = (0..count).map(|index| format!("lazy --shard={index} --shards={count}"));
            print_row(cluster, runs, &format!("{server} | {count}"), &Vec::from_iter(replicas)).map(drop)
        })
    };
    print_head(&["The server", "Shards"]);
    rows(&mut cluster, "ignores")?;
    if cluster.cut_shards()? {
        rows(&mut cluster, "cuts")?;
    }
    Ok(())
}

/// For one replica that asks the server to send less. The server has [`OPT_OUT_GATE`].
pub(super) fn savings(mut cluster: Cluster, runs: u16) -> Result<()> {
    print_head(&["Asks for"]);
    let whole = print_row(&mut cluster, runs, "Nothing", &["lazy".to_owned()])?;
    for (words, arguments) in [("gzip", "lazy --gzip"), ("No `managedFields`", "lazy --opt-out")] {
        let download = print_row(&mut cluster, runs, words, &[arguments.to_owned()])?;
        ensure!(download < 0.95 * whole, "the server sends no less when it is asked for: {words}");
    }
    Ok(())
}

fn print_head(first: &[&str]) {
    println!("| {} | {} |", first.join(" | "), COLUMNS.map(|(name, ..)| name.trim()).join(" | "));
    println!("|{}", "---|".repeat(first.len() + COLUMNS.len()));
}

/// `replicas` has the arguments of each. Gives the megabytes of a sync.
fn print_row(cluster: &mut Cluster, runs: u16, first: &str, replicas: &[String]) -> Result<f64> {
    let mut samples = Samples::default();
    for _ in 0..runs {
        for ((name, ..), value) in COLUMNS.into_iter().zip(measure(cluster, replicas)?) {
            samples.add(name, WE, value);
        }
    }
    let cells = COLUMNS.into_iter().zip(&samples.0);
    let cells = cells.map(|((_, unit, decimals), series)| format!("{:.decimals$} {unit}", series.median()));
    println!("| {first} | {} |", Vec::from_iter(cells).join(" | "));
    Ok(samples.of("Download", WE).map_or(f64::NAN, Series::median))
}

/// A replica's figure is that of the one that needs most.
fn measure(cluster: &mut Cluster, replicas: &[String]) -> Result<[f64; 7]> {
    let (pods, at_start) = (cluster.summary.pods, cluster.server_cpu()?);
    let start = |arguments: &String| -> Result<Replica> {
        let proxy = cluster.plane.runtime.block_on(cluster.plane.server.proxy())?;
        Ok((WE.start(arguments, 0, proxy.kubeconfig())?, proxy))
    };
    let mut replicas: Vec<Replica> = replicas.iter().map(start).collect::<Result<_>>()?;
    let synced = spent_on(&mut replicas, pods)?;
    let peaks: Vec<f64> = replicas.iter().map(|(process, _)| process.peak()).collect::<Result<_>>()?;
    let when_synced = cluster.server_cpu()?;
    let made = cluster.command("update")?;
    let updated = spent_on(&mut replicas, pods + made.written)?;
    let when_updated = cluster.server_cpu()?;

    let (mut objects, mut digest) = (0, 0_u32);
    for (process, _) in &mut replicas {
        let report = process.ask("digest")?;
        objects += report.get("objects")? as usize;
        digest = digest.wrapping_add(report.get("digest")? as u32);
    }
    ensure!((objects, digest) == (pods, made.digest), "the replicas do not hold each Pod once");
    let most = |of: &dyn Fn(usize) -> f64| (0..replicas.len()).map(of).fold(0.0, f64::max);
    Ok([
        most(&|at| synced[at][0]),
        most(&|at| peaks[at]) / f64::from(1 << 20),
        most(&|at| synced[at][1]),
        when_synced - at_start,
        most(&|at| updated[at][0] - synced[at][0]),
        most(&|at| updated[at][1] - synced[at][1]),
        when_updated - when_synced,
    ])
}

/// Waits until they have had this many events together, and nothing more arrives. Gives each one's CPU and megabytes.
fn spent_on(replicas: &mut [Replica], events: usize) -> Result<Vec<[f64; 2]>> {
    let (start, mut last) = (Instant::now(), 0);
    loop {
        thread::sleep(Duration::from_millis(500));
        let (mut spent, mut heard, mut bytes) = (Vec::new(), 0, 0);
        for (process, proxy) in &mut *replicas {
            let report = process.ask("expect 0")?;
            (heard, bytes) = (heard + report.get("events")? as usize, bytes + proxy.downloaded());
            spent.push([report.get("cpu")?, proxy.downloaded() as f64 / 1e6]);
        }
        if heard == events && bytes == std::mem::replace(&mut last, bytes) {
            return Ok(spent);
        }
        let is_hopeful = heard <= events && start.elapsed() < Duration::from_secs(600);
        ensure!(is_hopeful, "the replicas have had {heard} events, not {events}");
    }
}
