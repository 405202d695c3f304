//! Managers go from no shards to 3, to 4 and back, while processes are killed and cut off, and names are made again.
//!
//! It checks that no object is reconciled twice at once, that none looks absent, and that none is left out.

mod server;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures::channel::oneshot;
use k8s_openapi::api::core::v1::ConfigMap;
use kube_informer::{
    Action, Cluster, Context, Controller, Informer, Key, LeaderElection, Lookup, Manager, Shard,
};
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use self::server::{SLOWEST, Server};

const LEASE_DURATION: Duration = Duration::from_secs(4);
const KEYS: [&str; 8] = ["ads/a", "ads/b", "billing/a", "ci/a", "data/a", "edge/a", "fleet/a", "games/a"];

/// The number of shards, of which 0 is none, and whether they are by namespace.
type Layout = (u32, bool);

/// A reconcile under way.
#[derive(Debug, PartialEq)]
struct Work {
    key: Key,
    uid: Option<String>,
    layout: Layout,
    index: u32,
}

impl Work {
    /// By uid, a name's old object and its new one may be in two shards.
    fn excludes(&self, other: &Self) -> bool {
        let are_two_objects = self.layout == other.layout && !self.layout.1 && self.index != other.index;
        self.key == other.key && !(are_two_objects && (self.uid != other.uid || self.uid.is_none()))
    }
}

#[derive(Default)]
struct Books {
    open: HashMap<u64, Work>,
    reconciles: u64,
    /// For each key, the layout and the resourceVersion of each reconcile that ran to its end.
    done: HashMap<Key, Vec<(Layout, Option<String>)>>,
    /// When each key that exists last did not.
    made: HashMap<String, Instant>,
    violation: Option<String>,
}

struct Open(Arc<Mutex<Books>>, u64);

impl Drop for Open {
    fn drop(&mut self) {
        self.0.lock().open.remove(&self.1);
    }
}

async fn reconcile(
    key: Key,
    ctx: Context<ConfigMap>,
    (books, layout, index): (Arc<Mutex<Books>>, Layout, u32),
) -> Result<Action, String> {
    let meta = ctx.object().map(|object| object.metadata.clone()).unwrap_or_default();
    let _open = {
        let (work, mut locked) = (Work { key: key.clone(), uid: meta.uid, layout, index }, books.lock());
        let overlap = locked
            .open
            .values()
            .find(|other| work.excludes(other))
            .map(|other| format!("{work:?} overlaps {other:?}"));
        // Without a cut, a delete that the watch has told is believed.
        let has_long_existed = locked.made.get(key.as_str()).is_some_and(|made| made.elapsed() > SLOWEST * 2);
        let is_false = work.uid.is_none() && has_long_existed && layout.0 > 0 && !layout.1;
        locked.violation =
            locked.violation.take().or(overlap).or(is_false.then(|| format!("promise 9: {work:?}")));
        locked.reconciles += 1;
        let id = locked.reconciles;
        locked.open.insert(id, work);
        Open(books.clone(), id)
    };
    sleep(Duration::from_millis(fastrand::u64(..3000))).await;
    books.lock().done.entry(key).or_default().push((layout, meta.resource_version));
    Ok(Action::done())
}

/// Dropping it kills the process.
struct Replica {
    process: usize,
    maps: Informer<ConfigMap>,
    shutdown: Option<oneshot::Sender<()>>,
    running: JoinHandle<()>,
}

impl Drop for Replica {
    fn drop(&mut self) {
        self.running.abort();
    }
}

struct World {
    server: server::Shared,
    books: Arc<Mutex<Books>>,
    rng: Rng,
    /// By ordinal.
    replicas: Vec<Replica>,
    leaving: Vec<Replica>,
}

impl World {
    fn start(&mut self, ordinal: u32, layout @ (count, by_namespace): Layout) -> Replica {
        let (process, index) = (self.rng.usize(..), ordinal % count.max(1));
        let mut cluster = Cluster::from_client(server::client(&self.server, process));
        if let Ok(shard) = Shard::new(index, count) {
            cluster = cluster.shard(if by_namespace { shard.by_namespace() } else { shard });
        }
        let maps = cluster.informer().protobuf(false).streaming_list(false).start();
        let controller = Controller::new(&maps).run_with((self.books.clone(), layout, index), reconcile);
        let (election, (shutdown, signal)) =
            (LeaderElection::new(&cluster, "lock").lease_duration(LEASE_DURATION), oneshot::channel());
        let (run, books) = (
            Manager::new(&cluster).election(&election).add(controller).shutdown_on(signal).run(),
            self.books.clone(),
        );
        let running = tokio::spawn(async move {
            if let Err(error) = run.await {
                books.lock().violation.get_or_insert(format!("a manager has failed: {error}"));
            }
        });
        Replica { process, maps, shutdown: Some(shutdown), running }
    }

