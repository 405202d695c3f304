#[path = "../../tests/support/common.rs"]
mod common;
#[path = "../../tests/support/tls.rs"]
mod tls;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::events::v1::Event;
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, CustomResourceExt, ResourceExt};
use kube_informer::{Cluster, WebhookEndpoint};
use kube_informer_testkit::Server;
use parking_lot::Mutex;
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use self::common::{free_address, until};
use self::tls::{Tls, is_ready};
use crate::types::{v1, v2};

/// Stands in for a Service: it passes each connection to one of its endpoints in turn, and drops it if there is none.
async fn service(listener: TcpListener, endpoints: Arc<Mutex<Vec<String>>>) {
    for turn in 0_usize.. {
        let (mut client, _) = listener.accept().await.unwrap();
        let endpoints = endpoints.lock().clone();
        tokio::spawn(async move {
            let mut pod =
                TcpStream::connect(endpoints.get(turn.checked_rem(endpoints.len())?)?).await.ok()?;
            client.set_nodelay(true).and(pod.set_nodelay(true)).ok()?;
            tokio::io::copy_bidirectional(&mut client, &mut pod).await.ok()
        });
    }
}

struct Replica {
    address: String,
    probes: String,
    stop: oneshot::Sender<()>,
    running: JoinHandle<Result<(), kube_informer::Error>>,
}

async fn ready_replica(server: &Server, tls: &Tls) -> Result<Replica> {
    let (address, probes, (stop, stopped)) = (free_address(), free_address(), oneshot::channel());
    let manager = crate::manager(&Cluster::from_config(server.config())?, &address, tls.folder());
    let running = tokio::spawn(manager.serve(&probes).shutdown_on(stopped).run());
    until(async || is_ready(&probes).await).await;
    Ok(Replica { address, probes, stop, running })
}

fn old(name: &str, gigabytes: i64) -> v1::Volume {
    v1::Volume::new(name, v1::VolumeSpec { gigabytes: Some(gigabytes), class: None })
}

fn new(name: &str, size: &str) -> v2::Volume {
    v2::Volume::new(name, v2::VolumeSpec { size: Some(size.to_owned()), class: None })
}

