//! What a list or a watch asks for.

use std::ops::Range;
use std::time::Duration;

use crate::finalizers::MARK;
use crate::objects::{Kind, NAMES, NAMESPACES, Object, SELECTOR, name_of, names_in};
use crate::watch::{SIDE_LINK, link_of};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Labels {
    Any,
    /// [`SELECTOR`].
    Ours,
    /// What has left the selector, and has the [`MARK`].
    Left,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Query {
    pub(crate) kind: Kind,
    /// `None` is all of them.
    pub(crate) namespace: Option<usize>,
    pub(crate) name: Option<usize>,
    labels: Labels,
    /// Set for a watch.
    pub(crate) timeout: Option<Duration>,
    pub(crate) from: Option<u32>,
    /// No informer has pages of one, so such a list asks only for the resourceVersion.
    pub(crate) limit: Option<usize>,
    /// The resourceVersion of the list's first page, and the next name.
    pub(crate) token: Option<(u32, usize)>,
}

impl Query {
    pub(crate) fn parse(kind: Kind, namespace: Option<&str>, text: &str) -> Result<Self, String> {
        let namespace = NAMESPACES.iter().position(|known| Some(*known) == namespace);
        let (name, timeout, from, limit, token) = Default::default();
        let mut query = Self { kind, namespace, name, labels: Labels::Any, timeout, from, limit, token };
        for (parameter, value) in form_urlencoded::parse(text.as_bytes()) {
            match (&*parameter, &*value) {
                ("timeoutSeconds", seconds) => query.timeout = seconds.parse().ok().map(Duration::from_secs),
                ("resourceVersion", version) => query.from = version.parse().ok(),
                ("labelSelector", SELECTOR) => query.labels = Labels::Ours,
                ("labelSelector", labels) if labels.contains(MARK[0]) => {
                    query.labels = Labels::Left;
                }
                ("fieldSelector", fields) if fields.starts_with("metadata.name=") => {
                    query.name = fields.rsplit_once('=').map(|(_, name)| name_of(name));
                }
                ("limit", limit) => query.limit = limit.parse().ok(),
                ("continue", token) => {
                    let (version, next) = token.split_once('-').expect("one of the model's tokens");
                    query.token = version.parse().ok().zip(next.parse().ok());
                }
                ("watch" | "allowWatchBookmarks" | "sendInitialEvents" | "resourceVersionMatch", _) => {}
                _ => return Err(format!("the model does not know {parameter}={value}")),
            }
        }
        match query.timeout.is_none() && query.from.is_some() {
            true => Err(format!("promise 5: the list {text} is not a consistent read")),
            false => Ok(query),
        }
    }

    pub(crate) fn names(&self) -> Range<usize> {
        self.namespace.map_or(0..NAMES.len(), names_in)
    }

    pub(crate) fn matches(&self, object: &Object) -> bool {
        let has_labels = match self.labels {
            Labels::Any => true,
            Labels::Ours => !object.hidden,
            Labels::Left => object.hidden && object.marked,
        };
        has_labels && self.names().contains(&object.name) && self.name.is_none_or(|name| name == object.name)
    }

    /// The position of the link that it goes over.
    pub(crate) fn link(&self) -> usize {
        match self.name.is_some() || self.labels == Labels::Left {
            true => SIDE_LINK,
            false => link_of(self.kind, self.namespace.unwrap_or_default()),
        }
    }

    pub(crate) fn selects(&self) -> bool {
        self.labels != Labels::Any
    }

    /// Whether its answer goes into the store of one of the operator's three informers.
    pub(crate) fn feeds_informer(&self) -> bool {
        self.link() != SIDE_LINK && self.limit != Some(1)
    }
}
