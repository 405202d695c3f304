//! Spans as an exporter gets them: when they close, with their fields and their parents.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::Api;
use kube_informer::{Action, Cluster, Context, Controller, Key};
use kube_informer_testkit::{Fault, Verb};
use parking_lot::Mutex;
use serde_json::json;
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::DefaultGuard;
use tracing::{Instrument, Subscriber, info_span};
use tracing_subscriber::layer::{self, Layer};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

use crate::support::{World, object, until};
use crate::warnings::Warnings;

on_both_servers!(
    each_reconcile_is_a_trace_with_its_requests_even_inside_a_span,
    a_failure_is_an_error_and_its_policy_is_in_the_trace,
    a_trace_ends_with_its_reconcile_whatever_that_has_started,
);

#[derive(Clone, Debug, Default)]
struct Closed {
    /// The names from the root down, as in `reconcile/request`.
    path: String,
    fields: BTreeMap<&'static str, String>,
}

impl Visit for Closed {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.fields.insert(field.name(), value.to_owned());
    }

    fn record_debug(&mut self, field: &Field, value: &dyn std::fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}

#[derive(Clone, Default)]
struct Exporter(Arc<Mutex<Vec<Closed>>>);

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Exporter {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: layer::Context<'_, S>) {
        let span = context.span(id).unwrap();
        let path = Vec::from_iter(span.scope().from_root().map(|span| span.name())).join("/");
        let mut closed = Closed { path, ..Closed::default() };
        attributes.record(&mut closed);
        span.extensions_mut().insert(closed);
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: layer::Context<'_, S>) {
        values.record(context.span(id).unwrap().extensions_mut().get_mut::<Closed>().unwrap());
    }

    fn on_close(&self, id: Id, context: layer::Context<'_, S>) {
        self.0.lock().extend(context.span(&id).unwrap().extensions_mut().remove::<Closed>());
    }
}

impl Exporter {
    /// For this thread, at every level.
    fn install() -> (Self, DefaultGuard) {
        // While it has a single subscriber, tracing lets any thread decide for all that nobody listens to a call site.
        Warnings::capture();
        let exporter = Self::default();
        (exporter.clone(), tracing::subscriber::set_default(tracing_subscriber::registry().with(exporter)))
    }

    /// These fields of each closed span with this path.
    fn of(&self, path: &str, fields: &[&str]) -> Vec<String> {
        let line = |span: &Closed| {
            Vec::from_iter(fields.iter().filter_map(|it| span.fields.get(it).cloned())).join(" ")
        };
        self.0.lock().iter().filter(|span| span.path == path).map(line).collect()
    }

    async fn reconciles(&self, count: usize, fields: &[&str]) -> Vec<String> {
        until(async || self.of("reconcile", &[]).len() >= count).await;
        self.of("reconcile", fields)
    }
}

/// kube-rs/kube#741: all reconciles were in one trace, whose root never came. kube-rs/kube#457: a trace should show the requests,
/// and what has triggered the reconcile.
async fn each_reconcile_is_a_trace_with_its_requests_even_inside_a_span(world: World) {
    let (exporter, _installed) = Exporter::install();
    world.create("a", "1").await;
    let (maps, secrets) = info_span!("main").in_scope(|| world.informers());
    let running = Controller::new(&maps).run(async move |_, ctx| {
        ctx.get(&secrets, "default/missing").await?;
        Api::<Secret>::default_namespaced(ctx.client()).get_opt("missing").await?;
        ctx.event("Looked", "it is missing").await;
        Ok(Action::done())
    });
    tokio::spawn(running.instrument(info_span!("main")));
    exporter.reconciles(1, &[]).await;
    let requests = ["otel.name", "otel.kind", "url.path", "http.response.status_code", "otel.status_code"];
    let expected = [
        "GET client /api/v1/namespaces/default/secrets 200",
        "get client /api/v1/namespaces/default/secrets/missing 404 ERROR",
        "create client /apis/events.k8s.io/v1/namespaces/default/events 201",
    ];
    assert_eq!(exporter.of("reconcile/request", &requests), expected);

    world.set("a", "2").await;
    assert_eq!(
        exporter.reconciles(2, &["controller", "key", "result", "woken_by", "otel.status_code"]).await,
        [
            "configmap default/a success a first list or a resync",
            "configmap default/a success configmaps default/a was updated"
        ]
    );
    assert_eq!(exporter.of("watch/request", &[]), [""; 0], "that trace would never be complete");
}

/// kube-rs/kube#600: what an error policy did was outside the reconcile's trace.
async fn a_failure_is_an_error_and_its_policy_is_in_the_trace(world: World) {
    let (exporter, _installed) = Exporter::install();
    world.create("a", "1").await;
    let running = Controller::new(&world.informers().0)
        .run_with((), async |_: Key, _, ()| Err::<Action, _>("no flour"));
    tokio::spawn(running.on_error(|_, _, ()| info_span!("policy").in_scope(Action::done)));
    let fields = ["result", "otel.status_code", "otel.status_description"];
    assert_eq!(exporter.reconciles(1, &fields).await, ["error ERROR no flour"]);
    assert_eq!(exporter.of("reconcile/policy", &[]).len(), 1);
}

/// A span is exported only when its children have closed. An informer, a connection and the wait for a write all outlast it.
async fn a_trace_ends_with_its_reconcile_whatever_that_has_started(world: World) {
    let (exporter, _installed) = Exporter::install();
    world.create("a", "1").await;
    let relay = world.server.relay().await.unwrap();
    relay
        .inject(Fault::lag(std::time::Duration::from_secs(600)).resource("secrets").verbs([Verb::Watch]))
        .unwrap();
    let lagging = Cluster::from_config(relay.config()).unwrap();
    let secrets = lagging.informer::<Secret>().streaming_list(false).start();
    let controller = Controller::new(&lagging.informer::<ConfigMap>().namespace("default").start());
    let (config, kept) = (world.server.config(), Arc::new(Mutex::new(Vec::new())));
    tokio::spawn(controller.owns(&secrets).run(async move |_, ctx: Context<ConfigMap>| {
        let other = Cluster::from_config(config.clone())?;
        other.client().apiserver_version().await?;
        kept.lock().push(other.informer::<Secret>().start());
        let secret: Secret = object(json!({ "name": "db" }));
        Api::default_namespaced(ctx.client()).create(&Default::default(), &secret).await?;
        Ok(Action::done())
    }));
    assert_eq!(exporter.reconciles(1, &["result"]).await, ["success"]);
}
