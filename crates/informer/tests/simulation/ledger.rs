//! What each process has been told about each key and what it owes, and the checks as a reconcile begins.
//!
//! Promise 9 is judged by evidence. A reconcile without an object needs one of two things:
//!
//! - a departure that the primary was sent, and that no successful reconcile has used up. One that asks to be
//!   requeued passes it on, until something else wakes the key. A requeue that is due at that very instant may
//!   still go first, and then the wake-up is owed a reconcile of its own;
//! - a list by name that came back empty since the key's last reconcile began.
//!
//! The paused clock moves only when every task is idle. So what was sent at an earlier instant has surely
//! reached the cache, and what was sent at this instant may have.

use std::time::Duration;

use tokio::time::Instant;

use crate::coverage::Case;
use crate::finalizers;
use crate::objects::{Kind, NAMES, Object, Objects, TENANT, names_in, namespace_of};
use crate::query::Query;
use crate::reports::SLOW;
use crate::world::{Shared, World, ticks};

/// An attempt takes up its worker from before the reconcile, while it asks the server about the key.
const LONGEST_LOOKUP: Duration = Duration::from_secs(2);
/// More reconciles than any run needs.
const RUNAWAY: u64 = 5000;
const DEFAULT_WORKERS: usize = 4;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);

/// What a reconcile read, or what one would read of the server.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reading {
    pub(crate) app: Option<Object>,
    pub(crate) parts: Objects,
    pub(crate) settings: Objects,
}

/// How a reconcile has ended in an error that is not retried.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum GaveUp {
    Terminal,
    ByPolicy,
}

/// A reconcile under way.
pub(crate) struct Reconciling {
    pub(crate) process: usize,
    pub(crate) name: usize,
    pub(crate) app: Option<Object>,
    pub(crate) began: Instant,
}

/// One key in one process.
#[derive(Default)]
pub(crate) struct Record {
    /// The App as the primary was last sent it, and since when it has had one under this name.
    shown: Option<(Object, Instant)>,
    /// When each departure was sent that is not used up.
    departures: Vec<Instant>,
    /// Its last reconcile had a departure, and nothing but its own requeue has woken the key since.
    departure_passed_on: bool,
    /// When a wake-up put an end to that.
    passing_on_ended: Option<Instant>,
    /// When the list was asked for that confirms the App's absence.
    confirmed: Option<Instant>,
    /// The server's version when it was last sent a departure, after which it must see to the App's mark.
    pub(crate) mark_owed_at: Option<u32>,
    newest_version: u32,
    /// Why the key has to be reconciled again.
    pub(crate) owed: Option<&'static str>,
    /// Whether its last reconcile had an object.
    pub(crate) saw_object: bool,
    /// The Part that its last reconcile made.
    pub(crate) created: Option<Object>,
    pub(crate) gave_up: Option<GaveUp>,
    /// Its namespace has left the informers since its last reconcile began.
    pub(crate) was_unwatched: bool,
    pub(crate) last_success: Option<Reading>,
}

/// The primary was sent a state of one key. Says whether an object departed.
pub(crate) fn sent(world: &mut World, id: usize, name: usize, app: Option<Object>) -> bool {
    let (now, process) = (Instant::now(), &mut world.processes[id]);
    let record = &mut process.records[name];
    let before = record.shown;
    record.shown = app.map(|app| (app, before.map_or(now, |(_, since)| since)));
    let Some((old, _)) = before.filter(|(old, _)| app.is_none_or(|app| app.uid != old.uid)) else {
        return false;
    };
    world.coverage.count_if(!record.departures.is_empty(), Case::RepeatedDeparture);
    record.departures.push(now);
    if !old.unreadable && process.started.is_some_and(|started| started < now) {
        record.owed = Some("its object departed");
    }
    finalizers::departed(world, id, old);
    true
}

/// A query was sent a whole list.
pub(crate) fn listed(world: &mut World, process: usize, query: &Query, objects: &Objects) {
    if !query.feeds_informer() {
        return;
    }
    world.processes[process].has_listed[query.namespace.unwrap_or_default()][query.kind as usize] = true;
    if query.kind == Kind::App {
        world.trace(format_args!("process {process} is sent the list {:?}", &objects[query.names()]));
        for name in query.names() {
            let departed = sent(world, process, name, objects[name]);
            world.coverage.count_if(departed, Case::DepartureByRelist);
        }
    }
}

