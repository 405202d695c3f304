//! The rest of a run: faults stop, everything settles, a few more changes are made, and the replicas shut down.
//!
//! A lasting fault goes on at first, and all that does not need it must settle even so.

use std::time::Duration;

use fastrand::Rng;
use tokio::time::{Instant, sleep};

use crate::coverage::Case;
use crate::faults;
use crate::objects::{Kind, NAMES, Object, USED_NAMES};
use crate::replica::{Replica, restart_exited};
use crate::users::User;
use crate::verdict::{Verdict, ensure, judge};
use crate::world::{Shared, World, ticks};

pub(crate) async fn run(world: &Shared, replicas: &mut [Replica], rng: &mut Rng) -> Verdict {
    world.lock().trace(format_args!("the storm ends"));
    heal(&mut world.lock());
    let plan = world.lock().plan;
    if let Some(fault) = plan.fault {
        let storm_ended = Instant::now();
        settle(world, replicas, Duration::ZERO, rng).await?;
        // That does not wait for a key which the fault hits, and whose last stormy reconcile may yet hide its App.
        let is_stormy = |world: &World| {
            world.reconciling.iter().any(|it| it.began <= storm_ended && !world.hangs(it.name))
        };
        while is_stormy(&world.lock()) {
            sleep(ticks(1)).await;
        }
        // The watches of a process that has started since then lag.
        heal(&mut world.lock());
        faults::endure(world, replicas, fault, rng.bool()).await?;
        User::new(world, rng).burst(replicas).await;
        change_once_more(&mut world.lock(), rng);
        settle(world, replicas, Duration::ZERO, rng).await?;
        world.lock().end_outages();
    }
    // Longer than a key's backoff or requeue, so that a stray reconcile is met before the verdict.
    settle(world, replicas, plan.longest_backoff() + ticks(3), rng).await?;
    // A fetched name has a watch of its own.
    if plan.fetch_watches.is_none() {
        check_one_wake_up(world, rng).await?;
    }
    // Nothing else happens now that could make up for a wake-up which a burst has lost.
    for _ in 0..2 {
        User::new(world, rng).burst(replicas).await;
        settle(world, replicas, Duration::ZERO, rng).await?;
    }
    change_once_more(&mut world.lock(), rng);
    let settled = settle(world, replicas, Duration::ZERO, rng).await;
    settled.map_err(|why| format!("promise 11: a change after the calm is not heard: {why}"))?;
    if plan.finalizes {
        let apps = *world.lock().server.now(Kind::App);
        apps.iter().flatten().for_each(|app| world.lock().edit(Kind::App, app.name, None));
        settle(world, replicas, Duration::ZERO, rng).await?;
    }

    replicas.iter_mut().for_each(|replica| replica.shut_down(&mut world.lock()));
    let deadline = Instant::now() + plan.settle_timeout();
    while let Some(replica) = replicas.iter().find(|replica| !replica.has_exited()) {
        ensure!(Instant::now() < deadline, "promise 11: process {} never shuts down", replica.process);
        sleep(ticks(1)).await;
    }
    Ok(())
}

fn heal(world: &mut World) {
    world.stormy = false;
    world.outages.retain(|outage| outage.until.is_none());
    for process in &mut world.processes {
        (process.cut_off_until, process.lease_link.hangs_until) = (Instant::now(), Instant::now());
        process.links.iter_mut().for_each(|link| link.heal());
    }
}

/// Waits until nothing has happened for `quiet`, and all is as promised.
async fn settle(world: &Shared, replicas: &mut [Replica], quiet: Duration, rng: &mut Rng) -> Verdict {
    let (began, timeout) = (Instant::now(), world.lock().plan.settle_timeout());
    loop {
        restart_exited(world, replicas, rng);
        sleep(ticks(1).max(quiet / 2).max(began.elapsed() / 2)).await;
        let world = world.lock();
        world.violation.clone().map_or(Ok(()), Err)?;
        let is_idle = world.reconciling.iter().all(|it| world.is_hit(it.process, it.name));
        match (is_idle && world.last_activity.elapsed() >= quiet).then(|| judge(&world, replicas)) {
            Some(Ok(())) => return Ok(()),
            _ if began.elapsed() < timeout => {}
            Some(broken) => return broken,
            None => return Err("promise 11: the reconciles never come to rest".to_owned()),
        }
    }
}

/// One change runs a key once, however many ways lead there.
async fn check_one_wake_up(world: &Shared, rng: &mut Rng) -> Verdict {
    let (version, before) = {
        let (world, kind) = (&mut *world.lock(), rng.choice([Kind::Part, Kind::Setting]).unwrap());
        let Some(object) = world.server.now(kind).iter().flatten().next().copied() else { return Ok(()) };
        world.write(kind, object.name, Some(Object { label: 7, ..object }));
        (world.server.version, world.reconciles)
    };
    sleep(ticks(1)).await;
    let world = world.lock();
    // A new leader that was still catching up owes each key its first reconcile too.
    let owed = |name: usize| u32::from(before[name] == world.reconciles_before_term[name]);
    let twice = (0..NAMES.len()).find(|name| world.reconciles[*name] > before[*name] + 1 + owed(*name));
    match twice.filter(|_| world.server.version == version) {
        Some(name) => Err(format!("one wake-up: one change runs key {} more than once", NAMES[name])),
        None => Ok(()),
    }
}

fn change_once_more(world: &mut World, rng: &mut Rng) {
    let unreadable =
        Kind::ALL.iter().flat_map(|kind| world.server.now(*kind)).flatten().any(|it| it.unreadable);
    world.coverage.count_if(unreadable, Case::EndedWithUnreadable);

    // A Part or a Setting is changed for an App that is there to notice.
    let app =
        (0..USED_NAMES).find(|name| world.server.app_in_scope(*name).is_some_and(|app| !app.unreadable));
    let kind = if app.is_some() { rng.choice(Kind::ALL).unwrap() } else { Kind::App };
    let object = Object { label: 4, link: app.unwrap_or_default(), ..Object::default() };
    world.edit(kind, rng.usize(..USED_NAMES), Some(object));
}
