//! One process's share of a collection.

use std::fmt;

use kube_informer_model::ShardRange;

use super::ordinal::Environment;
use crate::error::{Error, ErrorKind};

/// One of several equal shares of a cluster's objects, for [`Cluster::shard`](crate::Cluster::shard).
///
/// An object belongs to a shard by the FNV-1a hash of its uid, or [of its namespace](Self::by_namespace).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shard {
    pub(crate) index: u32,
    pub(crate) count: u32,
    pub(crate) by_namespace: bool,
}

impl Shard {
    /// Shard `index` of `count`, counted from 0.
    ///
    /// ```
    /// # use kube_informer::Shard;
    /// assert_eq!(Shard::new(1, 4)?.to_string(), "1/4 by uid");
    /// assert!(Shard::new(4, 4).unwrap_err().to_string().contains("no shard 4 among 4"));
    /// # Ok::<(), kube_informer::Error>(())
    /// ```
    ///
    /// # Errors
    /// When `index` is not below `count`.
    pub fn new(index: u32, count: u32) -> Result<Self, Error> {
        if index >= count {
            let why = format!("there is no shard {index} among {count}, which are numbered from 0");
            return Err(Error::new(ErrorKind::Invalid, why));
        }
        Ok(Self { index, count, by_namespace: false })
    }

    /// The shard of this Pod of a StatefulSet: its ordinal, modulo `count`. So with twice as many replicas as shards,
    /// each shard has a standby.
    ///
    /// The ordinal is the variable `POD_INDEX`, or else the end of `HOSTNAME`. With `hostNetwork` that is the node's
    /// name, so there set `POD_INDEX` from the Pod's label `apps.kubernetes.io/pod-index`.
    ///
    /// ```no_run
    /// let shard = kube_informer::Shard::from_ordinal(4)?; // In the Pod operator-5, this is shard 1.
    /// # Ok::<(), kube_informer::Error>(())
    /// ```
    ///
    /// # Errors
    /// When `count` is 0, or neither variable gives a Pod's ordinal. A node's name is refused.
    pub fn from_ordinal(count: u32) -> Result<Self, Error> {
        let ordinal = Environment::read().ordinal().map_err(|why| Error::new(ErrorKind::Invalid, why))?;
        let shard = Self::new(ordinal.checked_rem(count).unwrap_or(0), count)?;
        tracing::info!("the Pod's ordinal is {ordinal}, so this is shard {} of {count}", shard.index);
        Ok(shard)
    }

    /// The same shard, cut by namespace. That keeps owners and their children together.
    ///
    /// ```
    /// assert_eq!(kube_informer::Shard::new(1, 4)?.by_namespace().to_string(), "1/4 by namespace");
    /// # Ok::<(), kube_informer::Error>(())
    /// ```
    #[must_use]
    pub fn by_namespace(self) -> Self {
        Self { by_namespace: true, ..self }
    }

    /// Its number, from 0.
    pub fn index(self) -> u32 {
        self.index
    }

    pub(crate) fn field(self) -> &'static str {
        if self.by_namespace { "namespace" } else { "uid" }
    }

    pub(crate) fn range(self) -> ShardRange {
        ShardRange::new(self.index, self.count, self.by_namespace)
    }

    pub(crate) fn holds(self, namespace: &str, uid: &str) -> bool {
        self.range().matches(namespace, uid)
    }

    /// Whether an object in this namespace can belong to another shard.
    pub(crate) fn may_lack(self, namespace: Option<&str>) -> bool {
        !self.by_namespace || !self.holds(namespace.unwrap_or_default(), "")
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{} by {}", self.index, self.count, self.field())
    }
}
