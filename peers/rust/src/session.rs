//! The conversation with the benchmark: commands on standard input, reports on standard output.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use rustix::time::{ClockId, clock_gettime};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::objects::Subject;

static EVENTS: AtomicU64 = AtomicU64::new(0);
static MILESTONE: AtomicU64 = AtomicU64::new(0);
/// Nobody gives commands, and the first report is the last.
static UNATTENDED: AtomicBool = AtomicBool::new(false);

/// Those that need the store.
pub(crate) enum Command {
    Relist,
    Digest,
    Scan,
}

pub(crate) fn exit_after_first_report() {
    UNATTENDED.store(true, SeqCst);
}

pub(crate) fn commands() -> mpsc::UnboundedReceiver<Command> {
    let (sender, receiver) = mpsc::unbounded_channel();
    std::thread::spawn(move || {
        while UNATTENDED.load(SeqCst) {
            std::thread::park();
        }
        for line in std::io::stdin().lines().map_while(Result::ok) {
            match line.as_str() {
                "relist" => drop(sender.send(Command::Relist)),
                "digest" => drop(sender.send(Command::Digest)),
                "scan" => drop(sender.send(Command::Scan)),
                other => {
                    expect(other.trim_start_matches("expect ").parse().expect("a known command"));
                    report(json!({}));
                }
            }
        }
        // Without freeing the store, which nobody is timing.
        std::process::exit(0);
    });
    receiver
}

pub(crate) fn report(mut figures: Value) {
    let cpu = clock_gettime(ClockId::ProcessCPUTime);
    figures["cpu"] = json!(cpu.tv_sec as f64 + cpu.tv_nsec as f64 / 1e9);
    figures["events"] = json!(EVENTS.load(SeqCst));
    println!("{figures}");
    if UNATTENDED.load(SeqCst) {
        std::process::exit(0);
    }
}

/// Has the subscriber report after this many more events.
pub(crate) fn expect(events: u64) {
    MILESTONE.store(EVENTS.load(SeqCst) + events, SeqCst);
}

/// The subscriber's work.
pub(crate) fn observe(object: &impl Subject) {
    assert!(!object.state().is_empty());
    if EVENTS.fetch_add(1, SeqCst) + 1 == MILESTONE.load(SeqCst) {
        report(json!({}));
    }
}

/// The sum of each object's FNV-1a hash, so that order does not matter.
pub(crate) fn report_digest<K: Subject>(objects: impl Iterator<Item = std::sync::Arc<K>>) {
    let (mut digest, mut count) = (0_u32, 0);
    for object in objects {
        let meta = object.meta();
        assert!(meta.managed_fields.is_none());
        let identity = [&meta.namespace, &meta.name, &meta.uid, &meta.resource_version];
        let labels = meta.labels.iter().flatten().map(|(_, value)| value.as_str());
        let parts = identity
            .into_iter()
            .flatten()
            .map(String::as_str)
            .chain(labels)
            .chain([object.node(), object.state()]);
        let hash = parts
            .flat_map(str::bytes)
            .fold(0x811c_9dc5, |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
        (digest, count) = (digest.wrapping_add(hash), count + 1);
    }
    report(json!({"digest": digest, "objects": count}));
}
