//! An operator whose children have generated names, and whose finalizer has work to do.
//! To start one of your own, copy `webapp`.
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
            pool::manager(Cluster::infer().await?).run().await?;
        }
    }
    Ok(())
}
