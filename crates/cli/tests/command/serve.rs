//! `serve`: its kubeconfig, whom it admits, and the real kubectl against it.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::harness::{Running, World, deltas, isolated};

async fn serve(folder: &Path, file: &str) -> Running {
    let serve = Running::start(&mut deltas(folder, &format!("serve --kubeconfig-out {file}")));
    serve.until_err("serving on").await;
    serve
}

fn kubeconfig(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

#[tokio::test]
async fn only_a_file_that_serve_wrote_is_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, file) = (folder.path(), folder.path().join("k"));
    serve(folder, "k").await.stop().await;
    let (ours, text) = (kubeconfig(&file), fs::read_to_string(&file).unwrap());
    let edited = |edit: fn(&mut Value)| {
        let mut config = ours.clone();
        edit(&mut config);
        config.to_string().into_bytes()
    };
    let utf16 = "\u{feff}clusters:\n- cluster:\n    server: https://cluster.invalid\n".encode_utf16();
    let refuses = async |file: &str| {
        let running = Running::start(&mut deltas(folder, &format!("serve --kubeconfig-out {file}")));
        running.until_err("kubeconfig").await;
        assert!(!running.text(1).contains("serving on"), "{file} was replaced");
        running.end().await.fails(1, "cannot write the kubeconfig");
    };
    for content in [
        utf16.flat_map(u16::to_le_bytes).collect(),
        b"users:\n- name: me\n  user: {token: precious}\n".to_vec(),
        b"clusters:\n- cluster:\n    server: http://127.0.0.1:8001\n".to_vec(),
        b"my thesis".to_vec(),
        format!("{text}# my note\n").into_bytes(),
        edited(|it| {
            it["users"].as_array_mut().unwrap().push(json!({"name": "me", "user": {"token": "precious"}}))
        }),
        edited(|it| it["users"][0]["user"]["token"] = "precious".into()),
        edited(|it| it["clusters"][0]["cluster"]["server"] = "https://cluster.invalid:443".into()),
    ] {
        fs::write(&file, &content).unwrap();
        refuses("k").await;
        assert_eq!(fs::read(&file).unwrap(), content);
    }
    fs::write(&file, "my thesis").unwrap();
    symlink("k", folder.join("link")).unwrap();
    symlink("nothing", folder.join("dangling")).unwrap();
    for name in ["link", "dangling", "."] {
        refuses(name).await;
    }
    fs::set_permissions(&file, Permissions::from_mode(0o200)).unwrap();
    refuses("k").await;
    fs::set_permissions(&file, Permissions::from_mode(0o644)).unwrap();
    assert_eq!(fs::read_to_string(&file).unwrap(), "my thesis");

    // An empty one is what `mktemp` makes, and the third is that of a server without authentication.
    let open = fs::read_to_string(World::new().await.server.kubeconfig()).unwrap();
    for (name, content) in [("k", ""), ("k", &text), ("k", &open), ("link", &text)] {
        fs::write(&file, content).unwrap();
        serve(folder, name).await.stop().await;
        assert_ne!(fs::read_to_string(&file).unwrap(), content);
        assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    }
    assert!(folder.join("link").is_symlink() && !folder.join("nothing").exists());
}

/// Beside the kubeconfig `k`, `none` has no token, and `other` has that of another server.
async fn serve_with_strangers(folder: &Path) -> Running {
    serve(folder, "other").await.stop().await;
    let running = serve(folder, "k").await;
    let mut config = kubeconfig(&folder.join("k"));
    for (file, user) in
        [("other", kubeconfig(&folder.join("other"))["users"][0]["user"].take()), ("none", json!({}))]
    {
        config["users"][0]["user"] = user;
        fs::write(folder.join(file), config.to_string()).unwrap();
    }
    running
}

#[tokio::test]
async fn only_the_holder_of_the_kubeconfig_is_admitted() {
    let folder = tempfile::tempdir().unwrap();
    let serve = serve_with_strangers(folder.path()).await;
    let watch = async |file: &str| {
        Running::start(&mut deltas(folder.path(), &format!("watch ns --until-synced --kubeconfig {file}")))
            .end()
            .await
    };
    assert!(watch("k").await.success().out.contains("key=default"));
    watch("none").await.fails(1, "401");
    watch("other").await.fails(1, "401");

    let url = kubeconfig(&folder.path().join("k"))["clusters"][0]["cluster"]["server"].take();
    let mut plain =
        tokio::net::TcpStream::connect(url.as_str().unwrap().split_once("://").unwrap().1).await.unwrap();
    plain.write_all(b"GET /api/v1/namespaces HTTP/1.0\r\n\r\n").await.unwrap();
    let mut answer = Vec::new();
    _ = plain.read_to_end(&mut answer).await;
    assert!(!answer.starts_with(b"HTTP"));
    serve.stop().await;
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver's kubectl: cargo xtask e2e"]
async fn kubectl_is_admitted_only_with_the_kubeconfig() {
    let folder = tempfile::tempdir().unwrap();
    let serve = serve_with_strangers(folder.path()).await;
    let kubectl = async |line: &str| {
        Running::start(isolated("kubectl", folder.path()).args(line.split(' '))).end().await
    };
    kubectl("--kubeconfig k create cm a").await.success();
    kubectl("--kubeconfig other get --raw /api/v1/configmaps").await.fails(1, "must be logged in");
    kubectl("--kubeconfig other delete --raw /api/v1/namespaces/default/configmaps/a")
        .await
        .fails(1, "must be logged in");
    kubectl("--kubeconfig k get cm a").await.success();

    // kubectl writes the file anew, and it is then the user's.
    kubectl("--kubeconfig k config set-credentials me --token precious").await.success();
    serve.stop().await;
    Running::start(&mut deltas(folder.path(), "serve --kubeconfig-out k"))
        .end()
        .await
        .fails(1, "not as `serve` wrote it");
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver's kubectl: cargo xtask e2e"]
async fn kubectl_applies_on_the_server_side() {
    let folder = tempfile::tempdir().unwrap();
    // These two flags have no effect, and are still taken.
    let line = "serve --kubeconfig-out k --garbage-collection --managed-fields";
    let serve = Running::start(&mut deltas(folder.path(), line));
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
async fn it_collects_garbage_and_keeps_managed_fields() {
    let folder = tempfile::tempdir().unwrap();
    let line = "serve --kubeconfig-out k";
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
