//! One value for each watch of a store.

use crate::key::shared_map::SharedKeyMap;
use crate::key::{AsKey, Key};

/// Names a watch by its namespace. `None` is the one of all namespaces, which is then its store's only watch.
pub(crate) type WatchName = Option<Key>;

#[derive(Clone)]
pub(crate) struct ByWatch<T> {
    all: Option<T>,
    namespaces: SharedKeyMap<T>,
}

impl<T> Default for ByWatch<T> {
    fn default() -> Self {
        Self { all: None, namespaces: SharedKeyMap::default() }
    }
}

impl<T: Clone> ByWatch<T> {
    #[inline]
    pub(crate) fn get(&self, watch: &WatchName) -> Option<&T> {
        watch.as_ref().map_or(self.all.as_ref(), |namespace| self.namespaces.get(namespace))
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, watch: &WatchName) -> Option<&mut T> {
        watch.as_ref().map_or(self.all.as_mut(), |namespace| self.namespaces.get_mut(namespace))
    }

    /// The value of the watch that sees a namespace, which is only worked out where that matters.
    #[inline]
    pub(crate) fn covering<'a>(&self, namespace: impl FnOnce() -> Option<&'a str>) -> Option<&T> {
        self.all.as_ref().or_else(|| self.namespaces.get(&namespace()?.key_ref()))
    }

    /// The name of the watch that would see a namespace.
    pub(crate) fn name_for(&self, namespace: Option<&str>) -> WatchName {
        namespace.filter(|_| self.all.is_none()).map(Key::from)
    }

    /// Gives what the watch had.
    pub(crate) fn replace(&mut self, watch: &WatchName, value: Option<T>) -> Option<T> {
        let Some(namespace) = watch else { return std::mem::replace(&mut self.all, value) };
        let old = self.namespaces.remove(namespace);
        if let Some(value) = value {
            self.namespaces.insert(namespace, value);
        }
        old
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (Option<&Key>, &T)> {
        let namespaces = self.namespaces.iter().map(|(namespace, value)| (Some(namespace), value));
        self.all.iter().map(|value| (None, value)).chain(namespaces)
    }
}
