//! Credentials as they rotate, expire and fail.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokio::time::sleep;

use super::stage::{ALL, Client, OURS, Outcome::*, Stage, until, with};

const V1: &str = "client.authentication.k8s.io/v1";

/// A user whose plugin counts its runs, and then does what the file `script` says.
pub(super) fn plugin(more: Value) -> Value {
    let args = ["-c", "echo \"$KUBERNETES_EXEC_INFO\" | tr -d '\\n' >> runs; echo >> runs; . ./script"];
    json!({"exec": with(json!({"apiVersion": V1, "command": "sh", "args": args, "interactiveMode": "IfAvailable"}), more)})
}

pub(super) fn printing(status: Value) -> String {
    format!("cat <<END\n{}\nEND\n", json!({"apiVersion": V1, "kind": "ExecCredential", "status": status}))
}

pub(super) fn runs(stage: &Stage) -> usize {
    stage.read("runs").lines().count()
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn a_plugin_is_run_and_read_as_by_kubectl() {
    let mut stage = Stage::new().await;
    stage.certify(json!({"name": "me", "issuer": "ca"}));
    let identity =
        json!({"clientCertificateData": stage.read("me.crt"), "clientKeyData": stage.read("me.key")});
    let token = json!({"token": "private"});
    let usual = printing(token.clone());
    let and = |more: Value| printing(with(token.clone(), more));
    stage.configure(json!({}), plugin(json!({})));
    for (script, outcome) in [
        (usual.clone(), As("Bearer private")),
        (
            and(json!({"clientCertificateData": "", "clientKeyData": "", "expirationTimestamp": null})),
            As("Bearer private"),
        ),
        (and(json!({"expirationTimestamp": "0001-01-01T00:00:00Z"})), As("Bearer private")),
        (and(json!({"expirationTimestamp": "2001-01-01T00:00:00+02:00"})), As("Bearer private")),
        (and(json!({"expirationTimestamp": "9999-12-31T23:59:59Z"})), As("Bearer private")),
        (and(identity.clone()), As("Bearer private CN=me")),
        (printing(identity.clone()), As("CN=me")),
        (
            format!("echo 'apiVersion: {V1}\nkind: ExecCredential\nstatus: {{token: private}}'"),
            As("Bearer private"),
        ),
        (format!("sleep 5 >/dev/null & {usual}"), As("Bearer private")),
        (and(json!({"expirationTimestamp": "private"})), Fails("not RFC 3339")),
        (printing(json!({"clientKeyData": "private"})), Fails("only one of a certificate and its key")),
        (printing(json!({})), Fails("neither a token nor a certificate")),
        ("echo '{private'".into(), Fails("no ExecCredential")),
        (format!("{usual}echo 'log in first' >&2; exit 3"), Fails("log in first")),
    ] {
        stage.write("script", &script);
        for client in ALL {
            stage.remove("runs");
            stage.expect_of(client, &script, outcome).await;
            assert!(
                client == Client::Kubectl || runs(&stage) == 1,
                "{client:?} ran {script} {} times",
                runs(&stage)
            );
        }
    }

    stage.write("script", printing(json!({"token": "private$A$B"})));
    std::fs::create_dir(stage.path("bin")).unwrap();
    // A link, because a script that was just written can be busy in another test's child.
    std::os::unix::fs::symlink("/bin/sh", stage.path("bin/login")).unwrap();
    stage.set(&[("B", "inherited")]);
    for (user, outcome) in [
        (
            plugin(
                json!({"command": "bin/login", "env": [{"name": "A", "value": "-a"}, {"name": "B", "value": null}]}),
            ),
            As("Bearer private-a"),
        ),
        (
            plugin(json!({"command": "absent", "installHint": "Get it\nfrom us"})),
            Fails("absent is not installed: Get it from us"),
        ),
        (plugin(json!({"interactiveMode": "Always"})), Fails("needs a terminal")),
        (with(plugin(json!({"command": "absent"})), json!({"token": "own"})), As("Bearer own")),
        (
            with(plugin(json!({})), json!({"client-certificate": "me.crt", "client-key": "me.key"})),
            As("CN=me"),
        ),
    ] {
        stage.configure(json!({}), user.clone());
        stage.expect(&user.to_string(), outcome).await;
    }

    let extension = json!([{"name": "client.authentication.k8s.io/exec", "extension": {"audience": "a"}}]);
    let cluster = json!({"extensions": extension, "tls-server-name": "cluster.test"});
    stage.configure(cluster, plugin(json!({"provideClusterInfo": true})));
    stage.remove("runs");
    stage.expect("the cluster's details", Works).await;
    let told: Vec<Value> =
        stage.read("runs").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(told, [told[0].clone(), told[0].clone(), told[0].clone()]);
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn a_slow_login_runs_once_and_a_failing_one_seldom() {
    let journey = async |client: Client| {
        let stage = Stage::new().await;
        stage.configure(json!({}), plugin(json!({})));
        stage.write("script", printing(json!({"token": "private-1"})));
        let running = stage.follow(client).await;

        stage.write("script", format!("sleep 25; {}", printing(json!({"token": "private-2"}))));
        stage.write("k.refuse", "private-1");
        stage.cut(stage.world.put("after-login", "")).await;
        running.until_out("after-login").await;
        assert_eq!(runs(&stage), 2);

        stage.write("script", "echo private-3; echo 'the session has lapsed' >&2; exit 1");
        stage.write("k.refuse", "private-2");
        stage.cut(stage.world.put("after-lapse", "")).await;
        until("a third run", || runs(&stage) > 2).await;
        let began = Instant::now();
        running.until_err("the session has lapsed").await;
        running.until_err("failed (exit status: 1)").await;
        sleep(Duration::from_secs(59).saturating_sub(began.elapsed())).await;
        assert!(runs(&stage) <= 2 + 4, "{} runs", runs(&stage));

        // A new entry does not wait for the old one's rest.
        stage.configure(json!({}), json!({"token": "private-4"}));
        running.until_out("after-lapse").await;
        assert!(!running.text(1).contains("private"), "{}", running.text(1));
    };
    futures::future::join_all(OURS.map(journey)).await;
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn rotated_credentials_are_taken_up_and_the_identity_stays() {
    let mut stage = Stage::new().await;
    for client in OURS {
        let name = |step: &str| format!("{client:?}-{step}").to_lowercase();
        let last_identity = |stage: &Stage| stage.logged("k", 0).pop().unwrap();
        stage.remove("k.refuse");

        stage.certify(json!({"name": "me", "subject": "old", "issuer": "ca"}));
        stage.certify(json!({"name": "new", "issuer": "ca"}));
        stage.configure(json!({}), json!({"client-certificate": "me.crt", "client-key": "me.key"}));
        let running = stage.follow(client).await;
        stage.write("me.crt", stage.read("new.crt"));
        stage.write("k.refuse", "CN=old");
        stage.cut(stage.world.put(&name("certificate"), "")).await;
        running.until_err("the client key is not that of the client certificate").await;
        stage.write("me.key", stage.read("new.key"));
        running.until_out(&name("certificate")).await;
        drop(running);

        // The plugin's token expires, and no request is refused for it.
        let soon = "$(date -u -d '+2 seconds' +%Y-%m-%dT%H:%M:%SZ)";
        stage.write("script", printing(json!({"token": "first", "expirationTimestamp": soon})));
        stage.configure(json!({}), plugin(json!({})));
        let running = stage.follow(client).await;
        stage.write("script", printing(json!({"token": "second"})));
        sleep(Duration::from_secs(3)).await;
        stage.cut(stage.world.put(&name("expiry"), "")).await;
        running.until_out(&name("expiry")).await;
        assert_eq!(last_identity(&stage), "Bearer second");
        drop(running);

        // The context gets another user and another namespace, and the user a token and an identity.
        stage.set(&[("KUBE_RS_DEBUG_IMPERSONATE_USER", "viewer")]);
        let acts_as = if client == Client::Command { "viewer" } else { "" };
        stage.configure(json!({}), json!({"token": "private-1", "as": acts_as}));
        let running = stage.follow(client).await;
        let mut changed = stage.kubeconfig(json!({}), json!({"token": "private-2", "as": "admin"}));
        changed["users"].as_array_mut().unwrap().push(json!({"name": "other", "user": {"token": "other"}}));
        changed["contexts"][0]["context"]["user"] = "other".into();
        changed["current-context"] = "gone".into();
        stage.write("config", "current-context: {half");
        stage.write("k.refuse", "private-1");
        stage.cut(stage.world.put(&name("token"), "")).await;
        running.until_err("cannot read the configuration again").await;
        stage.configure(json!({}), json!({}));
        running.until_err("has no credentials any more").await;
        stage.write("config", changed.to_string());
        running.until_out(&name("token")).await;
        assert_eq!(last_identity(&stage), "Bearer private-2 as=viewer");
        stage.set(&[]);
    }
}
