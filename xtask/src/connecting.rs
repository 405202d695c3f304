//! Builds the two programs that the tests of connecting run beside kubectl and the command.

use std::{fs, process::Command};

use anyhow::Result;

use crate::workspace::Workspace;

/// Names them in the tests' environment.
pub(crate) fn build(tests: &mut Command) -> Result<()> {
    let target = Workspace::read()?.target_directory;
    let front = target.join("front");
    let mut go = Command::new("go");
    go.current_dir(crate::root().join("peers/go")).args(["build", "-buildvcs=false", "-o"]);
    crate::run(go.arg(&front).arg("./front"))?;

    // A workspace of its own gets only the features that a user would. The lock file keeps it to our versions.
    let outside = target.join("outsider");
    fs::create_dir_all(&outside)?;
    let [source, library] = ["peers/rust/src/bin/outsider.rs", "crates/informer"]
        .map(|path| serde_json::json!(crate::root().join(path)));
    let manifest = format!(
        r#"
        workspace = {{}}
        package = {{ name = "outsider", edition = "2024" }}
        bin = [{{ name = "outside-the-workspace", path = {source} }}]
        profile.dev.debug = false

        [dependencies]
        futures = {{ version = "0.3", default-features = false }}
        k8s-openapi = {{ version = "0.29", features = ["latest"] }}
        kube-informer.path = {library}
        tokio = {{ version = "1", features = ["macros", "rt"] }}
        tracing-subscriber = {{ version = "0.3", default-features = false, features = ["fmt"] }}
        "#
    );
    fs::write(outside.join("Cargo.toml"), manifest)?;
    fs::copy(crate::root().join("Cargo.lock"), outside.join("Cargo.lock"))?;
    crate::run(crate::cargo().current_dir(&outside).args(["build", "--target-dir"]).arg(&target))?;
    tests
        .env("CONNECTING_FRONT", front)
        .env("CONNECTING_OUTSIDER", target.join("debug/outside-the-workspace"));
    Ok(())
}
