//! `cargo xtask layers`: imports between a crate's modules go in no circle, and only down a stated order.

mod imports;
mod mentions;
mod rules;
#[cfg(test)]
mod tests;
mod tree;

use std::path::Path;

use anyhow::{Result, ensure};

use crate::workspace::Workspace;
use rules::Order;
use tree::Tree;

/// Each package's top-level modules, bottom first. Those of one layer may not import each other.
#[rustfmt::skip]
const ORDERS: &[(&str, Order)] = &[
    ("kube-informer-cache", &[&["panic", "turn", "key"], &["event"], &["table"], &["store"], &["queue"]]),
    ("kube-informer", &[
        &["task"], &["health"], &["scope"], &["reflector"], &["cluster"], &["index", "lazy"],
        &["by_hand", "shared"], &["lease"], &["controller"], &["manager"],
    ]),
];

pub(crate) fn run() -> Result<()> {
    let workspace = Workspace::read()?;
    let crates = workspace.crates()?;
    for (name, _) in ORDERS {
        ensure!(crates.iter().any(|package| package.name == *name), "{name} has an order, and is no crate");
    }
    let mut count = 0;
    for package in crates {
        let order = ORDERS.iter().find(|(name, _)| *name == package.name).map(|(_, order)| *order);
        for target in package.targets.iter().filter(|target| target.is("lib") || target.is("bin")) {
            for breach in breaches(&target.src_path, order)? {
                eprintln!("{}: {breach}", package.name);
                count += 1;
            }
        }
    }
    ensure!(count == 0, "the layers are breached {count} times; the orders are in {}", file!());
    eprintln!("imports point down, and go in no circle");
    Ok(())
}

/// What is wrong in the crate whose root is this file.
fn breaches(root: &Path, order: Option<Order>) -> Result<Vec<String>> {
    let tree = Tree::read(root)?;
    let imports = imports::between_siblings(&tree);
    let mut breaches = rules::circles(&imports);
    if let Some(order) = order {
        breaches.extend(rules::unplaced(&tree.top_level(), order));
        breaches.extend(rules::not_down(&imports, order));
    }
    Ok(breaches)
}
