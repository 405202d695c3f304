//! The first part of a run: users write, and watches, Leases, replicas, kinds and namespaces fail.

use std::time::Duration;

use fastrand::Rng;
use tokio::time::Instant;

use crate::coverage::Case;
use crate::faults::Fault;
use crate::ledger;
use crate::objects::Kind;
use crate::plan::Scope;
use crate::replica::{Replica, restart_exited, some_replica};
use crate::users::User;
use crate::watch::{Incident, Link, SIDE_LINK, link_of};
use crate::world::{Shared, ticks, wait};

/// Gives the replicas as they are at its end.
pub(crate) async fn run(world: &Shared, rng: &mut Rng) -> Vec<Replica> {
    let plan = world.lock().plan;
    (0..rng.usize(..10) * plan.namespaces().len()).for_each(|_| User::new(world, rng).write());
    let mut replicas: Vec<Replica> =
        (0..=u8::from(plan.elects)).map(|_| Replica::start(world, rng)).collect();
    // Many storms are short, since a later write would cover up a lost wake-up.
    let (steps, faults) = (rng.u8(1..14), rng.f32() * 0.7);
    // The first step comes before the first request.
    let lasting_from = if rng.u8(..3) == 0 { 0 } else { rng.u8(..steps) };
    for step in 0..steps {
        if let Some(fault) = plan.fault.filter(|_| step == lasting_from) {
            world.lock().begin_outage(fault, replicas[some_replica(&replicas, rng)].process, None);
        }
        wait(ticks(rng.choice([0, 1, 1, 2, 5, 10, 25]).unwrap())).await;
        let chosen = some_replica(&replicas, rng);
        match (rng.f32() < faults, rng.u8(..14)) {
            (_, 0..=2) if plan.scope == Scope::Changing => add_or_remove_tenant(world, &replicas),
            (false, 0..=6) => User::new(world, rng).write(),
            (false, _) => User::new(world, rng).burst(&replicas).await,
            (true, 0..=6) => trouble_a_watch(world, &replicas[chosen], rng),
            (true, 7..=9) => begin_an_outage(world, &replicas[chosen], rng),
            (true, 10) => refuse_a_kind(world, rng),
            (true, _) => end_a_process(world, &mut replicas, chosen, rng).await,
        }
        if rng.u8(..3) == 0 {
            restart_exited(world, &mut replicas, rng);
        }
    }
    match rng.u8(..6) {
        0 if plan.elects => depose_the_leader(world, &mut replicas, rng).await,
        1 if plan.elects => hand_over(world, &mut replicas, rng).await,
        _ => {}
    }
    // What the last step began is still stormy.
    wait(ticks(rng.u32(1..20))).await;
    replicas
}

fn add_or_remove_tenant(world: &Shared, replicas: &[Replica]) {
    let has_tenant = !world.lock().has_tenant;
    replicas.iter().for_each(|replica| replica.watch_tenant(has_tenant));
    let world = &mut *world.lock();
    world.trace(format_args!("the tenant's namespace is watched: {has_tenant}"));
    world.has_tenant = has_tenant;
    world.coverage.count_if(has_tenant, Case::NamespaceAdded);
    replicas.iter().for_each(|replica| ledger::tenant_changed(world, replica.process));
}

fn refuse_a_kind(world: &Shared, rng: &mut Rng) {
    let (world, kind) = (&mut *world.lock(), rng.choice(Kind::ALL).unwrap());
    let is_forbidden = world.has_tenant && rng.bool();
    let fault = if is_forbidden { Fault::TenantForbidden(kind) } else { Fault::KindMissing(kind) };
    world.begin_outage(fault, 0, Some(ticks(rng.u32(5..200))));
}

fn trouble_a_watch(world: &Shared, replica: &Replica, rng: &mut Rng) {
    let user = User::new(world, rng);
    let (kind, link, world) = (user.kind, user.link(), &mut *world.lock());
    let link = if (world.plan.fetch_watches.is_some() || world.plan.finalizes) && rng.u8(..3) == 0 {
        SIDE_LINK
    } else {
        link
    };
    let link = &mut world.processes[replica.process].links[link];
    match rng.u8(..12) {
        0 | 1 => link.lag = Link::some_lag(rng),
        2 | 3 => link.stalled_until = Instant::now() + ticks(rng.u32(..100)),
        4 => link.incident = Some(Incident::Bookmark),
        5 => link.incident = Some(Incident::Close),
        6 | 7 => (link.incident, link.refusals) = (Some(Incident::Disconnect), rng.u8(..3)),
        8 => (link.incident, world.server.oldest) = (Some(Incident::Disconnect), world.server.version),
        9 | 10 => (link.incident, link.refusals) = (Some(Incident::Expire), rng.u8(..3)),
        _ => replica.relist(kind),
    }
    link.wake();
}

