//! Webhooks, called as the API server calls them. `examples/webhooks` has the test on a real one.

mod admission;
#[path = "../support/common.rs"]
mod common;
mod conversion;
mod serving;
#[path = "../support/tls.rs"]
mod tls;

use k8s_openapi::api::core::v1::Pod;
use kube::core::admission::AdmissionRequest;
use kube_informer::{Cluster, Error, Manager, Webhooks};
use kube_informer_testkit::Server;
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use self::common::{free_address, until};
use self::tls::{Tls, ask, is_ready};

const VALIDATE: &str = "/validate--v1-pod";

struct Operator {
    tls: Tls,
    address: String,
    probes: String,
    stop: Option<oneshot::Sender<()>>,
    running: JoinHandle<Result<(), Error>>,
}

impl Operator {
    async fn start(add: impl FnOnce(Webhooks) -> Webhooks) -> Self {
        let server = Server::embedded().await.unwrap();
        Self::of(Manager::new(&Cluster::from_config(server.config()).unwrap()), add).await
    }

    async fn of(manager: Manager, add: impl FnOnce(Webhooks) -> Webhooks) -> Self {
        let (tls, address, probes) = (Tls::new(), free_address(), free_address());
        let (stop, stopped) = oneshot::channel();
        let manager = manager.webhooks(add(Webhooks::new(&address, tls.folder())));
        let running = tokio::spawn(manager.serve(&probes).shutdown_on(stopped).run());
        until(async || is_ready(&probes).await).await;
        Self { tls, address, probes, stop: Some(stop), running }
    }

    async fn ask(&self, request: &str, body: &str) -> (u16, String) {
        ask(self.tls.connect(&self.address).await.unwrap(), request, body).await
    }

    /// The response in the review that answers this one.
    async fn response(&self, path: &str, review: &Value) -> Value {
        let (code, text) = self.ask(&format!("POST {path}?timeout=30s"), &review.to_string()).await;
        assert_eq!(code, 200, "{text}");
        let mut answer: Value = serde_json::from_str(&text).unwrap();
        assert_eq!([&answer["apiVersion"], &answer["kind"]], [&review["apiVersion"], &review["kind"]]);
        assert_eq!(answer["response"]["uid"], review["request"]["uid"]);
        answer["response"].take()
    }
}

fn pod(name: &str) -> Value {
    json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": name } })
}

fn creation(pod: Value) -> Value {
    let request = json!({
        "uid": "1234",
        "kind": { "group": "", "version": "v1", "kind": "Pod" },
        "resource": { "group": "", "version": "v1", "resource": "pods" },
        "operation": "CREATE",
        "userInfo": { "username": "ann" },
        "object": pod,
        "oldObject": null,
    });
    json!({ "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request })
}

async fn allow(_: Pod, _: AdmissionRequest<Pod>) -> Result<(), String> {
    Ok(())
}
