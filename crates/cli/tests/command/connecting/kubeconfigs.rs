//! Kubeconfigs as tools and people write them.

use std::collections::BTreeSet;

use serde_json::json;

use super::stage::{Client, Outcome::*, Stage};
use crate::harness::Running;

const TOKEN: &str = "Bearer private";

fn yaml(stage: &Stage, users: &str, contexts: &str) -> String {
    format!(
        "apiVersion: v1\nkind: Config\ncurrent-context: c\nclusters:\n- name: k\n  cluster:\n    \
         server: https://127.0.0.1:{}\n    certificate-authority: ca.crt\nusers:\n- name: u\n  user:\n    \
         token: private\n{users}contexts:\n- name: c\n  context:\n    cluster: k\n    user: u\n{contexts}",
        stage.port
    )
}

fn as_editors_save(text: &str) -> Vec<Vec<u8>> {
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = |unit: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(unit).collect();
    let plain = [text.replace('\n', "\r\n"), text.replace('\n', "  \n") + "\n\n", text.trim_end().to_owned()];
    [windows.clone().into_bytes(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)]
        .into_iter()
        .chain(plain.map(String::into_bytes))
        .collect()
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn only_what_is_used_is_judged_however_it_was_saved() {
    let mut stage = Stage::new().await;
    let exec = |field: &str| format!("- name: x\n  user:\n    exec: {{command: x, {field}}}\n");
    for (users, contexts) in [
        ("", "- name: x\n  context: {}\n- name: z\n  context: {user: u}\n- name: w\n- null\n"),
        ("- null\n- name: x\n  user: null\n", "preferences: null\nextensions:\n- name: e\nunknown: [1]\n"),
        ("- name: x\n  user:\n    auth-provider: {name: gone, config: null}\n    client-key: absent\n", ""),
        (&exec("provideClusterInfo: null, interactiveMode: '', args: null, env: null"), ""),
        (&exec("env: [{name: A, value: null}, null], interactiveMode: Sometimes"), ""),
        (
            "    extensions: [{name: e}]\n    as-groups: null\n    username: ''\n    exec: null\n",
            "    namespace: ''\n",
        ),
        ("", "---\n"),
        ("    <<: {as-uid: ''}\n", "current-context: c # again\n"),
    ] {
        stage.write("config", yaml(&stage, users, contexts));
        stage.expect(&format!("{users}{contexts}"), As(TOKEN)).await;
    }
    let clean = yaml(&stage, "", "");
    for (number, bytes) in as_editors_save(&clean).into_iter().enumerate() {
        stage.write("config", bytes);
        stage.expect(&format!("saved in way {number}"), As(TOKEN)).await;
    }
    let wrapped: Vec<_> = stage
        .base64("ca.crt")
        .as_bytes()
        .chunks(64)
        .map(|it| String::from_utf8_lossy(it).into_owned())
        .collect();
    let identity = "client-certificate: server.crt\n    client-key: server.key";
    stage.write("token", "private");
    for (from, to, outcome) in [
        ("certificate-authority: ca.crt", format!("certificate-authority-data: |\n      {}", wrapped.join("\n      ")), As(TOKEN)),
        ("certificate-authority: ca.crt", "insecure-skip-tls-verify: yes".into(), As(TOKEN)),
        ("ca.crt", "absent.crt".into(), Fails("absent.crt")),
        ("https://", "HTTPS://".into(), As(TOKEN)),
        ("https://", "ftp://me:private@".into(), Fails("not an http:// or https:// URL")),
        ("127.0.0.1:", "127.0.0.1:x".into(), Fails("not an http:// or https:// URL")),
        ("https://", "https://me:private@".into(), As("Basic bWU6cHJpdmF0ZQ==")),
        ("token: private", "username: me\n    password: private".into(), As("Basic bWU6cHJpdmF0ZQ==")),
        ("token: private", "token: private\n    username: me\n    password: private".into(), Fails("both a token and")),
        ("token: private", "token: private\n    password: private".into(), Fails("both a token and")),
        ("token: private", "tokenFile: token\n    username: me".into(), Fails("both a token and")),
        ("token: private", "auth-provider: {name: oidc}\n    exec: {command: x}".into(), Fails("both exec and")),
        ("token: private", format!("{identity}\n    client-certificate-data: {}", stage.base64("server.crt")), Fails("both client-certificate and")),
        ("token: private", format!("{identity}\n    client-key-data: {}", stage.base64("server.key")), Fails("both client-key and")),
        ("ca.crt", format!("ca.crt\n    certificate-authority-data: {}", stage.base64("ca.crt")), Fails("both certificate-authority and")),
        ("token: private", "token: \"private\\nline\"".into(), Fails("line break")),
        ("token: private", "token: {private".into(), Fails("not valid")),
        ("token: private", "token: private\n    client-key: absent".into(), As(TOKEN)),
        ("token: private", "token: |\n      private".into(), OursWork),
        ("token: private", "auth-provider: {name: gcp}".into(), Fails("gke-gcloud-auth-plugin")),
        ("current-context: c", "current-context: gone".into(), Fails("no context \"gone\"")),
        ("cluster: k", "cluster: gone".into(), OursFail("no cluster \"gone\"")),
        (
            "token: private",
            "token: private\n    as: é\n    as-uid: '1'\n    as-groups: [a, b]\n    as-user-extra: {a/b: [c]}".into(),
            As("Bearer private as=é as=1 as=a as=b as=c"),
        ),
    ] {
        stage.write("config", clean.replace(from, &to));
        // Without a cluster, kubectl would try a port on which the test has started nothing.
        for client in super::stage::ALL.into_iter().filter(|it| *it != Client::Kubectl || to != "cluster: gone") {
            stage.expect_of(client, &to, outcome).await;
        }
    }

    stage.gateway(json!({"chain": []})).await;
    let plain = json!({"server": format!("http://me:private@127.0.0.1:{}", stage.port)});
    stage.configure(plain, json!({"token": "private"}));
    for client in super::stage::OURS {
        stage.expect_of(client, "a password in a plain URL", As("")).await;
    }
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1beta1", "command": "absent"});
    for user in
        [json!({"token": "private"}), json!({"username": "me", "password": "private"}), json!({"exec": exec})]
    {
        stage.configure(json!({"server": format!("http://127.0.0.1:{}", stage.port)}), user);
        stage.expect("plain HTTP", As("")).await;
    }
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn files_are_found_and_merged_as_by_kubectl() {
    let mut stage = Stage::new().await;
    let whole =
        stage.kubeconfig(json!({"certificate-authority": "../ca.crt"}), json!({"tokenFile": "token"}));
    stage.write("empty", "");
    stage.write("first", json!({"current-context": "c", "contexts": whole["contexts"]}).to_string());
    stage.write(
        "clusters/config",
        json!({"current-context": "other", "clusters": whole["clusters"]}).to_string(),
    );
    stage.write("users/config", json!({"users": whole["users"]}).to_string());
    stage.write("users/token", "private\n");
    stage.configure(json!({"server": "https://127.0.0.1:1"}), json!({"token": "late", "as": "late"}));
    stage.set(&[("KUBECONFIG", "missing::empty:first:clusters/config:users/config:first:config")]);
    stage.expect("a list", As(TOKEN)).await;

    stage.write(".kube/config", whole.to_string());
    stage.write(".kube/token", "private");
    stage.set(&[("KUBECONFIG", "")]);
    stage.expect("the usual file", As(TOKEN)).await;

    stage.set(&[]);
    stage.configure(json!({}), json!({"token": "old", "tokenFile": "token"}));
    stage.expect("a token beside a missing file", As("Bearer old")).await;
    stage.write("token", "private\n");
    stage.expect("a token beside a file", As(TOKEN)).await;
    stage.configure(json!({}), json!({"tokenFile": "token"}));
    for (number, bytes) in as_editors_save("private\n").into_iter().enumerate() {
        stage.write("token", bytes);
        // kubectl would send a byte order mark.
        for client in super::stage::ALL.into_iter().filter(|client| *client != Client::Kubectl || number > 2)
        {
            stage.expect_of(client, &format!("a token saved in way {number}"), As(TOKEN)).await;
        }
    }
    stage.remove("token");
    stage.expect("no token file", Fails("token file")).await;
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn the_token_flag_goes_over_no_plain_http_and_takes_the_place_of_a_password() {
    let mut stage = Stage::new().await;
    let with_token = async |stage: &Stage, client: Client, flags: &[&str]| {
        stage.remove("k.log");
        let ended =
            Running::start(stage.command(client, false).args(["--token", "private"]).args(flags)).end().await;
        (ended, BTreeSet::from_iter(stage.logged("k", 0)))
    };
    // kubectl's users are puzzled that it refuses this. The flag leaves no doubt about what is meant.
    stage.configure(json!({}), json!({"username": "me", "password": "other"}));
    with_token(&stage, Client::Kubectl, &[]).await.0.fails(1, "more than one authentication method");
    assert_eq!(with_token(&stage, Client::Command, &[]).await.1, [TOKEN.to_owned()].into());

    let port = stage.gateway(json!({"chain": []})).await;
    stage.write("config", "");
    for server in [format!("127.0.0.1:{port}"), format!("http://127.0.0.1:{port}")] {
        for client in [Client::Kubectl, Client::Command] {
            let (ended, identities) = with_token(&stage, client, &["-s", &server]).await;
            assert_eq!(
                (ended.code, identities),
                (Some(0), [String::new()].into()),
                "{client:?}: {}",
                ended.err
            );
        }
    }
}
