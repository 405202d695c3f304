//! The output of a program that the testkit has started.

use std::fs;
use std::path::Path;

/// A file that cannot be read has none.
pub(crate) fn last_lines(log: &Path, count: usize) -> Vec<String> {
    let log = fs::read(log).unwrap_or_default();
    let mut lines: Vec<String> =
        String::from_utf8_lossy(&log).lines().rev().take(count).map(str::to_owned).collect();
    lines.reverse();
    lines
}
