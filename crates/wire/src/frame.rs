//! What a response body is cut into, whichever its encoding.

use crate::{ApiStatus, FrameError, Object};

/// What happened to an object. List items are `Added`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventType {
    /// `ADDED`
    Added,
    /// `MODIFIED`
    Modified,
    /// `DELETED`
    Deleted,
}

/// One list item or watch event.
#[derive(Debug)]
pub enum Frame<'a> {
    /// An object, and what happened to it.
    Object(EventType, Object<'a>),
    /// The watch has reached this resourceVersion.
    Bookmark {
        /// Where to resume.
        resource_version: String,
        /// This ends the snapshot of a streaming list.
        initial_events_end: bool,
    },
    /// The server gave up on the watch.
    Error(ApiStatus),
}

/// A list's own metadata.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ListMeta {
    /// The resourceVersion of the snapshot.
    pub resource_version: String,
    /// Empty on the last page.
    pub continue_token: String,
}

/// The annotation on the bookmark that ends a streaming list.
pub(crate) const INITIAL_EVENTS_END: &str = "k8s.io/initial-events-end";

/// The `type` of a watch event.
pub(crate) enum WatchType {
    Change(EventType),
    Bookmark,
    Error,
}

impl WatchType {
    pub(crate) fn parse(name: &[u8]) -> Result<Self, FrameError> {
        Ok(match name {
            b"ADDED" => Self::Change(EventType::Added),
            b"MODIFIED" => Self::Change(EventType::Modified),
            b"DELETED" => Self::Change(EventType::Deleted),
            b"BOOKMARK" => Self::Bookmark,
            b"ERROR" => Self::Error,
            b"" => return Err(FrameError::new("a watch event has no type")),
            other => {
                let name = other[..other.len().min(40)].escape_ascii();
                return Err(FrameError::new(format!("a watch event has the unknown type \"{name}\"")));
            }
        })
    }
}
