//! An operator without a manager, whose children have generated names. To start one of your own, copy `webapp`.
//!
//! ```sh
//! cargo run --example operator -- crd | kubectl apply -f -
//! kubectl apply -f crates/informer/examples/operator/manifest.yaml
//! ```
//!
//! Without an argument it serves its Pod's namespace, or the default namespace of the current context.

mod pool;
#[cfg(test)]
mod tests;

use kube::CustomResourceExt;
use kube_informer::Cluster;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    match std::env::args().nth(1).as_deref() {
        Some("crd") => println!("{}", serde_json::to_string_pretty(&pool::Pool::crd())?),
        Some(other) => anyhow::bail!("unknown argument {other:?}: give `crd`, or nothing"),
        None => {
            tracing_subscriber::fmt().with_writer(std::io::stderr).init();
            pool::run(Cluster::infer().await?, termination()?).await?;
        }
    }
    Ok(())
}

/// Kubernetes ends a Pod with SIGTERM, and a person with Ctrl-C.
#[cfg(unix)]
fn termination() -> std::io::Result<impl Future<Output = ()>> {
    let mut terminate = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = tokio::signal::ctrl_c() => {}
        }
    })
}

#[cfg(not(unix))]
fn termination() -> std::io::Result<impl Future> {
    Ok(tokio::signal::ctrl_c())
}
