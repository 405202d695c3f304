//! What must hold once all is calm, for every watch and key that no lasting fault hits.

use kube_informer::{Index, Informer, Lookup};

use crate::finalizers::judge_finalizer;
use crate::ledger::{Reading, Record};
use crate::objects::{
    Decoded, KEYS, Kind, NAMES, Object, Objects, by_name, key_of, name_of, names_in, namespace_of,
};
use crate::replica::Replica;
use crate::reports::judge_reports;
use crate::server::agrees;
use crate::world::World;

pub(crate) type Verdict = Result<(), String>;

macro_rules! ensure {
    ($holds:expr, $($why:tt)*) => {
        if !$holds {
            return Err(format!($($why)*));
        }
    };
}

pub(crate) use ensure;

pub(crate) fn judge(world: &World, replicas: &[Replica]) -> Verdict {
    for replica in replicas {
        let (id, caches) = (replica.process, &replica.caches);
        ensure!(
            !world.processes[id].has_dead_watch,
            "promise 11: process {id} runs on, though one of its watches has died"
        );
        ensure!(!world.processes[id].told_to_stop, "promise 11: process {id} never shuts down");
        judge_cache(world, replica, &caches.apps, Some(&caches.apps_using))?;
        judge_cache(world, replica, &caches.parts, Some(&caches.parts_of))?;
        judge_cache(world, replica, &caches.settings, None)?;
    }
    let leader = replicas.iter().find(|replica| replica.leads()).map(|replica| replica.process);
    if world.plan.elects
        && let Some(leader) = leader
    {
        ensure!(world.may_lead(leader), "promise 14: process {leader} leads, though it cannot work");
    }
    let stands =
        |id: usize| world.can_work(id) || (world.may_lead(id) && world.processes[id].started.is_some());
    if !replicas.iter().any(|replica| stands(replica.process)) {
        return Ok(());
    }
    let leader = leader.ok_or("promise 11: no replica leads")?;
    let (process, promise) = (&world.processes[leader], if world.lasting().is_some() { 13 } else { 10 });
    for namespace in world.plan.namespaces().filter(|namespace| world.is_watched(*namespace)) {
        for name in names_in(namespace).take(KEYS).filter(|name| !world.is_hit(leader, *name)) {
            let record = &process.records[name];
            judge_finalizer(world, record, name).and_then(|()| judge_key(world, record, name)).map_err(
                |why| format!("promise {promise}: process {leader} leads, and key {} {why}", NAMES[name]),
            )?;
        }
        if world.plan.has_manager && world.refusal(leader, Kind::Setting, Some(namespace)).is_none() {
            let stored = world.server.now(Kind::Setting)[names_in(namespace)].iter().flatten();
            let missed = stored.filter(|it| !it.unreadable).find(|it| process.audited[it.name] != Some(**it));
            ensure!(missed.is_none(), "promise {promise}: the second controller has not seen {missed:?}");
        }
    }
    judge_reports(world, leader)
}

