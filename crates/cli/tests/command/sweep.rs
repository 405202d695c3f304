//! `sweep`, of a program. This test binary plays that program, through `operator`.

use std::path::Path;
use std::time::Duration;
use std::{env, fs};

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::ResourceExt;
use kube_informer::{Action, Cluster, Controller};
use rustix::process::{Pid, Signal, test_kill_process};
use serde_json::json;
use tempfile::TempDir;
use tokio::process::Command;

use crate::harness::{Ended, Running, deltas};

const PAGE: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: page\ndata:\n  text: hello\n";
const COPY: &str = "apiVersion: v1\nkind: Secret\nmetadata:\n  name: page\n";

/// Gives each ConfigMap a Secret. With `CARELESS` it drops errors, and with `ADDRESS` it listens there.
#[tokio::test]
#[ignore = "is the program that the other tests sweep"]
async fn operator() {
    let Some(kubeconfig) = env::var_os("KUBECONFIG").filter(|_| env::var_os("SWEPT").is_some()) else {
        return;
    };
    println!("\u{1b}[2J reading {}", kubeconfig.display());
    let _listener = env::var("ADDRESS").ok().map(|address| std::net::TcpListener::bind(address).unwrap());
    let cluster = Cluster::infer().await.unwrap();
    let secrets = cluster.informer::<Secret>().start();
    let controller = Controller::new(&cluster.informer::<ConfigMap>().start()).owns(&secrets);
    let running = controller.run(async move |_, ctx| {
        if let Some(page) = ctx.object() {
            let applied = ctx.apply(&secrets, json!({"metadata": {"name": page.name_any()}})).await;
            if env::var_os("CARELESS").is_none() {
                applied?;
            }
        }
        Ok(Action::done())
    });
    running.await.unwrap();
}

fn folder() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("steps")).unwrap();
    fs::write(folder.path().join("steps/00-create.yaml"), PAGE).unwrap();
    fs::write(folder.path().join("steps/00-assert.yaml"), COPY).unwrap();
    folder
}

/// The operator is started by a shell, which also leaves a child, and notes the ids of both in `pids`.
fn sweep(folder: &Path, flags: &str, variables: &str) -> Command {
    let mut command =
        deltas(folder, &format!("sweep --steps steps --quiet-for 1s --save-to saved {flags} -- sh -c"));
    let script = format!(
        "sleep 600 & echo $$ $! >> pids; SWEPT=1 {variables} exec \"$0\" --exact sweep::operator --ignored --nocapture"
    );
    command.arg(script).arg(env::current_exe().unwrap());
    command
}

async fn run(mut command: Command) -> Ended {
    Running::start(&mut command).end().await
}

async fn no_process_is_left(folder: &Path) {
    for id in fs::read_to_string(folder.join("pids")).unwrap().split_whitespace() {
        let pid = Pid::from_raw(id.parse().unwrap()).unwrap();
        // One that is dead stays a zombie where nothing reaps orphans.
        let is_zombie =
            || fs::read_to_string(format!("/proc/{id}/stat")).is_ok_and(|stat| stat.contains(") Z "));
        let gone = async {
            while test_kill_process(pid).is_ok() && !is_zombie() {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(30), gone).await.expect("a process is left");
    }
}

#[tokio::test]
async fn a_right_program_passes_side_by_side_and_its_least_role_is_printed() {
    let folder = folder();
    let ended = run(sweep(folder.path(), "--junit results.xml", "ADDRESS=127.0.0.1:{port}")).await.success();
    assert!(ended.out.contains("cases passed on the embedded server"), "{ended:?}");
    assert!(ended.out.contains("resources: [\"configmaps\"]\n  verbs: [\"list\",\"watch\"]"), "{ended:?}");
    assert!(ended.err.contains("sweep: ") && !ended.err.contains("fixed port"), "{ended:?}");
    let junit = fs::read_to_string(folder.path().join("results.xml")).unwrap();
    assert!(junit.contains("<testcase name=\"crash-1\"") && junit.contains("failures=\"0\""), "{junit}");
    no_process_is_left(folder.path()).await;
}

#[tokio::test]
async fn a_finding_exits_with_1_and_leaves_a_recording_that_replays() {
    let folder = folder();
    let ended = run(sweep(folder.path(), "--only refused --longest-retry 2s", "CARELESS=1")).await;
    assert_eq!(ended.code, Some(1), "{ended:?}");
    for words in [
        "Secret default/page is missing",
        "add --skip refused-1",
        "add --only refused-1",
        "saved/refused-1.log",
    ] {
        assert!(ended.out.contains(words), "{words}: {ended:?}");
    }
    let replayed = run(deltas(folder.path(), "replay saved/refused-1.rec -o diff")).await.success();
    assert!(replayed.out.contains("default/page"), "{replayed:?}");
    no_process_is_left(folder.path()).await;
}

#[tokio::test]
async fn a_program_with_a_fixed_port_is_not_blamed_for_it() {
    let folder = folder();
    let port = std::net::TcpListener::bind("127.0.0.77:0").unwrap().local_addr().unwrap().port();
    run(sweep(folder.path(), "--only lag", &format!("ADDRESS=127.0.0.77:{port}"))).await.success();
}

#[tokio::test]
async fn no_process_outlives_an_interrupt_or_a_kill() {
    for signal in [Signal::INT, Signal::KILL] {
        let folder = folder();
        let running = Running::start(&mut sweep(folder.path(), "--quiet-for 1m --junit results.xml", ""));
        running.until_err("first run").await;
        running.signal(signal);
        assert_ne!(running.end().await.code, Some(0));
        let junit = fs::read_to_string(folder.path().join("results.xml")).unwrap();
        assert_eq!(junit.contains("<error"), signal == Signal::INT, "{junit}");
        no_process_is_left(folder.path()).await;
    }
}

#[tokio::test]
async fn a_wrong_call_exits_with_2_and_names_the_cause() {
    let folder = folder();
    for name in ["kustomization.yaml", "kustomizeconfig.yaml"] {
        fs::write(folder.path().join(name), "resources: [bases]\n").unwrap();
    }
    for (line, words) in [
        ("--steps steps --crds . -- true", "Its kustomization is not followed"),
        ("--steps steps", "<PROGRAM>"),
        ("--steps nowhere -- true", "cannot read nowhere"),
        ("--steps steps --crds steps -- true", "steps has no CustomResourceDefinition"),
        ("--steps steps --role steps -- true", "steps has no Role"),
        ("--steps steps --skip cash -- true", "no \"cash\" to skip"),
        ("--steps steps --ignore /data -- true", "Secret:/data/password"),
        ("--steps steps --junit steps -- true", "cannot write steps"),
        ("--steps steps --context prod -- true", "starts servers of its own"),
        ("--steps steps -- ./no-such-program", "cannot run ./no-such-program"),
        ("--steps steps --upgrade-from ./no-such-older -- true", "cannot run ./no-such-older"),
        ("--steps steps -- printf \\033[2Jusage", "Its output ends:\n  \\u001b[2Jusage"),
    ] {
        let ended = run(deltas(folder.path(), &format!("sweep {line}"))).await;
        assert!(ended.code == Some(2) && ended.err.contains(words), "{line}: {ended:?}");
    }
}
