//! Examples as programs to run.

use std::env;
use std::process::Stdio;

use serde_json::Value;
use tokio::process::Command;

/// Cargo tells a test nothing of examples, and does not always build them for it, so it is asked.
pub(crate) async fn example(package: &str, name: &str) -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    // With no package named in the top folder, the features are those that `cargo test` has just built.
    cargo.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."));
    cargo.args(["build", "--quiet", "--message-format=json-render-diagnostics", "--example", name]);
    // Build scripts watch these, so inheriting the test's own would rebuild the dependencies.
    for (variable, _) in env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|own| variable.to_string_lossy().starts_with(own)) {
            cargo.env_remove(variable);
        }
    }
    let built = cargo.output().await.unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));

    let mut messages = serde_json::Deserializer::from_slice(&built.stdout).into_iter::<Value>().flatten();
    let artifact =
        messages.find(|message| message["executable"].is_string()).expect("cargo built no program");
    let id = artifact["package_id"].as_str().unwrap();
    assert!(id.contains(&format!("#{package}@")), "{name} is an example of {id}, not of {package}");

    let mut program = Command::new(artifact["executable"].as_str().unwrap());
    program.stdin(Stdio::null()).kill_on_drop(true);
    program
}
