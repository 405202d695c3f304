//! A controller with its reconcile function, before and while it runs.

use std::error::Error as StdError;
use std::fmt;
use std::sync::Arc;

use futures::future::BoxFuture;
use kube::Resource;

use super::action::{Action, Failed, ReconcileError};
use super::builder::Controller;
use super::context::Context;
use super::runnable::Runnable;
use super::worker::Reconciler;
use crate::error::Error;
use crate::key::Key;

/// The first argument of a reconcile function: a [`Key`], or an `Arc<K>`.
///
/// With a `Key`, the function is also called once an object is gone. With an `Arc<K>` it is called only for objects
/// that exist, terminating ones included. The trait is sealed.
#[diagnostic::on_unimplemented(
    message = "a reconcile function's first argument is a `Key` or an `Arc<{K}>`, and not `{Self}`"
)]
pub trait Subject<K>: sealed::Subject<K> {}

impl<K> Subject<K> for Key {}
impl<K: Send + Sync + 'static> Subject<K> for Arc<K> {}

mod sealed {
    use super::{Arc, Context, Failed, Key, ReconcileError, StdError};

    pub trait Subject<K>: Clone + Send + 'static {
        const MUST_EXIST: bool;
        fn of(key: Key, context: &Context<K>) -> Option<Self>;
    }

    impl<K> Subject<K> for Key {
        const MUST_EXIST: bool = false;

        fn of(key: Key, _: &Context<K>) -> Option<Self> {
            Some(key)
        }
    }

    impl<K: Send + Sync + 'static> Subject<K> for Arc<K> {
        const MUST_EXIST: bool = true;

        fn of(_: Key, context: &Context<K>) -> Option<Self> {
            context.object()
        }
    }

    /// No one conversion takes both kinds of boxed error, so `Kind` tells them apart.
    #[diagnostic::on_unimplemented(
        message = "`{Self}` is not an error that a reconcile function can return",
        note = "use a type that implements `std::error::Error`, an `anyhow::Error`, a boxed error or a `String`"
    )]
    pub trait AnyError<Kind>: 'static {
        fn examine(self) -> Failed;
    }

    impl<E: Into<ReconcileError> + 'static> AnyError<ReconcileError> for E {
        fn examine(self) -> Failed {
            Failed::of(&*self.into())
        }
    }

    impl AnyError<()> for Box<dyn StdError> {
        fn examine(self) -> Failed {
            Failed::of(&*self)
        }
    }
}

type Policy<O, S, E> = Arc<dyn Fn(O, &E, S) -> Option<Action> + Send + Sync>;
type Prepare<O, S, E> = Box<dyn FnOnce(Option<Policy<O, S, E>>) -> Runnable + Send>;

/// A controller that is ready to run. Await it, or [add](crate::Manager::add) it to a manager.
///
/// Awaited, it is a manager of one that listens for no signals. [`Controller::run`] says how it can end.
#[must_use = "a controller does nothing until it is awaited, or added to a manager"]
pub struct Runner<O, S, E> {
    /// One of these two is set.
    prepare: Option<Prepare<O, S, E>>,
    pub(crate) running: Option<BoxFuture<'static, Result<(), Error>>>,
    policy: Option<Policy<O, S, E>>,
}

