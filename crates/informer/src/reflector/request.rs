//! The requests that a Reflector makes.

use std::time::Duration;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Request {
    /// A watch that begins with every object and a marker.
    StreamingList {
        timeout: Duration,
    },
    /// One page of a consistent list. The first has no token.
    List {
        limit: Option<u32>,
        token: Option<String>,
    },
    /// A list of one object, for its resourceVersion: a watch from beyond that would stay silent.
    Probe,
    Watch {
        from: String,
        timeout: Duration,
    },
    /// For a server that cannot resume: a watch from now, which is left unread until the list after it is in.
    /// Every change is then in one of the two.
    WatchAhead {
        timeout: Duration,
    },
    /// No new request: the reading of that watch.
    CatchUp {
        timeout: Duration,
    },
}

impl Request {
    /// The verb that RBAC sees.
    pub(crate) fn verb(&self) -> &'static str {
        if self.timeout().is_some() { "watch" } else { "list" }
    }

    /// When the server is to end the response. Only watches have this.
    pub(crate) fn timeout(&self) -> Option<Duration> {
        match self {
            Self::StreamingList { timeout }
            | Self::Watch { timeout, .. }
            | Self::WatchAhead { timeout }
            | Self::CatchUp { timeout } => Some(*timeout),
            Self::List { .. } | Self::Probe => None,
        }
    }

    pub(crate) fn starts_a_list(&self) -> bool {
        matches!(self, Self::StreamingList { .. } | Self::WatchAhead { .. } | Self::List { token: None, .. })
    }
}
