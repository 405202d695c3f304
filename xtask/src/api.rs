//! `cargo xtask api`: the libraries' public API must equal the listings in `api/`, and hold every line of
//! those in `released/*/api/`.

mod record;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::workspace::Workspace;

/// The crates whose types `kube_informer` re-exports, and that are otherwise internal.
const INTERNAL: [&str; 2] = ["kube_informer_cache", "kube_informer_wire"];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Write the listings in api/ anew
    #[arg(long)]
    update: bool,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let folder = document()?;
    let mut informer = listing(&folder, "kube_informer")?;
    let names: Vec<String> = informer
        .iter()
        .filter_map(|line| Some(line.strip_prefix("pub use kube_informer::")?.to_owned()))
        .collect();
    let reexported =
        |line: &String| subject(line).is_some_and(|subject| names.iter().any(|name| name == subject));
    for library in INTERNAL {
        informer.extend(listing(&folder, library)?.into_iter().filter(reexported));
    }
    let informer = informer.into_iter().map(|line| INTERNAL.into_iter().fold(line, as_exported)).collect();
    let testkit = listing(&folder, "kube_informer_testkit")?;

    let actual = [("kube-informer", informer), ("kube-informer-testkit", testkit)].into();
    record::check(crate::root(), &actual, args.update)?;
    eprintln!("the public API equals its listings, and holds all that was released");
    Ok(())
}

/// Makes rustdoc's JSON, and gives its folder.
fn document() -> Result<PathBuf> {
    let mut doc = crate::cargo();
    doc.env("RUSTDOC", crate::root().join("xtask/rustdoc-json"))
        .env("RUSTDOCFLAGS", "-Zunstable-options --output-format=json");
    crate::run(doc.args(["doc", "--no-deps", "--quiet", "--features=kube-informer/serve"]))?;
    Ok(Workspace::read()?.target_directory.join("doc"))
}

fn listing(folder: &Path, library: &str) -> Result<Vec<String>> {
    let api = public_api::Builder::from_rustdoc_json(folder.join(format!("{library}.json")))
        .omit_blanket_impls(true)
        .build()
        .context("cannot read rustdoc's JSON, whose format is that of the workspace's rust-version")?;
    // Whether these hold follows from private fields, and nothing is promised about them.
    let promised = |line: &String| {
        !["Freeze for", "UnwindSafe for", "UnsafeUnpin for"].iter().any(|auto| line.contains(auto))
    };
    // Nor does it matter how many private fields a tuple struct has.
    let opaque =
        |line: String| if line.starts_with("pub struct ") { line.replace("(_, _)", "(_)") } else { line };
    Ok(api.items().map(ToString::to_string).filter(promised).map(opaque).collect())
}

/// The internal crate's item that a line of its listing is about.
fn subject(line: &str) -> Option<&str> {
    let about = line
        .split_once(" for ")
        .filter(|_| line.starts_with("impl"))
        .map_or(line, |(_, implementer)| implementer);
    let paths = INTERNAL.iter().filter_map(|library| Some(about.split_once(library)?.1));
    // The longest is the one that the line names first.
    let path = paths.max_by_key(|path| path.len())?;
    path.strip_prefix("::")?.split(|c: char| !c.is_alphanumeric()).next()
}

/// Where in an internal crate a type lives is nothing to a user, so its path is written as it is exported.
fn as_exported(line: String, library: &str) -> String {
    let prefix = format!("{library}::");
    let mut pieces = line.split(&prefix);
    let start = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(start, |line, path| {
        line + "kube_informer::" + path.trim_start_matches(|c: char| !c.is_uppercase())
    })
}
