//! `cargo xtask features`: the libraries build as a user gets them.
//!
//! A build of the workspace unifies the features of all its packages and their dev-dependencies, which hides
//! a feature that one library needs and does not ask for.

use anyhow::{Context, Result};

use crate::workspace::Workspace;

/// k8s-openapi leaves this choice to the final program, and here there is none.
const KUBERNETES: &str = "1.37";

/// Of `kube-informer`, besides its default.
const FEATURE_SETS: &[&[&str]] = &[
    &["--no-default-features"],
    &["--no-default-features", "--features=rustls-tls,aws-lc-rs"],
    &["--features=webpki-roots"],
    &["--no-default-features", "--features=openssl-tls"],
    &["--features=serve,kube-runtime"],
    &["--no-default-features", "--features=webhooks,ring"],
    &["--all-features"],
];

pub(crate) fn run() -> Result<()> {
    for package in Workspace::read()?.crates()? {
        if package.targets.iter().any(|target| target.is("lib")) {
            check(&package.name, &[])?;
        }
    }
    check("kube-informer-testkit", &["--no-default-features"])?;
    FEATURE_SETS.iter().try_for_each(|features| check("kube-informer", features))
}

/// One package for each call, since cargo unifies the features of those that it is given together.
fn check(package: &str, features: &[&str]) -> Result<()> {
    let what = [&[package], features].concat().join(" ");
    eprintln!("{what}");
    let mut clippy = crate::cargo();
    clippy.env("K8S_OPENAPI_ENABLED_VERSION", KUBERNETES);
    clippy.args(["clippy", "--locked", "--quiet", "--lib", "--package", package]).args(features);
    crate::run(clippy.args(["--", "--deny=warnings"]))
        .with_context(|| format!("{what} does not build cleanly"))
}
