//! Which programs a kubeconfig can have run.

use serde_json::json;

use super::credentials::{plugin, printing, runs};
use super::stage::{ALL, Client, OURS, Outcome, Outcome::*, Stage};

/// Also checks that the program has run only where the case works.
async fn expect(stage: &mut Stage, clients: &[Client], case: &str, outcome: Outcome<'_>) {
    for client in clients {
        stage.remove("runs");
        stage.expect_of(*client, case, outcome).await;
        assert_eq!(runs(stage), usize::from(matches!(outcome, OursWork | Works)), "{client:?}: {case}");
    }
}

/// An exec plugin and an `auth-provider`, which both run `command` as a shell.
fn users(stage: &Stage, command: &str) -> [serde_json::Value; 2] {
    stage.write("script", printing(json!({"token": "private"})));
    stage.write("provider", "echo >> runs; printf private");
    let provider = json!({"name": "gcp", "config": {"cmd-path": command, "cmd-args": "provider"}});
    [plugin(json!({"command": command})), json!({"auth-provider": provider})]
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn the_policy_of_kuberc_holds_for_each_sort_of_plugin_and_in_each_document() {
    let mut stage = Stage::new().await;
    let policy = |text: &str| format!("apiVersion: kubectl.config.k8s.io/v1beta1\nkind: Preference\n{text}");
    let allowing = |entry: &str| {
        policy(&format!("credentialPluginPolicy: Allowlist\ncredentialPluginAllowlist: [{entry}]"))
    };
    let deny = policy("credentialPluginPolicy: DenyAll");
    for user in users(&stage, "sh") {
        stage.configure(json!({}), user.clone());
        for (kuberc, variable, outcome) in [
            (deny.clone(), "", OursFail("DenyAll")),
            (deny.clone(), "off", OursWork),
            (allowing("{command: cat}"), "", OursFail("not in its credentialPluginAllowlist")),
            (allowing("{name: sh}"), "", OursWork),
            (policy("credentialPluginAllowlist: [{command: sh}]"), "", OursFail("is not Allowlist")),
            (policy(""), "absent", OursFail("kuberc absent")),
            (
                format!("apiVersion: kubectl.config.k8s.io/v9\nkind: Preference\n---\n{deny}"),
                "",
                OursFail("DenyAll"),
            ),
            (format!("{{broken\n---\n- a list\n---\n{deny}"), "", OursFail("DenyAll")),
            (format!("{deny}\n---\n{{broken"), "", OursFail("DenyAll")),
            (format!("{deny}\naliases: {{broken"), "", OursFail("not valid")),
            (policy("aliases: {broken"), "", OursWork),
        ] {
            stage.write(".kube/kuberc", &kuberc);
            stage.set(&[("KUBERC", variable)]);
            expect(&mut stage, &OURS, &format!("{user} under {kuberc}"), outcome).await;
        }
    }
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn no_plugin_is_found_relative_to_the_current_folder() {
    let mut stage = Stage::new().await;
    std::fs::create_dir(stage.path("bin")).unwrap();
    for link in ["log-me-in", "bin/log-me-in"] {
        std::os::unix::fs::symlink("/bin/sh", stage.path(link)).unwrap();
    }
    let (usual, bin) = (std::env::var("PATH").unwrap(), stage.path("bin").display().to_string());
    let [exec, provider] = users(&stage, "log-me-in");
    let relative = Fails("relative to the current folder");
    for (user, clients) in [(exec, &ALL[..]), (provider, &OURS[..])] {
        stage.configure(json!({}), user);
        for (entries, outcome) in
            [(".", relative), ("", relative), ("bin", relative), (&format!("{bin}:."), Works)]
        {
            stage.set(&[("PATH", &format!("{usual}:{entries}"))]);
            expect(&mut stage, clients, &format!("{entries:?} in PATH"), outcome).await;
        }
    }

    stage.set(&[]);
    let own_path = json!([{"name": "PATH", "value": format!("{usual}:.")}]);
    stage.configure(json!({}), plugin(json!({"command": "log-me-in", "env": own_path})));
    expect(&mut stage, &ALL, "in the entry's own PATH", relative).await;

    stage.set(&[("PATH", &format!(".:{usual}"))]);
    let allowlist = "credentialPluginPolicy: Allowlist\ncredentialPluginAllowlist: [{command: log-me-in}]";
    stage.write(".kube/kuberc", format!("kind: Preference\n{allowlist}"));
    expect(&mut stage, &OURS, "on the allowlist", relative).await;
}
