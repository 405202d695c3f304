//! The operator's reconcile: it gives an App as many Parts as it wants, and copies its label to its status.
//!
//! Its writes go straight to the model, since the library sees nothing of them but the notes.

use std::sync::Arc;

use fastrand::Rng;
use kube_informer::{Action, Context, Informer, Key, Lookup, ReconcileError};
use tokio::time::Instant;

use crate::coverage::Case;
use crate::ledger::{Attempt, Note, Reading};
use crate::objects::{App, Decoded, Kind, Object, Objects, by_name, key_of, name_of};
use crate::replica::Caches;
use crate::world::{Shared, World, ticks, wait, yield_times};
use crate::{fairness, tracked};

pub(crate) struct Operator {
    pub(crate) world: Shared,
    pub(crate) process: usize,
    pub(crate) caches: Arc<Caches>,
}

pub(crate) async fn reconcile(
    operator: Arc<Operator>,
    key: Key,
    ctx: Context<App>,
) -> Result<Action, ReconcileError> {
    let (name, app) = (name_of(key.name()), fairness::exempt(|| ctx.object()).map(|app| app.state()));
    let attempt = Attempt::begin(&operator.world, operator.process, name, app);
    let (rng, notes, stormy, mishaps) = {
        let world = &mut *operator.world.lock();
        let record = &mut world.processes[operator.process].records[name];
        (record.rng.fork(), std::mem::take(&mut record.notes), world.stormy, world.plan.mishaps)
    };
    notes.into_iter().for_each(|note| operator.check_shown(note, app));
    let mut run = Run { operator: &operator, ctx, name, rng, stormy };

    run.pause().await;
    let tracks = operator.world.lock().plan.tracks;
    let reading = match tracks {
        true => tracked::read(&operator, &run.ctx, name, app).await,
        false => Ok(fairness::exempt(|| operator.read(name, app))),
    };
    let Ok(reading) = reading else {
        operator.count(Case::TrackedReadFailed);
        attempt.end(None, Some("a tracked read failed"));
        return Err("it cannot read".into());
    };
    let written = run.act(&reading).await;
    run.pause().await;

    let mishap = (stormy && run.rng.f32() < mishaps).then(|| run.rng.u8(..6));
    match (written, mishap) {
        (Ok(()), None) => {
            attempt.end(Some(reading), None);
            Ok(Action::done())
        }
        (Ok(()), Some(0 | 1)) => {
            operator.count(Case::Requeue);
            attempt.end(Some(reading), Some("it asked to be requeued"));
            Ok(Action::requeue_after(ticks(run.rng.u32(..25))))
        }
        (Ok(()), Some(2)) => {
            operator.count(Case::PanickedReconcile);
            attempt.end(None, Some("its reconcile panicked"));
            // Unlike `panic!`, this prints nothing.
            std::panic::resume_unwind(Box::new("the reconcile's own panic"))
        }
        (_, mishap) => {
            if let Some(app) = app.filter(|_| mishap == Some(3))
                && run.write_status(app, 0).await.is_ok()
            {
                operator.count(Case::NotedWriteOfFailure);
            }
            operator.count(Case::FailedReconcile);
            attempt.end(None, Some("its reconcile failed"));
            Err("it failed".into())
        }
    }
}

impl Operator {
    fn count(&self, case: Case) {
        self.world.lock().coverage.count(case);
    }

    fn read(&self, name: usize, app: Option<Object>) -> Reading {
        let parts = by_name(self.caches.parts_of.get(&name).iter().map(|part| part.state()));
        let settings = by_name(self.caches.settings.snapshot().iter().map(|setting| setting.state()));
        let world = &mut *self.world.lock();
        if !world.server.ever_had(Kind::Setting, &settings) {
            world.fail(format!("promise 5: the server never had the Settings {settings:?}"));
        }
        let fleeting = |kind, read: &Objects| read.iter().flatten().any(|it| is_fleeting(world, kind, it));
        let met = fleeting(Kind::Part, &parts) || fleeting(Kind::Setting, &settings);
        world.coverage.count_if(met, Case::ReadFleetingLabel);
        Reading { app, parts, settings }
    }

    /// The last reconcile's writes are in the caches, so that this one cannot repeat them.
    fn check_shown(&self, note: Note, app: Option<Object>) {
        let (kind, written, cached) = match note {
            Note::WroteApp(written) => (Kind::App, written, app),
            Note::Created(part) | Note::Deleted(part) => {
                match fairness::exempt(|| self.caches.parts.lookup(key_of(part.name))) {
                    Lookup::Found(cached) => (Kind::Part, part, Some(cached.state())),
                    Lookup::Absent => (Kind::Part, part, None),
                    _ => return,
                }
            }
        };
        let world = &mut *self.world.lock();
        let shown = match (note, cached) {
            (Note::Deleted(_), cached) => cached.is_none_or(|cached| cached.uid != written.uid),
            (_, Some(cached)) => cached.version >= written.version,
            (_, None) => world.server.since(kind, written).any(|later| later.is_none_or(|it| it.hidden)),
        };
        if !shown {
            let process = self.process;
            world
                .fail(format!("promise 10: process {process} would repeat {note:?}, as it reads {cached:?}"));
        }
    }
}

