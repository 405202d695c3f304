//! Load balancers and gateways that change what passes, and the real server when it sheds connections.

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Api, Patch, PatchParams};
use kube_informer::Cluster;
use serde_json::json;

use super::stage::{ALL, Client, OURS, Outcome::*, Stage};
use crate::harness::{Running, deltas};

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn prefixes_warnings_limits_and_redirects() {
    let mut stage = Stage::new().await;
    let port = stage.gateway(json!({"prefix": "/k8s/c-1", "http1": true, "warning": "v1 is old"})).await;
    stage.configure_cluster(json!({"server": format!("https://127.0.0.1:{port}/k8s/c-1/?x=1")}));
    for client in ALL {
        let ended = stage.expect_of(client, "a prefix over HTTP/1.1", As("Bearer private")).await;
        assert!(client == Client::Kubectl || ended.err.matches("v1 is old").count() == 1, "{}", ended.err);
    }

    for streams in [8, 1] {
        stage.gateway(json!({"streams": streams})).await;
        stage.configure_cluster(json!({}));
        stage.expect("few streams", Works).await;
        let types = "cm,secrets,pods,svc,sa,deploy,rs,ds,sts,jobs,cj,pvc,roles,rolebindings,leases,ing";
        let mut command = deltas(stage.world.folder.path(), &format!("watch {types} --until-synced"));
        Running::start(command.env("KUBECONFIG", "config")).end().await.success();
    }

    for code in [301, 302, 307, 308] {
        stage.gateway(json!({"prefix": "/moved", "redirect": "/moved", "code": code})).await;
        stage.configure_cluster(json!({}));
        stage.expect("a redirect on the same server", As("Bearer private")).await;
    }
    stage.gateway(json!({"prefix": "/never", "code": 307})).await;
    stage.configure_cluster(json!({}));
    stage.expect("a circle", Fails("redirects more than 10 times")).await;
    let plain = stage.gateway(json!({"name": "plain", "chain": []})).await;
    stage
        .gateway(json!({"prefix": "/never", "redirect": format!("http://127.0.0.1:{plain}"), "code": 307}))
        .await;
    stage.configure_cluster(json!({}));
    stage.expect("to plain HTTP", Refused("which is not encrypted")).await;

    let other = stage.gateway(json!({"name": "other"})).await;
    stage
        .gateway(json!({"prefix": "/never", "redirect": format!("https://127.0.0.1:{other}"), "code": 307}))
        .await;
    stage.certify(json!({"name": "me", "issuer": "ca"}));
    stage.configure(
        json!({}),
        json!({"token": "private", "as": "x", "client-certificate": "me.crt", "client-key": "me.key"}),
    );
    for client in OURS {
        stage.expect_of(client, "to another server", Works).await;
    }
    assert!(stage.logged("other", 0).iter().all(String::is_empty) && !stage.logged("other", 0).is_empty());
    stage.write("other.refuse", "\n");
    stage.expect("to one that wants credentials", Fails("gets no credentials and answers 401")).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn no_write_fails_or_is_done_twice_when_the_server_sheds_connections() {
    const WRITERS: usize = 32;
    const EACH: usize = 50;
    let stage = Stage::on(|_, builder| builder.flag("--goaway-chance=0.02")).await;
    let maps = Api::<ConfigMap>::default_namespaced(
        Cluster::from_config(stage.world.server.config()).unwrap().client(),
    );
    let writer = async |writer: usize| {
        let name = format!("writer-{writer}");
        let map = serde_json::from_value(json!({"metadata": {"name": name, "finalizers": ["test/first"]}}))
            .unwrap();
        maps.create(&Default::default(), &map).await.unwrap();
        for write in 0..EACH {
            // Unlike most writes, this shows if it is done twice.
            let append =
                json!([{"op": "add", "path": "/metadata/finalizers/-", "value": format!("test/{write}")}]);
            let request = http::Request::patch(format!("{}/{name}", maps.resource_url()))
                .header("content-type", "application/json-patch+json");
            let request = request.body(append.to_string().into_bytes()).unwrap();
            let written: ConfigMap = maps.clone().into_client().request(request).await.unwrap();
            assert_eq!(written.metadata.finalizers.unwrap().len(), write + 2);
        }
        let last = maps.patch(&name, &PatchParams::default(), &Patch::Merge(json!({}))).await.unwrap();
        assert_eq!(last.metadata.finalizers.unwrap().len(), EACH + 1);
    };
    stream::iter(0..WRITERS).for_each_concurrent(None, writer).await;
}
