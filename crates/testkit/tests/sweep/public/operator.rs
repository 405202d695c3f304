//! Runs a reconcile function for Instances in all namespaces, on kube-rs's `Controller` or on this library's.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use kube::api::DynamicObject;
use kube::runtime::{self, WatchStreamExt, reflector, watcher};
use kube::{Api, Client, Config, CustomResourceExt, ResourceExt};
use kube_informer::{Action, Cluster, Controller, Key, Source};
use kube_informer_testkit::Sweep;
use parking_lot::Mutex;

use super::cloud::Cloud;
use super::context::{Context, LABEL};
use super::instance::Instance;
use super::objects::{Kind, Objects};

type Reconcile = Arc<dyn Fn(Context) -> BoxFuture<'static, Result<()>> + Send + Sync>;

/// The namespace and the name of an Instance.
type Name = (String, String);

#[derive(Clone)]
pub(super) struct Operator {
    reconcile: Reconcile,
    mended: bool,
    cloud: Cloud,
    watches: Vec<(Kind, Wakes)>,
    runtime: Runtime,
}

#[derive(Clone)]
enum Runtime {
    KubeRs(KubeRs),
    Informers(Informers),
}

/// kube-rs's `Controller`. It retries after 5 s, and reconciles every 5 minutes as its examples do.
#[derive(Clone, Default)]
pub(super) struct KubeRs {
    /// Lists with `resourceVersion=0`, as client-go's informers long did.
    pub(super) lists_any_version: bool,
    /// Keeps this kind in a cache, whose changes wake every Instance.
    pub(super) caches: Option<Kind>,
}

/// This library's `Controller`.
#[derive(Clone, Default)]
pub(super) struct Informers {
    /// Ignores an update of an Instance that keeps its generation.
    pub(super) filters_instances: bool,
    /// The same for the other kinds, even if they have no generation.
    pub(super) filters_children: bool,
    pub(super) requeue: Option<Duration>,
    /// Called when an Instance that this process has seen is gone. It is told only the name.
    pub(super) on_delete: Option<Reconcile>,
}

#[derive(Clone, Copy)]
enum Wakes {
    Owners,
    All,
}

pub(super) fn boxed<F: Future<Output = Result<()>> + Send + 'static>(
    reconcile: fn(Context) -> F,
) -> Reconcile {
    Arc::new(move |context| reconcile(context).boxed())
}

impl Operator {
    pub(super) fn new<F>(reconcile: fn(Context) -> F, mended: bool) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let runtime = Runtime::KubeRs(KubeRs::default());
        Self { reconcile: boxed(reconcile), mended, cloud: Cloud::default(), watches: Vec::new(), runtime }
    }

    pub(super) fn on_kube_rs(self, options: KubeRs) -> Self {
        Self { runtime: Runtime::KubeRs(options), ..self }
    }

    pub(super) fn on_informers(self, options: Informers) -> Self {
        Self { runtime: Runtime::Informers(options), ..self }
    }

    /// A change of this kind wakes the Instances that its owner references or its label name.
    pub(super) fn owns(mut self, kind: Kind) -> Self {
        self.watches.push((kind, Wakes::Owners));
        self
    }

    /// A change of this kind wakes every Instance.
    pub(super) fn reads(mut self, kind: Kind) -> Self {
        self.watches.push((kind, Wakes::All));
        self
    }

    pub(super) fn sweep(self) -> Sweep<'static> {
        Sweep::new(async move |config| {
            let process = Process { operator: self.clone(), seen: Arc::default(), memory: Arc::default() };
            match self.runtime.clone() {
                Runtime::KubeRs(options) => process.run_on_kube_rs(config, options).await,
                Runtime::Informers(options) => process.run_on_informers(config, options).await,
            }
        })
        .crd(Instance::crd())
    }

    /// A sweep in which the cloud must be empty whenever there is no Instance.
    pub(super) fn sweep_with_cloud(self) -> Sweep<'static> {
        let (to_reset, cloud) = (self.cloud.clone(), self.cloud.clone());
        self.sweep()
            .setup(async move |_| {
                to_reset.reset();
                anyhow::Ok(())
            })
            .invariant(async move |client| {
                let instances = Api::<Instance>::all(client).list(&Default::default()).await?.items;
                let count = cloud.count();
                ensure!(
                    count == 0 || !instances.is_empty(),
                    "no Instance is left, but the cloud holds {count}"
                );
                Ok(())
            })
    }
}

/// One life of an operator.
#[derive(Clone)]
struct Process {
    operator: Operator,
    seen: Arc<Mutex<BTreeSet<Name>>>,
    memory: Arc<Mutex<HashMap<String, String>>>,
}

