//! `cargo xtask schema`: the tables of the built-in kinds, from the version of k8s.io/api in `peers/go/go.mod`.

use std::{fs, process::Command};

use anyhow::{Result, ensure};

/// Each generator under `peers/go`, and the file that it prints.
const TABLES: [(&str, &str); 2] = [
    ("./schema", "crates/wire/src/protobuf/schema.txt"),
    ("./schema/shapes", "crates/model/src/shape/builtin.txt"),
];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Write nothing, and fail if a table is out of date
    #[arg(long)]
    check: bool,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    for (generator, file) in TABLES {
        let table = crate::output(
            Command::new("go").current_dir(crate::root().join("peers/go")).args(["run", generator]),
        )?;
        let path = crate::root().join(file);
        if args.check {
            ensure!(fs::read_to_string(path)? == table, "{file} is out of date: run `cargo xtask schema`");
        } else {
            fs::write(path, table)?;
            eprintln!("Wrote {file}");
        }
    }
    Ok(())
}
