//! The object of one name, for as long as a key has read it through an overview, and that still shows its version.

use std::sync::{Arc, Weak};

use super::Fetchable;
use super::kind::Kind;
use super::name::Version;
use super::overview::Overview;
use super::versions::Versions;
use crate::controller::context::{Call, Tracked};
use crate::controller::sources::Topic;
use crate::error::Error;
use crate::informer::Cache;
use crate::key::Key;
use crate::table::Head;

pub(super) struct Content<T: 'static> {
    kind: Arc<Kind<T>>,
    key: Key,
    /// Locked during the request, which serves all who read the name at that moment.
    kept: tokio::sync::Mutex<Option<Kept<T>>>,
}

struct Kept<T> {
    object: Arc<T>,
    /// The keys have waited for their own writes to show in this one. If another takes over, both must show the version.
    informer: Weak<dyn Versions>,
}

impl<T: Fetchable> Content<T> {
    pub(super) fn new(kind: &Arc<Kind<T>>, key: &Key) -> Self {
        Self { kind: kind.clone(), key: key.clone(), kept: Default::default() }
    }

    /// The object at the version that the informer shows, or a later one.
    pub(super) async fn read(
        &self,
        overview: &Overview<T>,
        versions: &Arc<dyn Versions>,
        call: &Call,
    ) -> Result<Option<Arc<T>>, Error> {
        let (key, informer) = (&self.key, Arc::downgrade(versions));
        let shown = versions.of(key, call).await?;
        let of_own_watch = || self.kind.followed.get(key)?.name.watch()?.get(key);
        let mut kept = self.kept.lock().await;
        let is_vouched_for = |kept: &Kept<T>| {
            kept.informer.ptr_eq(&informer)
                || kept
                    .informer
                    .upgrade()
                    .is_some_and(|earlier| self.has_version(&kept.object, earlier.shows(key)))
        };
        let known = kept.take().filter(is_vouched_for).map(|kept| kept.object);
        let mut object = known.or_else(of_own_watch).filter(|object| self.has_version(object, shown));
        if object.is_none() && shown != Version::Absent {
            let unanswered = overview.unanswered(&call.key, key);
            let json = Box::pin(self.kind.request(key, &*versions.cache())).await?;
            unanswered.answered();
            object = json.map(|json| self.kind.decode(key, &json)).transpose()?;
        }
        *kept = object.clone().map(|object| Kept { object, informer });
        Ok(object)
    }

    /// Its readers may never come back, and a Secret that has been replaced or deleted must not stay in memory.
    pub(super) async fn forget_unless(&self, version: Version) {
        self.kept.lock().await.take_if(|kept| !self.has_version(&kept.object, version));
    }

    fn has_version(&self, object: &T, version: Version) -> bool {
        version != Version::Present(None)
            && version == Version::of(&self.key, Some(Head::Decoded(object.meta())))
    }
}

impl<T: Fetchable> Tracked for Content<T> {
    fn release(&self, _: Topic, _: &Key) {}

    fn cache(&self) -> Option<Arc<dyn Cache>> {
        None
    }
}

impl<T> Drop for Content<T> {
    fn drop(&mut self) {
        self.kind.contents.forget(&self.key);
    }
}
