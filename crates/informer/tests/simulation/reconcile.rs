//! The operator's reconcile: it gives an App as many Parts as it wants, and copies its label to its status.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use kube_informer::{Action, Context, Key, Lookup, Phase, ReconcileError, Terminal};
use tokio::time::Instant;

use crate::coverage::Case;
use crate::faults::Fault;
use crate::finalizers::{FINALIZER, check_phase};
use crate::ledger::{Attempt, GaveUp, Reading};
use crate::objects::{App, Decoded, Kind, Object, Objects, Setting, by_name, key_of, name_of, namespace_of};
use crate::plan::Plan;
use crate::replica::Caches;
use crate::world::{Shared, World, ticks, wait, yield_times};
use crate::writes::{self, Change, Write};
use crate::{fairness, tracked};

/// The error for which the error policy says `Action::done()`.
const HOPELESS: &str = "it is hopeless";

pub(crate) struct Operator {
    pub(crate) world: Shared,
    pub(crate) process: usize,
    pub(crate) plan: Plan,
    pub(crate) caches: Arc<Caches>,
}

/// How a reconcile is to end, if its reads and writes succeed.
#[derive(Clone, Copy, PartialEq)]
enum Ending {
    Done,
    Requeue(Duration),
    Panic,
    Failure,
    /// It writes a new status first, as one that reports its error does.
    FailureAfterWrite,
    /// It writes a new status, and succeeds.
    Loop,
    GiveUp(GaveUp),
}

pub(crate) async fn reconcile(
    key: Key,
    ctx: Context<App>,
    operator: Arc<Operator>,
) -> Result<Action, ReconcileError> {
    let (name, app) = (name_of(key.name()), fairness::exempt(|| ctx.object()).map(|app| app.state()));
    let attempt = Attempt::begin(&operator.world, operator.process, name, app);
    operator.check_caches(name, app.filter(|app| !app.hidden));
    let (rng, stormy) = {
        let world = &mut *operator.world.lock();
        (world.processes[operator.process].rngs[name].fork(), world.stormy)
    };
    let mut run = Run { operator: &operator, ctx: &ctx, name, rng, stormy };
    let ending = run.choose_ending(app);

    run.hang().await;
    run.pause().await;
    let reading = match operator.plan.tracks() {
        true => tracked::read(&operator, &ctx, name, app).await,
        false => Ok(fairness::exempt(|| operator.read(name, app))),
    };
    let reading = match reading {
        Ok(reading) => reading,
        Err(failure) if failure.wakes_key && run.rng.bool() => {
            operator.count(Case::ToleratedRead);
            attempt.end(None, Some("it did without an informer that is back"));
            return Ok(Action::done());
        }
        Err(_) => {
            operator.count(Case::TrackedReadFailed);
            attempt.end(None, Some("a tracked read failed"));
            return Err("it cannot read".into());
        }
    };
    let written = match operator.plan.finalizes {
        true => run.finalize(&reading, ending).await,
        false => run.act(&reading, ending).await,
    };
    run.pause().await;

    match written.map_or(Ending::Failure, |()| ending) {
        Ending::Done | Ending::Loop => {
            attempt.end(Some(reading), None);
            Ok(Action::done())
        }
        Ending::Requeue(delay) => {
            operator.count(Case::Requeue);
            attempt.end(Some(reading), Some("it asked to be requeued"));
            Ok(Action::requeue_after(delay))
        }
        Ending::Panic => {
            operator.count(Case::PanickedReconcile);
            attempt.end(None, Some("its reconcile panicked"));
            // Unlike `panic!`, this prints nothing.
            std::panic::resume_unwind(Box::new("the reconcile's own panic"))
        }
        Ending::Failure | Ending::FailureAfterWrite => {
            operator.count(Case::FailedReconcile);
            attempt.end(None, Some("its reconcile failed"));
            Err("it failed".into())
        }
        Ending::GiveUp(how) => {
            operator.count(Case::GaveUp);
            attempt.give_up(reading, how);
            Err(if how == GaveUp::ByPolicy { HOPELESS.into() } else { Terminal::new("it is invalid").into() })
        }
    }
}

pub(crate) fn error_policy(_: Key, error: &ReconcileError, _: Arc<Operator>) -> Option<Action> {
    (error.to_string() == HOPELESS).then(Action::done)
}

