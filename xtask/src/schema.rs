//! `cargo xtask schema`: the tables of the built-in kinds, from the version of k8s.io/api in `peers/schema/go.mod`.

use std::collections::BTreeMap;
use std::{fs, process::Command};

use anyhow::{Result, ensure};

const FIELDS: &str = "crates/wire/src/protobuf/schema.txt";
const SHAPES: &str = "crates/model/src/shape/builtin.txt";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Write nothing, and fail if a table is out of date
    #[arg(long)]
    check: bool,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    for (generator, file) in [(".", FIELDS), ("./shapes", SHAPES)] {
        let path = crate::root().join(file);
        let old = fs::read_to_string(&path)?;
        let mut go = Command::new("go");
        go.current_dir(crate::root().join("peers/schema")).env("GOTOOLCHAIN", crate::NEW_GO);
        let mut table = crate::output(go.args(["run", generator]))?;
        if file == FIELDS {
            table = with_retired_fields(&table, &old);
        }
        if args.check {
            ensure!(old == table, "{file} is out of date: run `cargo xtask schema`");
        } else {
            fs::write(path, table)?;
            eprintln!("Wrote {file}");
        }
    }
    Ok(())
}

/// Older servers still send what Kubernetes has removed, and it never uses a field's number again. So the table only grows.
fn with_retired_fields(new: &str, old: &str) -> String {
    let mut messages: BTreeMap<&str, (&str, BTreeMap<u32, &str>)> = BTreeMap::new();
    let mut name = "";
    for line in old.lines().skip(1).chain(new.lines().skip(1)) {
        let first = line.split_whitespace().next().unwrap_or_default();
        match first.parse::<u32>() {
            Ok(number) => _ = messages.entry(name).or_default().1.insert(number, line),
            Err(_) => (name, messages.entry(first).or_default().0) = (first, line),
        }
    }
    let lines = messages
        .into_values()
        .flat_map(|(heading, fields)| [heading].into_iter().chain(fields.into_values()));
    new.lines().take(1).chain(lines).flat_map(|line| [line, "\n"]).collect()
}

#[test]
fn a_retired_field_stays_and_a_changed_one_is_replaced() {
    let old = "# 1\nA v1 A\n\t1 a one B\n\t10 gone one Gone\nB\nGone\n\t1 x one bool\n";
    let new = "# 2\nA v1 A\n\t1 a one C\n\t2 b one bool\nC\n";
    let both = "# 2\nA v1 A\n\t1 a one C\n\t2 b one bool\n\t10 gone one Gone\nB\nC\nGone\n\t1 x one bool\n";
    assert_eq!(with_retired_fields(new, old), both);
    assert_eq!(with_retired_fields(new, both), both);
}
