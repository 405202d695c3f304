//! `auth-provider: oidc`, with refresh tokens that are good once.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::{Value, json};

use super::stage::{ALL, Client, OURS, Outcome::*, Stage, with};

/// Its claims are `{"exp":1}`.
const EXPIRED: &str = "e30.eyJleHAiOjF9.private";

/// Starts an issuer, and writes a kubeconfig for it behind a link. Gives the text.
async fn log_in(stage: &mut Stage, issuer: Value) -> String {
    let port = stage.serve("issuer", with(json!({"name": "idp", "chain": ["server"]}), issuer)).await;
    let text = format!(
        "# Mine.\r\ncurrent-context: c\r\ncontexts: [{{name: c, context: {{cluster: k, user: u}}}}]\r\nclusters:\r\n\
         - name: k\r\n  cluster: {{server: 'https://127.0.0.1:{}', certificate-authority: ca.crt}}\r\nusers:\r\n\
         - name: u\r\n  user:\r\n    auth-provider:\r\n      name: oidc\r\n      config:\r\n        \
         idp-issuer-url: https://127.0.0.1:{port}/\r\n        idp-certificate-authority-data: {}\r\n        \
         client-id: client\r\n        client-secret: private-secret\r\n        id-token: {EXPIRED} # short-lived\r\n        \
         refresh-token: \"private-refresh-0\"\r\nunknown: kept\r\n",
        stage.port,
        stage.base64("ca.crt")
    );
    stage.write("dotfiles/kubeconfig", &text);
    fs::set_permissions(stage.path("dotfiles/kubeconfig"), fs::Permissions::from_mode(0o640)).unwrap();
    stage.remove("config");
    stage.remove("idp.log");
    std::os::unix::fs::symlink("dotfiles/kubeconfig", stage.path("config")).unwrap();
    text
}

fn id_token(stage: &Stage) -> String {
    stage.read("config").split_whitespace().skip_while(|word| *word != "id-token:").nth(1).unwrap().into()
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn new_tokens_are_saved_and_kubectl_goes_on_with_them() {
    let mut stage = Stage::new().await;
    for (client, in_form) in OURS.into_iter().zip([false, true]) {
        let before = log_in(&mut stage, json!({"inForm": in_form})).await;
        stage.expect_of(client, "the first refresh", Works).await;
        let expected = before.replace(EXPIRED, &id_token(&stage)).replace("refresh-0", "refresh-1");
        assert_eq!(stage.read("config"), expected);
        assert!(stage.path("config").is_symlink() && !stage.path("config.lock").exists());
        assert_eq!(fs::metadata(stage.path("config")).unwrap().permissions().mode() & 0o777, 0o640);
        assert_eq!(fs::read_dir(stage.path("dotfiles")).unwrap().count(), 1);

        // Each in turn finds the id-token expired, and needs the refresh token that the last one left.
        for next in ALL.into_iter().chain([Client::Kubectl]) {
            stage.write("config", stage.read("config").replace(&id_token(&stage), EXPIRED));
            stage.expect_of(next, "in turn", Works).await;
        }
        assert_eq!(stage.read("idp.log").lines().count(), 5);
    }

    log_in(&mut stage, json!({})).await;
    let together =
        futures::future::join_all(OURS.repeat(3).into_iter().map(|client| stage.list(client))).await;
    together.into_iter().for_each(|ended| drop(ended.success()));
    assert_eq!(stage.read("idp.log"), "private-refresh-0\n");

    // A token that expires under a running watch, while someone else edits the file.
    log_in(&mut stage, json!({"seconds": 12})).await;
    let running = stage.follow(Client::Program).await;
    stage.write("config", stage.read("config") + "edited: meanwhile\r\n");
    tokio::time::sleep(std::time::Duration::from_secs(3)).await;
    stage.cut(stage.world.put("later", "")).await;
    running.until_out("later").await;
    drop(running);
    assert!(stage.read("config").contains("edited: meanwhile") && stage.read("idp.log").lines().count() > 1);
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn no_refresh_token_is_spent_and_lost() {
    let mut stage = Stage::new().await;
    for client in OURS {
        let before = log_in(&mut stage, json!({})).await;
        stage.write("config.lock", "");
        stage.expect_of(client, "kubectl's lock", Fails("config.lock is in the way")).await;
        assert_eq!((stage.read("idp.log"), stage.read("config")), (String::new(), before.clone()));
        assert!(stage.path("config.lock").exists());
        stage.remove("config.lock");

        stage.write("config", before.replace("refresh-0", "refresh-7"));
        stage.expect_of(client, "a spent token", Fails("invalid_grant … is spent; log in again")).await;

        stage.write("config", before.replace("issuer-url: https://127.0.0.1", "issuer-url: http://0.0.0.0"));
        stage.expect_of(client, "an issuer in the clear", Fails("is not encrypted")).await;

        log_in(&mut stage, json!({"halfway": true})).await;
        stage.expect_of(client, "half an answer", Fails("no id_token")).await;
        let issued = stage.read("idp.log").lines().count();
        assert!(stage.read("config").contains(&format!("private-refresh-{issued}")) && issued > 0);
    }

    // The user gives up while the issuer is answering.
    log_in(&mut stage, json!({})).await;
    let running = stage.start(Client::Command);
    super::stage::until("a refresh", || !stage.read("idp.log").is_empty()).await;
    running.stop().await;
    assert!(stage.read("config").contains("private-refresh-1"));
}
