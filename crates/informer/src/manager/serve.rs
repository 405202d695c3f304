//! `/healthz`, `/readyz`, `/metrics` and `/failures`.

use std::fmt::Write;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use axum::Router;
use axum::extract::State as Given;
use axum::routing::get;
use http::StatusCode;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio::net::TcpListener;
use tokio::time::{Instant, sleep};

use super::vitals::{Stage, Vitals};
use crate::controller::Failure;
use crate::health::{Error, ErrorKind, State, recorder_has_come};
use crate::task::Task;

/// In seconds, which is what all our histograms measure.
const BUCKETS: [f64; 14] =
    [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 60.0, 300.0];
/// Until then the recorder keeps each sample of a histogram.
const UPKEEP: Duration = Duration::from_secs(5);
/// For each controller.
const MOST_FAILURES_SHOWN: usize = 1000;

/// `None` if the program has a recorder of its own.
static PROMETHEUS: LazyLock<Option<PrometheusHandle>> = LazyLock::new(|| {
    let handle = PrometheusBuilder::new().set_buckets(&BUCKETS).ok()?.install_recorder().ok()?;
    recorder_has_come();
    Some(handle)
});

type Page = (StatusCode, String);

pub(super) async fn start(address: &str, vitals: Arc<Vitals>) -> Result<Task, Error> {
    let bound = match address.strip_prefix(':') {
        Some(port) => bind_all(port).await,
        None => TcpListener::bind(address).await,
    };
    let unusable = |error| Error::new(ErrorKind::Config, format!("cannot serve on {address:?}: {error}"));
    let listener = bound.map_err(unusable)?;
    tracing::info!("serving on http://{}", listener.local_addr().map_err(unusable)?);
    let prometheus = PROMETHEUS.as_ref();
    let pages = Router::new()
        .route("/healthz", get(async |Given(vitals): Given<Arc<Vitals>>| liveness(&vitals)))
        .route("/readyz", get(async |Given(vitals): Given<Arc<Vitals>>| readiness(&vitals)))
        .route("/failures", get(async |Given(vitals): Given<Arc<Vitals>>| failures(&vitals)))
        .route("/metrics", get(async move || metrics(prometheus)))
        .with_state(vitals);
    let upkeep = async move {
        while let Some(prometheus) = prometheus {
            sleep(UPKEEP).await;
            prometheus.run_upkeep();
        }
    };
    Ok(Task::spawn(async { drop(tokio::join!(axum::serve(listener, pages).into_future(), upkeep)) }))
}

/// A Pod's address may be of either family, and its kernel may have only the older.
async fn bind_all(port: &str) -> std::io::Result<TcpListener> {
    match TcpListener::bind(format!("[::]:{port}")).await {
        Err(error) if error.kind() != std::io::ErrorKind::AddrInUse => {
            TcpListener::bind(format!("0.0.0.0:{port}")).await
        }
        bound => bound,
    }
}

fn liveness(vitals: &Vitals) -> Page {
    match &*vitals.stage.lock() {
        Stage::Failed(what) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{what} has ended\n")),
        _ => (StatusCode::OK, "ok\n".to_owned()),
    }
}

fn readiness(vitals: &Vitals) -> Page {
    let (stage, mut statuses) =
        (vitals.stage.lock().clone(), vitals.informers.iter().map(|health| health.status()));
    let why_not = match stage {
        Stage::Syncing => Some(
            statuses
                .find(|status| !status.is_synced())
                .map_or_else(|| "syncing".to_owned(), |status| status.to_string()),
        ),
        Stage::Running => {
            statuses.find(|status| status.state() == State::Blocked).map(|status| status.to_string())
        }
        Stage::Stopping | Stage::Failed(_) => Some("stopping".to_owned()),
    };
    why_not.map_or((StatusCode::OK, "ok\n".to_owned()), |why| (StatusCode::SERVICE_UNAVAILABLE, why + "\n"))
}

fn metrics(prometheus: Option<&PrometheusHandle>) -> Page {
    match prometheus {
        Some(prometheus) => (StatusCode::OK, prometheus.render()),
        None => {
            (StatusCode::NOT_FOUND, "the program has installed a metrics recorder of its own\n".to_owned())
        }
    }
}

fn failures(vitals: &Vitals) -> Page {
    let Some(controllers) = &vitals.failures else {
        return (StatusCode::NOT_FOUND, "this page is off: Manager::show_failures turns it on\n".to_owned());
    };
    let (mut page, now) = (String::new(), Instant::now());
    for (name, failures) in controllers {
        let failures = failures.0.lock();
        let _ = writeln!(page, "controller {name}: {} failing", failures.len());
        for (key, Failure { count, error, next_try }) in failures.iter().take(MOST_FAILURES_SHOWN) {
            let next = match next_try {
                Some(time) if *time > now => format!("in {:.1} s", (*time - now).as_secs_f64()),
                Some(_) => "now".to_owned(),
                None => "at the next change".to_owned(),
            };
            let _ = writeln!(
                page,
                "  {}: failed tries: {count}, next try {next}: {error}",
                key.as_str().escape_debug()
            );
        }
        if failures.len() > MOST_FAILURES_SHOWN {
            let _ = writeln!(page, "  and {} more", failures.len() - MOST_FAILURES_SHOWN);
        }
    }
    (StatusCode::OK, page)
}