fn begin_an_outage(world: &Shared, replica: &Replica, rng: &mut Rng) {
    let until = Instant::now() + ticks(rng.u32(10..200));
    cut_off(world, replica.process, until, rng);
}

/// From the whole server, or only from the Lease.
fn cut_off(world: &Shared, id: usize, until: Instant, rng: &mut Rng) {
    let (world, wholly) = (&mut *world.lock(), rng.bool());
    world.trace(format_args!("process {id} is cut off for {:?}, wholly: {wholly}", until - Instant::now()));
    let process = &mut world.processes[id];
    if wholly {
        process.cut_off_until = until;
        process.links.iter_mut().filter(|_| rng.bool()).for_each(|link| link.suffer(Incident::Disconnect));
    } else {
        process.lease_link.hangs_until = until;
    }
}

async fn end_a_process(world: &Shared, replicas: &mut Vec<Replica>, chosen: usize, rng: &mut Rng) {
    let id = replicas[chosen].process;
    match rng.u8(..5) {
        0 => {
            let world = &mut *world.lock();
            let kind = *rng.choice(world.plan.declared()).unwrap();
            world.processes[id].links[link_of(kind, 0)].suffer(Incident::Panic);
        }
        1..=3 => replicas[chosen].shut_down(&mut world.lock()),
        _ => {
            world.lock().trace(format_args!("process {id} crashes"));
            world.lock().coverage.count(Case::Crash);
            drop(replicas.remove(chosen));
            // The runtime has dropped its tasks by then.
            wait(ticks(1)).await;
            world.lock().processes[id].exited = true;
            replicas.push(Replica::start(world, rng));
        }
    }
}

/// The leader writes and shuts down, while its successor's watches lag.
async fn hand_over(world: &Shared, replicas: &mut [Replica], rng: &mut Rng) {
    let Some(leader) = replicas.iter().position(Replica::leads) else { return };
    let (successor, until) = (replicas[1 - leader].process, Instant::now() + Duration::from_secs(4));
    for link in world.lock().processes[successor].links.iter_mut().filter(|_| rng.bool()) {
        link.stalled_until = until;
    }
    for _ in 0..rng.u8(1..4) {
        let mut user = User::new(world, rng);
        user.kind = Kind::App;
        user.write();
        wait(ticks(rng.u32(..10))).await;
    }
    replicas[leader].shut_down(&mut world.lock());
    tokio::time::sleep_until(until).await;
}

/// The leader is cut off until the other replica takes over. That one may have a stale cache, and may soon
/// hand the Lease back.
async fn depose_the_leader(world: &Shared, replicas: &mut [Replica], rng: &mut Rng) {
    let Some(leader) = replicas.iter().position(Replica::leads) else { return };
    let (first, second) = (replicas[leader].process, replicas[1 - leader].process);
    let lease_duration = world.lock().plan.lease_duration();
    let until = Instant::now() + lease_duration * 4 / 3;
    cut_off(world, first, until, rng);
    for _ in 0..rng.u8(..4) {
        let stalls = rng.bool();
        let mut user = User::new(world, rng);
        if stalls {
            let link = user.link();
            world.lock().processes[second].links[link].stalled_until = until + lease_duration;
        }
        user.write();
        wait(ticks(rng.u32(..50))).await;
    }
    // The shutdown may come while the answer to its claim is still on its way.
    let hasty = rng.u8(..4) == 0;
    while Instant::now() < until && !(hasty && world.lock().lease.holder == Some(second)) {
        wait(if hasty { ticks(3) } else { until - Instant::now() }).await;
    }
    if rng.u8(..4) > 0 {
        replicas[1 - leader].shut_down(&mut world.lock());
        wait(lease_duration / 6).await;
    }
}
