//! Real processes go from no shards to 3, to 4 and back, under load. They all append to one log.

use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kube_informer::{Action, Cluster, Controller, LeaderElection, Manager, Shard};
use tokio::time::sleep;

use super::let_the_server_cut;
use crate::support::{Process, World, until, value};

const LEASE: Duration = Duration::from_secs(4);
const KEYS: u32 = 40;

fn append(log: &Path, line: String) {
    File::options().create(true).append(true).open(log).unwrap().write_all((line + "\n").as_bytes()).unwrap();
}

/// Writes its line when a reconcile ends or is cancelled.
struct Ending(PathBuf, String);

impl Drop for Ending {
    fn drop(&mut self) {
        append(&self.0, std::mem::take(&mut self.1));
    }
}

/// What a child process does. With a count of 0 it has no shard.
async fn be_a_replica(count: u32, log: PathBuf) {
    let cluster = Cluster::infer().await.unwrap();
    let cluster = if count == 0 { cluster } else { cluster.shard(Shard::from_ordinal(count).unwrap()) };
    let controller =
        Controller::new(&cluster.informer::<ConfigMap>().namespace("default").labels("v").start());
    let controller = controller.workers(8).run_with(
        (count, log),
        async |map: Arc<ConfigMap>, _, (count, log): (u32, PathBuf)| {
            let words = format!("{} {} {count} {}", std::process::id(), map.name_any(), value(&*map));
            append(&log, format!("begin {words}"));
            let _ending = Ending(log, format!("end {words}"));
            sleep(Duration::from_millis(150)).await;
            Ok::<_, String>(Action::done())
        },
    );
    let election = LeaderElection::new(&cluster, "lock").lease_duration(LEASE);
    Manager::new(&cluster).election(&election).add(controller).run().await.unwrap();
}

/// Fails on an overlap. Gives each key's latest value that was reconciled by one of this many shards.
fn read(log: &Path, count: u32) -> HashMap<String, u32> {
    let text = std::fs::read_to_string(log).unwrap_or_default();
    let (mut open, mut latest) = (HashMap::new(), HashMap::new());
    for line in text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')) {
        match Vec::from_iter(line.split(' '))[..] {
            ["begin", process, key, ..] => assert_eq!(open.insert(key, process), None, "an overlap: {line}"),
            ["end", _, key, shards, value] => {
                open.remove(key);
                latest
                    .extend((shards == count.to_string()).then(|| (key.to_owned(), value.parse().unwrap())));
            }
            ["killed", process] => open.retain(|_, holder| *holder != process),
            _ => panic!("{line}"),
        }
    }
    latest
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn processes_change_their_number_of_shards_with_no_overlap_and_no_key_left_out() {
    if let Some((count, log)) = std::env::var("SHARDS").ok().zip(std::env::var_os("SHARDS_LOG")) {
        return be_a_replica(count.parse().unwrap(), log.into()).await;
    }
    let (world, folder, round) = (World::real().await, tempfile::tempdir().unwrap(), AtomicU32::new(0));
    let (log, test) = (folder.path().join("log"), std::thread::current().name().unwrap().to_owned());
    let_the_server_cut(&world).await;
    for key in 0..KEYS {
        world.create(&format!("k{key}"), "0").await;
    }
    let start = |ordinal: usize, count: u32| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--ignored", "--exact", &test]).env("KUBECONFIG", world.server.kubeconfig());
        command
            .env("HOSTNAME", format!("operator-{ordinal}"))
            .env("SHARDS", count.to_string())
            .env("SHARDS_LOG", &log);
        Process(command.stdout(Stdio::null()).spawn().unwrap())
    };
    let load = async {
        loop {
            let value = (round.fetch_add(1, Relaxed) + 1).to_string();
            for key in 0..KEYS {
                world.set(&format!("k{key}"), &value).await;
                sleep(Duration::from_millis(10)).await;
            }
        }
    };
    let all_are_reconciled_by = async |count: u32| {
        let (due, began) = (round.load(Relaxed) + 1, Instant::now());
        until(async || read(&log, count).values().filter(|value| **value >= due).count() == KEYS as usize)
            .await;
        println!("{count} shards have reconciled every key after {:.1?}", began.elapsed());
    };
    let rollouts = async {
        let mut replicas = vec![start(0, 0), start(1, 0)];
        all_are_reconciled_by(0).await;
        for count in [3, 4, 3] {
            // As a StatefulSet does it: it scales, and then replaces its Pods from the last to the first.
            let old = replicas.len();
            replicas.extend((old..count as usize).map(|ordinal| start(ordinal, count)));
            for ordinal in (0..old).rev() {
                // Before the last, both kinds of replica live together for longer than a Lease.
                sleep(if ordinal == 0 { LEASE * 3 / 2 } else { LEASE / 8 }).await;
                let Process(old) = &mut replicas[ordinal];
                let signal = if (count, ordinal) == (4, 1) { "-KILL" } else { "-TERM" };
                assert!(
                    Command::new("kill").args([signal, &old.id().to_string()]).status().unwrap().success()
                );
                until(async || old.try_wait().unwrap().is_some()).await;
                append(&log, format!("killed {}", old.id()));
                if ordinal < count as usize {
                    replicas[ordinal] = start(ordinal, count);
                }
            }
            replicas.truncate(count as usize);
            all_are_reconciled_by(count).await;
        }
    };
    tokio::select! {
        () = load => {}
        () = rollouts => {}
    }
    println!("{} reconciles", std::fs::read_to_string(&log).unwrap().matches("begin").count());
}
