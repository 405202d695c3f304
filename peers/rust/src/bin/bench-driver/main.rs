//! `cargo xtask bench`: kube-informer, Go and kube-rs, side by side. `peers/README.md` has the method.
//!
//! The claims of `keys.rs` need figures, and the jobs of `jobs.rs` give them. `plan.rs` picks the jobs, and `trials/` and
//! `operators/` run them.

mod chart;
mod cluster;
mod contender;
mod control_plane;
mod docs;
mod generator;
mod jobs;
mod keys;
mod operators;
mod plan;
mod report;
mod samples;
mod serve;
mod traffic;
mod trials;

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::Parser;

use self::cluster::Cluster;
use self::plan::{Plan, RUNS, Workload};
use self::samples::Samples;
use self::trials::Trials;

/// Measures kube-informer against controller-runtime, client-go and kube-rs.
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Args {
    #[command(flatten)]
    assets: control_plane::Assets,
    /// Also write the ratios, the goals and every sample to this file, after each round
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    #[command(flatten)]
    plan: Plan,
    #[command(flatten)]
    workload: Workload,
    /// Take the figures that this run does not measure from an earlier --json file
    #[arg(long, value_name = "FILE")]
    base: Option<PathBuf>,
    /// Run `perf record` on our operator, with a file in this folder for each phase
    #[arg(long, value_name = "FOLDER")]
    perf: Option<PathBuf>,
    /// Rewrite the tables and the chart in the docs. It needs every row, from this run or from --base
    #[arg(long, conflicts_with = "perf")]
    docs: bool,
    /// Measure nothing: take every figure from --base
    #[arg(long, requires = "base", conflicts_with = "only")]
    reuse: bool,
    /// Measure nothing: start the server with the Pods, print its kubeconfig, and keep it up until interrupted
    #[arg(long, conflicts_with_all = ["json", "docs", "base", "only"])]
    serve: bool,
    /// Measure only 1, 2, 4 and 8 shards of the lazy store, and print their table
    #[arg(long, conflicts_with_all = ["json", "docs", "base", "only", "serve"])]
    shards: bool,
    /// Measure only what a server of 1.38 or later can save a lazy store, and print the table
    #[arg(long, conflicts_with_all = ["json", "docs", "base", "only", "serve", "shards"])]
    savings: bool,
}

fn main() -> Result<()> {
    let (args, start) = (Args::parse(), Instant::now());
    let Args { assets, plan, workload, .. } = &args;
    if args.serve {
        return serve::run(Cluster::start(assets, *workload, &[])?);
    }
    if args.shards {
        return traffic::shards(Cluster::start(assets, *workload, &[])?, plan.runs);
    }
    if args.savings {
        return traffic::savings(Cluster::start(assets, *workload, &[traffic::OPT_OUT_GATE])?, plan.runs);
    }
    plan.validate()?;
    let base = args.read_base()?;
    // What would fail after the run should fail now.
    if args.docs {
        ensure!(args.reuse || !cfg!(debug_assertions), "--docs needs an optimized build");
        ensure!(
            workload.is_full_size() && plan.runs >= RUNS,
            "--docs needs the full size and {RUNS} runs or more"
        );
        docs::refuse_gaps(&base, &Vec::from_iter(plan.needs().filter(|_| !args.reuse)))?;
    }
    args.save(&base)?;

    let mut trials = Trials {
        assets,
        plan,
        workload: *workload,
        perf: args.perf.as_deref(),
        samples: Samples::default(),
        outcomes: HashMap::new(),
        save: &|samples| args.save(&samples.over(&base)),
    };
    if !args.reuse {
        trials.run()?;
        eprintln!("All took {:.0?}", start.elapsed());
    }
    let samples = trials.samples.over(&base);
    println!("{}", report::table(&samples));
    if !workload.is_full_size() {
        println!(
            "These are of {} WebApps and {} Pods. The words and goals are for the full size.",
            workload.apps, workload.pods
        );
    }
    if args.docs { docs::write(&samples, assets) } else { Ok(()) }
}

impl Args {
    fn read_base(&self) -> Result<Samples> {
        let Some(path) = &self.base else { return Ok(Samples::default()) };
        let (samples, workload) =
            report::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        let Workload { apps, pods, seed } = workload;
        ensure!(
            workload == self.workload,
            "{} is of --apps {apps} --pods {pods} --seed {seed}",
            path.display()
        );
        Ok(samples)
    }

    fn save(&self, samples: &Samples) -> Result<()> {
        let Some(path) = &self.json else { return Ok(()) };
        let text = format!("{:#}\n", report::json(samples, self.workload));
        fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
    }
}
