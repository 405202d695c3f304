//! `cargo xtask schema`: the protobuf field table, from the version of k8s.io/api in `peers/go/go.mod`.

use std::{fs, process::Command};

use anyhow::{Result, ensure};

const TABLE: &str = "crates/wire/src/protobuf/schema.txt";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Write nothing, and fail if the table is out of date
    #[arg(long)]
    check: bool,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let table = crate::output(
        Command::new("go").current_dir(crate::root().join("peers/go")).args(["run", "./schema"]),
    )?;
    let path = crate::root().join(TABLE);
    if args.check {
        ensure!(fs::read_to_string(path)? == table, "{TABLE} is out of date: run `cargo xtask schema`");
    } else {
        fs::write(path, table)?;
        eprintln!("Wrote {TABLE}");
    }
    Ok(())
}
