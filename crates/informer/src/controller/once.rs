//! One reconcile and no more, for the testkit's unit tests.
//!
//! It has a real controller's parts, but no dispatcher: nothing that wakes a key leads to another call. Before the call,
//! every informer of the primary's cluster lists again, so that even a read which is not tracked sees the server's state.

use std::time::Duration;

use futures::future::join_all;
use kube::Resource;
use tokio::time::timeout;

use super::context::{Call, Context};
use super::keys::Why;
use super::runnable::assemble;
use super::worker::with_children;
use super::{Action, Controller, Subject};
use crate::error::{Error, ErrorKind};
use crate::health::Moment;
use crate::informer::{Cached, unreadable};
use crate::key::Key;
use crate::queue::Reasons;

const LIST_TIMEOUT: Duration = Duration::from_secs(60);

/// Gives what `reconcile` returns, when its prunes and Events are written. `begin` is called once the informers are current.
///
/// # Errors
/// When a running controller would not have called the function, or its own work around the call fails.
pub async fn reconcile_once<K, O, E>(
    mut controller: Controller<K>,
    key: Key,
    begin: impl FnOnce(),
    reconcile: impl AsyncFnOnce(O, Context<K>) -> Result<Action, E>,
) -> Result<Result<Action, E>, Error>
where
    K: Resource + Send + Sync + 'static,
    O: Subject<K>,
{
    let refusal = |kind, why: &str| Error::new(kind, format!("cannot reconcile {key}: {why}"));
    if let Some(why) = &controller.invalid {
        return Err(refusal(ErrorKind::Invalid, why));
    }
    // A watch would outlive its use, and the function would wait for it to start.
    controller.fetch.max_watches = 0;
    let (worker, _sources) = assemble(controller, O::MUST_EXIST, None);
    let mut caches = worker.services.informers.all();
    caches.extend(worker.leavers.iter().map(|leavers| leavers.cache()));
    timeout(LIST_TIMEOUT, join_all(caches.iter().map(|cache| cache.list_again())))
        .await
        .map_err(|_| refusal(ErrorKind::Timeout, "an informer has not listed within a minute"))?;
    worker.primary.cache().health().check(key.namespace())?;
    for health in worker.caches.iter().map(|cache| cache.health()) {
        health.watch(key.namespace(), |watch| watch.cause.clone()).flatten().map_or(Ok(()), Err)?;
    }

    let resource = &worker.primary.scope().resource;
    if let Some(why) = worker.primary.misfit(&key) {
        return Err(refusal(ErrorKind::Invalid, why));
    }
    if let Cached::Unreadable(reason) = worker.primary.resolve(&key) {
        return Err(unreadable(resource, &key, &reason));
    }
    let why = Why { reasons: Reasons::LOW, ..Why::default() };
    let call = Call::begin(&worker.services, key.clone(), why, Moment::ORIGIN);
    let found =
        worker.cached(&call).map_err(|_| refusal(ErrorKind::Invalid, "an informer cannot show it"))?;
    let context = Context { object: found.map(|(object, _)| object), call };
    let subject = O::of(key.clone(), &context).ok_or_else(|| {
        refusal(ErrorKind::NotFound, &format!("the informer of {resource} has no such object"))
    })?;

    begin();
    let result = with_children(context, |context| reconcile(subject, context)).await;
    worker.services.events.flush().await;
    result
}
