//! One replica at a time.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::api::Patch;
use kube_informer::{Action, Cluster, Controller, ErrorKind, LeaderElection};
use kube_informer_testkit::{Fault, Verb};
use serde_json::json;
use tempfile::NamedTempFile;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

use crate::support::{A_WHILE, Journal, Process, World, informers, soon, until};

const LEASE: Duration = Duration::from_secs(4);

fn leases(world: &World) -> Api<Lease> {
    Api::default_namespaced(world.server.client())
}

/// A replica whose one reconcile never ends, and keeps appending its name and a number of its own to a file.
async fn replica(cluster: Cluster, name: String, log: Box<Path>) {
    let election = LeaderElection::new(&cluster, "lock").lease_duration(LEASE);
    let controller = Controller::new(&informers(&cluster).0).leader_election(&election);
    let run = controller.run(async move |_, _| {
        let (mut log, line) =
            (std::fs::File::options().append(true).open(&log)?, format!("{name} {}\n", fastrand::u64(..)));
        loop {
            log.write_all(line.as_bytes())?;
            sleep(Duration::from_millis(10)).await;
        }
    });
    run.await.unwrap();
}

struct Log(NamedTempFile);

impl Log {
    fn new() -> Self {
        Self(NamedTempFile::new().unwrap())
    }

    /// Waits until this replica is the one at work. No reconcile may go on after another has begun.
    async fn turn_of(&self, name: &str) {
        until(async || {
            let text = std::fs::read_to_string(self.0.path()).unwrap();
            let mut turns: Vec<&str> =
                text.split_inclusive('\n').filter(|line| line.ends_with('\n')).collect();
            turns.dedup();
            let distinct: std::collections::HashSet<&&str> = turns.iter().collect();
            assert_eq!(distinct.len(), turns.len(), "reconciles overlap: {turns:?}");
            turns.last().is_some_and(|turn| turn.starts_with(name))
        })
        .await;
    }
}

