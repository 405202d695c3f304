//! Promise 12: the operator's writes, what becomes of their answers, and the check that no reconcile is behind one.

use std::time::Duration;

use http::{Method, Request};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::Instant;

use crate::coverage::Case;
use crate::finalizers;
use crate::network::{Reply, json, refuse, reset};
use crate::objects::{Kind, NAMES, NAMESPACES, Object, names_in, namespace_of};
use crate::world::{Shared, World, ticks, wait};

/// What a reconcile asks of the server. It is also the body of the request.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Write {
    /// The key whose reconcile makes it.
    pub(crate) key: usize,
    pub(crate) change: Change,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Change {
    /// The server chooses the name, so a second create would make a second Part.
    CreatePart {
        /// Somebody else deletes it at once.
        vanishes: bool,
    },
    DeletePart {
        name: usize,
        uid: u32,
    },
    SetStatus {
        uid: u32,
        status: u8,
        /// It also takes the App out of the primary's selector.
        hides: bool,
    },
    /// The library's own JSON patch of an App.
    Patch {
        /// Whether its tests do.
        passes: bool,
        finalized: bool,
        marked: bool,
    },
}

/// A write that has taken effect.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Written {
    pub(crate) write: Write,
    /// As the write left it, or as it was when it was deleted.
    pub(crate) object: Object,
    pub(crate) process: usize,
}

impl Write {
    pub(crate) fn kind(&self) -> Kind {
        if matches!(self.change, Change::SetStatus { .. } | Change::Patch { .. }) {
            Kind::App
        } else {
            Kind::Part
        }
    }

    pub(crate) fn is_delete(&self) -> bool {
        matches!(self.change, Change::DeletePart { .. })
    }

    pub(crate) fn request(&self) -> Request<Vec<u8>> {
        let namespace = NAMESPACES[namespace_of(self.key)];
        let (method, path) = match self.change {
            Change::CreatePart { .. } => (Method::POST, format!("/api/v1/namespaces/{namespace}/pods")),
            Change::DeletePart { name, .. } => {
                (Method::DELETE, format!("/api/v1/namespaces/{namespace}/pods/{}", NAMES[name]))
            }
            Change::SetStatus { .. } | Change::Patch { .. } => {
                let name = NAMES[self.key];
                (Method::PATCH, format!("/apis/apps/v1/namespaces/{namespace}/replicasets/{name}/status"))
            }
        };
        Request::builder().method(method).uri(path).body(serde_json::to_vec(self).unwrap()).unwrap()
    }

    /// `None` is a conflict: no name is free, or the object is gone.
    pub(crate) fn apply(self, world: &mut World, process: usize) -> Option<Written> {
        let stored = *world.server.now(self.kind());
        let object = match self.change {
            Change::CreatePart { vanishes } => {
                let free = names_in(namespace_of(self.key)).find(|name| stored[*name].is_none())?;
                let part = Object { label: 1, link: self.key, ..Object::default() };
                let created = world.write(Kind::Part, free, Some(part))?;
                if vanishes {
                    world.write(Kind::Part, free, None);
                    world.coverage.count(Case::VanishedChild);
                }
                created
            }
            Change::DeletePart { name, uid } => {
                let part = stored[name].filter(|part| part.uid == uid)?;
                world.write(Kind::Part, name, None);
                Object { version: world.server.version, ..part }
            }
            Change::SetStatus { uid, status, hides } => {
                let app = stored[self.key].filter(|app| app.uid == uid)?;
                world.write(
                    Kind::App,
                    self.key,
                    Some(Object { status, hidden: app.hidden || hides, ..app }),
                )?
            }
            Change::Patch { passes, finalized, marked } => {
                let app = Object { finalized, marked, ..stored[self.key].filter(|_| passes)? };
                world
                    .write(Kind::App, self.key, Some(app).filter(|_| finalized || !app.deleting))
                    .unwrap_or(app)
            }
        };
        Some(Written { write: self, object, process })
    }
}

