//! The operator's finalizer: what the server makes of it, and the checks that nothing is applied which is not cleaned up.

use kube_informer::Phase;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::coverage::Case;
use crate::ledger::Record;
use crate::objects::{App, Decoded, Kind, Object};
use crate::verdict::{Verdict, ensure};
use crate::world::World;
use crate::writes::{Change, Write};

pub(crate) const FINALIZER: &str = "example.com/app";
/// The label by which the library finds an App that has left the selector, and its value.
pub(crate) const MARK: [&str; 2] = ["kube-informer-finalizer-90cd8053ec59d231", "90ac0307b48ff80e"];

impl World {
    /// A user's write or delete. It leaves the finalizer alone, and may drop the mark but not add it.
    pub(crate) fn edit(&mut self, kind: Kind, name: usize, object: Option<Object>) {
        let old = self.server.now(kind)[name].unwrap_or_default();
        let Object { finalized, deleting, marked, .. } = old;
        let new = object.map(|new| Object { finalized, deleting, marked: marked && new.marked, ..new });
        self.write(kind, name, new.or(finalized.then_some(Object { deleting: true, ..old })));
    }
}

/// What a JSON patch comes to for the App as it is now.
pub(crate) fn patch(world: &mut World, key: usize, steps: &[Value]) -> Write {
    let app = world.server.now(Kind::App)[key].unwrap_or_default();
    let stored: Value = serde_json::from_str(&app.json(Kind::App)).unwrap();
    let (mut passes, mut finalized, mut marked) = (true, app.finalized, app.marked);
    for step in steps {
        let (path, value) = (step["path"].as_str().unwrap(), &step["value"]);
        match (step["op"].as_str().unwrap(), path.strip_prefix("/metadata/labels/")) {
            ("test", _) => passes &= stored.pointer(path).unwrap_or(&Value::Null) == value,
            ("add", None) if path == "/metadata/finalizers" => finalized = *value == json!([FINALIZER]),
            ("add", Some(label)) if label == MARK[0] && value == MARK[1] => marked = true,
            _ => world.fail(format!("the model does not know the step {step}")),
        }
    }
    let was_lost = app.hidden && app.finalized && !app.marked;
    world.coverage.count_if(was_lost && passes && marked, Case::MarkPutBack);
    Write { key, change: Change::Patch { passes, finalized, marked } }
}

/// A process was sent the departure of an App, from the primary or from those that had left it.
pub(crate) fn departed(world: &mut World, process: usize, old: Object) {
    let process = &mut world.processes[process];
    if process.started.is_some_and(|started| started < Instant::now())
        && (old.marked || process.has_finalized)
    {
        process.records[old.name].mark_owed_at = Some(world.server.version);
    }
}

pub(crate) fn check_phase(world: &mut World, phase: &Phase<App>) {
    let (Phase::Apply(app) | Phase::Cleanup(app)) = phase;
    let app = app.state();
    let why = match phase {
        Phase::Apply(_) if world.cleaned_up.contains(&app.uid) => "is applied after its cleanup",
        Phase::Apply(_) => return world.applied.push(app),
        Phase::Cleanup(_) if !app.deleting => "is cleaned up, and not being deleted",
        Phase::Cleanup(_) => return world.coverage.count_if(app.hidden, Case::CleanupAfterLeaving),
    };
    world.fail(format!("finalizer: {app:?} {why}"));
}

/// `record` is the leader's.
pub(crate) fn judge_finalizer(world: &World, record: &Record, name: usize) -> Verdict {
    let stored = world.server.now(Kind::App)[name].unwrap_or_default();
    let mut gone = world.applied.iter().filter(|app| app.name == name && app.uid != stored.uid);
    let leaked = gone.find(|app| !world.cleaned_up.contains(&app.uid));
    ensure!(leaked.is_none(), "has applied {leaked:?}, which is gone without a cleanup");
    if stored.finalized && stored.hidden && !stored.marked {
        // It is lost if its labels were replaced while the process was not looking.
        let mut since = world.server.history(Kind::App).iter().rev().map(|it| (it.version, it.objects[name]));
        let is_bare = |app: Object| app.finalized && !app.marked;
        let is_owed = |version: u32| {
            since.by_ref().take_while(|(_, app)| app.is_some_and(is_bare)).any(|(its, _)| its <= version)
        };
        ensure!(!record.mark_owed_at.is_some_and(is_owed), "has not put the mark back on {stored:?}");
    } else {
        ensure!(!stored.deleting, "lets the delete of {stored:?} hang");
    }
    Ok(())
}
