//! All that one controller fetches of one type, and which watch is to follow a name.
//!
//! Each of the first few names gets a watch of its own. Past those an [`Overview`] takes over: one of the name's namespace,
//! and past a few namespaces one of the whole cluster. Where the rights allow neither, the name is on its own again.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, Once};

use super::content::Content;
use super::overview::Overview;
use super::versions::Versions;
use super::{Fetchable, Fetches, Followed};
use crate::error::{Error, ErrorKind, describe};
use crate::informer::{Cache, unreadable};
use crate::key::{Key, KeyMap, shrink};
use crate::reflector::{Collection, Throttle, get_by_name};
use crate::scope::resource_name;

/// An overview receives the metadata of all objects, and there may be a hundred thousand. So it is not worth it for fewer.
const FEW: usize = 16;

pub(super) struct Kind<T: 'static> {
    pub(super) fetches: Arc<Fetches>,
    pub(super) resource: String,
    pub(super) throttle: Throttle,
    pub(super) warning: Once,
    is_get_forbidden: AtomicBool,
    /// An informer that the user has given, which stands in for the overview of the whole cluster.
    pub(super) given: Option<Arc<dyn Versions>>,
    pub(super) followed: InUse<Followed<T>>,
    pub(super) contents: InUse<Content<T>>,
    /// By namespace. That of the whole cluster has the empty key.
    pub(super) overviews: InUse<Overview<T>>,
}

impl<T: Fetchable> Kind<T> {
    pub(super) fn new(fetches: &Arc<Fetches>) -> Self {
        let resource = resource_name::<T>(&T::DynamicType::default());
        let given =
            fetches.options.informers.iter().find(|it| it.cache().scope().resource == resource).cloned();
        let (throttle, followed, contents, overviews) = Default::default();
        Self {
            fetches: fetches.clone(),
            resource,
            throttle,
            warning: Once::new(),
            is_get_forbidden: AtomicBool::new(false),
            given,
            followed,
            contents,
            overviews,
        }
    }

    /// The overview of the whole cluster, if this name is to try one.
    pub(super) fn overview_of_all(self: &Arc<Self>, key: &Key) -> Option<Arc<Overview<T>>> {
        if let Some(given) = &self.given {
            given.cache().health().watch(key.namespace(), |_| ())?;
            return self.overview("", true);
        }
        let is_one_too_many =
            |namespace: &str| self.overviews.len() >= FEW && self.overviews.get(&namespace.into()).is_none();
        self.overview("", self.is_one_of_many(key) && key.namespace().is_none_or(is_one_too_many))
    }

    /// The same for its namespace. None is started where it would only fail as that of the whole cluster does.
    pub(super) fn overview_of_namespace(
        self: &Arc<Self>,
        key: &Key,
        is_hopeless: bool,
    ) -> Option<Arc<Overview<T>>> {
        self.overview(key.namespace()?, !is_hopeless && self.is_one_of_many(key))
    }

    fn overview(self: &Arc<Self>, namespace: &str, is_to_start: bool) -> Option<Arc<Overview<T>>> {
        let namespace = Key::from(namespace);
        match is_to_start {
            true => Some(self.overviews.get_or_make(&namespace, || Overview::start(self, &namespace))),
            false => self.overviews.get(&namespace),
        }
    }

    fn is_one_of_many(&self, key: &Key) -> bool {
        let most = self.fetches.options.max_watches;
        let others = (self.followed.len() + self.contents.len())
            .saturating_sub(self.followed.get(key).map_or(0, |_| 1));
        most > 0 && others >= FEW.min(most)
    }

    /// The object as JSON. A get is the quicker, and a list of the one name needs no right that the informer lacks.
    pub(super) async fn request(&self, key: &Key, informer: &dyn Cache) -> Result<Option<Vec<u8>>, Error> {
        if !self.is_get_forbidden.load(Ordering::Relaxed) {
            let collection = Collection::of::<T>(&T::DynamicType::default(), key.namespace());
            match get_by_name(
                &self.fetches.connection,
                &self.throttle,
                &collection,
                key.name(),
                T::metadata_api(),
            )
            .await
            {
                Err(error) if error.kind() == ErrorKind::Forbidden => {
                    self.is_get_forbidden.store(true, Ordering::Relaxed)
                }
                result => return result,
            }
        }
        Ok(informer.server().whole(key).await?.map(|object| object.to_string().into_bytes()))
    }

    pub(super) fn decode(&self, key: &Key, json: &[u8]) -> Result<Arc<T>, Error> {
        let mut object: T = serde_json::from_slice(&kube_informer_wire::without_managed_fields(json))
            .map_err(|error| unreadable(&self.resource, key, &describe(&error)))?;
        object.meta_mut().managed_fields = None;
        Ok(Arc::new(object))
    }
}

/// Values that live for as long as a key's tracked reads hold them. Each calls `forget` when it is dropped.
pub(super) struct InUse<V>(Mutex<KeyMap<Weak<V>>>);

impl<V> Default for InUse<V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<V> InUse<V> {
    fn len(&self) -> usize {
        self.0.lock().len()
    }

    pub(super) fn get(&self, key: &Key) -> Option<Arc<V>> {
        self.0.lock().get(key)?.upgrade()
    }

    /// In the order of their keys, so that a simulation replays.
    pub(super) fn all(&self) -> Vec<(Key, Arc<V>)> {
        let mut all: Vec<(Key, Arc<V>)> =
            self.0.lock().iter().filter_map(|(key, value)| Some((key.clone(), value.upgrade()?))).collect();
        all.sort_unstable_by(|(one, _), (other, _)| one.cmp(other));
        all
    }

    pub(super) fn get_or_make(&self, key: &Key, make: impl FnOnce() -> V) -> Arc<V> {
        let mut values = self.0.lock();
        values.get(key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let value = Arc::new(make());
            values.insert(key.clone(), Arc::downgrade(&value));
            value
        })
    }

    pub(super) fn forget(&self, key: &Key) {
        let mut values = self.0.lock();
        // A successor may have its place already.
        if values.get(key).is_some_and(|value| value.strong_count() == 0) {
            values.remove(key);
            shrink(&mut values);
        }
    }
}
