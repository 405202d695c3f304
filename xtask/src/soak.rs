//! `cargo xtask soak`: churn and faults on a real server, with no divergence and no growth.

use anyhow::Result;

use crate::assets;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    server: assets::Wanted,
    /// How long to run
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(2..))]
    minutes: u32,
    /// Repeat the faults of the run that printed this seed
    #[arg(long)]
    seed: Option<u64>,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let mut command = crate::cargo();
    assets::find(&args.server)?.export(&mut command)?;
    command.args([
        "test",
        "--package",
        "kube-informer",
        "--test",
        "faults",
        "--",
        "--ignored",
        "--nocapture",
        "soak::",
    ]);
    command.env("SOAK_MINUTES", args.minutes.to_string());
    command.envs(args.seed.map(|seed| ("SOAK_SEED", seed.to_string())));
    crate::run(&mut command)
}
