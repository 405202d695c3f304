//! Promises 13 and 14: a fault that outlasts the storm costs only the work that needs it, and is reported.
//!
//! While it lasts, the verdict leaves out the keys and the watches that it [hits](World::is_hit), and holds for the rest.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::coverage::Case;
use crate::objects::{KEYS, Kind, NAMES, Object, TENANT, names_in, namespace_of};
use crate::replica::Replica;
use crate::reports::{Reason, check_reported};
use crate::verdict::{Verdict, ensure};
use crate::world::{Shared, World, ticks};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fault {
    /// Its reconciles do not return.
    KeyHangs(usize),
    /// So it is with as many keys as there are workers by default.
    TenantHangs,
    /// Each reconcile writes a new status.
    KeyLoops(usize),
    /// Each writes a new status, and fails.
    KeyFails(usize),
    /// With the label 1 it asks to be requeued. With another it ends in an error that is not to be retried.
    KeyGivesUp { name: usize, by_policy: bool },
    /// 403 for one kind in the tenant's namespace.
    TenantForbidden(Kind),
    /// 404.
    KindMissing(Kind),
    /// One process gets 500 for all but its Lease.
    ReplicaCannotWatch,
}

/// A fault that has begun.
#[derive(Clone, Copy)]
pub(crate) struct Outage {
    pub(crate) fault: Fault,
    pub(crate) since: Instant,
    /// `None` for the one that outlasts the storm.
    pub(crate) until: Option<Instant>,
    /// For [`Fault::ReplicaCannotWatch`].
    pub(crate) process: usize,
}

impl World {
    pub(crate) fn begin_outage(&mut self, fault: Fault, process: usize, length: Option<Duration>) {
        self.trace(format_args!("{fault:?} begins, for {length:?}"));
        let since = Instant::now();
        self.outages.push(Outage { fault, since, until: length.map(|length| since + length), process });
        self.processes.iter().flat_map(|process| &process.links).for_each(|link| link.wake());
    }

    pub(crate) fn end_outages(&mut self) {
        self.trace(format_args!("the lasting fault ends"));
        self.outages.clear();
        self.outages_ended.notify_waiters();
    }

    pub(crate) fn lasting(&self) -> Option<Outage> {
        self.outages.iter().find(|outage| outage.until.is_none()).copied()
    }

    /// The code with which the server refuses a request. A namespace of `None` is all of them.
    pub(crate) fn refusal(&self, process: usize, kind: Kind, namespace: Option<usize>) -> Option<u16> {
        let mut current =
            self.outages.iter().filter(|it| it.until.is_none_or(|until| Instant::now() < until));
        current.find_map(|outage| match outage.fault {
            Fault::TenantForbidden(its) if its == kind && namespace == Some(TENANT) => Some(403),
            Fault::KindMissing(its) if its == kind => Some(404),
            Fault::ReplicaCannotWatch if outage.process == process => Some(500),
            _ => None,
        })
    }

    /// Whether a process has a controller none of whose informers is refused in every namespace.
    pub(crate) fn can_work(&self, process: usize) -> bool {
        self.plan.has_working_controller(|kind| self.refusal(process, kind, None).is_some())
    }

    /// A replica gives up its Lease only where another might do better, which is not so for a missing kind.
    pub(crate) fn may_lead(&self, process: usize) -> bool {
        self.lasting().is_none_or(|it| it.fault != Fault::ReplicaCannotWatch || it.process != process)
    }

    pub(crate) fn hangs(&self, name: usize) -> bool {
        self.lasting().is_some_and(|outage| match outage.fault {
            Fault::KeyHangs(its) => its == name,
            Fault::TenantHangs => namespace_of(name) == TENANT,
            _ => false,
        })
    }

    /// The lasting fault, if it is in this key's own reconciles.
    pub(crate) fn fault_of(&self, name: usize) -> Option<Fault> {
        self.lasting().map(|outage| outage.fault).filter(|fault| match *fault {
            Fault::KeyLoops(its) | Fault::KeyFails(its) | Fault::KeyGivesUp { name: its, .. } => its == name,
            _ => self.hangs(name),
        })
    }

