//! The answers that a store gives about one key.

use std::fmt;
use std::sync::Arc;

use crate::key::KeyRef;
use crate::scope::Shard;

/// What a store knows about a key.
#[derive(Debug, PartialEq)]
#[non_exhaustive]
pub enum Lookup<K> {
    /// The object exists.
    Found(Arc<K>),
    /// No such object is among those watched. This is the only answer that proves absence.
    Absent,
    /// The object exists, but its current version could not be read.
    #[non_exhaustive]
    Unreadable {
        /// Why not.
        reason: Arc<str>,
        /// The newest version that could be read, if any.
        last_good: Option<Arc<K>>,
    },
    /// The first list has not arrived yet.
    NotSynced,
    /// The key's namespace is not watched, or its object belongs to another shard, or may.
    Unwatched,
}

impl<K> Lookup<K> {
    /// A shard does not hear of other shards' objects, so it cannot say that a key of theirs is absent.
    #[inline]
    pub(crate) fn in_shard(self, shard: Option<Shard>, key: KeyRef<'_>) -> Self {
        match self {
            Self::Absent if shard.is_some_and(|shard| shard.may_lack(key.namespace())) => Self::Unwatched,
            known => known,
        }
    }

    /// The object, or `None` if it is certainly absent.
    ///
    /// ```
    /// # use {kube_informer::Lookup, std::sync::Arc};
    /// assert_eq!(Lookup::Found(Arc::new("web")).certain(), Ok(Some(Arc::new("web"))));
    /// assert_eq!(Lookup::<&str>::Absent.certain(), Ok(None));
    /// assert!(Lookup::<&str>::NotSynced.certain().is_err());
    /// ```
    ///
    /// # Errors
    /// When the store cannot tell. A reconciler passes this on with `?`, and so is retried.
    pub fn certain(self) -> Result<Option<Arc<K>>, LookupError> {
        match self {
            Self::Found(object) => Ok(Some(object)),
            Self::Absent => Ok(None),
            Self::Unreadable { reason, .. } => Err(LookupError(reason)),
            Self::NotSynced => Err(LookupError("the informer has not synced yet".into())),
            Self::Unwatched => {
                Err(LookupError("the key is outside the informer's namespaces or shard".into()))
            }
        }
    }
}

/// A [`Lookup`] that is neither an object nor its absence.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LookupError(Arc<str>);

impl fmt::Display for LookupError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for LookupError {}
