//! `cargo xtask bench`: kube-informer, client-go and kube-rs, side by side. `docs/performance.md` has the method.

mod apps;
mod chart;
mod cluster;
mod contender;
mod generator;
mod jobs;
mod keys;
mod plan;
mod report;
mod samples;
mod serve;
mod shards;
mod trials;

use std::{fs, path::PathBuf, time::Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;

use self::{
    cluster::Cluster,
    generator::{PODS, Workload},
    jobs::Trial,
    keys::CLAIMS,
    plan::{Plan, RUNS},
    samples::Samples,
    trials::Trials,
};

/// Measures kube-informer against client-go and kube-rs.
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Args {
    #[command(flatten)]
    assets: cluster::Assets,
    /// Also write the ratios, the goals and every sample to this file, after each round
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    #[command(flatten)]
    plan: Plan,
    #[command(flatten)]
    workload: Workload,
    /// Take the figures that this run does not measure from an earlier --json file
    #[arg(long, value_name = "FILE", conflicts_with = "survey")]
    base: Option<PathBuf>,
    /// Rewrite the tables and the chart in docs/performance.md. It needs every row, from this run or from --base
    #[arg(long, conflicts_with_all = ["no_peers", "ours", "survey"])]
    docs: bool,
    /// Measure nothing: take every figure from --base
    #[arg(long, requires = "base", conflicts_with = "only")]
    reuse: bool,
    /// Measure nothing: start the loaded server, print its kubeconfig, and keep it up until interrupted
    #[arg(long, conflicts_with_all = ["json", "docs", "base", "only", "survey"])]
    serve: bool,
    /// Measure only 1, 2, 4 and 8 shards of the lazy store, and print their table
    #[arg(long, conflicts_with_all = ["json", "docs", "base", "only", "survey", "serve"])]
    shards: bool,
}

fn main() -> Result<()> {
    let (args, start) = (Args::parse(), Instant::now());
    if args.serve {
        return serve::run(Cluster::start(&args.assets, args.workload)?);
    }
    if args.shards {
        return shards::run(Cluster::start(&args.assets, args.workload)?, args.plan.runs);
    }
    args.plan.validate()?;
    let base = args.read_base()?;
    if args.docs {
        args.foresee_whole_tables(&base)?;
    }
    let save = |samples: &Samples| args.save(&samples.over(&base));
    let mut trials =
        Trials { plan: &args.plan, workload: args.workload, samples: Samples::default(), save: &save };
    // A file that cannot be written should fail now.
    save(&trials.samples)?;
    if !args.reuse {
        if Trial::SERVED.into_iter().any(|trial| trials.wants(trial)) {
            let mut cluster = Cluster::start(&args.assets, args.workload)?;
            Trial::SERVED.into_iter().try_for_each(|trial| trials.run_served(trial, &mut cluster))?;
        }
        Trial::UNSERVED.into_iter().try_for_each(|trial| trials.run_unserved(trial))?;
        eprintln!("All took {:.0?}", start.elapsed());
    }
    args.publish(&trials.samples.over(&base))
}

impl Args {
    fn read_base(&self) -> Result<Samples> {
        let Some(path) = &self.base else { return Ok(Samples::default()) };
        let (samples, workload) =
            report::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        let Workload { pods, seed } = workload;
        ensure!(workload == self.workload, "{} is of --pods {pods} --seed {seed}", path.display());
        Ok(samples)
    }

    /// Refuses before the run, and not after it.
    fn foresee_whole_tables(&self, base: &Samples) -> Result<()> {
        ensure!(self.workload.pods == PODS, "--docs needs {PODS} Pods");
        ensure!(self.plan.runs >= RUNS, "--docs needs at least {RUNS} runs");
        let absent =
            CLAIMS.iter().filter(|claim| !self.plan.includes(claim) && !report::is_whole(claim, base));
        refuse_gaps(&absent.map(|claim| claim.words).collect::<Vec<_>>())
    }

    /// A survey has no ratios, since it gives us a choice of configurations.
    fn rows(&self, samples: &Samples) -> Vec<report::Row> {
        if self.plan.survey { Vec::new() } else { report::rows(samples) }
    }

    fn save(&self, samples: &Samples) -> Result<()> {
        let Some(path) = &self.json else { return Ok(()) };
        let text = format!("{:#}\n", report::json(&self.rows(samples), samples, self.workload));
        fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
    }

    fn publish(&self, samples: &Samples) -> Result<()> {
        let rows = self.rows(samples);
        let tables = if self.plan.survey { report::survey(samples) } else { report::tables(&rows, samples) };
        println!("{tables}");
        if self.workload.pods != PODS {
            println!("These are of {} Pods. The rows' words and goals are for {PODS}.", self.workload.pods);
        }
        if self.docs {
            refuse_gaps(&report::gaps(samples))?;
            let page = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../../docs/performance.md");
            fs::write(&page, report::splice(&fs::read_to_string(&page)?, &tables)?)?;
            fs::write(page.with_extension("svg"), chart::svg(&rows))?;
        }
        Ok(())
    }
}

fn refuse_gaps(gaps: &[&str]) -> Result<()> {
    ensure!(
        gaps.is_empty(),
        "--docs writes only whole tables. These rows lack a figure, a named configuration or runs:\n  {}",
        gaps.join("\n  ")
    );
    Ok(())
}