/// The tenant's namespace has joined or left the informers. Nothing is owed for the time in between.
pub(crate) fn tenant_changed(world: &mut World, process: usize) {
    world.processes[process].has_listed[TENANT] = [false; 3];
    for name in names_in(TENANT) {
        sent(world, process, name, None);
        let record = &mut world.processes[process].records[name];
        (record.owed, record.mark_owed_at, record.was_unwatched) = (None, None, true);
    }
}

/// A list by name was answered.
pub(crate) fn answered(world: &mut World, process: usize, name: usize, app: Option<Object>, asked: Instant) {
    world.trace(format_args!("process {process} is told that {} is {app:?}", NAMES[name]));
    // The finalizer's own read.
    if world.reconciling.iter().any(|it| (it.process, it.name) == (process, name)) {
        return;
    }
    world.processes[process].records[name].confirmed = app.is_none().then_some(asked);
    world.coverage.count_if(app.is_some(), Case::ConfirmationFoundObject);
}

/// A mapper or a stream of triggers gave the controller a key.
pub(crate) fn woken(world: &mut World, process: usize, name: usize, why: &'static str) {
    world.trace(format_args!("process {process} wakes {}: {why}", NAMES[name]));
    let record = &mut world.processes[process].records[name];
    record.owed = Some(why);
    if std::mem::take(&mut record.departure_passed_on) {
        record.passing_on_ended = Some(Instant::now());
    }
    let ahead = record.shown.is_none() && world.server.app_in_scope(name).is_some();
    world.coverage.count_if(ahead, Case::WokenAheadOfCache);
}

/// Keeps a reconcile in the ledger. Dropping it before [`end`](Self::end) is its cancellation.
pub(crate) struct Attempt {
    world: Shared,
    process: usize,
    name: usize,
    /// How many departures a success uses up.
    departures: usize,
    ended: bool,
}

impl Attempt {
    pub(crate) fn begin(shared: &Shared, process: usize, name: usize, app: Option<Object>) -> Self {
        let (world, now) = (&mut *shared.lock(), Instant::now());
        world.trace(format_args!("process {process} reconciles {}: {app:?}", NAMES[name]));
        world.hash([process, name, app.map_or(0, |app| app.version as usize)]);
        world.last_activity = now;
        world.reconciles[name] += 1;
        world.processes[process].started.get_or_insert(now);
        check_alone(world, process, name);
        match app {
            // It comes from another watch.
            Some(app) if app.hidden && app.deleting => {}
            Some(app) => check_order(world, process, app),
            None => check_absence(world, process, name),
        }
        world.reconciling.push(Reconciling { process, name, app, began: now });

        let record = &mut world.processes[process].records[name];
        (record.created, record.gave_up, record.was_unwatched) = (None, None, false);
        let confirmed = record.confirmed.take();
        let by_departure = app.is_none() && confirmed.is_none();
        let went_first =
            record.passing_on_ended.take().is_some() && by_departure && record.departures.is_empty();
        (record.owed, record.saw_object) = (record.owed.filter(|_| went_first), app.is_some());
        record.departure_passed_on = by_departure && !went_first;
        // The controller may have looked at its cache before it asked the server.
        let surely_seen = record.departures.partition_point(|sent| *sent < confirmed.unwrap_or(now));
        let relied_on = usize::from(record.departure_passed_on).min(record.departures.len());
        // The cleanup of an App outside the selector is no reconcile of its departure.
        let departures = if app.is_some_and(|app| app.hidden) { 0 } else { surely_seen.max(relied_on) };
        Self { world: shared.clone(), process, name, departures, ended: false }
    }

    pub(crate) fn give_up(self, reading: Reading, how: GaveUp) {
        self.world.lock().processes[self.process].records[self.name].gave_up = Some(how);
        self.end(Some(reading), None);
    }

