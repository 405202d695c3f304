//! A seeded simulation: the real engine, sinks, queues and stores against a model server, with random
//! writes, faults and consumer speeds. It checks the first eight promises, at every point where a task may be
//! interrupted. `tests/simulation` takes in the controller.
//!
//! A quarter of the seeds speak protobuf. `SIMULATION_SEEDS=0..1000000` chooses the seeds.

mod by_hand;
mod network;
#[path = "../../../tests/support/protobuf.rs"]
#[expect(dead_code, reason = "there are no headers here")]
mod protobuf;
mod server;
mod shared;

use std::time::Duration;

use fastrand::Rng;

use self::by_hand::ByHand;
use self::network::Client;
use self::server::{Server, Thing};
use self::shared::Shared;
use super::{Collection, Sink};
use crate::coop::set_time_slice;
use crate::health::{Health, State};
use crate::key::Key;
use crate::panic::catch_panic;
use crate::scope::WatchOptions;

const STORMY_TICKS: usize = 250;
/// Longer than the longest backoff and the longest watch together, twice.
const CALM: Duration = Duration::from_secs(800);

/// What sits behind the Reflector, with the checks that apply to it.
trait Wiring: Sized {
    fn new(rng: &mut Rng) -> (Self, Box<dyn Sink>);
    /// After each step of the Reflector, and whenever it gives way.
    fn check(&mut self, server: &Server);
    /// The same, but never in the middle of a list's intake.
    fn check_at_rest(&self) {}
    /// Consumers do a random amount of work.
    fn consume(&mut self, rng: &mut Rng, server: &Server);
    /// Consumers finish all of their work.
    fn drain(&mut self, server: &Server);
    fn check_converged(&self, server: &Server);
    fn set_aside(&self) -> Vec<Key>;
}

/// How often the runs met the cases that matter, so that a model which avoids them cannot pass.
#[derive(Debug, Default)]
struct Coverage {
    relists: u64,
    restores_noticed: u64,
    restores_overtaken: u64,
    ended_with_unreadable: u64,
    silences: u64,
    unresumable: u64,
}

fn set_aside_in(health: &Health) -> Vec<Key> {
    health.status().set_aside().filter_map(|error| error.key().cloned()).collect()
}

fn run<W: Wiring>(seed: u64, coverage: &mut Coverage) {
    let mut rng = Rng::with_seed(seed);
    let mut server = Server::new(&mut rng);
    server.is_protobuf = seed.is_multiple_of(4);
    let (mut wiring, sink) = W::new(&mut rng);
    let options =
        WatchOptions { streaming_list: rng.u8(..4) > 0, page_size: rng.u32(0..4), ..WatchOptions::default() };
    let mut client =
        Client::new(Collection::of::<Thing>(&(), None), &options, server.is_protobuf, sink, &mut rng);
    let (writes, faults, appetite) = (rng.f64() * 0.5, rng.f64() * 0.2, rng.f64());

    for _ in 0..STORMY_TICKS {
        if rng.f64() < writes {
            server.write(&mut rng);
        }
        if rng.f64() < faults {
            client.suffer(&mut server, &mut rng);
        }
        let mut others_rng = rng.fork();
        let mut others = |server: &Server| {
            wiring.check(server);
            if others_rng.f64() < appetite {
                wiring.consume(&mut others_rng, server);
            }
        };
        client.tick(&mut server, &mut rng, faults, coverage, &mut others);
        others(&server);
        wiring.check_at_rest();
    }

    let mut calm = |client: &mut Client, server: &mut Server| {
        let until = client.now + CALM;
        while client.now < until {
            client.tick(server, &mut rng, 0.0, coverage, &mut |_| {});
            wiring.check(server);
            wiring.drain(server);
        }
    };
    calm(&mut client, &mut server);
    // The list that shows a restore may be an hour after the last one.
    for _ in 0..6 {
        if server.astray {
            calm(&mut client, &mut server);
        }
    }
    // The one exception to convergence, and its remedy: this server has had no object to betray it by.
    if !server.resumes() && client.engine.machine.resumes() {
        assert!(server.now().is_empty(), "the server's not resuming goes unnoticed");
        client.relist(&mut Rng::with_seed(seed));
        calm(&mut client, &mut server);
    }

    wiring.check_converged(&server);
    assert_eq!(client.engine.protobuf, server.is_protobuf, "it has given up protobuf");
    assert_eq!(client.engine.machine.health().0, State::Live, "promise 7: live once faults stop");
    let set_aside = wiring.set_aside();
    let unreadable: Vec<&str> =
        server.now().values().filter(|object| object.bad).map(|object| object.name).collect();
    assert_eq!(set_aside, unreadable, "promise 8: exactly the bad objects are reported");
    coverage.ended_with_unreadable += u64::from(!unreadable.is_empty());
}

fn simulate<W: Wiring>() {
    let range = std::env::var("SIMULATION_SEEDS").unwrap_or_else(|_| "0..2000".to_owned());
    let bounds =
        range.split_once("..").and_then(|(from, to)| from.parse::<u64>().ok().zip(to.parse::<u64>().ok()));
    let (from, to) = bounds.expect("SIMULATION_SEEDS looks like 0..2000");
    set_time_slice(Duration::ZERO);
    let mut coverage = Coverage::default();
    for seed in from..to {
        if let Err(message) = catch_panic(|| run::<W>(seed, &mut coverage)) {
            panic!("seed {seed} fails (SIMULATION_SEEDS={seed}..{}): {message}", seed + 1);
        }
    }
    println!("seeds {range}: {coverage:?}");
    let Coverage {
        relists,
        restores_noticed,
        restores_overtaken,
        ended_with_unreadable,
        silences,
        unresumable,
    } = coverage;
    let least = [relists, restores_noticed, restores_overtaken, ended_with_unreadable, silences, unresumable]
        .into_iter()
        .min();
    assert!(to - from < 1000 || least > Some(10), "the model avoids a case");
}

#[test]
fn the_by_hand_wiring_keeps_its_promises() {
    simulate::<ByHand>();
}

#[test]
fn the_shared_wiring_keeps_its_promises() {
    simulate::<Shared<Thing>>();
}

#[test]
fn a_lazy_store_keeps_them_too() {
    simulate::<Shared<crate::Lazy<Thing>>>();
}