/// Whether the server changed the label to this value, and has changed it back since.
fn is_fleeting(world: &World, kind: Kind, read: &Object) -> bool {
    let label = |objects: &Objects| objects[read.name].filter(|it| it.uid == read.uid).map(|it| it.label);
    let history = world.server.history(kind);
    let before = &history[history.partition_point(|revision| revision.version < read.version) - 1];
    label(&before.objects).is_some_and(|old| old != read.label && label(world.server.now(kind)) == Some(old))
}

/// A write did not take effect.
struct Refused;

/// One call of the reconcile.
struct Run<'a> {
    operator: &'a Operator,
    ctx: Context<App>,
    name: usize,
    rng: Rng,
    stormy: bool,
}

impl Run<'_> {
    async fn pause(&mut self) {
        match self.rng.u8(..40) {
            0 if self.stormy => wait(ticks(self.rng.u32(50..200))).await,
            1..=10 if self.stormy => wait(ticks(self.rng.u32(1..10))).await,
            11..=20 => yield_times(self.rng.u8(1..4)).await,
            _ => {}
        }
    }

    async fn act(&mut self, reading: &Reading) -> Result<(), Refused> {
        let Some(app) = reading.app else { return Ok(()) };
        let parts = || reading.parts.iter().flatten();
        if parts().count() < app.wants {
            self.create_part().await?;
        } else if let Some(surplus) = parts().nth(app.wants) {
            self.delete_part(*surplus).await?;
        }
        if app.status != app.label {
            self.write_status(app, app.label).await?;
        }
        Ok(())
    }

    /// Makes a request, and waits for its answer.
    async fn request<T>(&mut self, effect: impl FnOnce(&mut World) -> T) -> Result<T, Refused> {
        let answer = {
            let world = &mut *self.operator.world.lock();
            if Instant::now() < world.processes[self.operator.process].cut_off_until {
                return Err(Refused);
            }
            effect(world)
        };
        self.pause().await;
        Ok(answer)
    }

    /// The server chooses the name, so a second create would make a second Part.
    async fn create_part(&mut self) -> Result<(), Refused> {
        let part = Object { label: 1, link: self.name, ..Object::default() };
        // Somebody else deletes it at once.
        let doomed = self.stormy && self.rng.u8(..8) == 0;
        let create = |world: &mut World| {
            let free = world.server.now(Kind::Part).iter().position(Option::is_none)?;
            let created = world.write(Kind::Part, free, Some(part));
            if doomed {
                world.write(Kind::Part, free, None);
            }
            created
        };
        let Some(part) = self.request(create).await? else { return Ok(()) };
        self.wrote(&self.operator.caches.parts, part);
        self.record(Note::Created(part), Case::NotedCreate);
        let world = &mut *self.operator.world.lock();
        let vanished = world.server.since(Kind::Part, part).any(|later| later.is_none());
        world.coverage.count_if(vanished, Case::NotedVanishedChild);
        Ok(())
    }

    async fn delete_part(&mut self, part: Object) -> Result<(), Refused> {
        let delete = |world: &mut World| {
            if world.server.now(Kind::Part)[part.name].is_some_and(|stored| stored.uid == part.uid) {
                world.write(Kind::Part, part.name, None);
            }
        };
        self.request(delete).await?;
        fairness::exempt(|| self.ctx.deleted(&self.operator.caches.parts, &part.answer(Kind::Part)));
        self.record(Note::Deleted(part), Case::NotedDelete);
        Ok(())
    }

    async fn write_status(&mut self, app: Object, status: u8) -> Result<(), Refused> {
        let gives_away = self.stormy && self.rng.u8(..8) == 0;
        let patch = |world: &mut World| {
            let stored = world.server.now(Kind::App)[app.name].filter(|stored| stored.uid == app.uid)?;
            let hidden = stored.hidden || (gives_away && world.plan.selects);
            world.write(Kind::App, app.name, Some(Object { status, hidden, ..stored }))
        };
        let Some(written) = self.request(patch).await? else { return Ok(()) };
        self.wrote(&self.operator.caches.apps, written);
        match written.hidden {
            // The wait ends when the cache has no earlier version, though one may still be on its way.
            true => self.operator.count(Case::NotedHiddenWrite),
            false => self.record(Note::WroteApp(written), Case::NotedOwnWrite),
        }
        Ok(())
    }

    fn wrote<K: Decoded>(&self, informer: &Informer<K>, written: Object) {
        fairness::exempt(|| self.ctx.wrote(informer, &written.answer(K::KIND)));
    }

    fn record(&self, note: Note, case: Case) {
        let (world, process) = (&mut *self.operator.world.lock(), self.operator.process);
        world.trace(format_args!("process {process} notes {note:?}"));
        world.processes[process].records[self.name].notes.push(note);
        world.coverage.count(case);
    }
}
