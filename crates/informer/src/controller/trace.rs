//! The span of one reconcile, with the fields that `tracing-opentelemetry` reads.
//!
//! A log line shows the fields that its span has by then. So all but the controller and the key are set at the end.

use tracing::Span;
use tracing::field::{Empty, display};

use super::keys::{Outcome, Retry, Why};
use crate::key::Key;

/// The root of a trace. At this level, no filter that shows a warning leaves out whose it is.
pub(super) fn begin(controller: &str, key: &Key) -> Span {
    tracing::error_span!(
        parent: None,
        "reconcile",
        controller,
        key = key.as_str(),
        woken_by = Empty,
        result = Empty,
        otel.status_code = Empty,
        otel.status_description = Empty,
    )
}

pub(super) fn end(span: Span, why: &Why, result: &'static str, error: Option<&str>) {
    span.record("woken_by", display(why)).record("result", result);
    if let Some(error) = error {
        span.record("otel.status_code", "ERROR").record("otel.status_description", error);
    }
}

/// As the metrics name it, if they count it.
pub(super) fn result_of(outcome: &Outcome) -> &'static str {
    match outcome {
        Outcome::Succeeded { requeue: None } => "success",
        Outcome::Succeeded { requeue: Some(_) } | Outcome::Failed { retry: Retry::Waiting(_), .. } => {
            "requeue_after"
        }
        Outcome::Failed { .. } => "error",
        Outcome::Skipped | Outcome::Overtaken | Outcome::Unclaimed => "skipped",
        Outcome::Interrupted => "interrupted",
    }
}
