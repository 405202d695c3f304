//! Finds kube-apiserver and an etcd that answers streaming lists in the wanted way.

use std::env;
use std::path::{Path, PathBuf};

use tokio::process::Command;

use crate::error::Result;
use crate::{Error, StreamingLists};

const ADVICE: &str = "put it on PATH, or name in KUBEBUILDER_ASSETS the very folder that has it; \
    `micromamba create -p DIR -c conda-forge kubernetes-server etcd` installs the programs in DIR/bin";

fn installed(name: &str) -> Vec<PathBuf> {
    let assets = env::var_os("KUBEBUILDER_ASSETS").map(PathBuf::from);
    let path = env::var_os("PATH").unwrap_or_default();
    let file = format!("{name}{}", env::consts::EXE_SUFFIX);
    let folders = assets.into_iter().chain(env::split_paths(&path));
    folders.map(|folder| folder.join(&file)).filter(|program| program.is_file()).collect()
}

pub(super) fn api_server() -> Result<PathBuf> {
    let found = installed("kube-apiserver").into_iter().next();
    found.ok_or_else(|| Error::Launch(format!("cannot find kube-apiserver: {ADVICE}")))
}

/// The 34 of `Kubernetes v1.34.3`, if it says so.
pub(super) async fn minor_version(api_server: &Path) -> Option<u32> {
    let output = Command::new(api_server).arg("--version").output().await.ok()?;
    String::from_utf8_lossy(&output.stdout).split('.').nth(1)?.parse().ok()
}

/// A program of the same release as the API server, if there is one in its folder.
pub(super) fn beside(api_server: &Path, name: &str) -> Result<PathBuf> {
    let sibling = api_server.with_file_name(format!("{name}{}", env::consts::EXE_SUFFIX));
    let found = sibling.is_file().then_some(sibling).or_else(|| installed(name).into_iter().next());
    found.ok_or_else(|| Error::Launch(format!("cannot find {name}: {ADVICE}")))
}

pub(super) async fn etcd(wanted: Option<StreamingLists>) -> Result<PathBuf> {
    let extra = env::var_os("KUBE_TESTKIT_ETCD").unwrap_or_default();
    let extra = env::split_paths(&extra).filter(|program| !program.as_os_str().is_empty());
    let streaming = wanted != Some(StreamingLists::OldEtcd);
    let mut others = Vec::new();
    for program in extra.chain(installed("etcd")).collect::<Vec<_>>() {
        let output = Command::new(&program).arg("--version").output().await;
        let output =
            output.map_err(|cause| Error::Launch(format!("cannot run {}: {cause}", program.display())))?;
        if reports_progress(&String::from_utf8_lossy(&output.stdout)) == streaming {
            return Ok(program);
        }
        others.push(program);
    }
    match (others.into_iter().next(), wanted) {
        (None, _) => Err(Error::Launch(format!("cannot find etcd: {ADVICE}"))),
        (Some(program), Some(StreamingLists::Accept | StreamingLists::OldEtcd)) => {
            Err(Error::Launch(format!(
                "this test needs an etcd {}, and {} is not one: name one in KUBE_TESTKIT_ETCD",
                if streaming { "of 3.5.13 or later" } else { "older than 3.4.31" },
                program.display(),
            )))
        }
        (Some(program), _) => Ok(program),
    }
}

/// Whether kube-apiserver trusts this etcd's progress notifications, which streaming lists need.
fn reports_progress(version_output: &str) -> bool {
    let version = version_output.lines().next().and_then(|line| line.split_whitespace().last()).unwrap_or("");
    let numbers: Vec<u32> = version.split(['.', '-']).map_while(|part| part.parse().ok()).collect();
    match numbers[..] {
        [3, 4, patch] => patch >= 31,
        [major, minor, patch] => (major, minor, patch) >= (3, 5, 13),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::reports_progress;

    #[test]
    fn versions_compare_as_numbers() {
        for (version, expected) in
            [("3.4.16", false), ("3.5.9", false), ("3.5.13", true), ("3.6.0-rc.1", true)]
        {
            assert_eq!(
                reports_progress(&format!("etcd Version: {version}\nGit SHA: x\n")),
                expected,
                "{version}"
            );
        }
    }
}
