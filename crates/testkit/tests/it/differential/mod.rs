//! Sends the same random writes, from several managers, to both servers, and compares every answer and every event.
//!
//! `DIFFERENTIAL_SEEDS=0..10000` chooses the sequences. A failure prints its seed and its requests.

mod catalogue;
mod compare;
mod kinds;
mod pattern;
mod selectors;
mod step;

use std::collections::BTreeMap;
use std::env;
use std::ops::Range;

use fastrand::Rng;
use futures::StreamExt;
use kube_informer_testkit::Server;
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use self::kinds::Kind;
use self::step::Step;
use crate::support::*;

const QUICK_SHARE: Range<u64> = 0..120;
/// The sequences whose events are held at once.
const BATCH: usize = 200;

/// How often each thing was met.
type Tally = BTreeMap<&'static str, usize>;
/// By the object's name.
type Events = BTreeMap<String, Vec<Value>>;

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn both_servers_answer_random_writes_alike() {
    let (kinds, mut servers) = (kinds::all(), Vec::new());
    for real in [true, false] {
        // The objects' owners are made up.
        let server = Server::builder().real(real).garbage_collection(false).start().await.unwrap();
        server.install_crd(&serde_json::from_value(kinds::definition()).unwrap()).await.unwrap();
        servers.push(server);
    }
    let both = [0, 1].map(|side| Http::new(servers[side].config()));
    let seeds: Vec<u64> = seeds().collect();
    let (mut tally, mut failures) = (Tally::new(), Vec::new());
    for batch in seeds.chunks(BATCH) {
        for (index, kind) in kinds.iter().enumerate() {
            let own: Vec<u64> =
                batch.iter().copied().filter(|&seed| seed as usize % kinds.len() == index).collect();
            let first = run_batch(&both, kind, "s", &own, &mut tally).await;
            let second = run_batch(&both, kind, "again", &first.in_a_quirk, &mut Tally::new()).await;
            failures.extend([first.otherwise, second.in_a_quirk, second.otherwise].concat());
        }
        println!("up to seed {}: {} differ, {tally:?}", batch[batch.len() - 1], failures.len());
    }
    assert!(failures.is_empty(), "these seeds differ: {failures:?}");
    if seeds.len() >= QUICK_SHARE.count() {
        for case in ["conflicts", "idle applies", "shared fields", "events", "deletes"] {
            assert!(tally.contains_key(case), "the sequences met no {case}");
        }
        assert!(tally.get("invalid specs").unwrap_or(&0) * 5 < tally["writes"], "too many were left out");
    }
}

fn seeds() -> Range<u64> {
    let Ok(text) = env::var("DIFFERENTIAL_SEEDS") else { return QUICK_SHARE };
    let range = text.split_once("..").and_then(|(from, to)| Some(from.parse().ok()?..to.parse().ok()?));
    range.expect("DIFFERENTIAL_SEEDS must be like 0..10000")
}

/// The seeds whose sequences differ.
#[derive(Default)]
struct Differing {
    /// Only in an event that changes nothing, after a custom resource's apply with `labels: {}` or the like.
    /// A real server nearly always makes that event, but not always.
    in_a_quirk: Vec<u64>,
    otherwise: Vec<u64>,
}

/// The objects' names begin with `stem`.
async fn run_batch(both: &[Http; 2], kind: &Kind, stem: &str, seeds: &[u64], tally: &mut Tally) -> Differing {
    let mut differing = Differing::default();
    let Some(first) = seeds.first() else { return differing };
    let end = format!("end-{stem}{first}");
    let watches = [record(&both[0], kind, &end).await, record(&both[1], kind, &end).await];
    let sequences = futures::stream::iter(seeds).map(|&seed| Sequence::run(both, kind, stem, seed));
    let sequences: Vec<Sequence> = sequences.buffered(4).collect().await;
    let mut events = Vec::new();
    for (http, watch) in both.iter().zip(watches) {
        http.post(&kind.path, kind.valid(&end)).await.ok();
        events.push(watch.await.unwrap());
    }
    for Sequence { seed, name, log, met, applied_an_empty_part, difference } in sequences {
        let [real, embedded] = [0, 1].map(|side| events[side].remove(&name).unwrap_or_default());
        met.into_iter().for_each(|case| *tally.entry(case).or_default() += 1);
        *tally.entry("events").or_default() += embedded.len();
        let answers_agree = difference.is_none();
        if let Some(difference) = difference.or_else(|| compare::events(&real, &embedded)) {
            println!("seed {seed}, {}:\n{}\n=> {difference}\n", kind.name, log.join("\n"));
            let may_be_the_quirk = kind.is_custom() && applied_an_empty_part && answers_agree;
            if may_be_the_quirk && compare::changes(&real) == compare::changes(&embedded) {
                differing.in_a_quirk.push(seed);
            } else {
                differing.otherwise.push(seed);
            }
        }
    }
    differing
}

