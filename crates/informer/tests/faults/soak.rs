//! Churn and random faults for minutes on end: `cargo xtask soak`.

use std::{
    env, fs,
    time::{Duration, Instant},
};

use fastrand::Rng;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api,
    api::{Patch, PatchParams, PostParams},
};
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::{
    scene::{Scene, object},
    witness::Witness,
};

const KEYS: usize = 200;
const FAULTS: [&str; 10] =
    ["drop", "refuse", "stall", "silence", "cut", "lag", "freeze", "restart", "compact", "restore"];

#[derive(Clone, Copy, Debug)]
struct Usage {
    resident_kib: usize,
    tasks: usize,
    descriptors: usize,
}

fn usage() -> Usage {
    let status = fs::read_to_string("/proc/self/status").expect("the soak needs Linux's /proc");
    let resident = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    Usage {
        resident_kib: resident.trim().trim_end_matches(" kB").parse().unwrap(),
        tasks: tokio::runtime::Handle::current().metrics().num_alive_tasks(),
        descriptors: fs::read_dir("/proc/self/fd").unwrap().count(),
    }
}

fn setting(name: &str) -> Option<u64> {
    env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

/// One random write. It may fail, since the server may be down.
async fn write(maps: &Api<ConfigMap>, rng: &mut Rng) -> bool {
    let name = format!("churn-{}", rng.usize(..KEYS));
    let body = json!({"metadata": {"name": name}, "data": {"k": format!("{:08}", rng.u32(..)).repeat(400)}});
    let delete = rng.u8(..5) == 0;
    let attempt = async {
        if delete && maps.delete(&name, &Default::default()).await.is_ok() {
            return true;
        }
        maps.patch(&name, &PatchParams::default(), &Patch::Merge(&body)).await.is_ok()
            || maps.create(&PostParams::default(), &object(body)).await.is_ok()
    };
    timeout(Duration::from_secs(5), attempt).await.unwrap_or(false)
}

async fn inflict(scene: &Scene, witness: &Witness<ConfigMap>, fault: &str, rng: &mut Rng) {
    let Scene { server, proxy, .. } = scene;
    match fault {
        "drop" => proxy.drop_connections().await.unwrap(),
        "refuse" => proxy.refuse().await.unwrap(),
        "stall" => proxy.stall(),
        "silence" => proxy.silence_connections(),
        "cut" => proxy.cut_after(rng.usize(..100_000)),
        "lag" => proxy.lag(Duration::from_millis(rng.u64(..3000))),
        "freeze" => server.freeze().unwrap(),
        "restart" => server.restart().await.unwrap(),
        "compact" => {
            proxy.refuse().await.unwrap();
            sleep(Duration::from_secs(1)).await;
            server.compact().await.unwrap();
        }
        _ => witness.relist(),
    }
    sleep(Duration::from_millis(rng.u64(2_000..14_000))).await;
    server.thaw().unwrap();
    proxy.heal().await.unwrap();
    sleep(Duration::from_secs(2)).await;
}

#[tokio::test]
#[ignore = "takes ten minutes: cargo xtask soak"]
async fn churn_and_faults_leave_no_divergence_and_no_growth() {
    let length = Duration::from_secs(60 * setting("SOAK_MINUTES").unwrap_or(10));
    let seed = setting("SOAK_SEED").unwrap_or_else(|| fastrand::u64(..));
    println!("seed {seed}");
    let (mut weather, mut churn) = (Rng::with_seed(seed), Rng::with_seed(!seed));
    let scene = Scene::new(true).await;
    let witness = scene.witness().await;
    let (mut writes, mut samples, mut deck) = (0, Vec::new(), Vec::new());
    for _ in 0..3 * KEYS {
        write(&scene.maps, &mut churn).await;
    }

    let start = Instant::now();
    while start.elapsed() < length {
        // Dealt from a deck, so that every fault has come once before any comes twice.
        if deck.is_empty() {
            deck.extend(FAULTS);
            weather.shuffle(&mut deck);
        }
        let fault = deck.pop().unwrap();
        if fault == "restore" {
            // Nobody writes until the informers are back: one that overtakes them may wait an hour for its list.
            let backup = scene.server.backup().await.unwrap();
            for _ in 0..100 {
                writes += usize::from(write(&scene.maps, &mut churn).await);
            }
            witness.converges().await;
            scene.server.restore(&backup).await.unwrap();
            witness.converges().await;
        }
        tokio::select! {
            () = inflict(&scene, &witness, fault, &mut weather) => {}
            () = async { loop {
                writes += usize::from(write(&scene.maps, &mut churn).await);
                sleep(Duration::from_millis(30)).await;
            } } => {}
        }
        let took = witness.converges().await;
        witness.clear_conditions();
        let now = usage();
        println!("{:>4} s  {fault:<8} equal after {took:>7.1?}  {now:?}", start.elapsed().as_secs());
        samples.push(now);
    }
    println!("{} faults, {writes} writes, {} relists, no divergence", samples.len(), witness.relists());
    assert!(writes > 10 * samples.len(), "the churn did not run");
    assert_flat(&samples);
}

/// Compares the last third of the run with the middle one. The first is the allocator's to warm up in.
fn assert_flat(samples: &[Usage]) {
    let third = samples.len() / 3;
    assert!(third > 0, "the run was too short to show a trend");
    let check = |name: &str, measure: fn(&Usage) -> usize, slack: usize| {
        let median = |part: &[Usage]| {
            let mut values: Vec<usize> = part.iter().map(measure).collect();
            values.sort_unstable();
            values[values.len() / 2]
        };
        let (middle, last) = (median(&samples[third..2 * third]), median(&samples[2 * third..]));
        println!("{name}: {middle}, then {last}");
        assert!(last <= middle + slack, "{name} grew from {middle} to {last}");
    };
    check("resident KiB", |usage| usage.resident_kib, 4096);
    check("tasks", |usage| usage.tasks, 4);
    check("file descriptors", |usage| usage.descriptors, 4);
}

#[test]
#[should_panic = "tasks grew"]
fn one_task_leaked_per_fault_would_be_caught() {
    assert_flat(&Vec::from_iter((0..30).map(|round| Usage {
        resident_kib: 1,
        tasks: round,
        descriptors: 1,
    })));
}
