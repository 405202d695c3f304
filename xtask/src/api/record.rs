//! Holds the actual API against what is on record: today's listings, and those of each release.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

/// The lines of each library.
type Listings<'a> = BTreeMap<&'a str, Vec<String>>;

/// `update` rewrites today's listings, and never a release's.
pub(super) fn check(root: &Path, actual: &Listings, update: bool) -> Result<()> {
    let lost = lost_since_releases(root, actual)?;
    ensure!(lost.is_empty(), "these lines were released, and must come back:\n{}", lost.join("\n"));

    let mut changes = Vec::new();
    for (name, lines) in actual {
        let path = root.join(format!("api/{name}.txt"));
        if update {
            fs::write(&path, lines.join("\n") + "\n")?;
        }
        let text = read(&path)?;
        let (listed, actual): (BTreeSet<&str>, BTreeSet<&str>) =
            (text.lines().collect(), lines.iter().map(String::as_str).collect());
        changes.extend(listed.difference(&actual).map(|line| format!("{name} lost: {line}")));
        changes.extend(actual.difference(&listed).map(|line| format!("{name} gained: {line}")));
    }
    ensure!(
        changes.is_empty(),
        "the public API has changed; record that with `cargo xtask api --update`:\n{}",
        changes.join("\n")
    );
    Ok(())
}

fn lost_since_releases(root: &Path, actual: &Listings) -> Result<Vec<String>> {
    let mut lost = Vec::new();
    for release in entries(&root.join("released"))? {
        for path in entries(&release.join("api"))? {
            let name = path.file_stem().unwrap_or_default().to_string_lossy();
            let kept: BTreeSet<String> =
                actual.get(&*name).into_iter().flatten().map(|line| as_promised(line)).collect();
            let text = read(&path)?;
            let gone = text.lines().filter(|line| !kept.contains(&as_promised(line)));
            lost.extend(gone.map(|line| format!("{}: {line}", path.display())));
        }
    }
    Ok(lost)
}

/// No user can name a sealing trait, so the private modules around it are free to move.
fn as_promised(line: &str) -> String {
    let in_path = |c: char| c.is_alphanumeric() || matches!(c, '_' | ':');
    let piece = |piece| match str::strip_suffix(piece, "::sealed::") {
        Some(before) => format!("{}sealed::", before.trim_end_matches(in_path)),
        None => piece.to_owned(),
    };
    line.split_inclusive("::sealed::").map(piece).collect()
}

/// An empty folder is an error, since it would let every loss pass.
fn entries(folder: &Path) -> Result<BTreeSet<PathBuf>> {
    let entries = fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()))?;
    let paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<BTreeSet<_>>>()?;
    ensure!(!paths.is_empty(), "{} is empty", folder.display());
    Ok(paths)
}

fn read(path: &Path) -> Result<String> {
    fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;
    use crate::scratch::folder_of;

    fn outcome(root: &TempDir, lines: &[&str], update: bool) -> Result<(), String> {
        let actual = [("lib", lines.iter().map(ToString::to_string).collect())].into();
        check(root.path(), &actual, update).map_err(|error| error.to_string())
    }

    #[test]
    fn a_released_line_cannot_be_updated_away() {
        let root = folder_of(&[("api/lib.txt", "a\nb\n"), ("released/1/api/lib.txt", "a\nb\n")]);
        assert_eq!(outcome(&root, &["a", "b"], false), Ok(()));
        for update in [false, true, false] {
            assert!(outcome(&root, &["a"], update).unwrap_err().ends_with("released/1/api/lib.txt: b"));
        }
        fs::write(root.path().join("api/lib.txt"), "a\n").unwrap();
        assert!(outcome(&root, &["a"], false).unwrap_err().contains("must come back"));
    }

    #[test]
    fn an_unreleased_line_comes_and_goes_with_an_update() {
        let root = folder_of(&[("api/lib.txt", "a\n"), ("released/1/api/lib.txt", "a\n")]);
        for (lines, change) in [(&["a", "b"][..], "lib gained: b"), (&["a"], "lib lost: b")] {
            assert!(outcome(&root, lines, false).unwrap_err().ends_with(change));
            assert_eq!(outcome(&root, lines, true), Ok(()));
            assert_eq!(outcome(&root, lines, false), Ok(()));
        }
    }

    #[test]
    fn every_release_and_every_released_library_counts() {
        let root = folder_of(&[
            ("released/1/api/lib.txt", "a\n"),
            ("released/2/api/lib.txt", "b\n"),
            ("released/2/api/other.txt", "c\n"),
        ]);
        let error = outcome(&root, &["c"], true).unwrap_err();
        for lost in ["1/api/lib.txt: a", "2/api/lib.txt: b", "2/api/other.txt: c"] {
            assert!(error.contains(lost), "{error}");
        }
    }

    #[test]
    fn a_missing_record_is_no_pass() {
        let root = folder_of(&[("api/lib.txt", "a\n")]);
        for folder in ["", "released", "released/1", "released/1/api"] {
            fs::create_dir_all(root.path().join(folder)).unwrap();
            assert!(outcome(&root, &["a"], true).is_err());
        }
    }

    #[test]
    fn a_sealing_trait_may_move_and_not_go() {
        let released = "pub trait lib::Keyed: lib::a::b::sealed::Id\n";
        let root = folder_of(&[("api/lib.txt", released), ("released/1/api/lib.txt", released)]);
        assert_eq!(outcome(&root, &["pub trait lib::Keyed: lib::c::sealed::Id"], true), Ok(()));
        assert!(outcome(&root, &["pub trait lib::Keyed"], true).is_err());
        assert!(outcome(&root, &["pub trait lib::Other: lib::c::sealed::Id"], true).is_err());
    }
}
