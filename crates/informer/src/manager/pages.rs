//! `/healthz`, `/readyz`, `/metrics` and `/failures`.
//!
//! Anyone may read them. So but for `/failures`, which has to be turned on, none has the words of a server, a plugin or
//! an object.

use std::fmt::Write;
use std::sync::LazyLock;
use std::time::Duration;

use http::header::{ALLOW, CONTENT_TYPE};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio::time::{Instant, sleep};

use super::vitals::{Stage, Vitals};
use crate::controller::Failure;
use crate::health::State;
use crate::metrics::recorder_has_come;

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

/// Installs the recorder at once, and gives the work that it needs from then on.
pub(super) fn record_metrics() -> impl Future<Output = ()> {
    let prometheus = PROMETHEUS.as_ref();
    async move {
        while let Some(prometheus) = prometheus {
            sleep(UPKEEP).await;
            prometheus.run_upkeep();
        }
    }
}

pub(super) fn answer<B>(request: &Request<B>, vitals: &Vitals) -> Response<String> {
    let (code, text) = match request.uri().path() {
        _ if !matches!(*request.method(), Method::GET | Method::HEAD) => {
            (StatusCode::METHOD_NOT_ALLOWED, String::new())
        }
        "/healthz" => liveness(vitals),
        "/readyz" => readiness(vitals),
        "/metrics" => metrics(),
        "/failures" => failures(vitals),
        _ => (StatusCode::NOT_FOUND, String::new()),
    };
    let mut response = Response::new(text);
    *response.status_mut() = code;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
    response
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

fn metrics() -> Page {
    match &*PROMETHEUS {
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
