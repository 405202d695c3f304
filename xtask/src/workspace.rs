//! What `cargo metadata` says of the workspace.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::Deserialize;

#[derive(Deserialize)]
pub(crate) struct Workspace {
    pub(crate) target_directory: PathBuf,
    workspace_root: PathBuf,
    packages: Vec<Package>,
}

#[derive(Deserialize)]
pub(crate) struct Package {
    pub(crate) name: String,
    pub(crate) targets: Vec<Target>,
    manifest_path: PathBuf,
}

#[derive(Deserialize)]
pub(crate) struct Target {
    kind: Vec<String>,
}

impl Workspace {
    pub(crate) fn read() -> Result<Self> {
        let json = crate::output(crate::cargo().args(["metadata", "--no-deps", "--format-version=1"]))?;
        Ok(serde_json::from_str(&json)?)
    }

    /// The packages under `crates/`.
    pub(crate) fn crates(&self) -> Result<Vec<&Package>> {
        let folder = self.workspace_root.join("crates");
        let crates: Vec<_> =
            self.packages.iter().filter(|package| package.manifest_path.starts_with(&folder)).collect();
        ensure!(!crates.is_empty(), "there is no package in {}", folder.display());
        Ok(crates)
    }
}

impl Target {
    pub(crate) fn is(&self, kind: &str) -> bool {
        self.kind.iter().any(|own| own == kind)
    }
}
