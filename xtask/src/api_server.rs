//! Builds a kube-apiserver from its Go module, which takes about 20 minutes of CPU.

use std::{fs, path::Path, process::Command};

use anyhow::{Context, Result};

/// The folder gets a module that requires it, and then the program.
pub(crate) fn build(version: &str, folder: &Path) -> Result<()> {
    eprintln!("Building kube-apiserver {version} in {}", folder.display());
    let go = |arguments: &[&str]| {
        let mut command = Command::new("go");
        command.current_dir(folder).args(arguments);
        if crate::assets::minor(version) >= 38 {
            command.env("GOTOOLCHAIN", crate::NEW_GO);
        }
        command
    };
    fs::create_dir_all(folder)?;
    fs::write(folder.join("go.mod"), "module server\n")?;
    let found = crate::output(&mut go(&["list", "-m", "-json", &format!("k8s.io/kubernetes@v{version}")]))?;
    let found: serde_json::Value = serde_json::from_str(&found)?;
    let theirs = fs::read_to_string(found["GoMod"].as_str().context("go names no go.mod")?)?;

    // Its own `replace` lines do not count here. Each of those folders is published as a module, with the major version 0.
    let rest = version.trim_start_matches("1.");
    let mut ours = format!("module server\nrequire k8s.io/kubernetes v{version}\n");
    for line in theirs.lines() {
        match line.trim().split_once(" => ./staging/") {
            Some((module, _)) => ours += &format!("replace {module} => {module} v0.{rest}\n"),
            None if line.starts_with("go ") || line.starts_with("godebug ") => ours += &format!("{line}\n"),
            None => {}
        }
    }
    fs::write(folder.join("go.mod"), ours)?;
    let flags = format!("-ldflags=-s -X k8s.io/component-base/version.gitVersion=v{version}");
    let package = "k8s.io/kubernetes/cmd/kube-apiserver";
    crate::run(&mut go(&["build", "-mod=mod", "-buildvcs=false", &flags, "-o", "partial", package]))?;
    Ok(fs::rename(folder.join("partial"), folder.join("kube-apiserver"))?)
}
