//! Shows that the lazy store gives the very Pods that the server has.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DynamicObject, ListParams};
use kube::{Api, ResourceExt};
use kube_informer::{Cluster, Key};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Args;
use crate::objects::pod_resource;
use crate::session::report;

/// Holds each lazy Pod to the default mode's, and to the JSON that kube's own client reads.
pub(crate) async fn run(args: &Args) -> Result<()> {
    let cluster = Cluster::infer().await?;
    let (whole, lazy) = (cluster.informer::<Pod>().start(), cluster.informer::<Pod>().lazy().start());
    whole.synced().await?;
    lazy.synced().await?;

    let api = Api::<DynamicObject>::all_with(cluster.client(), &pod_resource());
    let (mut params, mut agreed) = (ListParams::default().limit(500), 0);
    loop {
        let page = api.list(&params).await?;
        for mut sent in page.items {
            let key = Key::new(sent.namespace().as_deref(), &sent.name_any());
            let pod = lazy.get(&key).with_context(|| format!("the lazy store lacks {key}"))?;
            let decoded = pod.decode()?;
            ensure!(whole.get(&key).is_some_and(|whole| *whole == decoded), "{key} decodes otherwise");

            sent.metadata.managed_fields = None;
            let mut sent = serde_json::to_value(sent)?;
            (sent["apiVersion"], sent["kind"]) = (json!("v1"), json!("Pod"));
            ensure!(Pod::deserialize(&sent)? == decoded, "{key} is not the Pod in the server's JSON");
            // No view can name more than this one does.
            ensure!(pod.view::<Value>()? == sent, "a view of {key} is not the server's JSON");
            agreed += 1;
        }
        match page.metadata.continue_.filter(|token| !token.is_empty()) {
            Some(token) => params = params.continue_token(&token),
            None => break,
        }
    }
    ensure!(agreed == args.objects, "the server has {agreed} Pods, not {}", args.objects);
    report(json!({"agreed": agreed}));
    Ok(())
}
