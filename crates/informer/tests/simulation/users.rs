//! What the cluster's users write: single changes, and bursts that are easy to merge or to miss.

use fastrand::Rng;
use tokio::time::Instant;

use crate::objects::{KEYS, Kind, Object, USED_NAMES, names_in, namespace_of};
use crate::replica::{Replica, some_replica};
use crate::watch::{Incident, link_of};
use crate::world::{Shared, ticks, wait, yield_times};

/// A user who is about to write to one name.
pub(crate) struct User<'a> {
    world: &'a Shared,
    rng: &'a mut Rng,
    pub(crate) kind: Kind,
    name: usize,
}

impl<'a> User<'a> {
    pub(crate) fn new(world: &'a Shared, rng: &'a mut Rng) -> Self {
        let namespace = rng.usize(world.lock().plan.namespaces());
        let name = names_in(namespace).start + rng.usize(..USED_NAMES);
        Self { world, kind: rng.choice(Kind::ALL).unwrap(), name, rng }
    }

    /// The name at this position in the user's namespace.
    fn nth(&self, position: usize) -> usize {
        names_in(namespace_of(self.name)).start + position
    }

    /// Another name that users write to.
    fn after(&self, name: usize, step: usize) -> usize {
        self.nth((name - self.nth(0) + step) % USED_NAMES)
    }

    /// The position of the link over which a process hears of the user's writes.
    pub(crate) fn link(&self) -> usize {
        let is_cluster_wide = self.world.lock().plan.cluster_wide[self.kind as usize];
        link_of(self.kind, if is_cluster_wide { 0 } else { namespace_of(self.name) })
    }

    fn at(&mut self, kind: Kind, name: usize) -> User<'_> {
        User { world: self.world, rng: self.rng, kind, name }
    }

    fn some_link(&mut self) -> usize {
        let position = self.rng.usize(..if self.kind == Kind::App { USED_NAMES } else { KEYS });
        self.nth(position)
    }

    fn stored(&self) -> Option<Object> {
        self.world.lock().server.now(self.kind)[self.name]
    }

    /// The stored object, or else a new one.
    fn draft(&mut self) -> Object {
        self.stored().unwrap_or_else(|| {
            let wants = if self.kind == Kind::App { self.rng.usize(..3) } else { 0 };
            Object { label: 1, link: self.some_link(), wants, ..Object::default() }
        })
    }

    fn put(&mut self, object: Object) {
        let world = &mut *self.world.lock();
        let unreadable = self.rng.f32() < world.plan.unreadable;
        world.edit(self.kind, self.name, Some(Object { unreadable, ..object }));
    }

    /// A write that no filter cares about, unless it creates the object.
    fn touch(&mut self) {
        let object = self.draft();
        self.put(object);
    }

    fn delete(&mut self) {
        if self.stored().is_some() {
            self.world.lock().edit(self.kind, self.name, None);
        }
    }

    pub(crate) fn write(&mut self) {
        let (mut object, is_app) = (self.draft(), self.kind == Kind::App);
        match self.rng.u8(..8) {
            0 | 1 if self.stored().is_some() => return self.delete(),
            2 | 3 if is_app && self.world.lock().plan.selects => object.hidden = !object.hidden,
            2 | 4 => object.label = self.rng.u8(1..=3),
            3 | 5 => object.link = self.some_link(),
            6 if is_app => object.wants = self.rng.usize(..3),
            _ => {}
        }
        self.put(object);
    }

    /// Between the writes of a burst: nothing, a few polls of the other tasks, or a moment.
    async fn blink(&mut self) {
        match self.rng.u8(..8) {
            0 => wait(ticks(self.rng.u32(1..4))).await,
            1..=3 => yield_times(1).await,
            _ => yield_times(self.rng.u8(..6)).await,
        }
    }

    /// Gives the triggers a backlog, behind which the next changes can pile up.
    fn crowd(&mut self) {
        for step in 1..=self.rng.choice([0, 1, 2, 2]).unwrap() {
            self.at(self.kind, self.after(self.name, step)).touch();
        }
    }

    /// An App leaves the selector and comes back, has all its labels replaced, and is deleted, in any order.
    async fn relabel_and_delete(&mut self) {
        for _ in 0..self.rng.u8(1..6) {
            let app = self.draft();
            let hidden = self.world.lock().plan.selects && self.rng.u8(..3) > 0;
            match self.rng.u8(..4) {
                0 => self.delete(),
                how => self.put(Object { hidden, marked: how == 1, ..app }),
            }
            self.blink().await;
        }
    }

    pub(crate) async fn burst(&mut self, replicas: &[Replica]) {
        if self.world.lock().plan.finalizes && self.rng.u8(..3) > 0 {
            return self.at(Kind::App, self.name).relabel_and_delete().await;
        }
        let trigger = |name| replicas.iter().for_each(|replica| replica.trigger(name));
        let (object, name) = (self.draft(), self.name);
        match self.rng.u8(..8) {
            // A label changes, and changes back, while a triggered reconcile may read it.
            0..=2 => {
                self.crowd();
                self.put(Object { label: object.label % 3 + 1, ..object });
                trigger(if self.kind == Kind::App { name } else { object.link });
                self.blink().await;
                self.put(object);
            }
            // An owner or a reference passes through a key that it does not stay with.
            3 => {
                let [second, third] = [1, 2].map(|step| self.after(object.link, step));
                self.crowd();
                self.put(Object { link: second, ..object });
                trigger(second);
                self.blink().await;
                self.put(Object { link: third, ..object });
            }
            4 => {
                self.crowd();
                self.delete();
                self.blink().await;
                self.put(object);
                trigger(name);
                self.blink().await;
                self.delete();
            }
            // An App and a Setting for it, which may arrive in either order.
            5 => {
                let setting = self.at(Kind::Setting, name).draft();
                self.at(Kind::App, name).touch();
                self.at(Kind::Setting, name).put(Object { link: name, ..setting });
            }
            6 => trigger(self.nth(0) + self.rng.usize(..KEYS)),
            // A watch misses some writes, and only a relist shows what came of them.
            _ => {
                let (process, link) = (replicas[some_replica(replicas, self.rng)].process, self.link());
                self.world.lock().processes[process].links[link].stalled_until = Instant::now() + ticks(10);
                for _ in 0..self.rng.u8(1..4) {
                    if self.rng.bool() {
                        self.delete()
                    } else {
                        self.write()
                    }
                    trigger(name);
                    wait(ticks(self.rng.u32(..3))).await;
                }
                self.world.lock().processes[process].links[link].suffer(Incident::Expire);
            }
        }
    }
}
