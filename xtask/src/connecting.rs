//! Builds the two programs that the tests of connecting run beside kubectl and the command.

use std::process::Command;

use anyhow::Result;

use crate::outside;
use crate::workspace::Workspace;

/// Names them in the tests' environment.
pub(crate) fn build(tests: &mut Command) -> Result<()> {
    let target = Workspace::read()?.target_directory;
    let front = target.join("front");
    let mut go = Command::new("go");
    go.current_dir(crate::root().join("peers/go")).args(["build", "-buildvcs=false", "-o"]);
    crate::run(go.arg(&front).arg("./front"))?;

    let library = serde_json::json!(crate::root().join("crates/informer"));
    let dependencies = &format!(
        r#"
        futures = {{ version = "0.3", default-features = false }}
        k8s-openapi = {{ version = "0.29", features = ["latest"] }}
        kube-informer.path = {library}
        tokio = {{ version = "1", features = ["macros", "rt"] }}
        tracing-subscriber = {{ version = "0.3", default-features = false, features = ["fmt"] }}
        "#
    );
    let source = "peers/rust/src/bin/outsider.rs";
    outside::Program { package: "outsider", name: "outside-the-workspace", source, dependencies }
        .build(&target, "--profile=dev")?;
    tests
        .env("CONNECTING_FRONT", front)
        .env("CONNECTING_OUTSIDER", target.join("debug/outside-the-workspace"));
    Ok(())
}
