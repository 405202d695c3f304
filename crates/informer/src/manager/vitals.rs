//! What the probes and the page of failures tell.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::controller::Failures;
use crate::health::Health;

#[derive(Clone, Default)]
pub(super) enum Stage {
    #[default]
    Syncing,
    Running,
    Stopping,
    /// And so it is stopping too.
    #[cfg_attr(not(feature = "serve"), expect(dead_code, reason = "only the probes read it"))]
    Failed(String),
}

#[cfg_attr(not(feature = "serve"), expect(dead_code, reason = "only the probes read it"))]
pub(super) struct Vitals {
    pub(super) stage: Mutex<Stage>,
    /// Those that the controllers were given.
    pub(super) informers: Vec<Arc<Health>>,
    /// By the controller's name. `None` unless they are to be shown.
    pub(super) failures: Option<Vec<(String, Arc<Failures>)>>,
}
