//! `/healthz`, `/readyz`, `/metrics` and `/failures`.
//!
//! Anyone may read them. So but for `/failures`, which has to be turned on, none has the words of a server, a plugin or
//! an object.

use std::fmt::Write;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use http::header::{ALLOW, CONTENT_TYPE};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use parking_lot::Mutex;
use tokio::time::sleep;

use super::lifecycle::Stage;
use crate::controller::Handle;
use crate::election::{LeaderElection, Member};
use crate::health::{State, Status};
use crate::metrics::recorder_has_come;
use crate::panic::catch_panic;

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

/// What the pages tell of.
pub(super) struct Vitals {
    pub(super) stage: Arc<Mutex<Stage>>,
    pub(super) controllers: Vec<Arc<Handle>>,
    pub(super) elections: Vec<LeaderElection>,
    pub(super) options: Options,
    pub(super) serves_webhooks: bool,
}

type UsersFunction<T> = Box<dyn Fn() -> T + Send + Sync>;

#[derive(Default)]
pub(super) struct Options {
    pub(super) shows_failures: bool,
    /// For readiness, each with its name.
    pub(super) checks: Vec<(String, UsersFunction<bool>)>,
    pub(super) registries: Vec<UsersFunction<String>>,
}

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
        "/metrics" => metrics(&vitals.options.registries),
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
        Stage::Stopping(Some(what)) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{what} has ended\n")),
        _ => (StatusCode::OK, "ok\n".to_owned()),
    }
}

/// A stalled key is told of, and does not fail the probe: one object could then hold up every rollout.
fn readiness(vitals: &Vitals) -> Page {
    let stage = vitals.stage.lock().clone();
    let mut problems: Vec<String> = match stage {
        Stage::Starting | Stage::Running => {
            vitals.controllers.iter().flat_map(|it| problems_of(it)).collect()
        }
        Stage::Stopping(_) => vec!["stopping".to_owned()],
    };
    if problems.is_empty() {
        problems.extend(match stage {
            Stage::Starting => Some("syncing".to_owned()),
            _ => vitals.elections.iter().find_map(LeaderElection::why_not_ready),
        });
    }
    // The caches may be waiting for a webhook, which no Service routes to until this succeeds.
    let mut is_ready =
        problems.is_empty() || (vitals.serves_webhooks && !matches!(stage, Stage::Stopping(_)));
    for (name, _) in vitals.options.checks.iter().filter(|(_, check)| catch_panic(check) != Ok(true)) {
        is_ready = false;
        problems.push(format!("{name}: not ready"));
    }
    problems.sort();
    problems.dedup();
    if is_ready {
        problems.insert(0, "ok".to_owned());
    }
    let code = if is_ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    let mut page = problems.join("\n") + "\n";
    for controller in &vitals.controllers {
        for (stall, count) in controller.stalls() {
            let _ = writeln!(page, "controller {}: stalled keys: {count} {stall}", controller.name);
        }
    }
    (code, page)
}

/// The informers that keep a controller from starting, or from doing all its work.
fn problems_of(controller: &Handle) -> Vec<String> {
    let is_at_work = controller.has_started() && controller.can_work();
    let statuses = controller.caches.iter().map(|cache| cache.health().status());
    let is_a_problem =
        |status: &Status| if is_at_work { status.state() == State::Blocked } else { !status.is_live() };
    let mut problems: Vec<String> = statuses.filter(is_a_problem).map(|status| status.to_string()).collect();
    if problems.is_empty() && !is_at_work {
        problems.push("syncing".to_owned());
    }
    problems
}

fn metrics(registries: &[UsersFunction<String>]) -> Page {
    if PROMETHEUS.is_none() && registries.is_empty() {
        let why = "the program has installed a metrics recorder of its own: give it to Manager::metrics\n";
        return (StatusCode::NOT_FOUND, why.to_owned());
    }
    let mut texts = Vec::from_iter(PROMETHEUS.as_ref().map(PrometheusHandle::render));
    for render in registries {
        let Ok(text) = catch_panic(render) else {
            return (StatusCode::INTERNAL_SERVER_ERROR, "a registry has panicked\n".to_owned());
        };
        texts.push(text);
    }
    #[cfg(target_os = "linux")]
    texts.push(super::process::render());
    (StatusCode::OK, super::exposition::join(&texts))
}

fn failures(vitals: &Vitals) -> Page {
    if !vitals.options.shows_failures {
        return (StatusCode::NOT_FOUND, "this page is off: Manager::show_failures turns it on\n".to_owned());
    }
    let mut page = String::new();
    for controller in &vitals.controllers {
        let (count, lines) = controller.failures(MOST_FAILURES_SHOWN);
        let _ = writeln!(page, "controller {}: {count} failing", controller.name);
        lines.iter().for_each(|line| _ = writeln!(page, "  {line}"));
        if count > lines.len() {
            let _ = writeln!(page, "  and {} more", count - lines.len());
        }
    }
    (StatusCode::OK, page)
}
