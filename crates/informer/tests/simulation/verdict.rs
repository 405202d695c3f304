//! What must hold once all is calm.

use kube_informer::{Index, Informer, Lookup};

use crate::ledger::{Note, Reading, Record};
use crate::objects::{Decoded, KEYS, Kind, NAMES, Object, Objects, by_name, key_of, name_of};
use crate::replica::Replica;
use crate::server::agrees;
use crate::world::World;

type Verdict = Result<(), String>;

macro_rules! ensure {
    ($holds:expr, $($why:tt)*) => {
        if !$holds {
            return Err(format!($($why)*));
        }
    };
}

pub(crate) fn judge(world: &World, replicas: &[Replica]) -> Verdict {
    for replica in replicas {
        let (id, caches) = (replica.process, &replica.caches);
        ensure!(
            !world.processes[id].deaf,
            "promise 11: process {id} runs on, though one of its watches has died"
        );
        ensure!(!world.processes[id].told_to_stop, "promise 11: process {id} never shuts down");
        judge_cache(world, replica, &caches.apps, Some(&caches.apps_using))?;
        judge_cache(world, replica, &caches.parts, Some(&caches.parts_of))?;
        judge_cache(world, replica, &caches.settings, None)?;
    }
    let leader = replicas.iter().find(|replica| replica.leads()).ok_or("promise 11: no replica leads")?;
    (0..KEYS).try_for_each(|name| {
        judge_key(world, &world.processes[leader.process].records[name], name).map_err(|why| {
            format!("promise 10: process {} leads, and key {} {why}", leader.process, NAMES[name])
        })
    })
}

fn judge_cache<K: Decoded>(
    world: &World,
    replica: &Replica,
    informer: &Informer<K>,
    by_link: Option<&Index<K, usize>>,
) -> Verdict {
    let (id, kind, status) = (replica.process, K::KIND, informer.status());
    ensure!(status.is_live(), "promise 7: the {kind:?}s of process {id} are {status:#}");
    let (cached, stored) = (by_name(informer.list().iter().map(|it| it.state())), world.server.now(kind));
    ensure!(agrees(&cached, stored), "promise 1: process {id} has the {kind:?}s {cached:?}, not {stored:?}");

    let unreadable = || stored.iter().flatten().filter(|it| it.unreadable && !it.hidden);
    let is_set_aside = |it: &Object| matches!(informer.lookup(key_of(it.name)), Lookup::Unreadable { .. });
    ensure!(
        unreadable().all(is_set_aside) && status.set_aside().len() == unreadable().count(),
        "promise 8: process {id} does not report exactly the unreadable {kind:?}s of {stored:?}"
    );

    if let Some(index) = by_link {
        let mut links = [None; NAMES.len()];
        for link in 0..KEYS {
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
    ensure!(app.is_some() || !record.saw_object, "is not reconciled as absent");
    if let Some(note) = record.notes.iter().find(|note| matches!(note, Note::Created(_))) {
        return Err(format!("is not reconciled after {note:?}"));
    }

    // A leader cannot know of a key that has no object, and that only another replica has reconciled.
    match if app.is_some() { world.last_success[name] } else { record.last_success } {
        Some(reading) => judge_reading(world, name, app, &reading),
        None if app.is_some() => Err("has never been reconciled".to_owned()),
        None => Ok(()),
    }
}

fn judge_reading(world: &World, name: usize, app: Option<Object>, reading: &Reading) -> Verdict {
    let heeded = |kind: Kind, object: Option<Object>| {
        object.map(|object| if world.plan.filters[kind as usize] { object.essence() } else { object })
    };
    let read = reading.app;
    ensure!(heeded(Kind::App, read) == heeded(Kind::App, app), "last read {read:?}, which is {app:?}");

    let compare = |kind: Kind, read: &Objects, concerns: &dyn Fn(&Object) -> bool| {
        for (read, stored) in read.iter().zip(world.server.now(kind)) {
            // Which good version a cache has kept depends on what its watch skipped.
            let exempt = stored.is_some_and(|stored| stored.unreadable);
            let same = heeded(kind, read.filter(concerns)) == heeded(kind, stored.filter(concerns));
            ensure!(exempt || same, "last read {kind:?} {read:?}, which is {stored:?}");
        }
        Ok(())
    };
    let used = app.map(|app| app.link);
    // The tracked reads of a key that is gone are dropped.
    let is_woken = app.is_some() || !world.plan.tracks;
    compare(Kind::Setting, &reading.settings, &|it| is_woken && (it.link == name || used == Some(it.name)))?;
    // `owns` does not wake an owner that is not there.
    compare(Kind::Part, &reading.parts, &|part| part.link == name && app.is_some())
}