/// The start is controller-runtime#2322: the list waits for the webhook, which waits for readiness, which
/// waited for the list. The apply is kubernetes#117356: it has a part of an object converted.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn it_starts_from_cold_and_fails_no_request_through_a_renewal_and_a_rollout() -> Result<()> {
    let (server, tls, post) = (Server::real().await?, Tls::new(), PostParams::default());
    let olds = Api::<v1::Volume>::default_namespaced(server.client());
    let news = Api::<v2::Volume>::default_namespaced(server.client());
    let events = Api::<Event>::default_namespaced(server.client());
    let has_seen = async |size: &str| {
        let events = events.list(&Default::default()).await.unwrap();
        events.iter().any(|event| event.note == Some(format!("the Volume has {size}")))
    };
    server.install_crd(&v1::Volume::crd()).await?;
    olds.create(&post, &old("stored", 7)).await?;
    olds.create(&post, &old("empty", 0)).await?;

    let (listener, endpoints) = (TcpListener::bind("127.0.0.1:0").await?, Arc::new(Mutex::new(Vec::new())));
    let endpoint = WebhookEndpoint::url(format!("https://{}", listener.local_addr()?), tls.authority.pem());
    tokio::spawn(service(listener, endpoints.clone()));
    let file = tls.folder().join("manifests.json");
    std::fs::write(&file, crate::manifests(&endpoint)?.to_string())?;
    let mut kubectl = tokio::process::Command::new("kubectl");
    let applied =
        kubectl.arg("--kubeconfig").arg(server.kubeconfig()).args(["apply", "-f"]).arg(file).output().await?;
    assert!(applied.status.success(), "{}", String::from_utf8_lossy(&applied.stderr));
    let needs_the_webhook = |error: kube::Error| error.to_string().contains("conversion webhook");
    until(async || news.get("stored").await.is_err_and(needs_the_webhook)).await;

    let first = ready_replica(&server, &tls).await?;
    endpoints.lock().push(first.address.clone());
    until(async || has_seen("7Gi").await && has_seen("0Gi").await).await;

    let dry_run = PostParams { dry_run: true, ..PostParams::default() };
    let is_denied = |error: kube::Error| matches!(error, kube::Error::Api(it) if it.code == 403 && it.message.contains("one gigabyte"));
    until(async || olds.create(&dry_run, &old("small", 0)).await.is_err_and(is_denied)).await;
    until(async || olds.create(&dry_run, &old("a", 1)).await.unwrap().spec.class.is_some()).await;
    for size in ["0Gi", "-1Gi", "512Mi", "much"] {
        assert!(news.create(&post, &new("small", size)).await.is_err_and(is_denied), "{size}");
    }
    let labelled = Patch::Merge(json!({ "metadata": { "labels": { "team": "ads" } } }));
    assert_eq!(news.patch("empty", &Default::default(), &labelled).await?.labels()["team"], "ads");
    let mut classy = old("applied", 2);
    classy.spec.class = Some("fast".to_owned());
    olds.patch("applied", &PatchParams::apply("one"), &Patch::Apply(classy)).await?;
    for size in ["3Gi", "4Gi"] {
        news.patch("applied", &PatchParams::apply("two").force(), &Patch::Apply(new("applied", size)))
            .await?;
    }
    assert_eq!(json!(olds.get("applied").await?.spec), json!({ "gigabytes": 4, "class": "fast" }));

    let (rounds, is_over) = (AtomicUsize::new(0), AtomicBool::new(false));
    let traffic = async {
        while !is_over.load(Ordering::Relaxed) {
            let name = format!("volume-{}", rounds.fetch_add(1, Ordering::Relaxed));
            news.create(&post, &new(&name, "2Gi")).await?;
            assert_eq!(json!(olds.get(&name).await?.spec), json!({ "gigabytes": 2, "class": "standard" }));
            news.delete(&name, &Default::default()).await?;
        }
        anyhow::Ok(())
    };
    let more_traffic = async || {
        let goal = rounds.load(Ordering::Relaxed) + 3;
        until(async || rounds.load(Ordering::Relaxed) >= goal).await;
    };
    let rollout = async {
        more_traffic().await;
        assert_eq!(tls.renew(), tls.served(&first.address).await);
        more_traffic().await;
        let second = ready_replica(&server, &tls).await?;
        endpoints.lock().push(second.address.clone());
        more_traffic().await;
        drop(first.stop);
        until(async || !is_ready(&first.probes).await).await;
        // The Service is slow to hear of it.
        tokio::time::sleep(Duration::from_secs(1)).await;
        endpoints.lock().remove(0);
        first.running.await??;
        more_traffic().await;
        is_over.store(true, Ordering::Relaxed);
        anyhow::Ok(second)
    };
    let ((), _second) = tokio::try_join!(traffic, rollout)?;
    news.create(&post, &new("last", "9Gi")).await?;
    until(async || has_seen("9Gi").await).await;
    Ok(())
}

#[test]
fn behind_a_service_cert_manager_fills_in_every_authority() -> Result<()> {
    let list = crate::manifests(&WebhookEndpoint::service("storage", "volumes"))?;
    let items = list["items"].as_array().unwrap();
    assert_eq!(items.len(), 3);
    for item in items {
        assert_eq!(item["metadata"]["annotations"]["cert-manager.io/inject-ca-from"], "storage/volumes");
    }
    let service = json!({ "service": { "namespace": "storage", "name": "volumes", "path": "/convert" } });
    assert_eq!(items[0]["spec"]["conversion"]["webhook"]["clientConfig"], service);
    Ok(())
}
