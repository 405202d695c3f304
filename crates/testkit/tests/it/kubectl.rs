//! The real kubectl against the embedded server.

use std::io::Write;
use std::process::{Command, Stdio};

use kube_informer_testkit::Server;
use serde_json::json;

use crate::support::deployment;

#[tokio::test]
#[ignore = "needs a real kube-apiserver's kubectl: cargo xtask e2e"]
async fn kubectl_can_use_the_embedded_server() {
    let server = Server::embedded().await.unwrap();
    let cache = tempfile::tempdir().unwrap();
    // These calls block the test's runtime, which the server must not mind.
    let kubectl_with = |arguments: &str, input: &str| {
        let mut command = Command::new("kubectl");
        command.arg("--kubeconfig").arg(server.kubeconfig()).arg("--cache-dir").arg(cache.path());
        command
            .args(arguments.split(' '))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = command.spawn().expect("kubectl is on PATH");
        child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        let output = child.wait_with_output().unwrap();
        let [out, error] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        if output.status.success() && error.is_empty() { Ok(out) } else { Err(error) }
    };
    let kubectl =
        |arguments: &str| kubectl_with(arguments, "").unwrap_or_else(|error| panic!("{arguments}: {error}"));

    kubectl("create namespace lab");
    kubectl("-n lab create configmap busy --from-literal=n=0");
    kubectl("-n lab create secret generic key --from-literal=k=v");
    kubectl("-n lab create deployment web --image=nginx --replicas=2");
    kubectl(r#"-n lab patch cm busy --type=merge -p {"data":{"n":"1"}}"#);
    kubectl(r#"-n lab patch cm busy -p {"data":{"m":"2"}}"#);
    kubectl("-n lab label cm busy team=ads");
    assert_eq!(kubectl("get cm -A -l team=ads -o jsonpath={.items[*].data}"), r#"{"m":"2","n":"1"}"#);
    assert_eq!(kubectl("-n lab get secret key -o jsonpath={.data.k}"), "dg==");
    assert_eq!(kubectl("-n lab get all -o jsonpath={.items[*].spec.replicas}"), "2");

    let quiet =
        |data| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "quiet"}, "data": data});
    kubectl_with("-n lab apply -f -", &quiet(json!({"a": "1"})).to_string()).unwrap();
    kubectl_with("-n lab apply -f -", &quiet(json!({"b": "2"})).to_string()).unwrap();
    assert_eq!(kubectl("-n lab get cm quiet -o jsonpath={.data}"), r#"{"b":"2"}"#);
    kubectl_with("-n lab apply --server-side -f -", &quiet(json!({"b": "3"})).to_string()).unwrap();
    assert_eq!(kubectl("-n lab get cm quiet -o jsonpath={.data}"), r#"{"b":"3"}"#);

    // A client-side apply must leave alone the container that somebody else added.
    let mut app = deployment("app");
    kubectl_with("-n lab apply -f -", &app.to_string()).unwrap();
    kubectl(
        r#"-n lab patch deploy app -p {"spec":{"template":{"spec":{"containers":[{"name":"d","image":"j"}]}}}}"#,
    );
    app["spec"]["template"]["spec"]["containers"][0]["image"] = "k".into();
    app["spec"]["template"]["metadata"]["labels"]["c"] = "d".into();
    kubectl_with("-n lab apply -f -", &app.to_string()).unwrap();
    kubectl("-n lab set image deploy/app d=l");
    kubectl("-n lab scale deploy/app --replicas=3");
    kubectl("-n lab scale deploy/app --current-replicas=3 --replicas=4");
    assert_eq!(
        kubectl("-n lab get deploy app -o jsonpath={..containers[*].image},{.spec.replicas}"),
        "l k,4"
    );
    kubectl("-n lab delete deploy app --cascade=foreground");

    assert_eq!(kubectl("-n lab get cm --chunk-size=1 -o name"), "configmap/busy\nconfigmap/quiet\n");
    assert!(kubectl("-n lab get cm").starts_with("NAME "));
    assert!(kubectl("-n lab describe cm busy").contains("team=ads"));
    kubectl("-n lab wait cm/busy --for=jsonpath={.data.n}=1");
    kubectl("-n lab delete cm quiet");

    let list = |item| json!({"apiVersion": "v1", "kind": "List", "items": [item]}).to_string();
    for value in ["1", "2"] {
        kubectl_with("-n lab apply -f -", &list(quiet(json!({"a": value})))).unwrap();
        assert_eq!(kubectl("-n lab get cm quiet -o jsonpath={.data.a}"), value);
    }
    app["spec"]["typo"] = 1.into();
    assert!(kubectl_with("-n lab apply -f -", &list(app)).unwrap_err().contains("spec.typo"));

    // kubectl sends most of these in protobuf, as controller-runtime does.
    for kind in [
        "serviceaccount a",
        "role a --verb=get --resource=pods",
        "rolebinding a --role=a --serviceaccount=lab:a",
        "clusterrole a --verb=get --resource=pods",
        "clusterrolebinding a --clusterrole=a --user=a",
        "service nodeport a --tcp=80:8080",
        "ingress a --rule=example.com/=a:80",
        "poddisruptionbudget a --selector=a=b --min-available=50%",
        "job a --image=i",
        "cronjob a --image=i --schedule=@daily",
        "quota a --hard=cpu=1",
        "priorityclass a --value=1",
    ] {
        kubectl(&format!("-n lab create {kind}"));
    }
    kubectl("-n lab autoscale deploy web --max=3");
    assert_eq!(kubectl("-n lab auth can-i list pods"), "yes\n");
    kubectl("delete namespace lab");
    assert_eq!(kubectl("get cm,secret,deploy -A -o name"), "");
}
