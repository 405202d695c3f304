//! What only a real control plane does.

use kube_informer_testkit::Server;
use serde_json::json;

use crate::support::*;

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn the_controllers_make_a_deployments_pods_and_the_scheduler_looks_at_them() {
    let server = Server::builder().real(true).controllers(true).start().await.unwrap();
    let http = Http::new(server.config());
    let (deployments, pods) =
        ("/apis/apps/v1/namespaces/default/deployments", "/api/v1/namespaces/default/pods");
    let template =
        json!({"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "c", "image": "i"}]}});
    let spec = json!({"replicas": 2, "selector": {"matchLabels": {"a": "b"}}, "template": template});
    http.post(deployments, json!({"metadata": {"name": "web"}, "spec": spec})).await.ok();
    let refused =
        |list: &Reply| list.body["items"][1]["status"]["conditions"][0]["reason"] == "Unschedulable";
    assert_eq!(names(&http.until(pods, refused).await).len(), 2);

    server.restart().await.unwrap();
    http.delete(&format!("{deployments}/web")).await.ok();
    http.until(pods, |list| names(&list.body).is_empty()).await;
}

#[tokio::test]
async fn the_embedded_server_has_no_controllers() {
    let misfit = Server::builder().real(false).controllers(true).start().await.unwrap_err();
    assert_eq!(misfit.to_string(), "the option controllers needs a real control plane");
}

/// Runs itself again as the process that is killed.
#[cfg(target_os = "linux")]
#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn a_control_plane_dies_with_a_killed_test() {
    use std::process::Stdio;
    use std::time::Duration;
    use std::{env, fs};

    use tokio::io::{AsyncBufReadExt, BufReader};

    const VICTIM: &str = "TESTKIT_TEST_VICTIM";
    if env::var_os(VICTIM).is_some() {
        let server = Server::real().await.unwrap();
        server.freeze().unwrap();
        println!("started");
        return tokio::time::sleep(TEST_TIMEOUT).await;
    }

    let folder = tempfile::tempdir().unwrap();
    let mut victim = tokio::process::Command::new(env::current_exe().unwrap());
    victim.args(["--ignored", "--nocapture", "a_control_plane_dies_with_a_killed_test"]);
    victim.env(VICTIM, "1").env("TMPDIR", folder.path()).stdout(Stdio::piped()).kill_on_drop(true);
    let mut victim = victim.spawn().unwrap();
    let mut lines = BufReader::new(victim.stdout.take().unwrap()).lines();
    while !lines.next_line().await.unwrap().expect("the victim ended").ends_with("started") {}

    // Each program's flags name the folder, and so does the shell that will remove it.
    let remains = || {
        let processes = fs::read_dir("/proc").unwrap().flatten();
        let commands =
            processes.filter_map(|process| fs::read_to_string(process.path().join("cmdline")).ok());
        let files = fs::read_dir(folder.path()).unwrap().flatten();
        (
            commands.filter(|command| command.contains(folder.path().to_str().unwrap())).count(),
            files.filter(|file| file.path().is_dir()).count(),
        )
    };
    assert_eq!(remains(), (3, 1));
    victim.kill().await.unwrap();
    let gone = async {
        while remains() != (0, 0) {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::time::timeout(TEST_TIMEOUT, gone).await.expect("something outlived the test");
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn a_compaction_with_nothing_left_to_compact_is_no_error() {
    let server = Server::real().await.unwrap();
    // Nothing writes to etcd from here on.
    server.stop().await.unwrap();
    server.compact().await.unwrap();
    server.compact().await.unwrap();
}

#[cfg(unix)]
#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn a_folder_from_setup_envtest_is_enough() {
    use std::env;

    let folder = tempfile::tempdir().unwrap();
    let assets = env::var_os("KUBEBUILDER_ASSETS").map(std::path::PathBuf::from);
    let folders: Vec<_> = assets.into_iter().chain(env::split_paths(&env::var_os("PATH").unwrap())).collect();
    for name in ["etcd", "kube-apiserver"] {
        let program = folders.iter().map(|folder| folder.join(name)).find(|program| program.is_file());
        std::os::unix::fs::symlink(program.unwrap(), folder.path().join(name)).unwrap();
    }
    // The programs are found through the environment, so the test that needs them runs in another process.
    let mut test = tokio::process::Command::new(env::current_exe().unwrap());
    test.args(["--exact", "protocol::garbage::the_default_server_collects_garbage"]);
    test.env("KUBE_TESTKIT", "real").env("KUBEBUILDER_ASSETS", folder.path()).env("PATH", "/usr/bin:/bin");
    let output = test.env_remove("KUBE_TESTKIT_ETCD").output().await.unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(report.contains("1 passed"), "{report}");
}
