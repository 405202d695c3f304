//! `cargo xtask bench`: builds the programs under `peers/` and hands over to their driver.

use std::{ffi::OsString, path::Path, process::Command};

use anyhow::{Context, Result, ensure};

use crate::assets;

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub(crate) struct Args {
    #[command(flatten)]
    server: assets::Wanted,
    /// The driver's options, such as --json FILE or --help
    #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
    options: Vec<OsString>,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    ensure!(cfg!(target_os = "linux"), "the benchmark reads /proc, and so needs Linux");
    let assets = assets::find(&args.server)?;
    let etcd =
        assets.new_etcd.context("streaming lists need etcd 3.5.13 or later: install Go to have it built")?;

    crate::run(crate::cargo().args([
        "build",
        "--release",
        "--package=kube-informer-bench",
        "--features=full",
    ]))?;
    let metadata = crate::output(crate::cargo().args(["metadata", "--format-version=1", "--no-deps"]))?;
    let metadata: serde_json::Value = serde_json::from_str(&metadata)?;
    let programs = Path::new(metadata["target_directory"].as_str().context("cargo names no target folder")?)
        .join("release");
    for (package, program) in [("./bench", "bench-go"), ("./pods", "bench-pods")] {
        let mut go = Command::new("go");
        go.current_dir(crate::root().join("peers/go")).args(["build", "-buildvcs=false", "-o"]);
        crate::run(go.arg(programs.join(program)).arg(package))?;
    }

    let mut driver = Command::new(programs.join("bench-driver"));
    driver.arg("--api-server").arg(assets.api_server).arg("--etcd").arg(etcd);
    crate::run(driver.args(&args.options))
}