fn judge_cache<K: Decoded>(
    world: &World,
    replica: &Replica,
    informer: &Informer<K>,
    by_link: Option<&Index<K, usize>>,
) -> Verdict {
    let (id, kind, status) = (replica.process, K::KIND, informer.status());
    let (cached, stored) = (by_name(informer.list().iter().map(|it| it.state())), world.server.now(kind));
    let is_cluster_wide = world.plan.cluster_wide[kind as usize];
    let (mut is_live, mut unreadable) = (true, 0);
    for namespace in world.plan.namespaces() {
        if !is_cluster_wide && !world.is_watched(namespace) {
            let is_empty = agrees(namespace, &cached, &Objects::default());
            ensure!(is_empty, "promise 1: process {id} has unwatched {kind:?}s in {cached:?}");
        } else if world.refusal(id, kind, (!is_cluster_wide).then_some(namespace)).is_some() {
            is_live = false;
        } else {
            let agrees = agrees(namespace, &cached, stored);
            ensure!(agrees, "promise 1: process {id} has the {kind:?}s {cached:?}, not {stored:?}");
            for object in
                stored[names_in(namespace)].iter().flatten().filter(|it| it.unreadable && !it.hidden)
            {
                let is_set_aside = matches!(informer.lookup(key_of(object.name)), Lookup::Unreadable { .. });
                ensure!(is_set_aside, "promise 8: process {id} does not report the {kind:?} {object:?}");
                unreadable += 1;
            }
        }
    }
    ensure!(status.is_live() == is_live, "promise 7: the {kind:?}s of process {id} are {status:#}");
    ensure!(
        !is_live || status.set_aside().len() == unreadable,
        "promise 8: process {id} reports more than the unreadable {kind:?}s of {stored:?}"
    );

    if let Some(index) = by_link {
        let mut links = [None; NAMES.len()];
        for link in world.plan.namespaces().flat_map(|namespace| names_in(namespace).take(KEYS)) {
            for key in index.keys(&link) {
                let other = links[name_of(key.name())].replace(link);
                ensure!(other.is_none(), "promise 1: process {id} has {kind:?} {key} twice in its index");
            }
        }
        let agrees = links == cached.map(|object| Some(object?.link));
        ensure!(agrees, "promise 1: process {id} has the {kind:?}s {cached:?}, and the index {links:?}");
    }
    let mirror = *replica.subscriber.mirror.lock();
    ensure!(
        replica.subscriber.kind != kind || mirror == cached,
        "promise 2: process {id} has the {kind:?}s {cached:?}, and its subscriber {mirror:?}"
    );
    Ok(())
}

/// `record` is the leader's.
fn judge_key(world: &World, record: &Record, name: usize) -> Verdict {
    let app = world.server.app_in_scope(name);
    if app.is_some_and(|app| app.unreadable) {
        return Ok(());
    }
    if let Some(why) = record.owed {
        return Err(format!("is not reconciled, though {why}"));
    }
    // What went while its namespace was not watched is not reconciled.
    if app.is_none() && record.was_unwatched {
        return Ok(());
    }
    ensure!(app.is_some() || !record.saw_object, "is not reconciled as absent");
    ensure!(record.created.is_none(), "is not reconciled after it has made {:?}", record.created);

    // A leader cannot know of a key that has no object, and that only another replica has reconciled.
    match if app.is_some() { world.last_success[name] } else { record.last_success } {
        Some(reading) => judge_reading(world, name, app, &reading),
        None if app.is_some() => Err("has never been reconciled".to_owned()),
        None => Ok(()),
    }
}

fn judge_reading(world: &World, name: usize, app: Option<Object>, reading: &Reading) -> Verdict {
    // No filter applies to a tracked read. Those of a key that is gone are dropped.
    let is_tracked = world.plan.tracks() && app.is_some();
    let heeded = |kind: Kind, object: Option<Object>| {
        let is_filtered = world.plan.filters[kind as usize] && (kind == Kind::App || !is_tracked);
        object.map(|object| if is_filtered { object.essence() } else { object })
    };
    let read = reading.app;
    ensure!(heeded(Kind::App, read) == heeded(Kind::App, app), "last read {read:?}, which is {app:?}");

    let compare = |kind: Kind, read: &Objects, concerns: &dyn Fn(&Object) -> bool| {
        for (read, stored) in names_in(namespace_of(name)).map(|it| (read[it], world.server.now(kind)[it])) {
            // Which good version a cache has kept depends on what its watch skipped.
            let exempt = stored.is_some_and(|stored| stored.unreadable);
            let same = heeded(kind, read.filter(concerns)) == heeded(kind, stored.filter(concerns));
            ensure!(exempt || same, "last read {kind:?} {read:?}, which is {stored:?}");
        }
        Ok(())
    };
    let used = app.map(|app| app.link);
    let is_woken = is_tracked || world.plan.has_sources();
    compare(Kind::Setting, &reading.settings, &|it| is_woken && (it.link == name || used == Some(it.name)))?;
    // `owns` does not wake an owner that is not there.
    compare(Kind::Part, &reading.parts, &|part| part.link == name && app.is_some())
}
