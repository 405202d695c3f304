//! Says that a key's work does not get done: in the log for the operator, and in a Warning Event for the object's owner.
//!
//! Whoever may read Events in a namespace sees these, so they never quote a reconcile's error.

use std::sync::Arc;

use serde_json::Value;

use super::context::Services;
use super::keys::{OVERDUE_AFTER, Stall, Written};
use crate::informer::Cache;
use crate::key::Key;

/// What changes with every write.
const BOOKKEEPING: [&str; 3] =
    [".metadata.resourceVersion", ".metadata.generation", ".metadata.managedFields"];

/// `detail` names the field that cannot be read, or the write that loops. `caches` are those that may have the object.
pub(super) fn stall(services: &Services, caches: &[Arc<dyn Cache>], key: &Key, stall: Stall, detail: &str) {
    let (reason, note) = match stall {
        Stall::Slow => ("ReconcileSlow", format!("its reconcile has not returned for {} s", OVERDUE_AFTER.as_secs())),
        Stall::Waiting => ("ReconcileWaiting", format!("it has waited for {} s for an informer that is behind", OVERDUE_AFTER.as_secs())),
        Stall::Failing => ("ReconcileFailing", "its reconciles have failed for five minutes or more".to_owned()),
        Stall::GaveUp => ("ReconcileGaveUp", "its reconcile has failed, and is not retried until something changes".to_owned()),
        Stall::Unreadable => ("Unreadable", format!("it cannot be read, and so is neither reconciled nor finalized: {detail}")),
        Stall::Looping => ("ReconcileLoop", format!("it keeps waking itself{detail}, and is slowed")),
        Stall::SlowCleanup => (
            "CleanupSlow",
            "its delete waits for a cleanup that asks for a requeue. The finalizer stays until the cleanup is done".to_owned(),
        ),
    };
    match stall {
        // The error has just been logged.
        Stall::Failing | Stall::GaveUp | Stall::Unreadable => {}
        // A whole namespace may be waiting, and the informer says for what.
        Stall::Waiting if services.keys.with(|keys, _| keys.stalled(stall)) > 1 => {
            tracing::debug!("{key}: {note}")
        }
        _ => tracing::warn!("{key}: {note}"),
    }
    services.warn_owner(caches, key, reason, &note);
}

/// From the writes of two reconciles in a row. It names fields and no values, which may be secrets.
pub(super) fn explain_loop(earlier: &[Written], later: &[Written]) -> String {
    let pairs = later.iter().flat_map(|later| earlier.iter().map(move |earlier| (earlier, later)));
    let mut rewrites = pairs
        .filter(|(earlier, later)| earlier.object == later.object && earlier.stamp != later.stamp)
        .filter_map(|(earlier, later)| earlier.answer.as_deref().zip(later.answer.as_deref()))
        .peekable();
    let Some(&(_, first)) = rewrites.peek() else { return " by its writes".to_owned() };
    let explained = rewrites.find_map(|(earlier, later)| {
        let ((_, before), (request, after)) = earlier.request.as_ref().zip(later.request.as_ref())?;
        let field = first_difference(
            &serde_json::from_slice(before).ok()?,
            &serde_json::from_slice(after).ok()?,
            "",
        )?;
        Some(format!(" by its write to {}: each {request} changes {field}", later.object))
    });
    explained.unwrap_or_else(|| match first.request {
        Some(_) => format!(" by its write to {}", first.object),
        None => format!(" by its write to {} (with ctx.client() this would name the field)", first.object),
    })
}

fn first_difference(one: &Value, other: &Value, path: &str) -> Option<String> {
    match (one, other) {
        _ if one == other || BOOKKEEPING.contains(&path) => None,
        (Value::Object(ones), Value::Object(others)) => ones.keys().chain(others.keys()).find_map(|name| {
            first_difference(&one[name], &other[name], &format!("{path}.{}", name.escape_debug()))
        }),
        (Value::Array(ones), Value::Array(others)) if ones.len() == others.len() => {
            (0..ones.len()).find_map(|at| first_difference(&ones[at], &others[at], &format!("{path}[{at}]")))
        }
        _ => Some(path.to_owned()),
    }
}
