//! An operator with all three kinds of webhook. Volumes are stored as `v1`, and its controller reads them as `v2`.
//!
//! With an API server that can reach your machine, and a certificate for that address in `tls/`:
//!
//! ```sh
//! cargo run --example webhooks -- manifests --url https://127.0.0.1:9443 --ca tls/ca.crt | kubectl apply -f -
//! cargo run --example webhooks -- --listen 127.0.0.1:9443 --tls-dir tls
//! ```

#[cfg(test)]
mod tests;
mod types;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context as _, Result, bail, ensure};
use kube::CustomResourceExt;
use kube::core::admission::AdmissionRequest;
use kube::core::crd::merge_crds;
use kube_informer::{Action, Cluster, Context, Controller, Manager, WebhookEndpoint, Webhooks};
use serde_json::Value;
use types::{v1, v2};

const USAGE: &str = "usage: webhooks manifests --url URL --ca FILE
       webhooks manifests --namespace NAMESPACE --service NAME
       webhooks --listen ADDRESS --tls-dir DIR [--serve ADDRESS]";

#[tokio::main]
async fn main() -> Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<&str>>()[..] {
        ["manifests", "--url", url, "--ca", file] => {
            let authority = std::fs::read(file).with_context(|| format!("cannot read {file}"))?;
            println!("{:#}", manifests(&WebhookEndpoint::url(url, authority))?);
        }
        ["manifests", "--namespace", namespace, "--service", name] => {
            println!("{:#}", manifests(&WebhookEndpoint::service(namespace, name))?);
        }
        ["--listen", address, "--tls-dir", folder] => {
            manager(&Cluster::infer().await?, address, folder.as_ref()).run().await?;
        }
        ["--listen", address, "--tls-dir", folder, "--serve", probes] => {
            manager(&Cluster::infer().await?, address, folder.as_ref()).serve(probes).run().await?;
        }
        _ => bail!(USAGE),
    }
    Ok(())
}

/// The API server converts a request for `v1` before it calls `defaults` and `check`.
fn webhooks(address: &str, tls_dir: &Path) -> Webhooks {
    Webhooks::new(address, tls_dir).validate(check).mutate(defaults).convert(to_v2).convert(to_v1)
}

fn manifests(endpoint: &WebhookEndpoint) -> Result<Value> {
    let crd = merge_crds(vec![v1::Volume::crd(), v2::Volume::crd()], "v1")?;
    // Printing needs neither an address nor a certificate.
    Ok(webhooks("", Path::new("")).manifests("volumes.example.com", endpoint, [crd])?)
}

fn manager(cluster: &Cluster, address: &str, tls_dir: &Path) -> Manager {
    let volumes = cluster.informer::<v2::Volume>().start();
    Manager::new(cluster)
        .leader_election("volumes")
        .webhooks(webhooks(address, tls_dir))
        .add(Controller::new(&volumes).run_with((), reconcile))
}

async fn check(volume: v2::Volume, request: AdmissionRequest<v2::Volume>) -> Result<()> {
    // A Volume that is older than this rule must still be able to lose its finalizers.
    if request.old_object.is_some_and(|old| old.spec.size == volume.spec.size) {
        return Ok(());
    }
    let size = volume.spec.size.context("a Volume needs a size of at least one gigabyte")?;
    ensure!(gigabytes(&size)? >= 1, "a Volume needs at least one gigabyte, and this has {size}");
    Ok(())
}

async fn defaults(mut volume: v2::Volume, _: AdmissionRequest<v2::Volume>) -> Result<v2::Volume> {
    volume.spec.class.get_or_insert_with(|| "standard".to_owned());
    Ok(volume)
}

fn to_v2(volume: v1::Volume) -> Result<v2::Volume> {
    let size = volume.spec.gigabytes.map(|gigabytes| format!("{gigabytes}Gi"));
    Ok(v2::Volume { metadata: volume.metadata, spec: v2::VolumeSpec { size, class: volume.spec.class } })
}

fn to_v1(volume: v2::Volume) -> Result<v1::Volume> {
    let gigabytes = volume.spec.size.as_deref().map(gigabytes).transpose()?;
    Ok(v1::Volume { metadata: volume.metadata, spec: v1::VolumeSpec { gigabytes, class: volume.spec.class } })
}

/// `v1` could not store any other size.
fn gigabytes(size: &str) -> Result<i64> {
    let number = size.strip_suffix("Gi").and_then(|number| number.parse().ok());
    number.with_context(|| {
        format!("the size {size:?} is not a whole number of at least one gigabyte, like 2Gi")
    })
}

async fn reconcile(volume: Arc<v2::Volume>, ctx: Context<v2::Volume>, (): ()) -> Result<Action> {
    if let Some(size) = &volume.spec.size {
        ctx.event("Sized", &format!("the Volume has {size}")).await;
    }
    Ok(Action::done())
}
