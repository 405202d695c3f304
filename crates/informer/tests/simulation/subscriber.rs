//! A slow subscriber that keeps a mirror, and checks that each event follows from what it was told before.

use std::sync::Arc;

use fastrand::Rng;
use futures::StreamExt;
use kube_informer::{Event, Informer};
use parking_lot::Mutex;
use tokio::task::JoinSet;

use crate::objects::{Decoded, Kind, Object, Objects};
use crate::world::{Shared, ticks, wait};

pub(crate) struct Subscriber {
    pub(crate) kind: Kind,
    pub(crate) mirror: Arc<Mutex<Objects>>,
    _task: JoinSet<()>,
}

impl Subscriber {
    pub(crate) fn start<K: Decoded>(world: &Shared, informer: &Informer<K>, mut rng: Rng) -> Self {
        let (world, mut events, mut task) = (world.clone(), informer.subscribe(), JoinSet::new());
        let mirror = Arc::<Mutex<Objects>>::default();
        let own = mirror.clone();
        task.spawn(async move {
            while let Some(event) = events.next().await {
                let applied = apply(&mut own.lock(), &event);
                if let Err(why) = applied {
                    world.lock().fail(why);
                }
                let slow = rng.u8(..4) == 0 && world.lock().stormy;
                wait(ticks(if slow { rng.u32(..40) } else { 0 })).await;
                tokio::task::yield_now().await;
            }
        });
        Self { kind: K::KIND, mirror, _task: task }
    }
}

fn apply<K: Decoded>(mirror: &mut Objects, event: &Event<K>) -> Result<(), String> {
    let (old, new): (Option<Object>, Option<Object>) = match event {
        Event::Added(new) => (None, Some(new.state())),
        Event::Updated { old, new, .. } => (Some(old.state()), Some(new.state())),
        Event::Deleted(gone) => (Some(gone.last_known().state()), None),
        _ => return Ok(()),
    };
    let told = std::mem::replace(&mut mirror[old.or(new).unwrap().name], new);
    let promise = match (told, old, new) {
        (Some(_), None, _) => 2,
        (Some(told), Some(old), None) if told.uid != old.uid || told.version > old.version => 2,
        (_, Some(old), Some(new)) if old.uid != new.uid => 4,
        (_, Some(old), Some(new)) if told != Some(old) || new.version < old.version => 3,
        (None, Some(_), None) => 3,
        _ => return Ok(()),
    };
    Err(format!(
        "promise {promise}: a subscriber that knew {:?} {told:?} is told {old:?} to {new:?}",
        K::KIND
    ))
}