    fn retire(&mut self, mut replica: Replica) {
        if self.rng.u8(..4) > 0 {
            _ = replica.shutdown.take().map(|shutdown| shutdown.send(()));
            self.leaving.push(replica);
        }
    }

    async fn storm(&mut self, steps: u32) {
        for _ in 0..steps {
            self.disturb();
            sleep(Duration::from_millis(self.rng.u64(..600))).await;
            self.leaving.retain(|replica| !replica.running.is_finished());
        }
    }

    fn disturb(&mut self) {
        let (mut server, mut books, key) =
            (self.server.lock(), self.books.lock(), self.rng.choice(KEYS).unwrap());
        match self.rng.u8(..20) {
            0 => server.compact(),
            1 if !self.replicas.is_empty() => {
                let process = self.replicas[self.rng.usize(..self.replicas.len())].process;
                server.cut_off.insert(process, Instant::now() + LEASE_DURATION.mul_f32(self.rng.f32() * 2.0));
            }
            2 | 3 => {
                server.delete(key);
                books.made.remove(key);
            }
            deed => {
                // A new uid, with no moment at which the name is free.
                if deed < 9 {
                    server.delete(key);
                }
                server.put(key);
                books.made.entry(key.to_owned()).or_insert_with(Instant::now);
            }
        }
    }

    /// As a StatefulSet does it, with a standby for some shards.
    async fn roll_out(&mut self, layout: Layout) {
        let (old, wanted) = (self.replicas.len() as u32, layout.0.max(1) + self.rng.u32(..3));
        for ordinal in old..wanted {
            let new = self.start(ordinal, layout);
            self.replicas.push(new);
        }
        for ordinal in (0..old).rev() {
            let steps = self.rng.u32(..25);
            self.storm(steps).await;
            let replaced = self.replicas.remove(ordinal as usize);
            self.retire(replaced);
            if ordinal < wanted {
                let new = self.start(ordinal, layout);
                self.replicas.insert(ordinal as usize, new);
            }
        }
        self.storm(30).await;
    }

    async fn calm(&mut self, layout: Layout) -> Result<u64, String> {
        self.server.lock().is_stormy = false;
        let deadline = Instant::now() + Duration::from_secs(60);
        while self.judge(layout).is_err() && Instant::now() < deadline {
            sleep(Duration::from_secs(2)).await;
        }
        self.judge(layout)?;
        self.server.lock().is_stormy = true;
        let mut books = self.books.lock();
        books.done.clear();
        books.violation.take().map_or(Ok(books.reconciles), Err)
    }

    /// Every object has been reconciled as it is now, and is in one shard.
    fn judge(&self, layout: Layout) -> Result<(), String> {
        let (server, books) = (self.server.lock(), self.books.lock());
        for (key, object) in &server.objects {
            let due = (layout, object["metadata"]["resourceVersion"].as_str().map(str::to_owned));
            if !books.done.get(&Key::from(key.as_str())).is_some_and(|done| done.contains(&due)) {
                return Err(format!("{key} was not reconciled as {due:?}"));
            }
            let lookups = Vec::from_iter(
                self.replicas.iter().take(layout.0.max(1) as usize).map(|it| it.maps.lookup(&**key)),
            );
            let found = lookups.iter().filter(|lookup| matches!(lookup, Lookup::Found(_))).count();
            if found != 1 || lookups.contains(&Lookup::Absent) {
                return Err(format!("the shards of {layout:?} have {key} as {lookups:?}"));
            }
        }
        Ok(())
    }
}

/// Gives the number of reconciles.
async fn story(mut rng: Rng) -> Result<u64, String> {
    let server = Server::new(rng.fork(), 0.0);
    let mut world =
        World { server, books: Arc::default(), rng: rng.fork(), replicas: Vec::new(), leaving: Vec::new() };
    let (mut reconciles, by_namespace) = (0, rng.bool());
    for (count, by_namespace) in [(0, false), (3, by_namespace), (4, by_namespace), (3, rng.bool())] {
        world.server.lock().cutting = rng.choice([0.0, 0.5, 1.0]).unwrap();
        world.roll_out((count, by_namespace)).await;
        reconciles = world.calm((count, by_namespace)).await?;
    }
    Ok(reconciles)
}

#[test]
fn a_change_of_the_number_of_shards_is_safe() {
    let (seeds, mut reconciles) = (crate::seeds(0..8), 0);
    for seed in seeds.clone() {
        fastrand::seed(seed);
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        reconciles += runtime
            .block_on(story(Rng::with_seed(seed)))
            .unwrap_or_else(|why| panic!("{}", crate::failure(seed, &why)));
    }
    println!("seeds {seeds:?}: {reconciles} reconciles");
    assert!(reconciles > 20 * seeds.count() as u64);
}
