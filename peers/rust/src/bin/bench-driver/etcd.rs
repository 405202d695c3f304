//! Multiplies stored Pods in etcd itself. Through the API server the same Pods take ten minutes of CPU.

use std::{net::TcpListener, path::Path, process::Stdio, time::Duration};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use kube::{Client, Config};
use serde_json::{Value, json};
use tokio::process::Command;

use super::{
    objects::{DEPLOYMENTS, Own, pod},
    workload::{PODS, text},
};

/// Within etcd's limits on one transaction.
const BATCH: usize = 100;

/// `data` holds the first Pod of each Deployment, as the API server stored it. Adds all the others.
pub(super) async fn copy_pods(program: &Path, data: &Path) -> Result<()> {
    let [client_url, peer_url] =
        [(); 2].map(|()| TcpListener::bind("127.0.0.1:0")).map(|port| port?.local_addr());
    let (client_url, peer_url) = (format!("http://{}", client_url?), format!("http://{}", peer_url?));
    let mut etcd = Command::new(program);
    etcd.arg("--data-dir").arg(data).args(["--listen-peer-urls", &peer_url]);
    etcd.args(["--listen-client-urls", &client_url, "--advertise-client-urls", &client_url]);
    let mut etcd = etcd.stderr(Stdio::null()).kill_on_drop(true).spawn()?;
    let mut config = Config::new(client_url.parse()?);
    config.root_cert = Some(Vec::new());
    let client = Client::try_from(config)?;

    for deployment in 0..DEPLOYMENTS {
        let (first, _) = pod(deployment);
        let key = format!("/registry/pods/{}/{}", text(&first, "namespace"), text(&first, "name"));
        let found = call(&client, "range", &json!({"key": BASE64_STANDARD.encode(&key)})).await?;
        let stored =
            BASE64_STANDARD.decode(found["kvs"][0]["value"].as_str().context("a Pod is not in etcd")?)?;
        let object = kube_informer_wire::Object::parse(
            kube_informer_wire::Encoding::Protobuf,
            &stored,
            Default::default(),
        )?;
        let from = Own { uid: object.meta.uid.into_owned(), ..Own::of(deployment) }.as_stored();
        let places: Vec<Vec<usize>> = from.iter().map(|value| places_of(value, &stored)).collect();
        ensure!(places.iter().all(|places| !places.is_empty()), "{key} is not stored as expected");

        let puts = (deployment..PODS).step_by(DEPLOYMENTS).skip(1).map(|number| {
            let (own, mut copy) = (Own::of(number), stored.clone());
            for (value, places) in own.as_stored().iter().zip(&places) {
                places.iter().for_each(|place| copy[*place..][..value.len()].copy_from_slice(value));
            }
            let key = [&key[..key.len() - own.suffix.len()], &own.suffix].concat();
            json!({"requestPut": {"key": BASE64_STANDARD.encode(key), "value": BASE64_STANDARD.encode(copy)}})
        });
        for batch in puts.collect::<Vec<_>>().chunks(BATCH) {
            call(&client, "txn", &json!({"success": batch})).await?;
        }
    }
    Ok(etcd.kill().await?)
}

fn places_of(value: &[u8], stored: &[u8]) -> Vec<usize> {
    (0..stored.len()).filter(|place| stored[*place..].starts_with(value)).collect()
}

/// Repeats a call while etcd is starting, or too busy.
async fn call(client: &Client, method: &str, arguments: &Value) -> Result<Value> {
    let mut tries = 0;
    loop {
        let request =
            http::Request::post(format!("/v3/kv/{method}")).body(arguments.to_string().into_bytes())?;
        match client.request(request).await {
            Err(_) if tries < 240 => tokio::time::sleep(Duration::from_millis(250)).await,
            outcome => return outcome.context("etcd fails"),
        }
        tries += 1;
    }
}