#[tokio::test]
async fn a_leader_that_is_cut_off_stops_before_the_standby_starts_and_can_lead_again() {
    let (world, log) = (World::new().await, Log::new());
    world.create("a", "1").await;
    let proxy = world.server.proxy().await.unwrap();
    tokio::spawn(replica(Cluster::from_config(proxy.config()).unwrap(), "first".into(), log.0.path().into()));
    log.turn_of("first").await;
    let second = tokio::spawn(replica(world.cluster.clone(), "second".into(), log.0.path().into()));

    proxy.stall();
    log.turn_of("second").await;
    proxy.heal().await.unwrap();
    sleep(A_WHILE).await;
    second.abort();
    log.turn_of("first").await;
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn replicas_never_overlap_when_the_leader_is_cut_off_frozen_or_killed() {
    // The replicas are processes: this same test, started again with these variables.
    if let (Ok(name), Some(log)) = (std::env::var("REPLICA_NAME"), std::env::var_os("REPLICA_LOG")) {
        return replica(Cluster::infer().await.unwrap(), name, Path::new(&log).into()).await;
    }
    let (world, log) = (World::real().await, Log::new());
    let start = |name: &str, kubeconfig: &Path| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--ignored", "replicas_never_overlap_when_the_leader_is_cut_off_frozen_or_killed"]);
        command.env("KUBECONFIG", kubeconfig).env("REPLICA_NAME", name).env("REPLICA_LOG", log.0.path());
        Process(command.stdout(Stdio::null()).spawn().unwrap())
    };
    let signal = |name: &str, process: &Process| {
        let kill = format!("kill -s {name} {}", process.0.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    };
    world.create("a", "1").await;
    let proxy = world.server.proxy().await.unwrap();
    let first = start("first", proxy.kubeconfig());
    log.turn_of("first").await;
    let second = start("second", world.server.kubeconfig());

    proxy.stall();
    log.turn_of("second").await;
    proxy.heal().await.unwrap();

    signal("STOP", &second);
    log.turn_of("first").await;
    signal("CONT", &second);
    sleep(LEASE / 2).await;

    drop(first);
    log.turn_of("second").await;
    assert!(leases(&world).get("lock").await.unwrap().spec.unwrap().lease_transitions >= Some(3));
}

#[tokio::test]
async fn a_standby_keeps_its_cache_and_the_deletes_and_takes_over_when_the_last_controller_resigns() {
    let world = World::new().await;
    world.create("a", "1").await;
    world.create("b", "1").await;
    let election =
        |seconds| LeaderElection::new(&world.cluster, "lock").lease_duration(Duration::from_secs(seconds));
    let (leader, standby) = (election(3600), election(6));
    let (maps, mut stops) = (world.informers().0, Vec::new());
    for _ in 0..2 {
        let (stop, stopped) = oneshot::channel::<()>();
        let journal = Journal::of(Controller::new(&maps).leader_election(&leader).shutdown_on(stopped));
        journal.expect(&["a=1", "b=1"]).await;
        stops.push(stop);
    }
    let warm = Cluster::from_config(world.server.config()).unwrap().informer::<ConfigMap>().start();
    let requests = || world.requests_for("leases").len();
    let before = requests();
    let journal = Journal::of(Controller::new(&warm).leader_election(&standby));
    until(async || requests() > before).await;
    world.delete("b").await;
    until(async || warm.len() == 1).await;

    stops.pop();
    journal.expect_silence().await;
    assert!(leader.is_leader() && !standby.is_leader());
    stops.pop();
    journal.expect(&["b gone", "a=1"]).await;
    assert!(!leader.is_leader());
}

/// Another replica's Lease, by whose clock it is the year 2000.
async fn rivals_lease(world: &World, seconds: u32) {
    let spec = json!({ "holderIdentity": "rival", "leaseDurationSeconds": seconds, "renewTime": "2000-01-01T00:00:00.000000Z" });
    let lease = json!({ "metadata": { "name": "lock" }, "spec": spec });
    if leases(world).patch("lock", &Default::default(), &Patch::Merge(&lease)).await.is_err() {
        leases(world).create(&Default::default(), &serde_json::from_value(lease).unwrap()).await.unwrap();
    }
}

fn candidate(world: &World) -> (LeaderElection, Journal) {
    let election = LeaderElection::new(&world.cluster, "lock").lease_duration(Duration::from_secs(2));
    (election.clone(), Journal::of(Controller::new(&world.informers().0).leader_election(&election)))
}

#[tokio::test]
async fn a_standby_waits_the_holders_duration_by_its_own_clock() {
    let world = World::new().await;
    rivals_lease(&world, 4).await;
    let (began, (election, _)) = (Instant::now(), candidate(&world));
    until(async || election.is_leader()).await;
    assert!(began.elapsed() >= Duration::from_secs(4));
}

#[tokio::test]
async fn a_leader_yields_to_a_new_holder_and_a_deleted_lease_is_no_release() {
    let world = World::new().await;
    let (election, journal) = candidate(&world);
    until(async || election.is_leader()).await;
    rivals_lease(&world, 3600).await;
    until(async || !election.is_leader()).await;
    // More reads, so that it has certainly seen the rival's name.
    let reads = || world.server.requests().unwrap().iter().filter(|r| r.verb() == Verb::Get).count();
    let before = reads();
    until(async || reads() >= before + 3).await;

    leases(&world).delete("lock", &Default::default()).await.unwrap();
    world.create("a", "1").await;
    let before = reads();
    until(async || reads() >= before + 3).await;
    journal.expect_silence().await;
}

#[tokio::test]
async fn a_forbidden_lease_ends_the_run_and_says_so() {
    let world = World::new().await;
    world.server.inject(Fault::status(403).resource("leases")).unwrap();
    let election = LeaderElection::new(&world.cluster, "lock");
    let controller = Controller::new(&world.informers().0).leader_election(&election).start_timeout(A_WHILE);
    let error = soon(controller.run(async |_, _| Ok(Action::done()))).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Forbidden);
    assert!(error.to_string().contains("leases.coordination.k8s.io default/lock"), "{error}");
}

#[tokio::test]
async fn a_new_leader_waits_for_a_watch_that_is_down() {
    let world = World::new().await;
    world.create("a", "old").await;
    rivals_lease(&world, 3600).await;
    let proxy = world.server.proxy().await.unwrap();
    let maps = informers(&Cluster::from_config(proxy.config()).unwrap()).0;
    let election = LeaderElection::new(&world.cluster, "lock").lease_duration(LEASE);
    let journal = Journal::of(Controller::new(&maps).leader_election(&election).start_timeout(Duration::MAX));
    soon(maps.synced()).await.unwrap();
    proxy.refuse().await.unwrap();
    until(async || !maps.status().is_live()).await;

    rivals_lease(&world, 1).await;
    until(async || election.is_leader()).await;
    journal.expect_silence().await;
    proxy.heal().await.unwrap();
    journal.expect(&["a=old"]).await;
}

#[tokio::test]
async fn a_new_leader_waits_for_a_watch_that_is_blocked() {
    let world = World::new().await;
    world.create("a", "1").await;
    let maps = world.informers().0;
    soon(maps.synced()).await.unwrap();
    world.server.inject(Fault::status(403).resource("configmaps").verbs([Verb::List, Verb::Watch])).unwrap();
    world.server.close_watches().unwrap();
    until(async || maps.status().state() == kube_informer::State::Blocked).await;
    world.set("a", "2").await;

    let election = LeaderElection::new(&world.cluster, "lock");
    let journal = Journal::of(Controller::new(&maps).leader_election(&election).start_timeout(Duration::MAX));
    until(async || election.is_leader()).await;
    journal.expect_silence().await;
    world.server.clear_faults();
    journal.up_to("a=2").await;
}