/// The reconcile of a manager's second controller, which needs only the Settings.
pub(crate) async fn audit(
    key: Key,
    ctx: Context<Setting>,
    operator: Arc<Operator>,
) -> Result<Action, ReconcileError> {
    let setting = ctx.object().map(|setting| setting.state());
    operator.world.lock().processes[operator.process].audited[name_of(key.name())] = setting;
    Ok(Action::done())
}

impl Operator {
    fn count(&self, case: Case) {
        self.world.lock().coverage.count(case);
    }

    fn read(&self, name: usize, app: Option<Object>) -> Reading {
        let parts = by_name(self.caches.parts_of.get(&name).iter().map(|part| part.state()));
        let settings = by_name(self.caches.settings.snapshot().iter().map(|setting| setting.state()));
        let world = &mut *self.world.lock();
        if !world.processes[self.process].records[name].was_unwatched
            && !world.server.ever_had(Kind::Setting, namespace_of(name), &settings)
        {
            world.fail(format!("promise 5: the server never had the Settings {settings:?}"));
        }
        let fleeting = |kind, read: &Objects| read.iter().flatten().any(|it| is_fleeting(world, kind, it));
        let met = fleeting(Kind::Part, &parts) || fleeting(Kind::Setting, &settings);
        world.coverage.count_if(met, Case::ReadFleetingLabel);
        Reading { app, parts, settings }
    }

    /// The controller's informers have listed the key's namespace, and show the writes that were made for the key.
    fn check_caches(&self, name: usize, app: Option<Object>) {
        if self.plan.declared().contains(&Kind::Part) {
            let key = key_of(name);
            let awaits_list = fairness::exempt(|| {
                matches!(self.caches.parts.lookup(&key), Lookup::NotSynced)
                    || matches!(self.caches.settings.lookup(&key), Lookup::NotSynced)
            });
            if awaits_list {
                let process = self.process;
                self.world.lock().fail(format!("promise 13: process {process} runs {key} before a list"));
            }
            self.check_parts(name);
        }
        let world = &mut *self.world.lock();
        if let Some(written) = world.writes[name].iter().find(|it| it.write.kind() == Kind::App).copied() {
            writes::check_shown(world, self.process, written, app);
        }
    }

    pub(crate) fn check_parts(&self, name: usize) {
        let writes = self.world.lock().writes[name].clone();
        for written in writes.into_iter().filter(|it| it.write.kind() == Kind::Part) {
            let cached = match fairness::exempt(|| self.caches.parts.lookup(key_of(written.object.name))) {
                Lookup::Found(cached) => Some(cached.state()),
                Lookup::Absent => None,
                _ => continue,
            };
            writes::check_shown(&mut self.world.lock(), self.process, written, cached);
        }
    }
}

/// Whether the server changed the label to this value, and has changed it back since.
fn is_fleeting(world: &World, kind: Kind, read: &Object) -> bool {
    let label = |objects: &Objects| objects[read.name].filter(|it| it.uid == read.uid).map(|it| it.label);
    let before = world.server.at(kind, read.version - 1);
    label(before).is_some_and(|old| old != read.label && label(world.server.now(kind)) == Some(old))
}

/// A write got an error, and may or may not have taken effect.
struct WriteFailed;

impl From<kube::Error> for WriteFailed {
    fn from(_: kube::Error) -> Self {
        Self
    }
}

/// One call of the reconcile.
struct Run<'a> {
    operator: &'a Operator,
    ctx: &'a Context<App>,
    name: usize,
    rng: Rng,
    stormy: bool,
}

