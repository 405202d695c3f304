//! What a reconcile gives back.

use std::error::Error as StdError;
use std::fmt;
use std::time::Duration;

use crate::error::{MustWait, describe};

/// Any error. `?` makes one from a `kube::Error`, an `anyhow::Error`, or whatever else implements `Error`.
pub type ReconcileError = Box<dyn std::error::Error + Send + Sync>;

/// What is to happen after a reconcile that succeeded.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Action {
    pub(super) again_after: Option<Duration>,
}

impl Action {
    /// Nothing, until something changes.
    pub fn done() -> Self {
        Self { again_after: None }
    }

    /// Reconcile the key again after this long, and also whenever something changes.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { maps, .. }| {
    /// let controller = Controller::new(&maps).run(async move |key, _ctx| {
    ///     println!("checking what {key} stands for outside the cluster");
    /// #   CALLS.add_permits(1);
    ///     Ok(Action::requeue_after(Duration::from_secs(1)))
    /// });
    /// # tokio::spawn(controller);
    /// # CALLS.acquire_many(2).await?.forget();
    /// # Ok(()) }) }
    /// ```
    pub fn requeue_after(delay: Duration) -> Self {
        Self { again_after: Some(delay) }
    }

    /// kube-rs's name for [`done`](Self::done).
    pub fn await_change() -> Self {
        Self::done()
    }

    /// kube-rs's name for [`requeue_after`](Self::requeue_after).
    pub fn requeue(delay: Duration) -> Self {
        Self::requeue_after(delay)
    }
}

/// An error that no retry can mend, such as an invalid spec. The key is reconciled again only when something changes.
///
/// ```
/// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
/// # fn main() { run(async |Scene { maps, .. }| {
/// let controller = Controller::new(&maps).run(async |_key, _ctx| {
/// #   CALLS.add_permits(1);
///     Err(Terminal::new("mode must be slow or careful").into())
/// });
/// # tokio::spawn(controller);
/// # CALLS.acquire().await?.forget();
/// # assert!(stays_pending(CALLS.acquire()).await);
/// # Ok(()) }) }
/// ```
///
/// It counts wherever it is among an error's sources, so it may be wrapped by `anyhow` or in an error type of yours. It
/// calls off any pending requeue. An [error policy](crate::Runner::on_error) that gives an `Action` overrules it.
#[derive(Debug)]
pub struct Terminal(Marker);

/// The source of a [`Terminal`]. Wrappers such as `anyhow`'s hide the type of the error that they hold, but not that of
/// its source.
#[derive(Debug)]
struct Marker(ReconcileError);

impl Terminal {
    /// Marks an error, or a text, as terminal.
    pub fn new(error: impl Into<ReconcileError>) -> Self {
        Self(Marker(error.into()))
    }
}

impl fmt::Display for Terminal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.0, self.0.0)
    }
}

impl StdError for Terminal {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(&self.0)
    }
}

impl fmt::Display for Marker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("terminal error")
    }
}

impl StdError for Marker {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(&*self.0)
    }
}

/// What the controller needs to know of a reconcile's error, whatever its type.
#[derive(Default)]
pub struct Failed {
    /// With its sources.
    pub(super) text: String,
    pub(super) is_terminal: bool,
    /// It waits for a delete or for a CRD, which no quick retry would hasten.
    pub(super) is_waiting: bool,
    /// It is of a request that the server may have carried out.
    pub(super) is_ambiguous: bool,
    /// What an error policy wants in place of a retry.
    pub(super) action: Option<Action>,
}

impl Failed {
    pub(super) fn of(error: &(dyn StdError + 'static)) -> Self {
        let chain = || std::iter::successors(Some(error), |&error| error.source());
        // Our own errors are about reads.
        let mut foreign = chain().take_while(|error| !error.is::<crate::Error>());
        Self {
            text: describe(error),
            is_terminal: chain().any(|error| error.is::<Marker>()),
            is_waiting: chain().any(|error| error.is::<MustWait>()),
            is_ambiguous: foreign.any(is_ambiguous),
            action: None,
        }
    }
}

/// It also looks for the sources of a `kube::Error`, whose own type a wrapper may hide.
fn is_ambiguous(error: &(dyn StdError + 'static)) -> bool {
    match error.downcast_ref::<kube::Error>() {
        Some(kube::Error::Service(source)) => !source.is::<crate::Error>(),
        Some(kube::Error::HyperError(_)) => true,
        _ => {
            error.is::<kube_informer_connect::Error>()
                || error.downcast_ref::<Box<kube::core::Status>>().is_some_and(|status| status.code >= 500)
        }
    }
}