    /// Whether a key needs something that has failed.
    pub(crate) fn is_hit(&self, process: usize, name: usize) -> bool {
        let is_refused = |kind: &Kind| self.refusal(process, *kind, Some(namespace_of(name))).is_some();
        self.fault_of(name).is_some() || Kind::ALL.iter().any(is_refused)
    }
}

/// Lets the fault go on until its consequences are due, and checks those that the verdict does not.
pub(crate) async fn endure(world: &Shared, replicas: &[Replica], fault: Fault, is_long: bool) -> Verdict {
    match fault {
        Fault::KeyHangs(name) => {
            set_label(world, name, 5);
            sleep(Duration::from_secs(31)).await;
        }
        Fault::TenantHangs => {
            names_in(TENANT).take(KEYS).for_each(|name| set_label(world, name, 5));
            sleep(Duration::from_secs(31)).await;
        }
        Fault::KeyLoops(name) => {
            check_slowed(world, name, Duration::from_secs(5)).await?;
            check_reported(&world.lock(), replicas, name, Reason::ReconcileLoop)?;
            check_runs_at_once(world, name).await?;
            world.lock().coverage.count(Case::SlowedLoop);
        }
        Fault::KeyFails(name) => {
            let backoff = world.lock().plan.longest_backoff();
            check_slowed(world, name, backoff * 2).await?;
            check_runs_at_once(world, name).await?;
            if is_long {
                sleep(Duration::from_secs(280)).await;
                check_reported(&world.lock(), replicas, name, Reason::ReconcileFailing)?;
                world.lock().coverage.count(Case::LongFailure);
            }
        }
        Fault::KeyGivesUp { name, by_policy } => {
            set_label(world, name, 1);
            sleep(Duration::from_secs(5)).await;
            set_label(world, name, 2);
            sleep(ticks(1)).await;
            let count = reconciles_within(world, name, Duration::from_secs(20)).await;
            ensure!(count == 0, "promise 13: key {} has given up, and runs {count} more times", NAMES[name]);
            check_runs_at_once(world, name).await?;
            if !by_policy {
                // A successor is told for itself.
                world.lock().write(Kind::App, name, None);
                set_label(world, name, 2);
                sleep(ticks(1)).await;
                check_reported(&world.lock(), replicas, name, Reason::ReconcileGaveUp)?;
            }
        }
        // Past the time at which a start is given up, and at which a Lease is.
        Fault::TenantForbidden(_) | Fault::KindMissing(_) | Fault::ReplicaCannotWatch => {
            sleep(Duration::from_secs(80)).await;
        }
    }
    Ok(())
}

/// Also makes sure that the App is there, readable and in scope.
fn set_label(world: &Shared, name: usize, label: u8) {
    world.lock().write(Kind::App, name, Some(Object { label, link: name, ..Object::default() }));
}

async fn reconciles_within(world: &Shared, name: usize, time: Duration) -> u32 {
    let before = world.lock().reconciles[name];
    sleep(time).await;
    world.lock().reconciles[name] - before
}

/// A key that only its own writes wake runs seldom once that has gone on for `time`.
async fn check_slowed(world: &Shared, name: usize, time: Duration) -> Verdict {
    set_label(world, name, 5);
    // The key may still be held for a write of the storm, until an informer may list again.
    if reconciles_within(world, name, time).await == 0 {
        sleep(time).await;
    }
    let count = reconciles_within(world, name, time).await;
    ensure!(count <= 3, "promise 13: key {} still runs {count} times in {time:?}", NAMES[name]);
    Ok(())
}

async fn check_runs_at_once(world: &Shared, name: usize) -> Verdict {
    set_label(world, name, 6);
    let count = reconciles_within(world, name, ticks(1)).await;
    ensure!(count > 0, "promise 13: a user's change does not run key {} at once", NAMES[name]);
    Ok(())
}
