//! What either kind of server is started with.

use std::path::PathBuf;
use std::time::Duration;

/// How a server answers a watch with `sendInitialEvents=true`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StreamingLists {
    /// The objects, then the bookmark that ends them. A real server needs etcd 3.5.13 or later for this.
    Accept,
    /// HTTP 422, as when the `WatchList` feature gate is off.
    ///
    /// A real server can do this only before 1.38.
    GateOff,
    /// HTTP 200 and then an `ERROR` event with code 500, as on an etcd older than 3.5.13.
    OldEtcd,
    /// The objects, but never the bookmark that ends them. Embedded only.
    NeverEnd,
}

#[derive(Clone, Debug)]
pub(crate) struct Options {
    pub(crate) real: Option<bool>,
    pub(crate) port: u16,
    pub(crate) streaming_lists: Option<StreamingLists>,
    pub(crate) bookmark_every: Option<Duration>,
    pub(crate) history: Option<usize>,
    pub(crate) data_dir: Option<PathBuf>,
    pub(crate) programs: Option<(PathBuf, PathBuf)>,
    pub(crate) flags: Vec<String>,
    pub(crate) garbage_collection: bool,
    #[cfg(feature = "authentication")]
    pub(crate) authentication: bool,
    pub(crate) controllers: bool,
    pub(crate) server_side_sharding: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            real: None,
            port: 0,
            streaming_lists: None,
            bookmark_every: None,
            history: None,
            data_dir: None,
            programs: None,
            flags: Vec::new(),
            garbage_collection: true,
            #[cfg(feature = "authentication")]
            authentication: false,
            controllers: false,
            server_side_sharding: false,
        }
    }
}
