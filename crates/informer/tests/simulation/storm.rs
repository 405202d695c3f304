//! The first part of a run: users write, and watches, Leases and replicas suffer.

use fastrand::Rng;
use tokio::time::Instant;

use crate::coverage::Case;
use crate::objects::{KEYS, Kind, Object, USED_NAMES};
use crate::replica::Replica;
use crate::watch::{Incident, Link};
use crate::world::{Plan, Shared, ticks, wait};

/// Gives the replicas as they are at its end.
pub(crate) async fn rage(world: &Shared, rng: &mut Rng) -> Vec<Replica> {
    let plan = world.lock().plan;
    let mut storm = Storm { world, plan, rng, replicas: Vec::new() };
    (0..storm.rng.u8(..8)).for_each(|_| storm.write());
    for _ in 0..if plan.elects { 2 } else { 1 } {
        storm.replicas.push(Replica::start(world, storm.rng));
    }
    // Many storms are short, since a later write would cover up a lost wake-up.
    let (steps, faults) = (storm.rng.u8(3..24), storm.rng.f32() * 0.6);
    for _ in 0..steps {
        wait(ticks(storm.rng.choice([0, 1, 1, 2, 5, 10, 25]).unwrap())).await;
        if storm.rng.f32() >= faults {
            storm.work().await;
        } else if storm.rng.u8(..3) > 0 {
            storm.trouble_a_watch();
        } else {
            storm.trouble_a_replica().await;
        }
        if storm.rng.u8(..3) == 0 {
            restart_exited(world, &mut storm.replicas, storm.rng);
        }
    }
    // What the last step began is still stormy.
    wait(ticks(storm.rng.u32(1..20))).await;
    storm.replicas
}

pub(crate) fn restart_exited(world: &Shared, replicas: &mut [Replica], rng: &mut Rng) {
    for replica in replicas.iter_mut().filter(|replica| replica.has_exited()) {
        *replica = Replica::start(world, rng);
    }
}

struct Storm<'a> {
    world: &'a Shared,
    plan: Plan,
    rng: &'a mut Rng,
    replicas: Vec<Replica>,
}

