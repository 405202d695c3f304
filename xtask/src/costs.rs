//! `cargo xtask costs`: builds the program that shows how costs grow, and hands over to it.

use std::ffi::OsString;

use anyhow::Result;

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub(crate) struct Args {
    /// The program's options, such as --only NAME or --help
    #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
    options: Vec<OsString>,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let mut command = crate::cargo();
    // The package and features of `cargo xtask bench`, so that the two share a build.
    command.args([
        "run",
        "--release",
        "--package=kube-informer-bench",
        "--features=full",
        "--bin=costs",
        "--",
    ]);
    crate::run(command.args(&args.options))
}
