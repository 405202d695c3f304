//! Promise 14: the Events that the server is sent, the gauge of stalled keys, and what both must show.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use http::Method;
use hyper::body::Bytes;
use k8s_openapi::api::events::v1::Event;
use metrics::{Counter, Gauge, Histogram, KeyName, Metadata, Recorder, SharedString, Unit};
use parking_lot::Mutex;

use crate::ledger::GaveUp;
use crate::network::{Reply, json};
use crate::objects::{Kind, NAMES, Object, name_of, names_in, namespace_of};
use crate::replica::{Replica, controller_name};
use crate::verdict::{Verdict, ensure};
use crate::world::World;

/// After this long a reconcile is reported, and gives up its worker unless the user has set their number.
pub(crate) const SLOW: Duration = Duration::from_secs(30);

/// As an Event names it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Reason {
    Unreadable,
    ReconcileSlow,
    ReconcileGaveUp,
    ReconcileFailing,
    ReconcileLoop,
    ReconcileWaiting,
}

impl Reason {
    /// Each with its label in the gauge.
    const ALL: [(Self, &str); 6] = [
        (Self::Unreadable, "unreadable"),
        (Self::ReconcileSlow, "slow"),
        (Self::ReconcileGaveUp, "gave_up"),
        (Self::ReconcileFailing, "failing"),
        (Self::ReconcileLoop, "looping"),
        (Self::ReconcileWaiting, "waiting"),
    ];
}

/// A Warning Event about an App.
#[derive(PartialEq)]
pub(crate) struct Warning {
    name: usize,
    uid: String,
    reason: String,
}

pub(crate) fn serve_event(world: &mut World, method: &Method, body: Bytes) -> Reply {
    if method != Method::POST {
        return json(200, r#"{"metadata":{}}"#);
    }
    let event: Event = serde_json::from_slice(&body).expect("an Event");
    let (about, reason) = (event.regarding.unwrap_or_default(), event.reason.unwrap_or_default());
    world.trace(format_args!("server: an Event says {reason} of {:?} {:?}", about.kind, about.name));
    if event.type_.as_deref() == Some("Warning") && about.kind.as_deref() == Some("ReplicaSet") {
        let (name, uid) = (name_of(&about.name.unwrap_or_default()), about.uid.unwrap_or_default());
        world.hash([name]);
        world.warnings.push(Warning { name, uid, reason });
    }
    json(201, body)
}

/// A recorder that keeps only `kube_informer_stalled_keys`, by controller and reason.
#[derive(Default)]
pub(crate) struct StalledKeys(Mutex<BTreeMap<[String; 2], Arc<AtomicU64>>>);

impl StalledKeys {
    fn count(&self, process: usize, reason: Reason) -> usize {
        let labels = [controller_name(process), Reason::ALL[reason as usize].1.to_owned()];
        self.0.lock().get(&labels).map_or(0, |bits| f64::from_bits(bits.load(Relaxed)) as usize)
    }
}

impl Recorder for StalledKeys {
    fn register_gauge(&self, key: &metrics::Key, _: &Metadata<'_>) -> Gauge {
        if key.name() != "kube_informer_stalled_keys" {
            return Gauge::noop();
        }
        let label = |name| key.labels().find(|it| it.key() == name).expect(name).value().to_owned();
        Gauge::from_arc(self.0.lock().entry(["controller", "reason"].map(label)).or_default().clone())
    }

    fn register_counter(&self, _: &metrics::Key, _: &Metadata<'_>) -> Counter {
        Counter::noop()
    }

    fn register_histogram(&self, _: &metrics::Key, _: &Metadata<'_>) -> Histogram {
        Histogram::noop()
    }

    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
}

/// The leader reports each key that is stalled, and counts no other.
pub(crate) fn judge_reports(world: &World, leader: usize) -> Verdict {
    use Reason::{ReconcileGaveUp, ReconcileSlow, Unreadable};
    let mut stalled: Vec<(Reason, Object)> = Vec::new();
    // The keys that the gauge may or may not count.
    let mut uncertain = 0;
    for name in world.plan.namespaces().flat_map(names_in) {
        let app = world.server.app_in_scope(name).filter(|_| world.is_watched(namespace_of(name)));
        let slow = world.reconciling.iter().find(|it| it.name == name && it.began.elapsed() > SLOW);
        match (slow.and_then(|it| it.app), app, world.processes[leader].records[name].gave_up) {
            (Some(app), ..) => stalled.push((ReconcileSlow, app)),
            _ if world.is_hit(leader, name) => uncertain += 1,
            (_, Some(app), _) if app.unreadable => stalled.push((Unreadable, app)),
            (_, Some(app), Some(GaveUp::Terminal)) => stalled.push((ReconcileGaveUp, app)),
            (_, Some(_), Some(GaveUp::ByPolicy)) => uncertain += 1,
            _ => {}
        }
    }
    for (reason, app) in &stalled {
        // A slow reconcile's object may have left before there was anything to say.
        if world.server.since(Kind::App, *app).all(|later| later.is_some_and(|it| !it.hidden)) {
            check_event(world, app, *reason)?;
        }
    }
    for (reason, _) in Reason::ALL {
        let least = stalled.iter().filter(|(its, _)| *its == reason).count();
        let count = world.stalled_keys.count(leader, reason);
        ensure!(
            (least..=least + uncertain).contains(&count),
            "promise 14: process {leader} counts {count} keys as {reason:?}, and these are stalled: {stalled:?}"
        );
    }
    Ok(())
}

/// For a stall that the caller has brought about.
pub(crate) fn check_reported(world: &World, replicas: &[Replica], name: usize, reason: Reason) -> Verdict {
    check_event(world, &world.server.app_in_scope(name).expect("the stalled App"), reason)?;
    let count: usize = replicas.iter().map(|it| world.stalled_keys.count(it.process, reason)).sum();
    // Other keys may have given up in the storm.
    let records = replicas.iter().flat_map(|it| &world.processes[it.process].records);
    let most = records.filter(|it| reason == Reason::ReconcileGaveUp && it.gave_up.is_some()).count().max(1);
    ensure!(
        (1..=most).contains(&count),
        "promise 14: key {} is {reason:?}, and the gauge says {count}",
        NAMES[name]
    );
    Ok(())
}

fn check_event(world: &World, app: &Object, reason: Reason) -> Verdict {
    let warning = Warning { name: app.name, uid: app.uid.to_string(), reason: format!("{reason:?}") };
    ensure!(world.warnings.contains(&warning), "promise 14: no Event says {reason:?} of {app:?}");
    Ok(())
}
