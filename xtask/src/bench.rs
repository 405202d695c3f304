//! `cargo xtask bench`: builds the programs under `peers/` and hands over to their driver.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::workspace::Workspace;
use crate::{assets, outside};

/// Version 0.1.1, against which the scans are measured.
const EARLIER_COMMIT: &str = "4c4018f";

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub(crate) struct Args {
    #[command(flatten)]
    server: assets::Wanted,
    /// Build without optimization, which only shows that the trials run. Give it before the driver's options
    #[arg(long)]
    debug: bool,
    /// The driver's options, such as --json FILE or --help
    #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
    options: Vec<OsString>,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    ensure!(cfg!(target_os = "linux"), "the benchmark reads /proc, and so needs Linux");
    let assets = assets::find(&args.server)?;
    let etcd =
        assets.new_etcd.context("streaming lists need etcd 3.5.13 or later: install Go to have it built")?;

    let (profile, folder) =
        if args.debug { ("--profile=dev", "debug") } else { ("--profile=release", "release") };
    crate::run(crate::cargo().args(["build", profile, "--package=kube-informer-bench", "--features=full"]))?;
    let target = Workspace::read()?.target_directory;
    build_earlier_scans(&target, profile)?;
    let programs = target.join(folder);
    for (package, program) in
        [("./bench", "bench-go"), ("./pods", "bench-pods"), ("./webapp", "bench-webapp-go")]
    {
        let mut go = Command::new("go");
        go.current_dir(crate::root().join("peers/go")).args(["build", "-buildvcs=false", "-o"]);
        crate::run(go.arg(programs.join(program)).arg(package))?;
    }

    let mut driver = Command::new(programs.join("bench-driver"));
    driver.arg("--api-server").arg(assets.api_server).arg("--etcd").arg(etcd);
    crate::run(driver.args(&args.options))
}

/// Builds `bench-scans.rs` once more, against a commit of this repository.
fn build_earlier_scans(target: &Path, profile: &str) -> Result<()> {
    let repository = serde_json::json!(format!("file://{}", crate::root().display()));
    let dependencies = &format!(
        r#"
        k8s-openapi = {{ version = "0.29", features = ["latest"] }}
        kube = {{ version = "5.3", default-features = false }}
        kube-informer = {{ git = {repository}, rev = "{EARLIER_COMMIT}" }}
        serde_json = "1"
        tokio = {{ version = "1", features = ["macros", "rt-multi-thread"] }}
        "#
    );
    let source = "peers/rust/src/bin/bench-scans.rs";
    outside::Program { package: "earlier", name: "bench-scans-earlier", source, dependencies }
        .build(target, profile)
        .with_context(|| format!("cannot build commit {EARLIER_COMMIT}, which a shallow clone lacks"))
}
