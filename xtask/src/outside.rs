//! Builds one program in a workspace of its own, where it gets only the features that a user's would.

use std::fs;
use std::path::Path;

use anyhow::Result;

pub(crate) struct Program<'a> {
    /// Also the name of its folder in the target directory.
    pub(crate) package: &'a str,
    pub(crate) name: &'a str,
    /// From the repository's root.
    pub(crate) source: &'a str,
    /// Lines of a manifest.
    pub(crate) dependencies: &'a str,
}

impl Program<'_> {
    /// The lock file keeps it to our versions.
    pub(crate) fn build(&self, target: &Path, profile: &str) -> Result<()> {
        let Self { package, name, source, dependencies } = self;
        let (folder, source) = (target.join(package), serde_json::json!(crate::root().join(source)));
        let manifest = format!(
            r#"
            workspace = {{}}
            package = {{ name = "{package}", edition = "2024" }}
            bin = [{{ name = "{name}", path = {source} }}]
            profile.dev.debug = false

            [dependencies]
            {dependencies}"#
        );
        fs::create_dir_all(&folder)?;
        fs::write(folder.join("Cargo.toml"), manifest)?;
        fs::copy(crate::root().join("Cargo.lock"), folder.join("Cargo.lock"))?;
        crate::run(crate::cargo().current_dir(&folder).args(["build", profile, "--target-dir"]).arg(target))
    }
}