impl Run<'_> {
    fn choose_ending(&mut self, app: Option<Object>) -> Ending {
        let fault = self.operator.world.lock().fault_of(self.name);
        match app.zip(fault) {
            Some((_, Fault::KeyLoops(_))) => Ending::Loop,
            Some((_, Fault::KeyFails(_))) => Ending::FailureAfterWrite,
            Some((app, Fault::KeyGivesUp { by_policy, .. })) => match app.label {
                1 => Ending::Requeue(Duration::from_secs(10)),
                _ => Ending::GiveUp(if by_policy { GaveUp::ByPolicy } else { GaveUp::Terminal }),
            },
            _ if !self.stormy || self.rng.f32() >= self.operator.plan.mishaps => Ending::Done,
            _ => match self.rng.u8(..8) {
                0 | 1 => Ending::Requeue(ticks(self.rng.u32(..25))),
                2 => Ending::Panic,
                3 => Ending::FailureAfterWrite,
                4 if !self.operator.plan.finalizes => {
                    Ending::GiveUp(self.rng.choice([GaveUp::Terminal, GaveUp::ByPolicy]).unwrap())
                }
                _ => Ending::Failure,
            },
        }
    }

    async fn hang(&self) {
        let ended = {
            let world = self.operator.world.lock();
            // A broken promise may be a loop, which would keep the paused clock from moving.
            (world.hangs(self.name) || world.violation.is_some()).then(|| world.outages_ended.clone())
        };
        if let Some(ended) = ended {
            self.operator.count(Case::HungReconcile);
            ended.notified().await;
        }
    }

    async fn pause(&mut self) {
        match self.rng.u8(..40) {
            0 if self.stormy => wait(ticks(self.rng.u32(50..200))).await,
            1..=10 if self.stormy => wait(ticks(self.rng.u32(1..10))).await,
            11..=20 => yield_times(self.rng.u8(1..4)).await,
            _ => {}
        }
    }

    async fn finalize(&mut self, reading: &Reading, ending: Ending) -> Result<(), WriteFailed> {
        let (ctx, world) = (self.ctx, &self.operator.world);
        world.lock().processes[self.operator.process].has_finalized |= reading.app.is_some();
        let work = |phase| async move {
            check_phase(&mut world.lock(), &phase);
            match (phase, ending) {
                (Phase::Apply(_), _) => self.act(reading, ending).await?,
                (Phase::Cleanup(app), Ending::Done) => world.lock().cleaned_up.push(app.state().uid),
                (Phase::Cleanup(_), Ending::Requeue(delay)) => return Ok(Action::requeue_after(delay)),
                (Phase::Cleanup(_), _) => return Err(WriteFailed),
            }
            Ok(Action::done())
        };
        ctx.finalizer(FINALIZER, work).await.map(drop)
    }

    async fn act(&mut self, reading: &Reading, ending: Ending) -> Result<(), WriteFailed> {
        let Some(app) = reading.app.filter(|_| !matches!(ending, Ending::GiveUp(_))) else { return Ok(()) };
        let parts = || reading.parts.iter().flatten();
        if parts().count() < app.wants {
            let vanishes = self.stormy && self.rng.u8(..8) == 0;
            self.write(Change::CreatePart { vanishes }).await?;
        } else if let Some(&Object { name, uid, .. }) = parts().nth(app.wants) {
            self.write(Change::DeletePart { name, uid }).await?;
        }
        let status = match ending {
            Ending::Loop | Ending::FailureAfterWrite => app.status.wrapping_add(1),
            _ => app.label,
        };
        if status != app.status {
            let hides = self.stormy && self.operator.plan.selects && self.rng.u8(..8) == 0;
            self.write(Change::SetStatus { uid: app.uid, status, hides }).await?;
        }
        Ok(())
    }

    /// A conflict is no failure: a change that wakes the key is on its way, or no name is free.
    async fn write(&mut self, change: Change) -> Result<(), WriteFailed> {
        let write = Write { key: self.name, change };
        if self.operator.plan.notes_by_hand {
            return self.write_and_note(write).await;
        }
        match self.ctx.client().request_text(write.request()).await {
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(()),
            answer => Ok(answer.map(drop)?),
        }
    }

    /// The write goes straight to the model, since the library sees nothing of it but the note.
    async fn write_and_note(&mut self, write: Write) -> Result<(), WriteFailed> {
        let Operator { world, process, caches, .. } = self.operator;
        let written = {
            let world = &mut *world.lock();
            let refusal = world.refusal(*process, write.kind(), Some(namespace_of(self.name)));
            if refusal.is_some() || Instant::now() < world.processes[*process].cut_off_until {
                return Err(WriteFailed);
            }
            write.apply(world, *process)
        };
        self.pause().await;
        let Some(written) = written else { return Ok(()) };
        let answer = written.object.answer(write.kind());
        fairness::exempt(|| match write.change {
            Change::CreatePart { .. } => self.ctx.wrote(&caches.parts, &answer),
            Change::DeletePart { .. } => self.ctx.deleted(&caches.parts, &answer),
            Change::SetStatus { .. } | Change::Patch { .. } => self.ctx.wrote(&caches.apps, &answer),
        });
        self.operator.count(Case::NotedByHand);
        writes::remember(&mut world.lock(), written);
        Ok(())
    }
}
