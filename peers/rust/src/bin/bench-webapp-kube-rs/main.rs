//! The twin of `crates/informer/examples/webapp` on kube-rs: its watches and its controller. See `peers/README.md`.

mod reconcile;
#[path = "../../../../../crates/informer/examples/webapp/types.rs"]
mod types;

use std::collections::{HashMap, HashSet};
use std::fmt::Debug;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use clap::Parser;
use futures::{Stream, StreamExt};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Secret, Service};
use kube::api::PartialObjectMeta;
use kube::runtime::events::Recorder;
use kube::runtime::reflector::{self, ObjectRef, Store};
use kube::runtime::{Config, Controller, Predicate, WatchStreamExt, predicates, watcher};
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;
use tokio::net::TcpListener;

use self::types::WebApp;

/// As many as kube-informer has by default.
const WORKERS: u16 = 4;

static RECONCILES: AtomicU64 = AtomicU64::new(0);

type SecretMeta = PartialObjectMeta<Secret>;

#[derive(Parser)]
struct Args {
    /// Where to serve the number of reconciles
    #[arg(long)]
    serve: String,
}

struct Context {
    client: Client,
    recorder: Recorder,
    deployments: Store<Deployment>,
    services: Store<Service>,
    secrets: Store<SecretMeta>,
    /// kube-rs has no indexes, and a scan of the WebApps for each Secret would take quadratic time.
    users: Mutex<HashMap<ObjectRef<SecretMeta>, HashSet<ObjectRef<WebApp>>>>,
}

impl Context {
    fn users_of(&self, secret: &SecretMeta) -> HashSet<ObjectRef<WebApp>> {
        let users = self.users.lock().expect("nothing panics under it");
        users.get(&ObjectRef::from_obj(secret)).cloned().unwrap_or_default()
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let listener = TcpListener::bind(Args::parse().serve).await?;
    let page =
        async || format!("controller_runtime_reconcile_total {}\n", RECONCILES.load(Ordering::Relaxed));
    tokio::spawn(
        axum::serve(listener, axum::Router::new().route("/metrics", axum::routing::get(page))).into_future(),
    );

    let client = Client::try_default().await?;
    let (apps, app_changes) = cache::<WebApp>(&client);
    let (deployments, deployment_changes) = cache(&client);
    let (services, service_changes) = cache(&client);
    let (secrets, secret_changes) = cache(&client);
    let recorder = Recorder::new(client.clone(), "webapp".into());
    let context =
        Arc::new(Context { client, recorder, deployments, services, secrets, users: Mutex::default() });

    let spec_or_finalizers = predicates::generation.combine(predicates::finalizers);
    let index = context.clone();
    Controller::for_stream(app_changes.predicate_filter(spec_or_finalizers, Default::default()), apps)
        .owns_stream(deployment_changes)
        .owns_stream(service_changes)
        .watches_stream(secret_changes, move |secret| index.users_of(&secret))
        .with_config(Config::default().concurrency(WORKERS))
        .shutdown_on_signal()
        .run(reconcile::reconcile, reconcile::retry, context)
        .for_each(async |_| _ = RECONCILES.fetch_add(1, Ordering::Relaxed))
        .await;
    Ok(())
}

/// A store of all objects of a kind, without their `managedFields`, and the stream that fills it.
fn cache<K>(client: &Client) -> (Store<K>, impl Stream<Item = watcher::Result<K>> + Send + use<K>)
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
{
    let (store, writer) = reflector::store();
    let events = watcher(Api::<K>::all(client.clone()), watcher::Config::default().streaming_lists());
    let events = events.default_backoff().modify(|object| object.meta_mut().managed_fields = None);
    (store, events.reflect(writer).touched_objects())
}