impl<K: Resource + Send + Sync + 'static> Controller<K> {
    /// Runs until the [shutdown signal](Self::shutdown_on). Await the result, spawn it, or
    /// [add](crate::Manager::add) it to a manager. Dropping it cancels the reconciles under way, and leaves the lease to expire.
    ///
    /// `reconcile` is cloned for each call, so keep any state that it shares in an `Arc`. For a plain `async fn`
    /// with a state, see [`run_with`](Self::run_with).
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { maps, api, .. }| {
    /// let running = Controller::new(&maps).run(async |key, ctx| {
    ///     match ctx.object() {
    ///         Some(map) => println!("{key} has {:?}", map.data),
    ///         None => println!("{key} is gone"),
    ///     }
    /// #   CALLS.add_permits(if ctx.object().is_some() { 1 } else { 100 });
    ///     Ok(Action::done())
    /// });
    /// tokio::spawn(running); // Or await it, or add it to a manager.
    /// # CALLS.acquire().await?.forget();
    /// # api.delete("settings", &Default::default()).await?;
    /// # CALLS.acquire_many(100).await?.forget();
    /// # Ok(()) }) }
    /// ```
    ///
    /// # Errors
    /// When the options conflict, or nothing can start within [`start_timeout`](Self::start_timeout).
    /// Also when it can no longer hear changes: an informer has stopped, or a filter, a mapper, an index function or a
    /// transform has not returned for a minute. It then shuts down as for a signal, but waits at most 30 s for its reconciles.
    ///
    /// The error names the resource and the cause. A reconcile's error is retried, and never ends up here.
    pub fn run<F, R>(self, reconcile: F) -> Runner<Key, (), ReconcileError>
    where
        // Only `FnOnce` can name an async closure's future, to require that it is `Send`. `AsyncFn` refuses
        // a closure that changes its captures, which would change only a clone.
        F: FnOnce(Key, Context<K>) -> R + Clone + Send + 'static,
        F: AsyncFn(Key, Context<K>) -> Result<Action, ReconcileError>,
        R: Future<Output = Result<Action, ReconcileError>> + Send + 'static,
    {
        self.runner((), move |key: Key, context: Context<K>, ()| reconcile(key, context))
    }

    /// Takes a plain `async fn` with any error type, and a state that is cloned for each call.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { maps, .. }| {
    /// struct State {
    ///     region: String,
    /// }
    ///
    /// async fn reconcile(map: Arc<ConfigMap>, _: Context<ConfigMap>, state: Arc<State>) -> anyhow::Result<Action> {
    ///     println!("{} is in {}", map.name_any(), state.region);
    /// #   CALLS.add_permits(usize::from(state.region == "north"));
    ///     Ok(Action::done())
    /// }
    ///
    /// let running = Controller::new(&maps).run_with(Arc::new(State { region: "north".into() }), reconcile);
    /// tokio::spawn(running); // Or await it, or add it to a manager.
    /// # CALLS.acquire().await?.forget();
    /// # Ok(()) }) }
    /// ```
    ///
    /// The first argument is the object or its key: see [`Subject`]. The error can be any type that implements
    /// `Error`, an `anyhow::Error`, a boxed error or a `String`. It is logged with its causes, and the key is retried
    /// with backoff, unless it is [terminal](crate::Terminal) or there is an [error policy](Runner::on_error).
    pub fn run_with<O, S, E, Kind, F, R>(self, state: S, reconcile: F) -> Runner<O, S, E>
    where
        O: Subject<K>,
        S: Clone + Send + 'static,
        E: sealed::AnyError<Kind>,
        F: FnOnce(O, Context<K>, S) -> R + Clone + Send + 'static,
        F: AsyncFn(O, Context<K>, S) -> Result<Action, E>,
        R: Future<Output = Result<Action, E>> + Send + 'static,
    {
        self.runner(state, reconcile)
    }

    fn runner<O, S, E, Kind, F, R>(self, state: S, reconcile: F) -> Runner<O, S, E>
    where
        O: Subject<K>,
        S: Clone + Send + 'static,
        E: sealed::AnyError<Kind>,
        F: FnOnce(O, Context<K>, S) -> R + Clone + Send + 'static,
        R: Future<Output = Result<Action, E>> + Send + 'static,
    {
        let examine: fn(E) -> Failed = E::examine;
        let prepare = move |policy: Option<Policy<O, S, E>>| {
            let reconciler: Reconciler<K> = Box::new(move || {
                let (reconcile, state, policy) = (reconcile.clone(), state.clone(), policy.clone());
                Box::new(move |key, context| {
                    Box::pin(async move {
                        let Some(subject) = O::of(key, &context) else { return Ok(Action::done()) };
                        let policy = policy.map(|policy| (policy, subject.clone(), state.clone()));
                        reconcile(subject, context, state).await.map_err(|error| {
                            let action =
                                policy.and_then(|(policy, subject, state)| policy(subject, &error, state));
                            Failed { action, ..examine(error) }
                        })
                    })
                })
            });
            Runnable::new(self, reconciler, O::MUST_EXIST)
        };
        Runner { prepare: Some(Box::new(prepare)), running: None, policy: None }
    }
}

impl<O, S, E> Runner<O, S, E> {
    /// Decides what follows an error: an [`Action`], or with `None` the usual retry. The error is logged all the same.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { maps, .. }| {
    /// # #[derive(Debug, thiserror::Error)] enum MyError { #[error("over quota")] OverQuota, #[error("other")] Other }
    /// # async fn reconcile(_: Key, _: Context<ConfigMap>, _: ()) -> Result<Action, MyError> {
    /// #     CALLS.add_permits(1);
    /// #     Err(MyError::OverQuota)
    /// # }
    /// let running = Controller::new(&maps).run_with((), reconcile).on_error(|_key, error, _state| match error {
    ///     MyError::OverQuota => Some(Action::requeue_after(Duration::from_secs(60))),
    ///     _ => None,
    /// });
    /// tokio::spawn(running); // Or await it, or add it to a manager.
    /// # CALLS.acquire().await?.forget();
    /// # assert!(stays_pending(CALLS.acquire()).await);
    /// # Ok(()) }) }
    /// ```
    ///
    /// [`Action::done`] also calls off any pending requeue. A panic or a timeout is always retried with backoff.
    /// A policy that is set after the first poll is ignored.
    pub fn on_error<A>(mut self, policy: impl Fn(O, &E, S) -> A + Send + Sync + 'static) -> Self
    where
        A: Into<Option<Action>>,
    {
        self.policy = Some(Arc::new(move |subject, error, state| policy(subject, error, state).into()));
        self
    }

    /// `None` if it has been polled.
    pub(crate) fn take_runnable(&mut self) -> Option<Runnable> {
        self.prepare.take().map(|prepare| prepare(self.policy.take()))
    }
}

impl<O, S, E> fmt::Debug for Runner<O, S, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runner").finish_non_exhaustive()
    }
}
