//! `cargo xtask bench`: kube-informer, client-go and kube-rs, side by side. `docs/performance.md` has the method.

mod chart;
mod contender;
mod etcd;
mod objects;
mod replay;
mod report;
mod samples;
mod trials;
mod workload;

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};

use self::{contender::Programs, samples::Samples, trials::Trials};

/// Measures kube-informer against client-go and kube-rs.
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Args {
    #[command(flatten)]
    assets: workload::Assets,
    /// Also write the ratios and every sample to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Runs per figure, of which the median counts
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
    /// Only these trials
    #[arg(long, value_delimiter = ',')]
    only: Vec<Trial>,
    /// Only kube-informer, for tuning: no peers, and so no ratios
    #[arg(long)]
    no_peers: bool,
    /// Take the figures that this run does not measure from an earlier --json file
    #[arg(long, value_name = "FILE")]
    base: Option<PathBuf>,
    /// Rewrite the tables and the chart in docs/performance.md
    #[arg(long, conflicts_with_all = ["no_peers", "runs"])]
    docs: bool,
    /// Measure nothing: start the loaded server, print its kubeconfig, and keep it up until input ends
    #[arg(long)]
    serve: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Trial {
    /// First sync of whole, packed and slim Pods, and a relist
    Sync,
    CustomResource,
    Scale,
    /// After those above, because it changes the Pods
    Update,
    Fifo,
    Informer,
    Read,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let runtime = tokio::runtime::Runtime::new()?;
    if args.serve {
        let cluster = runtime.block_on(workload::Cluster::start(&args.assets))?;
        println!("{}", cluster.server.kubeconfig().display());
        std::io::stdin().lines().count();
        return Ok(());
    }
    let base = match &args.base {
        Some(path) => report::samples_in(path).with_context(|| format!("cannot read {}", path.display()))?,
        None => Samples::default(),
    };
    let mut trials = Trials::new(Programs::beside_this_one()?, args.runs.into(), !args.no_peers);
    let chosen =
        Trial::value_variants().iter().filter(|trial| args.only.is_empty() || args.only.contains(trial));
    let (in_memory, served): (Vec<Trial>, Vec<Trial>) =
        chosen.partition(|trial| matches!(trial, Trial::Fifo | Trial::Informer | Trial::Read));
    // After every trial, so that a failure late in a long run loses little.
    let publish = |trials: &Trials| publish(&args, &trials.samples().over(&base));
    let mut tables = String::new();
    if !served.is_empty() {
        let cluster = runtime.block_on(workload::Cluster::start(&args.assets))?;
        for trial in served {
            trials.against_server(trial, &cluster, &runtime)?;
            tables = publish(&trials)?;
        }
    }
    for trial in in_memory {
        trials.in_memory(trial)?;
        tables = publish(&trials)?;
    }
    println!("{tables}");
    Ok(())
}

/// Writes the files that were asked for, and gives the tables.
fn publish(args: &Args, samples: &Samples) -> Result<String> {
    let rows = report::rows(samples);
    let tables = report::tables(&rows, samples);
    if let Some(path) = &args.json {
        let text = format!("{:#}\n", report::json(&rows, samples));
        fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))?;
    }
    if args.docs {
        let page = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../../docs/performance.md");
        fs::write(&page, report::splice(&fs::read_to_string(&page)?, &tables)?)?;
        fs::write(page.with_extension("svg"), chart::svg(&rows))?;
    }
    Ok(tables)
}
