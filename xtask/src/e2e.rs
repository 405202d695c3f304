//! `cargo xtask e2e`: every test that is ignored for needing a real server, and no other.

use std::collections::BTreeSet;
use std::env;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::assets;

/// How such a test's `#[ignore = "..."]` begins.
const REASON: &str = "needs a real kube-apiserver";
/// These hold the embedded server's kinds, defaults and errors against a real one's, which change with each version.
const OF_ONE_VERSION: [&str; 3] = ["differential::", "protocol::read::", "protocol::custom::"];

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    server: assets::Wanted,
    /// Only this package's tests
    #[arg(short, long)]
    package: Vec<String>,
    /// Only tests whose names contain one of these
    filters: Vec<String>,
    /// Options for the test harness, such as --nocapture
    #[arg(last = true)]
    harness: Vec<String>,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let assets = assets::find(&args.server)?;
    eprintln!("Using {} and {}", assets.api_server.display(), assets.newest_etcd().display());
    crate::run(cargo_test(args).arg("--no-run"))?;
    let mut tests = select(args)?;
    if assets.new_etcd.is_none() {
        let missing =
            "no etcd of 3.5.13 or later (install Go to have one built, or name one in KUBE_TESTKIT_ETCD)";
        skip(&mut tests, missing, |name| name.contains("stream") && name.contains("accept"))?;
    }
    if assets.old_etcd.is_none() {
        let missing = "no etcd older than 3.4.31 (install micromamba, or name one in KUBE_TESTKIT_ETCD)";
        skip(&mut tests, missing, |name| name.contains("old_etcd"))?;
    }
    if !args.server.is_imitated() {
        let compares = |name: &String| OF_ONE_VERSION.iter().any(|start| name.starts_with(start));
        for name in tests.extract_if(.., compares) {
            eprintln!("SKIPPED {name}: the embedded server imitates another version");
        }
    }
    if args.server.always_streams_lists() {
        for name in tests.extract_if(.., |name| name.contains("gate_off")) {
            eprintln!("SKIPPED {name}: this version cannot turn streaming lists off");
        }
    }
    ensure!(!tests.is_empty(), "no test that {REASON} matches {:?}", args.filters);

    let mut command = cargo_test(args);
    assets.export(&mut command)?;
    if tests.iter().any(|name| name.starts_with("connecting::")) {
        crate::connecting::build(&mut command)?;
    }
    // Each test starts a kube-apiserver, which then takes a third less CPU to get ready.
    command.env("GOGC", "400");
    // These tests mostly wait, so a small machine can run more of them than it has cores.
    if env::var_os("RUST_TEST_THREADS").is_none() {
        command.env("RUST_TEST_THREADS", "4");
    }
    crate::run(
        command.args(["--no-fail-fast", "--", "--ignored", "--exact"]).args(&args.harness).args(&tests),
    )?;
    eprintln!("{} tests passed against a real kube-apiserver", tests.len());
    Ok(())
}

fn cargo_test(args: &Args) -> Command {
    let mut command = crate::cargo();
    command.args(["test", "--tests"]);
    for package in &args.package {
        command.args(["--package", package]);
    }
    command
}

/// The harness does not list why a test is ignored, but prints it when asked to run that test.
fn select(args: &Args) -> Result<BTreeSet<String>> {
    let listing = crate::output(cargo_test(args).args(["--", "--list", "--ignored"]).args(&args.filters))?;
    let ignored: Vec<&str> = listing.lines().filter_map(|line| line.strip_suffix(": test")).collect();
    if ignored.is_empty() {
        return Ok(BTreeSet::new());
    }
    let report = crate::output(cargo_test(args).args(["--", "--exact", "--color=never"]).args(ignored))?;
    Ok(needing_a_server(&report))
}

fn needing_a_server(report: &str) -> BTreeSet<String> {
    let ignored = report.lines().filter_map(|line| line.strip_prefix("test ")?.split_once(" ... ignored, "));
    ignored.filter(|(_, reason)| reason.starts_with(REASON)).map(|(name, _)| name.to_owned()).collect()
}

fn skip(tests: &mut BTreeSet<String>, missing: &str, needs_it: impl Fn(&str) -> bool) -> Result<()> {
    ensure!(env::var_os("CI").is_none(), "there is {missing}, and in CI every test must run");
    for name in tests.extract_if(.., |name| needs_it(name)) {
        eprintln!("SKIPPED {name}: there is {missing}");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn tests_ignored_for_other_reasons_are_left_out() {
        let report = "test a::real ... ignored, needs a real kube-apiserver: cargo xtask e2e\n\
                      test a::slow ... ignored, takes ten minutes\ntest a::bare ... ignored\ntest a::plain ... ok\n";
        assert_eq!(Vec::from_iter(super::needing_a_server(report)), ["a::real"]);
    }
}