/// Gathers a kind's events from now until the object named `end` comes.
async fn record(http: &Http, kind: &Kind, end: &str) -> JoinHandle<Events> {
    let list = http.get(&format!("{}?limit=1", kind.path)).await.ok();
    let (mut watch, end) = (http.watch_from(&kind.path, &list).await, end.to_owned());
    tokio::spawn(async move {
        let mut events = Events::new();
        loop {
            let event = watch.try_next().await.unwrap().expect("the watch ended");
            assert_ne!(event["type"], "ERROR", "{event}");
            match name(&event["object"]).to_owned() {
                name if name == end => return events,
                name => events.entry(name).or_default().push(event),
            }
        }
    })
}

/// The writes to one object.
#[derive(Default)]
struct Sequence {
    seed: u64,
    name: String,
    log: Vec<String>,
    met: Vec<&'static str>,
    applied_an_empty_part: bool,
    difference: Option<String>,
}

impl Sequence {
    async fn run(both: &[Http; 2], kind: &Kind, stem: &str, seed: u64) -> Self {
        let mut sequence = Self { seed, name: format!("{stem}{seed}"), ..Self::default() };
        let (mut rng, mut objects) = (Rng::with_seed(seed), [Value::Null, Value::Null]);
        let mut last_apply = None;
        for _ in 0..rng.usize(5..=10) {
            let step = match last_apply.take().filter(|_| rng.f32() < 0.15) {
                Some(again) => again,
                None => Step::random(&mut rng, kind, &sequence.name, &objects[1]),
            };
            sequence.difference = sequence.take(both, kind, &step, &mut objects).await;
            if sequence.difference.is_some() {
                break;
            }
            last_apply = step.is_apply().then_some(step);
        }
        sequence
    }

    /// `objects` is what each server has, or null.
    async fn take(
        &mut self,
        both: &[Http; 2],
        kind: &Kind,
        step: &Step,
        objects: &mut [Value; 2],
    ) -> Option<String> {
        let real = step.send(&both[0], kind, &self.name, &objects[0]).await;
        self.log.push(format!("  {} {step}", real.code));
        self.met.push("writes");
        self.applied_an_empty_part |= step.applies_an_empty_part_of_metadata();
        if !kind.is_custom() && compare::refuses_the_spec(&real) {
            // The embedded server does not validate these, but must find nothing else wrong.
            self.met.push("invalid specs");
            let embedded = step.as_dry_run().send(&both[1], kind, &self.name, &objects[1]).await;
            let passes = embedded.code < 300 || embedded.body["reason"] == "AlreadyExists";
            return if passes { None } else { compare::replies(&real, &embedded) };
        }
        let embedded = step.send(&both[1], kind, &self.name, &objects[1]).await;
        if let Some(difference) = compare::replies(&real, &embedded) {
            return Some(difference);
        }
        let deletes = step.is_delete() && real.code < 300;
        let cases = [
            ("conflicts", real.body["details"]["causes"][0]["reason"] == "FieldManagerConflict"),
            (
                "other refusals",
                real.code >= 300 && real.body["details"]["causes"][0]["reason"] != "FieldManagerConflict",
            ),
            ("idle applies", step.is_apply() && real.body == objects[0]),
            ("shared fields", compare::has_shared_field(&real.body)),
            ("deletes", deletes),
        ];
        self.met.extend(cases.iter().filter(|(_, met)| *met).map(|(case, _)| case));
        if real.code >= 300 || step.is_dry_run() {
            return None;
        }
        if real.body["kind"] == kind.name && real.body["metadata"]["deletionTimestamp"].is_null() && !deletes
        {
            *objects = [real.body, embedded.body];
            return None;
        }
        let path = format!("{}/{}", kind.path, self.name);
        let replies = [both[0].get(&path).await, both[1].get(&path).await];
        let difference = compare::replies(&replies[0], &replies[1]);
        *objects = replies.map(|reply| if reply.code == 200 { reply.body } else { json!(null) });
        difference
    }
}
