//! `cargo xtask bench`: kube-informer, client-go and kube-rs, side by side. `docs/performance.md` has the method.

mod chart;
mod contender;
mod objects;
mod replay;
mod report;
mod samples;
mod trials;
mod workload;

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};

use self::{contender::Programs, trials::Trials};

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
    /// Rewrite the tables and the chart in docs/performance.md
    #[arg(long, conflicts_with_all = ["only", "no_peers", "runs"])]
    docs: bool,
    /// Measure nothing: start the loaded server, print its kubeconfig, and keep it up until input ends
    #[arg(long)]
    serve: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Trial {
    /// First sync and relist of whole Pods
    Sync,
    Packed,
    Slim,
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
    let mut trials = Trials::new(Programs::beside_this_one()?, args.runs.into(), !args.no_peers);
    let chosen =
        Trial::value_variants().iter().filter(|trial| args.only.is_empty() || args.only.contains(trial));
    let (in_memory, served): (Vec<Trial>, Vec<Trial>) =
        chosen.partition(|trial| matches!(trial, Trial::Fifo | Trial::Informer | Trial::Read));
    if !served.is_empty() {
        let cluster = runtime.block_on(workload::Cluster::start(&args.assets))?;
        for trial in served {
            trials.against_server(trial, &cluster, &runtime)?;
        }
    }
    for trial in in_memory {
        trials.in_memory(trial)?;
    }

    let samples = trials.into_samples();
    let rows = report::rows(&samples);
    let tables = report::tables(&rows, &samples);
    println!("{tables}");
    if let Some(path) = &args.json {
        let text = format!("{:#}\n", report::json(&rows, &samples));
        fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))?;
    }
    if args.docs {
        let page = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../../docs/performance.md");
        fs::write(&page, report::splice(&fs::read_to_string(&page)?, &tables)?)?;
        fs::write(page.with_extension("svg"), chart::svg(&rows))?;
    }
    Ok(())
}
