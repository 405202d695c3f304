//! The rows without a server. `peers/go/bench/memory.go` does the same with client-go.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Resource;
use kube::api::ObjectMeta;
use kube::runtime::reflector::{self, ObjectRef};
use kube::runtime::watcher;
use kube_informer::internals::{AnyWriter, Body, Fingerprint, KeyRef, Store, Writer};
use kube_informer::{AsKey, DeltaFifo, Event, Indexer, Keyed};
use serde_json::json;
use tokio::task::coop::{consume_budget, cooperative};

use crate::session::report;

const KEYS: usize = 10_000;
const NODES: usize = 500;
const UPDATES: usize = 2_000_000;
/// Coprime with `KEYS` and `NODES`, so that stepping by it visits each in a scattered order.
const STRIDE: usize = 7919;
/// The store copies it at each write. A sink borrows it from the event, so making one is no part of the work.
const RESOURCE_VERSION: &str = "1000000";

#[derive(Clone, Resource)]
#[resource(inherit = ConfigMap)]
struct Small {
    metadata: ObjectMeta,
    node: String,
    serial: usize,
}

/// Each update is a new copy of one of these.
struct Templates(Vec<Small>);

fn node(number: usize) -> String {
    format!("node-{}", number % NODES)
}

impl Templates {
    fn new() -> Self {
        let template = |number| {
            let (name, namespace) = (Some(format!("object-{number}")), Some(format!("ns-{}", number % 50)));
            Small {
                metadata: ObjectMeta { name, namespace, ..ObjectMeta::default() },
                node: node(number),
                serial: 0,
            }
        };
        Self((0..KEYS).map(template).collect())
    }

    fn update(&self, serial: usize) -> Small {
        Small { serial, ..self.0[serial * STRIDE % KEYS].clone() }
    }
}

/// What a Reflector's sink does with a decoded object.
fn put(writer: &mut Writer<Small>, object: Small) {
    let object = Arc::new(object);
    let name = object.metadata.name.as_deref().unwrap_or_default();
    let key = KeyRef::new(object.metadata.namespace.as_deref(), name);
    let fingerprint = Fingerprint::new(name, object.serial as u128);
    writer.put(key, fingerprint, Body::Decoded(object.clone()), Some(&object), RESOURCE_VERSION);
}

/// Reports the time per update, once the store is seen to hold the last update of every key.
fn conclude(start: Instant, indexed: impl Fn(&str) -> Vec<Arc<Small>>, deliveries: usize) -> Result<()> {
    let time = start.elapsed().as_secs_f64() / UPDATES as f64;
    let newest =
        (0..NODES).flat_map(|number| indexed(&node(number))).filter(|object| object.serial >= UPDATES - KEYS);
    ensure!(newest.count() == KEYS, "the store lacks some updates");
    report(json!({"time": time, "deliveries": deliveries}));
    Ok(())
}

/// Starts a task that makes the updates. Like a Reflector's, it yields when tokio's budget is spent.
fn produce(mut write: impl FnMut(Small) + Send + 'static) -> Instant {
    let (templates, start) = (Templates::new(), Instant::now());
    tokio::spawn(async move {
        for serial in 0..UPDATES {
            write(templates.update(serial));
            consume_budget().await;
        }
    });
    start
}

pub(crate) async fn fifo() -> Result<()> {
    let store = Indexer::new();
    let by_node = store.index("node", |object: &Small| Some(object.node.clone()));
    let fifo = DeltaFifo::builder().known_objects(&store).build();
    let writer = fifo.clone();
    let start = produce(move |object| writer.update(object));
    let consumer = tokio::spawn(async move {
        let mut deliveries = 0;
        while deliveries < UPDATES
            && let Some(deltas) = fifo.pop().await
        {
            store.apply(&deltas);
            deliveries += deltas.len();
        }
        deliveries
    });
    conclude(start, |node| by_node.get(node), consumer.await?)
}

pub(crate) async fn informer() -> Result<()> {
    let store = Store::new();
    let by_node = store.index("node", |object: &Small| Some(object.node.clone()));
    let (mut writer, mut subscriber) = (store.open(None), store.subscribe());
    writer.prepare().await;
    ensure!(writer.commit(RESOURCE_VERSION), "the empty first list was refused");
    writer.settle().await;
    let start = produce(move |object| put(&mut writer, object));
    let consumer = tokio::spawn(async move {
        let (mut deliveries, mut finished) = (0, 0);
        while finished < KEYS {
            let (event, _) = cooperative(poll_fn(|context| subscriber.poll(context))).await;
            if let Some(Event::Added(object) | Event::Updated { new: object, .. }) = event {
                deliveries += 1;
                finished += usize::from(object.serial >= UPDATES - KEYS);
            }
        }
        deliveries
    });
    conclude(start, |node| by_node.get(node), consumer.await?)
}

/// Times reads of a full store while another thread makes about 10,000 updates a second.
fn reads(
    mut write: impl FnMut(Small) + Send,
    by_key: impl Fn(usize) -> usize,
    by_node: impl Fn(&str) -> Vec<Arc<Small>>,
) {
    let (templates, done) = (Templates::new(), AtomicBool::new(false));
    let nodes: Vec<String> = (0..NODES).map(node).collect();
    (0..KEYS).for_each(|serial| write(templates.update(serial)));
    thread::scope(|scope| {
        scope.spawn(|| {
            let (start, mut serial) = (Instant::now(), 0);
            while !done.load(Ordering::Relaxed) {
                while serial < start.elapsed().as_micros() as usize / 100 {
                    write(templates.update(serial));
                    serial += 1;
                }
                thread::sleep(Duration::from_millis(1));
            }
        });
        let key = time(|round| by_key(round * STRIDE % KEYS));
        let index = time(|round| {
            let objects = by_node(&nodes[round * STRIDE % NODES]);
            assert_eq!(objects.len(), KEYS / NODES);
            objects.iter().map(|object| object.serial).sum()
        });
        done.store(true, Ordering::Relaxed);
        report(json!({"key": key, "index": index}));
    });
}

fn time(read: impl Fn(usize) -> usize) -> f64 {
    let (start, mut rounds) = (Instant::now(), 0);
    while start.elapsed() < Duration::from_millis(500) {
        std::hint::black_box((rounds..rounds + 1000).map(&read).sum::<usize>());
        rounds += 1000;
    }
    start.elapsed().as_secs_f64() / rounds as f64
}

pub(crate) fn our_reads() -> Result<()> {
    let store = Store::new();
    let by_node = store.index("node", |object: &Small| Some(object.node.clone()));
    let mut writer = store.open(None);
    // Text, as the peers have it. A `Key` would bring its hash along.
    let keys: Vec<String> = Templates::new().0.iter().map(|object| object.key().to_string()).collect();
    let by_key = |number: usize| store.get(keys[number].key_ref()).expect("a stored key").serial;
    reads(|object| put(&mut writer, object), by_key, |node| by_node.get(node));
    Ok(())
}

pub(crate) fn kube_rs_reads() -> Result<()> {
    let (store, mut writer) = reflector::store::<Small>();
    let keys: Vec<ObjectRef<Small>> = Templates::new().0.iter().map(ObjectRef::from_obj).collect();
    reads(
        |object| writer.apply_watcher_event(&watcher::Event::Apply(object)),
        |number| store.get(&keys[number]).expect("a stored key").serial,
        |node| store.state_filter(|object| object.node == node),
    );
    Ok(())
}
