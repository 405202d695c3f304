use std::fs;

use serde_json::json;

use crate::harness::{Running, World};

fn yaml(world: &World, user: &str) -> String {
    format!(
        "current-context: c\nclusters:\n- name: k\n  cluster:\n    server: {}\nusers:\n- name: u\n  user: {user}\n\
         contexts:\n- name: c\n  context:\n    cluster: k\n    user: u\n    namespace: shop\n",
        world.server.url()
    )
}

async fn lists_shop(world: &World, list: &str) {
    let ended = Running::start(world.command("watch cm --until-synced").env("KUBECONFIG", list)).end().await;
    assert!(ended.success().err.contains("configmaps in namespace shop"));
}

#[tokio::test]
async fn a_kubeconfig_may_be_saved_in_any_usual_way() {
    let world = World::new().await;
    let plain = yaml(&world, "{token: \"\", client-certificate: \"\", client-key-data: \"\"}");
    let json = json!({
        "current-context": "c",
        "clusters": [{"name": "k", "cluster": {"server": world.server.url().trim_start_matches("http://")}}],
        "contexts": [{"name": "c", "context": {"cluster": "k", "namespace": "shop"}}],
    });
    let windows = format!("\u{feff}{}", plain.replace('\n', "\r\n"));
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [
        plain.into_bytes(),
        windows.into_bytes(),
        utf16,
        format!("{json:#}").replace("  ", "\t").into_bytes(),
    ] {
        fs::write(world.folder.path().join("k"), bytes).unwrap();
        lists_shop(&world, "k").await;
    }
}

#[tokio::test]
async fn a_list_skips_missing_files_and_the_first_real_value_wins() {
    let world = World::new().await;
    let write = |name, text: &str| fs::write(world.folder.path().join(name), text).unwrap();
    write("empty", "");
    write("blank", "kind: Config\ncurrent-context: \"\"\nclusters: null\n");
    write("first", &format!("current-context: overridden\n{}", yaml(&world, "{}")));
    write("second", &yaml(&world, "{}").replace("shop", "other"));
    lists_shop(&world, "missing::empty:blank:first:second").await;
}

#[tokio::test]
async fn a_broken_kubeconfig_is_named_but_not_quoted() {
    let world = World::new().await;
    for bytes in [yaml(&world, "{token: private-token, oops").into_bytes(), vec![0xff, 0xfe, 1]] {
        fs::write(world.folder.path().join("broken"), bytes).unwrap();
        let ended = world.run("watch cm --kubeconfig broken").await.fails(1, "kubeconfig broken: not valid");
        assert!(!ended.err.contains("private-token"), "{}", ended.err);
    }
}

#[tokio::test]
async fn flags_take_the_place_of_a_kubeconfigs_fields_or_of_all_of_it() {
    let world = World::new().await;
    let url = world.server.url();
    let credentials = || {
        let requests = world.server.requests().unwrap();
        requests.last().unwrap().header("authorization").map(String::from)
    };
    let run = async |flags: &str| {
        let line = format!("watch cm --until-synced {flags}");
        Running::start(world.command(&line).env("KUBECONFIG", "k")).end().await
    };
    let anonymous = run(&format!("-s {}", url.trim_start_matches("http://"))).await.success();
    assert!(!anonymous.err.contains("credentials"), "{}", anonymous.err);

    let write = |text: String| fs::write(world.folder.path().join("k"), text).unwrap();
    write(yaml(&world, "{token: own}").replace(url, "https://127.0.0.1:1"));
    assert!(run(&format!("--server {url}")).await.success().err.contains("namespace shop"));
    assert_eq!(credentials(), None, "the kubeconfig's token went to another server in the clear");

    write(yaml(&world, "{exec: {command: absent}}"));
    let notice = format!("no credentials are sent to {url}, since it is not encrypted");
    for server in ["", url, url.trim_start_matches("http://")] {
        let ended = run(&format!("--token given --server={server}")).await.success();
        assert_eq!((credentials(), ended.err.matches(&notice).count()), (None, 1), "{}", ended.err);
    }

    write(yaml(&world, "{token: own}").replace("current-context: c", ""));
    // kubectl leaves the token out in silence, and its users spend hours looking for it.
    assert!(run("--cluster k --user u").await.success().err.contains(&notice));
    assert_eq!(credentials(), None, "the kubeconfig's token went in the clear");
    run("--server https://127.0.0.1:1 --certificate-authority k").await.fails(1, "holds no PEM certificate");
    run("--cluster other").await.fails(1, "no cluster \"other\"");
    run("--cluster k --user other").await.fails(1, "no user \"other\"");
    run("--cluster k --certificate-authority absent").await.fails(1, "--certificate-authority absent");
}