/// From now on, no reconcile of the write's key may be behind it.
pub(crate) fn remember(world: &mut World, written: Written) {
    world.trace(format_args!("{written:?}"));
    let Written { write, object, process } = written;
    world.coverage.count(match write.change {
        Change::CreatePart { .. } => Case::Create,
        Change::DeletePart { .. } => Case::Delete,
        Change::SetStatus { .. } if object.hidden => Case::HiddenWrite,
        Change::SetStatus { .. } => Case::StatusWrite,
        Change::Patch { .. } => return,
    });
    // The wait for a hidden one ends when the cache has no earlier version, though one may still be on its way.
    if write.kind() == Kind::Part || !object.hidden {
        let writes = &mut world.writes[write.key];
        writes.retain(|earlier| (earlier.write.kind(), earlier.object.name) != (write.kind(), object.name));
        writes.push(written);
    }
    if matches!(write.change, Change::CreatePart { .. }) {
        world.processes[process].records[write.key].created = Some(object);
    }
}

/// `cached` is what a reconcile in this process finds under the name that was written.
pub(crate) fn check_shown(world: &mut World, process: usize, written: Written, cached: Option<Object>) {
    let Written { write, object, .. } = written;
    let is_shown = match cached {
        Some(cached) if write.is_delete() => cached.uid != object.uid && cached.version > object.version,
        Some(cached) => cached.version >= object.version,
        None => world.server.since(write.kind(), object).any(|later| later.is_none_or(|it| it.hidden)),
    };
    world.coverage.count_if(written.process != process, Case::WriteOfFormerLeader);
    if !is_shown {
        world.fail(format!("promise 12: process {process} reads {cached:?}, and so is behind {written:?}"));
    }
}

/// What the client gets for a write.
#[derive(Clone, Copy, Debug)]
enum Answer {
    Truth,
    Code(u16),
    BrokenConnection,
}

/// A write through `ctx.client()`.
pub(crate) async fn serve(world: Shared, process: usize, name: Option<usize>, body: &[u8]) -> Reply {
    let write: Write = match serde_json::from_slice::<Vec<Value>>(body) {
        Ok(steps) => finalizers::patch(&mut world.lock(), name.expect("the App's name"), &steps),
        Err(_) => serde_json::from_slice(body).expect("one of the model's writes"),
    };
    let (answer, delay, written, as_status) = {
        let world = &mut *world.lock();
        let refusal = world.refusal(process, write.kind(), Some(namespace_of(write.key)));
        let (stormy, sender) = (world.stormy, &mut world.processes[process]);
        let rng = &mut sender.rngs[write.key];
        let (takes_effect, answer, delay) = match (refusal, rng.u8(..20)) {
            _ if Instant::now() < sender.cut_off_until => (false, Answer::BrokenConnection, Duration::ZERO),
            (Some(code), _) => (false, Answer::Code(code), Duration::ZERO),
            (_, 0 | 1) if stormy => (rng.bool(), Answer::Code(rng.choice([500, 504]).unwrap()), ticks(0)),
            (_, 2 | 3) if stormy => (rng.u8(..4) > 0, Answer::BrokenConnection, ticks(rng.u32(..3))),
            // Long enough for a timeout or the loss of the Lease to cancel the reconcile.
            (_, 4) if stormy => (true, Answer::Truth, ticks(rng.u32(150..200))),
            (_, 5..=8) if stormy => (true, Answer::Truth, ticks(rng.u32(1..10))),
            _ => (true, Answer::Truth, Duration::ZERO),
        };
        let as_status = write.is_delete() && rng.bool();
        world.trace(format_args!("process {process} sends {write:?}: {answer:?} after {delay:?}"));
        let written = takes_effect.then(|| write.apply(world, process)).flatten();
        written.into_iter().for_each(|written| remember(world, written));
        world.coverage.count_if(written.is_some() && !matches!(answer, Answer::Truth), Case::LostAnswer);
        (answer, delay, written, as_status)
    };
    wait(delay).await;
    match (answer, written) {
        (Answer::BrokenConnection, _) => Err(reset()),
        (Answer::Code(code), _) => refuse(code),
        (Answer::Truth, None) if matches!(write.change, Change::Patch { .. }) => refuse(422),
        (Answer::Truth, None) => refuse(409),
        // Some kinds answer a delete with the object, and some with a Status.
        (Answer::Truth, Some(Written { object: Object { name, uid, .. }, .. })) if as_status => {
            let details = format!(r#"{{"name":"{}","uid":"{uid}"}}"#, NAMES[name]);
            json(200, format!(r#"{{"kind":"Status","status":"Success","details":{details}}}"#))
        }
        (Answer::Truth, Some(written)) => json(200, written.object.json(write.kind())),
    }
}
