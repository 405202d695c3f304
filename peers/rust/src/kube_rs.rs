//! kube-rs against a server. Its store has no indexes. The subscriber reads straight from the reflector's
//! stream, which is cheaper than a shared stream.

use std::convert::Infallible;
use std::fmt::Debug;
use std::future::ready;
use std::hash::Hash;
use std::pin::pin;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use futures::channel::mpsc;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::apps::v1::ReplicaSet;
use kube::api::ObjectMeta;
use kube::runtime::controller::{self, Action};
use kube::runtime::reflector::ObjectRef;
use kube::runtime::watcher::{self, Event};
use kube::runtime::{WatchStreamExt, reflector};
use kube::{Api, Client, Config};
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::objects::Subject;
use crate::session::{self, Command, report};
use crate::{Args, PAGE};

pub(crate) async fn run<K>(args: &Args, dynamic_type: K::DynamicType) -> Result<()>
where
    K: Subject<DynamicType: Clone + Eq + Hash> + Clone + Debug + DeserializeOwned,
{
    ensure!(!args.per_namespace, "only ours has --per-namespace");
    let mut commands = session::commands();
    let mut config = Config::infer().await?;
    config.disable_compression = !args.gzip;
    let client = Client::try_from(config)?;
    let api = Api::<K>::all_with(client.clone(), &dynamic_type);
    let options = match watcher::Config::default() {
        options if args.paged => options.page_size(PAGE),
        options if args.list => watcher::Config { page_size: None, ..options.any_semantic() },
        options => options.streaming_lists(),
    };
    let mut writer = reflector::store::Writer::new(dynamic_type);
    let store = writer.as_reader();
    let owners = args.owns.then(|| control(client, options.clone()));

    // A new watcher on the old store does what a watcher does after a 410.
    loop {
        let events = watcher::watcher(api.clone(), options.clone());
        let mut events = pin!(events.modify(|object| object.meta_mut().managed_fields = None));
        loop {
            tokio::select! {
                biased;
                event = events.next() => {
                    let event = event.context("the watcher ended")??;
                    writer.apply_watcher_event(&event);
                    match event {
                        Event::Apply(object) | Event::InitApply(object) => {
                            if let Some(owners) = &owners {
                                wake(owners, object.meta())?;
                            }
                            session::observe(&object);
                        }
                        Event::InitDone => report(json!({})),
                        Event::Init | Event::Delete(_) => {}
                    }
                }
                Some(command) = commands.recv() => match command {
                    Command::Relist => break,
                    Command::Digest => session::report_digest(store.state().into_iter()),
                    Command::Scan => anyhow::bail!("only our own store is scanned"),
                },
            }
        }
    }
}

type Owners = mpsc::UnboundedSender<ObjectRef<ReplicaSet>>;

/// Starts the loop inside kube-rs's `Controller`, which itself takes a store's stream only under an unstable
/// feature. That spares kube-rs a task for each reconcile.
fn control(client: Client, options: watcher::Config) -> Owners {
    let ((store, writer), (owners, woken)) = (reflector::store(), mpsc::unbounded());
    let sets = watcher::watcher(Api::<ReplicaSet>::all(client), options);
    let sets = sets.modify(|set| set.metadata.managed_fields = None).reflect(writer).applied_objects();
    let keys = stream::select(sets.map_ok(|set| ObjectRef::from_obj(&set)).boxed(), woken.map(Ok));
    let reconcile = |set: Arc<ReplicaSet>, _| {
        session::reconcile(&set);
        ready(Ok::<_, Infallible>(Action::await_change()))
    };
    let retry = |_, _: &Infallible, _| Action::await_change();
    let outcomes = controller::applier(reconcile, retry, Arc::new(()), store, keys, Default::default());
    tokio::spawn(outcomes.for_each(async |outcome| _ = outcome.expect("the controller runs")));
    owners
}

fn wake(owners: &Owners, pod: &ObjectMeta) -> Result<()> {
    let references = pod.owner_references.iter().flatten();
    let mut keys =
        references.filter_map(|owner| ObjectRef::from_owner_ref(pod.namespace.as_deref(), owner, ()));
    Ok(keys.try_for_each(|key| owners.unbounded_send(key))?)
}