    /// `success` is what it read, if it succeeded. `again` is why it has to run again.
    pub(crate) fn end(mut self, success: Option<Reading>, again: Option<&'static str>) {
        self.ended = true;
        let world = &mut *self.world.lock();
        world.trace(format_args!(
            "process {} ends {}: {}",
            self.process,
            NAMES[self.name],
            again.unwrap_or("done")
        ));
        let record = &mut world.processes[self.process].records[self.name];
        record.owed = record.owed.or(again);
        if success.is_some() {
            record.departure_passed_on &= again.is_some();
            record.departures.drain(..self.departures);
            (record.last_success, world.last_success[self.name]) = (success, success);
        }
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        let world = &mut *self.world.lock();
        let own = world.reconciling.iter().position(|it| (it.process, it.name) == (self.process, self.name));
        let took = world.reconciling.remove(own.expect("its entry")).began.elapsed();
        let timeout = world.plan.reconcile_timeout.unwrap_or(DEFAULT_TIMEOUT);
        if took > timeout + ticks(1) {
            world.fail(format!("promise 13: a reconcile of {} has run for {took:?}", NAMES[self.name]));
        }
        world.coverage.count_if(took >= timeout, Case::TimedOutReconcile);
        world.last_activity = Instant::now();
        if !self.ended {
            world.trace(format_args!("process {} cancels {}", self.process, NAMES[self.name]));
            world.coverage.count(Case::CancelledReconcile);
            world.processes[self.process].records[self.name].owed = Some("its reconcile was cancelled");
        }
    }
}

fn check_alone(world: &mut World, process: usize, name: usize) {
    world.coverage.count(Case::Reconcile);
    world.coverage.count_if(!world.reconciling.is_empty(), Case::ParallelReconciles);
    let rival = world.reconciling.iter().find(|other| other.process != process || other.name == name);
    // A slow reconcile gives up its worker, unless the user has set their number.
    let busy = world
        .reconciling
        .iter()
        .filter(|it| world.plan.workers.is_some() || it.began.elapsed() + LONGEST_LOOKUP < SLOW);
    let workers = world.plan.workers.unwrap_or(DEFAULT_WORKERS);
    world.coverage.count_if(world.reconciling.len() >= workers, Case::ExtraWorker);
    let why = match rival {
        Some(other) => format!("while process {} reconciles {}", other.process, NAMES[other.name]),
        None if busy.count() >= workers => "while all its workers are busy".to_owned(),
        None if world.processes[process].exited => "after its exit".to_owned(),
        None if world.coverage.of(Case::Reconcile) > RUNAWAY => {
            return world.fail(format!("promise 11: more than {RUNAWAY} reconciles"));
        }
        None => return,
    };
    world.fail(format!("no overlap: process {process} reconciles {} {why}", NAMES[name]));
}

fn check_order(world: &mut World, process: usize, app: Object) {
    let newest =
        std::mem::replace(&mut world.processes[process].records[app.name].newest_version, app.version);
    if app.version < newest {
        world.fail(format!("promise 3: process {process} reconciles {app:?} after rv {newest}"));
    }
}

fn check_absence(world: &mut World, process: usize, name: usize) {
    if !world.is_watched(namespace_of(name)) {
        return world
            .fail(format!("promise 9: process {process} takes the unwatched {} for absent", NAMES[name]));
    }
    let record = &world.processes[process].records[name];
    let cached = record.shown.filter(|(_, since)| *since < Instant::now()).map(|(app, _)| app);
    if record.confirmed.is_some() {
        return world.coverage.count(Case::AbsentByConfirmation);
    }
    let passed_on = record.departure_passed_on || record.passing_on_ended == Some(Instant::now());
    if (!record.departures.is_empty() || passed_on) && cached.is_none() {
        return world.coverage.count(Case::AbsentByDeparture);
    }
    let promise = if cached.is_some_and(|app| app.unreadable) { 8 } else { 9 };
    let (key, stored) = (NAMES[name], world.server.app_in_scope(name));
    world.fail(format!(
        "promise {promise}: process {process} reconciles {key} as absent, with neither a new departure nor the \
         server's word. It was sent {cached:?}, and the server has {stored:?}"
    ));
}
