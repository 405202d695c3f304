//! An informer, whatever its type, as a controller waits for it.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::BoxFuture;
use kube::Resource;
use tokio::time::timeout;

use super::writes::{Writes, Written};
use crate::error::{Error, ErrorKind};
use crate::health::{Health, Status};
use crate::informer::Running;
use crate::key::Key;
use crate::reflector::ApiReader;
use crate::scope::Scope;
use crate::store::Awaited;

pub(super) trait Cache: Send + Sync {
    fn scope(&self) -> &Scope;
    fn server(&self) -> &ApiReader;
    fn health(&self) -> &Arc<Health>;
    /// Whether its objects may differ from the server's in any way.
    fn has_transform(&self) -> bool;
    /// Whether the first list that covers this namespace, or with `None` any first list, is still to come.
    fn awaits_list(&self, namespace: Option<&str>) -> bool;
    fn listed<'a>(&'a self, namespace: Option<&'a str>) -> BoxFuture<'a, ()>;
    /// Ends when the key may have changed since the first poll.
    fn next_change<'a>(&'a self, key: &'a Key) -> BoxFuture<'a, ()>;
    /// See [`Writes::expect`].
    fn expect(self: Arc<Self>, writes: &Writes, written: &Written<'_>, is_hidden: bool);
}

impl<K: Resource + Send + Sync + 'static> Cache for Running<K> {
    fn scope(&self) -> &Scope {
        &self.scope
    }

    fn server(&self) -> &ApiReader {
        &self.server
    }

    fn health(&self) -> &Arc<Health> {
        &self.health
    }

    fn has_transform(&self) -> bool {
        self.has_transform
    }

    fn awaits_list(&self, namespace: Option<&str>) -> bool {
        self.store.read(|table| match namespace {
            Some(_) => table.has_listed(namespace) == Some(false),
            None => !table.is_synced(),
        })
    }

    fn listed<'a>(&'a self, namespace: Option<&'a str>) -> BoxFuture<'a, ()> {
        let awaited = Awaited { namespace, synced: namespace.is_none(), ..Awaited::default() };
        Box::pin(self.store.until(awaited, move || (!self.awaits_list(namespace)).then_some(())))
    }

    fn next_change<'a>(&'a self, key: &'a Key) -> BoxFuture<'a, ()> {
        let (awaited, mut has_looked) =
            (Awaited { namespace: key.namespace(), key: Some(key), ..Awaited::default() }, false);
        Box::pin(self.store.until(awaited, move || std::mem::replace(&mut has_looked, true).then_some(())))
    }

    fn expect(self: Arc<Self>, writes: &Writes, written: &Written<'_>, is_hidden: bool) {
        writes.expect(&self, written, is_hidden);
    }
}

impl dyn Cache {
    /// Waits for the first list, unless it fails and then makes no progress for as long as `patience`.
    pub(super) async fn synced(&self, patience: Duration) -> Result<(), Error> {
        let hopeless = |status: &Status| {
            status
                .causes()
                .find(|cause| matches!(cause.kind(), ErrorKind::Invalid | ErrorKind::Stopped))
                .cloned()
        };
        loop {
            let before = self.until(|status| status.is_synced() || status.cause().is_some()).await;
            let settled = self.until(|status| status.is_synced() || hopeless(status).is_some());
            let status = timeout(patience, settled).await.unwrap_or_else(|_| self.health().status());
            if status.is_synced() {
                return Ok(());
            }
            // A cause stays in the status while the next list is under way, which may be a long one.
            let stuck = || status.cause().filter(|_| status.listed() == before.listed()).cloned();
            if let Some(cause) = hopeless(&status).or_else(stuck) {
                return Err(cause);
            }
            tracing::warn!("still waiting for the first list of {}: {status:#}", self.scope().resource);
        }
    }

    /// The first status for which `holds`, or the last one if the informer stops before that.
    pub(super) async fn until(&self, holds: impl Fn(&Status) -> bool) -> Status {
        let mut statuses = self.health().changes();
        while let Some(status) = statuses.next().await {
            if holds(&status) {
                return status;
            }
        }
        self.health().status()
    }
}
