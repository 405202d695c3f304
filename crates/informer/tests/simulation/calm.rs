//! The rest of a run: faults stop, everything settles, a few more changes are made, and the replicas shut down.

use std::time::Duration;

use fastrand::Rng;
use tokio::time::{Instant, sleep};

use crate::coverage::Case;
use crate::objects::{Kind, Object, USED_NAMES};
use crate::replica::{Replica, restart_exited};
use crate::users::User;
use crate::verdict::judge;
use crate::world::{Shared, World, ticks};

/// Longer than a key's longest backoff or requeue, so that a stray reconcile is met before the verdict.
const QUIET: Duration = Duration::from_millis(700);
/// Longer than a watch's longest backoff, twice, but shorter than the wait for a noted write.
const PATIENCE: Duration = Duration::from_secs(100);

pub(crate) async fn follow(world: &Shared, replicas: &mut [Replica], rng: &mut Rng) {
    heal(&mut world.lock());
    if let Err(why) = settle(world, replicas, QUIET, rng).await {
        return world.lock().fail(why);
    }
    // Nothing else happens now that could make up for a wake-up which a burst has lost.
    for _ in 0..2 {
        User::new(world, rng).burst(replicas).await;
        if let Err(why) = settle(world, replicas, Duration::ZERO, rng).await {
            return world.lock().fail(why);
        }
    }
    change_once_more(&mut world.lock(), rng);
    if let Err(why) = settle(world, replicas, Duration::ZERO, rng).await {
        return world.lock().fail(format!("promise 11: a change after the calm is not heard: {why}"));
    }

    replicas.iter_mut().for_each(|replica| replica.shut_down(&mut world.lock()));
    let deadline = Instant::now() + PATIENCE;
    while let Some(replica) = replicas.iter().find(|replica| !replica.has_exited()) {
        if Instant::now() >= deadline {
            return world.lock().fail(format!("promise 11: process {} never shuts down", replica.process));
        }
        sleep(ticks(1)).await;
    }
}

fn heal(world: &mut World) {
    world.trace(format_args!("the faults stop"));
    world.stormy = false;
    for process in &mut world.processes {
        (process.cut_off_until, process.lease_link.hangs_until) = (Instant::now(), Instant::now());
        process.links.iter_mut().for_each(|link| link.heal());
    }
}

/// Waits until nothing has happened for `quiet`, and all is as promised.
async fn settle(
    world: &Shared,
    replicas: &mut [Replica],
    quiet: Duration,
    rng: &mut Rng,
) -> Result<(), String> {
    let deadline = Instant::now() + PATIENCE;
    let mut pause = ticks(1).max(quiet / 2);
    loop {
        sleep(pause).await;
        pause = (pause * 2).min(QUIET / 2);
        restart_exited(world, replicas, rng);
        let world = world.lock();
        if let Some(why) = &world.violation {
            return Err(why.clone());
        }
        let is_quiet = world.reconciling.is_empty() && world.last_activity.elapsed() >= quiet;
        match is_quiet.then(|| judge(&world, replicas)) {
            Some(Ok(())) => return Ok(()),
            _ if Instant::now() < deadline => {}
            Some(broken) => return broken,
            None => return Err("promise 11: the reconciles never come to rest".to_owned()),
        }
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
    world.write(kind, rng.usize(..USED_NAMES), Some(object));
}