impl Storm<'_> {
    fn some_object(&mut self) -> (Kind, usize) {
        (self.rng.choice(Kind::ALL).unwrap(), self.rng.usize(..USED_NAMES))
    }

    fn some_link(&mut self, kind: Kind) -> usize {
        self.rng.usize(..if kind == Kind::App { USED_NAMES } else { KEYS })
    }

    /// More often than not, the leader.
    fn some_replica(&mut self) -> usize {
        let leader = self.replicas.iter().position(Replica::leads).filter(|_| self.rng.bool());
        leader.unwrap_or_else(|| self.rng.usize(..self.replicas.len()))
    }

    fn stored(&self, kind: Kind, name: usize) -> Option<Object> {
        self.world.lock().server.now(kind)[name]
    }

    /// The stored object, or else a new one.
    fn draft(&mut self, kind: Kind, name: usize) -> Object {
        self.stored(kind, name).unwrap_or_else(|| {
            let wants = if kind == Kind::App { self.rng.usize(..3) } else { 0 };
            Object { label: 1, link: self.some_link(kind), wants, ..Object::default() }
        })
    }

    fn put(&mut self, kind: Kind, name: usize, object: Object) {
        let unreadable = self.rng.f32() < self.plan.unreadable;
        self.world.lock().write(kind, name, Some(Object { unreadable, ..object }));
    }

    fn delete(&mut self, kind: Kind, name: usize) {
        if self.stored(kind, name).is_some() {
            self.world.lock().write(kind, name, None);
        }
    }

    fn write(&mut self) {
        let (kind, name) = self.some_object();
        let mut object = self.draft(kind, name);
        match self.rng.u8(..8) {
            0 | 1 if self.stored(kind, name).is_some() => return self.delete(kind, name),
            2 | 3 if kind == Kind::App && self.plan.selects => object.hidden = !object.hidden,
            2 | 4 => object.label = self.rng.u8(1..=3),
            3 | 5 => object.link = self.some_link(kind),
            6 if kind == Kind::App => object.wants = self.rng.usize(..3),
            _ => {}
        }
        self.put(kind, name, object);
    }

    fn trigger(&self, name: usize) {
        self.replicas.iter().for_each(|replica| replica.trigger(name));
    }

    /// Between the writes of a burst: nothing, a few turns of the other tasks, or a moment.
    async fn blink(&mut self) {
        match self.rng.u8(..6) {
            0 => wait(ticks(self.rng.u32(1..4))).await,
            turns => {
                for _ in 1..turns {
                    tokio::task::yield_now().await;
                }
            }
        }
    }

    async fn work(&mut self) {
        let (kind, name) = self.some_object();
        let object = self.draft(kind, name);
        match self.rng.u8(..12) {
            // A label changes, and changes back, while a triggered reconcile may read it.
            0 | 1 => {
                (0..self.rng.u8(..3)).for_each(|_| self.write());
                self.trigger(if kind == Kind::App { name } else { object.link });
                self.put(kind, name, Object { label: object.label % 3 + 1, ..object });
                self.blink().await;
                self.put(kind, name, object);
            }
            // An owner or a reference passes through a key that it does not stay with.
            2 => {
                self.trigger((object.link + 1) % USED_NAMES);
                for step in 1..=2 {
                    self.put(kind, name, Object { link: (object.link + step) % USED_NAMES, ..object });
                    self.blink().await;
                }
            }
            3 => {
                self.delete(kind, name);
                self.blink().await;
                self.put(kind, name, object);
                self.blink().await;
                self.delete(kind, name);
            }
            // An App and a Setting for it, which may arrive in either order.
            4 => {
                let (app, setting) = (self.draft(Kind::App, name), self.draft(Kind::Setting, name));
                self.put(Kind::App, name, app);
                self.put(Kind::Setting, name, Object { link: name, ..setting });
            }
            5 => {
                let name = self.rng.usize(..KEYS);
                self.trigger(name);
            }
            _ => self.write(),
        }
    }

    fn trouble_a_watch(&mut self) {
        let (replica, kind) = (self.some_replica(), self.some_object().0);
        let (replica, world) = (&self.replicas[replica], &mut *self.world.lock());
        let link = &mut world.processes[replica.process].links[kind as usize];
        match self.rng.u8(..12) {
            0 | 1 => link.lag = Link::some_lag(self.rng),
            2 | 3 => link.stalled_until = Instant::now() + ticks(self.rng.u32(..100)),
            4 => link.incident = Some(Incident::Bookmark),
            5 => link.incident = Some(Incident::Close),
            6 => link.incident = Some(Incident::Disconnect),
            7 => (link.incident, link.refusals) = (Some(Incident::Disconnect), self.rng.u8(1..3)),
            8 => (link.incident, world.server.oldest) = (Some(Incident::Disconnect), world.server.version),
            9 => link.incident = Some(Incident::Expire),
            // A gap, whose changes only a relist shows.
            10 => (link.incident, link.refusals) = (Some(Incident::Expire), 2),
            _ => replica.relist(kind),
        }
        link.wake();
    }

    async fn trouble_a_replica(&mut self) {
        let at = self.some_replica();
        let (id, outage) = (self.replicas[at].process, ticks(self.rng.u32(10..250)));
        let (trouble, until) = (self.rng.u8(..10), Instant::now() + outage);
        {
            let world = &mut *self.world.lock();
            let process = &mut world.processes[id];
            match trouble {
                0..=2 => {
                    process.cut_off_until = until;
                    for link in process.links.iter_mut().filter(|_| self.rng.bool()) {
                        link.incident = Some(Incident::Disconnect);
                        link.wake();
                    }
                    world.trace(format_args!("process {id} is cut off for {outage:?}"));
                }
                3..=5 => {
                    process.lease_link.hangs_until = until;
                    world.trace(format_args!("process {id}'s Lease requests hang for {outage:?}"));
                }
                6 => {
                    let link = &mut process.links[self.rng.usize(..Kind::ALL.len())];
                    link.incident = Some(Incident::Panic);
                    link.wake();
                }
                7 | 8 => self.replicas[at].shut_down(world),
                _ => {
                    world.coverage.count(Case::Crash);
                    world.trace(format_args!("process {id} crashes"));
                }
            }
        }
        if trouble == 9 {
            drop(self.replicas.remove(at));
            wait(ticks(1)).await;
            self.world.lock().processes[id].exited = true;
            self.replicas.push(Replica::start(self.world, self.rng));
        } else if trouble <= 5 && self.plan.elects && self.rng.bool() {
            self.outlast(until).await;
        }
    }

    /// Users go on writing until an outage is over. Then whoever leads may stop, and hand the Lease back.
    async fn outlast(&mut self, until: Instant) {
        while Instant::now() < until {
            wait(ticks(self.rng.u32(10..60))).await;
            self.write();
        }
        if let Some(leader) = self.replicas.iter_mut().find(|replica| replica.leads() && self.rng.bool()) {
            leader.shut_down(&mut self.world.lock());
            wait(ticks(25)).await;
        }
    }
}