impl Process {
    fn context(&self, client: Client, instance: Instance) -> Context {
        let (namespace, name) = (instance.namespace().unwrap_or_default(), instance.name_any());
        self.seen.lock().insert((namespace.clone(), name.clone()));
        Context {
            mended: self.operator.mended,
            name,
            uid: instance.uid().unwrap_or_default(),
            instance,
            api: Objects { client, namespace, field_manager: "operator".into() },
            cloud: self.operator.cloud.clone(),
            memory: self.memory.clone(),
            cached: Vec::new(),
        }
    }

    fn woken(&self, wakes: Wakes, object: &DynamicObject) -> BTreeSet<Name> {
        if let Wakes::All = wakes {
            return self.seen.lock().clone();
        }
        let owners = object.owner_references().iter().filter(|owner| owner.kind == "Instance");
        let names = owners.map(|owner| &owner.name).chain(object.labels().get(LABEL));
        names.map(|name| (object.namespace().unwrap_or_default(), name.clone())).collect()
    }

    async fn run_on_kube_rs(self, config: Config, options: KubeRs) -> Result<()> {
        let client = Client::try_from(config)?;
        let all = |kind: Kind| Api::<DynamicObject>::all_with(client.clone(), &kind.resource());
        let mut watch = watcher::Config::default();
        if options.lists_any_version {
            watch = watch.any_semantic();
        }
        let mut controller = runtime::Controller::new(Api::<Instance>::all(client.clone()), watch.clone());
        for (kind, wakes) in self.operator.watches.clone() {
            let process = self.clone();
            controller = controller.watches_with(all(kind), kind.resource(), watch.clone(), move |object| {
                let names = process.woken(wakes, &object).into_iter();
                names.map(|(namespace, name)| reflector::ObjectRef::new(&name).within(&namespace))
            });
        }
        let mut cache = None;
        if let Some(kind) = options.caches {
            let writer = reflector::store::Writer::new(kind.resource());
            cache = Some(writer.as_reader());
            let events = reflector(writer, watcher(all(kind), watch).default_backoff());
            controller = controller.reconcile_all_on(events.map(drop));
        }

        let after = |seconds| runtime::controller::Action::requeue(Duration::from_secs(seconds));
        let reconcile = move |instance: Arc<Instance>, _| {
            let mut context = self.context(client.clone(), (*instance).clone());
            let (reconcile, cache) = (self.operator.reconcile.clone(), cache.clone());
            async move {
                if let Some(cache) = cache {
                    cache.wait_until_ready().await.map_err(std::io::Error::other)?;
                    context.cached = cache.state();
                }
                reconcile(context).await.map_err(std::io::Error::other)?;
                std::io::Result::Ok(after(300))
            }
        };
        controller.run(reconcile, move |_, _, _| after(5), Arc::new(())).for_each(async |_| {}).await;
        Ok(())
    }

    async fn run_on_informers(self, config: Config, options: Informers) -> Result<()> {
        let cluster = Cluster::from_config(config)?;
        let mut instances = Source::new(&cluster.informer::<Instance>().start());
        if options.filters_instances {
            instances = instances.generation_changed();
        }
        let mut controller = Controller::new(instances);
        for (kind, wakes) in self.operator.watches.clone() {
            let mut source = Source::new(&cluster.informer_with::<DynamicObject>(kind.resource()).start());
            if options.filters_children {
                source = source.filter(|old, new| old.metadata.generation != new.metadata.generation);
            }
            let process = self.clone();
            controller = controller.watches(source, move |object| {
                let names = process.woken(wakes, object).into_iter();
                names.map(|(namespace, name)| Key::new(Some(&namespace), &name))
            });
        }

        let running = controller.run(async move |key, ctx| {
            if let Some(instance) = ctx.object() {
                (self.operator.reconcile)(self.context(cluster.client(), (*instance).clone())).await?;
                return Ok(options.requeue.map_or(Action::done(), Action::requeue_after));
            }
            let name = (key.namespace().unwrap_or_default().to_owned(), key.name().to_owned());
            let seen = self.seen.lock().contains(&name);
            if let Some(on_delete) = options.on_delete.as_ref().filter(|_| seen) {
                let mut instance = Instance::new(&name.1, Default::default());
                instance.metadata.namespace = Some(name.0.clone());
                on_delete(self.context(cluster.client(), instance)).await?;
            }
            self.seen.lock().remove(&name);
            Ok(Action::done())
        });
        Ok(running.await?)
    }
}
