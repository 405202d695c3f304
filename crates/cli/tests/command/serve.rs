//! The real kubectl against `serve`.

use std::fs;

use crate::harness::{Running, deltas, isolated};

#[tokio::test]
#[ignore = "needs a real kube-apiserver's kubectl: cargo xtask e2e"]
async fn kubectl_applies_on_the_server_side() {
    let folder = tempfile::tempdir().unwrap();
    let serve = Running::start(&mut deltas(folder.path(), "serve --kubeconfig-out k"));
    serve.until_err("serving on").await;
    let kubectl = async |line: &str| {
        let mut command = isolated("kubectl", folder.path());
        Running::start(command.args(["--kubeconfig", "k"]).args(line.split(' '))).end().await
    };
    let apply = async |flags: &str, container: &str| {
        let manifest = format!(
            "apiVersion: apps/v1\nkind: Deployment\nmetadata: {{name: web}}\nspec:\n  \
             selector: {{matchLabels: {{app: web}}}}\n  template:\n    metadata: {{labels: {{app: web}}}}\n    \
             spec: {{containers: [{container}]}}\n"
        );
        fs::write(folder.path().join("m.yaml"), manifest).unwrap();
        kubectl(&format!("apply --server-side -f m.yaml {flags}")).await
    };
    let get = async |path: &str| kubectl(&format!("get deploy web -o jsonpath={path}")).await.success().out;

    let created = apply("--field-manager=ann", "{name: app, image: one}").await.success();
    assert_eq!(
        (created.out.as_str(), created.err.as_str()),
        ("deployment.apps/web serverside-applied\n", "")
    );
    let version = get("{.metadata.resourceVersion}").await;
    apply("--field-manager=ann", "{name: app, image: one}").await.success();
    assert_eq!(get("{.metadata.resourceVersion}").await, version);

    let conflict = r#"conflict with "ann": .spec.template.spec.containers[name="app"].image"#;
    apply("--field-manager=bob", "{name: app, image: two}").await.fails(1, conflict);
    apply("--field-manager=bob --force-conflicts", "{name: app, image: two}").await.success();
    apply("--field-manager=ann", "{name: helper, image: three}").await.success();
    assert_eq!(get("{..containers[*].image}").await, "two three");
    apply("--field-manager=bob", "").await.success();
    assert_eq!(get("{..containers[*].image},{.metadata.generation}").await, "three,4");
    serve.stop().await;
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver's kubectl: cargo xtask e2e"]
async fn flags_turn_on_garbage_collection_and_managed_fields() {
    let folder = tempfile::tempdir().unwrap();
    let line = "serve --kubeconfig-out k --garbage-collection --managed-fields";
    let serve = Running::start(&mut deltas(folder.path(), line));
    serve.until_err("serving on").await;
    let kubectl = async |line: &str| {
        let mut command = isolated("kubectl", folder.path());
        Running::start(command.args(["--kubeconfig", "k"]).args(line.split(' '))).end().await
    };
    let created =
        kubectl("create cm a -o jsonpath={.metadata.managedFields[0].manager} --from-literal=k=v").await;
    assert_eq!(created.success().out, "kubectl-create");
    let owner = r#"{"apiVersion":"v1","kind":"ConfigMap","name":"gone","uid":"u"}"#;
    kubectl(&format!(r#"patch cm a --type=merge -p {{"metadata":{{"ownerReferences":[{owner}]}}}}"#))
        .await
        .success();
    kubectl("get cm a").await.fails(1, "not found");
    serve.stop().await;
}
