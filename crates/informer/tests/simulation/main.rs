//! A seeded simulation of an operator: real informers, controllers and elections, through the public API, on
//! a paused clock and against a model server. It checks the fourteen promises, and that reconciles never overlap.
//!
//! A run is a storm of writes and faults, a calm, a few more changes, and a shutdown. In some runs one fault
//! outlasts the storm.
//!
//! `SIMULATION_SEEDS=0..1000000` chooses the seeds, and a range of one seed prints what happens in it.
//! `SIMULATION_THREADS` is the number of threads, by default one for each core.

// A quarter below the default, which leaves room for users to nest the context's futures in their own.
#![recursion_limit = "96"]

mod calm;
mod coverage;
mod fairness;
mod faults;
mod finalizers;
mod lease;
mod ledger;
mod network;
mod objects;
mod plan;
#[path = "../support/protobuf.rs"]
mod protobuf;
mod query;
mod reconcile;
mod replica;
mod reports;
mod server;
mod shards;
mod storm;
mod subscriber;
mod tracked;
mod users;
mod verdict;
mod watch;
mod world;
mod writes;

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use fastrand::Rng;
use kube_informer::internals::{catch_panic, set_time_slice};

use self::coverage::Coverage;
use self::plan::Plan;
use self::reports::StalledKeys;
use self::world::World;

/// Enough to meet every case of the coverage.
const SEEDS: u64 = 300;
/// The real time after which a seed counts as spinning or deadlocked.
const STUCK: Duration = Duration::from_secs(60);

/// What a run that kept every promise leaves behind.
struct Outcome {
    coverage: Coverage,
    /// A hash of every read, write and reconcile, with its time.
    digest: u64,
}

fn run(seed: u64, traced: bool) -> Result<Outcome, String> {
    fastrand::seed(seed);
    // The paused clock never shows that a time slice is over.
    set_time_slice(Duration::ZERO);
    let mut rng = Rng::with_seed(seed);
    let stalled_keys = Arc::new(StalledKeys::default());
    let _recording = metrics::set_default_local_recorder(&*stalled_keys);
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let story = async {
        let world = World::new(Plan::new(seed, &mut rng), stalled_keys.clone(), traced);
        tokio::spawn(fairness::bystander(world.clone()));
        let mut replicas = storm::run(&world, &mut rng).await;
        let verdict = calm::run(&world, &mut replicas, &mut rng).await;
        let mut world = world.lock();
        verdict.unwrap_or_else(|why| world.fail(why));
        let outcome = Outcome { coverage: std::mem::take(&mut world.coverage), digest: world.digest };
        world.violation.take().map_or(Ok(outcome), Err)
    };
    catch_panic(|| runtime.block_on(story)).and_then(|result| result).map_err(|why| failure(seed, &why))
}

fn failure(seed: u64, why: &str) -> String {
    format!("seed {seed} fails (SIMULATION_SEEDS={seed}..{} cargo test --test simulation): {why}", seed + 1)
}

fn seeds(default: Range<u64>) -> Range<u64> {
    let Ok(range) = std::env::var("SIMULATION_SEEDS") else { return default };
    let bounds = range.split_once("..").and_then(|(from, to)| Some(from.parse().ok()?..to.parse().ok()?));
    bounds.expect("SIMULATION_SEEDS looks like 0..2000")
}

fn number(variable: &str) -> Option<usize> {
    let number = std::env::var(variable).ok()?.parse().ok().filter(|number| *number > 0);
    Some(number.unwrap_or_else(|| panic!("{variable} looks like 2")))
}

fn threads() -> usize {
    number("SIMULATION_THREADS").unwrap_or(std::thread::available_parallelism().map_or(1, usize::from))
}

/// Runs the seeds on several threads, and prints each that fails. It stops at one that never ends.
fn run_all(seeds: Range<u64>) -> Coverage {
    const FINISHED: u64 = u64::MAX;
    let (end, traced) = (seeds.end, seeds.end == seeds.start + 1);
    let (next, (report, reports)) = (Arc::new(AtomicU64::new(seeds.start)), channel());
    let step = number("SIMULATION_STEP").unwrap_or(1) as u64;
    let spawn = |_| {
        let at = Arc::new(AtomicU64::new(seeds.start));
        let (current, next, report) = (at.clone(), next.clone(), report.clone());
        std::thread::spawn(move || {
            let own = std::iter::repeat_with(|| next.fetch_add(step, Relaxed)).take_while(|seed| *seed < end);
            let (mut sum, mut failures) = (Coverage::default(), 0);
            for seed in own {
                current.store(seed, Relaxed);
                match run(seed, traced).inspect_err(|failure| println!("{failure}")) {
                    Ok(outcome) => sum = sum + outcome.coverage,
                    Err(_) => failures += 1,
                }
            }
            current.store(FINISHED, Relaxed);
            let _ = report.send((sum, failures));
        });
        (at, FINISHED)
    };
    let mut progress: Vec<(Arc<AtomicU64>, u64)> = (0..threads()).map(spawn).collect();
    drop(report);

    let (mut sum, mut failures) = (Coverage::default(), 0);
    loop {
        match reports.recv_timeout(STUCK) {
            Ok((coverage, more)) => (sum, failures) = (sum + coverage, failures + more),
            Err(RecvTimeoutError::Disconnected) => break,
            Err(RecvTimeoutError::Timeout) => {
                for (at, before) in &mut progress {
                    let seed = at.load(Relaxed);
                    let is_stuck = std::mem::replace(before, seed) == seed && seed != FINISHED;
                    assert!(!is_stuck, "{}", failure(seed, "promise 11: a task spins or is deadlocked"));
                }
            }
        }
    }
    assert!(failures == 0, "{failures} seeds fail");
    sum
}

#[test]
fn an_operator_keeps_its_promises() {
    let (seeds, began) = (seeds(0..SEEDS), Instant::now());
    let coverage = run_all(seeds.clone());
    println!("seeds {seeds:?} in {:.1?}: {coverage}", began.elapsed());
    if seeds.count() >= SEEDS as usize {
        assert_eq!(coverage.avoided(), [], "the model avoids a case");
    }
}

/// The second run is in another process, since some hashes are seeded once for each.
#[test]
fn a_seed_always_gives_the_same_run_again() {
    const IS_REPLAY: &str = "SIMULATION_IS_REPLAY";
    let line = |seed| format!("seed {seed} gives {:?}", run(seed, false).map(|outcome| outcome.digest));
    if std::env::var_os(IS_REPLAY).is_some() {
        // In another order, so that nothing may be left over from one run to the next.
        return seeds(0..20).rev().for_each(|seed| println!("\n{}", line(seed)));
    }
    let mut replay = std::process::Command::new(std::env::current_exe().unwrap());
    replay.args(["--exact", "a_seed_always_gives_the_same_run_again", "--nocapture"]).env(IS_REPLAY, "1");
    let replayed = String::from_utf8(replay.output().unwrap().stdout).unwrap();
    let replayed: HashSet<&str> = replayed.lines().collect();
    let unsteady: Vec<u64> = seeds(0..20).filter(|seed| !replayed.contains(&*line(*seed))).collect();
    assert!(unsteady.is_empty(), "these seeds give different runs: {unsteady:?}");
}
