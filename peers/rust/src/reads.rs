//! Reads of a store, without a server. `peers/go/bench/reads.go` does the same with client-go.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Resource;
use kube::api::ObjectMeta;
use kube::runtime::reflector::{self, ObjectRef};
use kube::runtime::watcher;
use kube_informer::internals::{Body, Fingerprint, KeyRef, Store, Writer};
use kube_informer::{AsKey, Keyed};
use serde_json::json;

use crate::session::report;

const KEYS: usize = 10_000;
const NODES: usize = 500;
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

pub(crate) fn ours() -> Result<()> {
    let store = Store::new();
    let by_node = store.index("node", |object: &Small| Some(object.node.clone()));
    let mut writer = store.open(None);
    // Text, as the peers have it. A `Key` would bring its hash along.
    let keys: Vec<String> = Templates::new().0.iter().map(|object| object.key().to_string()).collect();
    let by_key = |number: usize| store.get(keys[number].key_ref()).expect("a stored key").serial;
    reads(|object| put(&mut writer, object), by_key, |node| by_node.get(node));
    Ok(())
}

pub(crate) fn kube_rs() -> Result<()> {
    let (store, mut writer) = reflector::store::<Small>();
    let keys: Vec<ObjectRef<Small>> = Templates::new().0.iter().map(ObjectRef::from_obj).collect();
    reads(
        |object| writer.apply_watcher_event(&watcher::Event::Apply(object)),
        |number| store.get(&keys[number]).expect("a stored key").serial,
        |node| store.state_filter(|object| object.node == node),
    );
    Ok(())
}
