//! A controller with its reconcile function, before and while it runs.

use std::error::Error as StdError;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};

use futures::future::BoxFuture;
use kube::Resource;

use super::Controller;
use super::attempt::Failed;
use super::context::{Action, Context, ReconcileError};
use super::dispatcher::Reconciler;
use super::running::{Job, Oversight};
use crate::error::{Error, describe};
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
    use super::{Arc, Context, Key, ReconcileError, StdError, describe};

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
        fn with_causes(self) -> String;
    }

    impl<E: Into<ReconcileError> + 'static> AnyError<ReconcileError> for E {
        fn with_causes(self) -> String {
            describe(&*self.into())
        }
    }

    impl AnyError<()> for Box<dyn StdError> {
        fn with_causes(self) -> String {
            describe(&*self)
        }
    }
}

type Policy<O, S, E> = Arc<dyn Fn(O, &E, S) -> Option<Action> + Send + Sync>;
type Prepare<O, S, E> = Box<dyn FnOnce(Option<Policy<O, S, E>>) -> Job + Send>;

/// A controller that is ready to run. Await it, or [add](crate::Manager::add) it to a manager.
///
/// As a future it behaves as that of [`Controller::run`] does.
#[must_use = "a controller does nothing until it is awaited, or added to a manager"]
pub struct Runner<O, S, E> {
    /// One of these two is set.
    prepare: Option<Prepare<O, S, E>>,
    running: Option<BoxFuture<'static, Result<(), Error>>>,
    policy: Option<Policy<O, S, E>>,
}

impl<K: Resource + Send + Sync + 'static> Controller<K> {
    /// Takes a plain `async fn` with any error type, and a state that is cloned for each call.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { maps, .. }| {
    /// type Names = mpsc::UnboundedSender<String>;
    /// async fn reconcile(map: Arc<ConfigMap>, _: Context<ConfigMap>, names: Names) -> anyhow::Result<Action> {
    ///     names.send(map.name_any())?;
    ///     Ok(Action::done())
    /// }
    /// let (names, mut seen) = mpsc::unbounded_channel();
    /// tokio::spawn(Controller::new(&maps).run_with(names, reconcile));
    /// assert_eq!(seen.recv().await.unwrap(), "settings");
    /// # Ok(()) }) }
    /// ```
    ///
    /// The first argument is the object or its key: see [`Subject`]. The error can be any type that implements
    /// `Error`, an `anyhow::Error`, a boxed error or a `String`. It is logged with its causes, and the key is retried
    /// with backoff, unless there is an [error policy](Runner::on_error).
    pub fn run_with<O, S, E, Kind, F, R>(self, state: S, reconcile: F) -> Runner<O, S, E>
    where
        O: Subject<K>,
        S: Clone + Send + 'static,
        E: sealed::AnyError<Kind>,
        F: FnOnce(O, Context<K>, S) -> R + Clone + Send + 'static,
        F: AsyncFn(O, Context<K>, S) -> Result<Action, E>,
        R: Future<Output = Result<Action, E>> + Send + 'static,
    {
        let with_causes: fn(E) -> String = E::with_causes;
        let prepare = move |policy: Option<Policy<O, S, E>>| {
            let reconciler: Reconciler<K> = Box::new(move || {
                let (reconcile, state, policy) = (reconcile.clone(), state.clone(), policy.clone());
                Box::new(move |key, context| {
                    Box::pin(async move {
                        let Some(subject) = O::of(key, &context) else { return Ok(Action::done()) };
                        let policy = policy.map(|policy| (policy, subject.clone(), state.clone()));
                        reconcile(subject, context, state).await.map_err(|error| Failed {
                            action: policy
                                .and_then(|(policy, subject, state)| policy(subject, &error, state)),
                            why: with_causes(error),
                        })
                    })
                })
            });
            Job::new(Self { must_exist: O::MUST_EXIST, ..self }, reconciler)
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
    /// let (note, mut errors) = mpsc::unbounded_channel();
    /// let runner = Controller::new(&maps).run_with((), async |_: Key, _, ()| Err::<Action, _>("over quota"));
    /// tokio::spawn(runner.on_error(move |_key, error, _state| {
    ///     note.send(*error).ok();
    ///     (*error == "over quota").then(|| Action::requeue_after(Duration::from_secs(60)))
    /// }));
    /// assert_eq!(errors.recv().await, Some("over quota"));
    /// # Ok(()) }) }
    /// ```
    ///
    /// A panic is always retried with backoff. A policy that is set after the first poll is ignored.
    pub fn on_error<A>(mut self, policy: impl Fn(O, &E, S) -> A + Send + Sync + 'static) -> Self
    where
        A: Into<Option<Action>>,
    {
        self.policy = Some(Arc::new(move |subject, error, state| policy(subject, error, state).into()));
        self
    }

    /// `None` if it has been polled.
    pub(crate) fn take_job(&mut self) -> Option<Job> {
        self.prepare.take().map(|prepare| prepare(self.policy.take()))
    }
}

impl<O, S, E> Future for Runner<O, S, E> {
    type Output = Result<(), Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut task::Context<'_>) -> Poll<Self::Output> {
        if let Some(job) = self.take_job() {
            self.running = Some((job.run)(Oversight::default()));
        }
        self.running.as_mut().map_or(Poll::Pending, |running| running.as_mut().poll(context))
    }
}

impl<O, S, E> fmt::Debug for Runner<O, S, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runner").finish_non_exhaustive()
    }
}
