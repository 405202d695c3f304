//! An informer of any type, of which `fetch` needs only the versions.

use std::sync::Arc;

use futures::future::BoxFuture;
use futures::stream::{self, BoxStream, StreamExt};
use kube::Resource;

use super::name::Version;
use crate::controller::context::Call;
use crate::error::Error;
use crate::informer::{Cache, Informer};
use crate::key::Key;
use crate::store::{Changes, MergeClock};
use crate::table::Head;

pub(in crate::controller) trait Versions: Send + Sync {
    fn cache(&self) -> Arc<dyn Cache>;
    /// A tracked read.
    fn of<'a>(&'a self, key: &'a Key, call: &'a Call) -> BoxFuture<'a, Result<Version, Error>>;
    /// What it shows now. This read is not tracked.
    fn shows(&self, key: &Key) -> Version;
    /// The new versions from now on. `None` is a step of work that gave none.
    fn changes(&self) -> BoxStream<'static, Option<(Key, Version)>>;
}

impl<T: Resource + Send + Sync + 'static> Versions for Informer<T> {
    fn cache(&self) -> Arc<dyn Cache> {
        Informer::cache(self)
    }

    fn of<'a>(&'a self, key: &'a Key, call: &'a Call) -> BoxFuture<'a, Result<Version, Error>> {
        Box::pin(async move {
            if let Some(cached) = call.child(self, key).await? {
                return Ok(Version::of(key, Some(cached.head())));
            }
            // This waits for an object that is only late. If the informer never had it, nor would it tell of its delete.
            let object = call.get(self, key).await?;
            Ok(Version::of(key, object.as_ref().map(|object| Head::Decoded(object.meta()))))
        })
    }

    fn shows(&self, key: &Key) -> Version {
        self.with_head(key, |head| Version::of(key, head))
    }

    fn changes(&self) -> BoxStream<'static, Option<(Key, Version)>> {
        let changes = Informer::changes(self, &MergeClock::default(), false, String::new());
        let newest = |changes: Changes<T>| {
            let Changes::Of(mut changes, _) = changes else { return None };
            let last = changes.pop()?;
            let version = Version::of(&last.key, last.new.as_ref().map(|body| body.head(T::meta)));
            Some((last.key, version))
        };
        stream::poll_fn(move |context| changes.poll(context).map(Some)).map(newest).boxed()
    }
}
