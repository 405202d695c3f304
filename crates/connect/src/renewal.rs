//! Renews the session when its credentials expire, are refused, or may have been rotated.
//!
//! One renewal runs at a time, on a thread of its own, and every request that needs it waits for that one.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::Instant;
use tower::BoxError;

use crate::credentials::{Credentials, Issuer, Source, finish_saving};
use crate::error::{Error, Kind, Result};
use crate::kubeconfig::{self, Flags};
use crate::session::Session;
use crate::settings::Settings;
use crate::text::describe;

/// Three hundred watches that all get a 401 must not read the files three hundred times.
const SPACING: Duration = Duration::from_secs(1);
/// No request is sent with an older reading of files that are rotated in place.
const REREAD: Duration = Duration::from_secs(60);
/// The wait in seconds after each call of an issuer, until the server takes what it gave. A plugin may open a browser.
const WAITS: [u64; 5] = [0, 5, 15, 45, 60];
/// A program's loader that hangs must not keep the old configuration from being tried.
const LOADER_TIMEOUT: Duration = Duration::from_secs(120);
/// How long requests wait for it, or for files to be read again, if the old credentials have not expired.
const GRACE: Duration = Duration::from_secs(5);

/// Gives a program's configuration anew.
pub type Loader = Box<dyn Fn() -> BoxFuture<'static, Result<kube::Config, BoxError>> + Send + Sync>;

/// Where the settings are read again.
pub(crate) enum Origin {
    Fixed,
    Kubeconfig(Box<Flags>),
    Loader(Loader),
}

pub(crate) struct Renewer {
    origin: Origin,
    state: Mutex<State>,
}

#[derive(Clone)]
struct State {
    session: Arc<Session>,
    /// The session has met a 401, or a TLS failure.
    refused: bool,
    mistrusted: bool,
    renewal: Option<Shared<BoxFuture<'static, ()>>>,
    /// When requests stop waiting for it.
    overdue: Option<Instant>,
    /// When the last renewal ended, and why it failed if it did.
    renewed: Option<Instant>,
    failure: Option<Error>,
    /// When the files were last read, by both clocks. Only the wall clock goes on while a laptop sleeps.
    read: (Instant, SystemTime),
    calls: Calls,
}

/// The calls of one issuer since the server last took credentials.
#[derive(Clone, Default)]
struct Calls {
    question: serde_json::Value,
    count: usize,
    next: Option<Instant>,
}

impl Calls {
    fn make(&mut self, issuer: Issuer, settings: &Settings) -> Result<Credentials> {
        let outcome = issuer.ask(settings);
        self.next = Some(Instant::now() + Duration::from_secs(WAITS[self.count.min(WAITS.len() - 1)]));
        self.count += 1;
        outcome
    }
}

impl Renewer {
    /// Runs any plugin, and so may block.
    pub(crate) fn new(settings: Settings, origin: Origin) -> Result<Arc<Self>> {
        let user = &settings.config.auth_info;
        let mut calls = Calls { question: Issuer::question(user), ..Calls::default() };
        let credentials = match Source::of(user)? {
            Source::AtHand(credentials) => credentials,
            // Making a connection asks nothing of the network, and a program that sends nothing spends no token.
            Source::Issuer(Issuer::Oidc) => {
                Credentials { expires: Some(SystemTime::UNIX_EPOCH), ..Credentials::default() }
            }
            Source::Issuer(issuer) => calls.make(issuer, &settings)?,
        };
        let state = State {
            session: Arc::new(Session::new(settings, credentials, None)?),
            refused: false,
            mistrusted: false,
            renewal: None,
            overdue: None,
            renewed: None,
            failure: None,
            read: (Instant::now(), SystemTime::now()),
            calls,
        };
        Ok(Arc::new(Self { origin, state: Mutex::new(state) }))
    }

    pub(crate) fn current(&self) -> Arc<Session> {
        self.state.lock().session.clone()
    }

    /// The session to send with. It waits for a renewal only if the present one will not do, or may have been rotated.
    pub(crate) async fn session(self: &Arc<Self>) -> Result<Arc<Session>> {
        let renewal = {
            let mut state = self.state.lock();
            let is_urgent = state.refused || state.mistrusted || state.session.has_expired();
            let is_due = match is_urgent {
                true => state.renewed.is_none_or(|at| at.elapsed() >= SPACING),
                false => state.files_are_old(),
            };
            // One that is over and still here was cancelled, with its runtime.
            state.renewal.take_if(|renewal| renewal.peek().is_some());
            if is_due && state.renewal.is_none() {
                // In a task, so that a request's deadline does not cut a slow login short and start another.
                state.renewal = Some(tokio::spawn(self.clone().renew()).map(drop).boxed().shared());
                let is_bounded = !is_urgent || matches!(self.origin, Origin::Loader(_));
                state.overdue = is_bounded.then(|| Instant::now() + GRACE);
            }
            let overdue = state.overdue.filter(|_| !state.session.has_expired());
            state.renewal.clone().filter(|_| is_urgent || is_due).map(|renewal| (renewal, overdue))
        };
        match renewal {
            Some((renewal, Some(overdue))) => _ = tokio::time::timeout_at(overdue, renewal).await,
            Some((renewal, None)) => renewal.await,
            None => {}
        }
        let state = self.state.lock();
        match &state.failure {
            Some(failure) if state.session.has_expired() => Err(failure.clone()),
            // Credentials that were refused once may still be good, and else the server says so again.
            _ => Ok(state.session.clone()),
        }
    }

    /// Takes note of whether the server took a session's credentials. If not, gives any reason why there are no others.
    pub(crate) fn answered(&self, session: &Arc<Session>, taken: bool) -> Option<Error> {
        let mut state = self.state.lock();
        if !Arc::ptr_eq(&state.session, session) {
            return None;
        }
        state.refused |= !taken;
        if taken && !state.refused {
            (state.calls.count, state.calls.next) = (0, None);
        }
        state.failure.clone().filter(|_| !taken)
    }

    /// The same for a request that got no answer.
    pub(crate) fn failed(&self, session: &Arc<Session>, error: &Error) {
        let mut state = self.state.lock();
        if error.kind == Kind::Config && Arc::ptr_eq(&state.session, session) {
            state.mistrusted = true;
            state.refused |= session.credentials.identity.is_some();
        }
    }

    async fn renew(self: Arc<Self>) {
        let unfinished = Unfinished;
        let mut before = self.state.lock().clone();
        let reloads = before.refused || before.mistrusted || before.failure.is_some();
        let loaded = match &self.origin {
            Origin::Loader(load) if reloads => Some(call(load).await),
            _ => None,
        };
        let renewer = self.clone();
        let outcome = on_a_thread(move || {
            let earlier = &before.session.settings;
            let loaded = match &renewer.origin {
                Origin::Kubeconfig(flags) if reloads => Some(kubeconfig::load(flags, Some(earlier))),
                _ => loaded,
            };
            let settings =
                loaded.and_then(|loaded| accept(loaded, earlier)).unwrap_or_else(|| earlier.clone());
            let session = before.next_session(settings);
            Ok((before.calls, session))
        });
        let outcome = outcome.await;
        std::mem::forget(unfinished);

        let mut state = self.state.lock();
        (state.renewal, state.renewed) = (None, Some(Instant::now()));
        state.read = (Instant::now(), SystemTime::now());
        match outcome.and_then(|(calls, session)| {
            state.calls = calls;
            session
        }) {
            Ok(None) => {}
            Ok(Some(session)) => {
                (state.session, state.failure) = (Arc::new(session), None);
                (state.refused, state.mistrusted) = (false, false);
            }
            Err(error) => {
                if state.failure.replace(error.clone()).is_none_or(|last| last != error) {
                    tracing::info!("cannot renew the credentials: {error}");
                }
            }
        }
    }
}

impl State {
    fn files_are_old(&self) -> bool {
        let (monotonic, wall) = self.read;
        self.session.has_files() && monotonic.elapsed().max(wall.elapsed().unwrap_or_default()) >= REREAD
    }

    /// `None` while an issuer that is needed has to rest.
    fn next_session(&mut self, settings: Settings) -> Result<Option<Session>> {
        let (user, old) = (&settings.config.auth_info, &self.session);
        let question = Issuer::question(user);
        let is_the_same = question == Issuer::question(&old.settings.config.auth_info);
        if question != self.calls.question {
            self.calls = Calls { question, ..Calls::default() };
        }
        let credentials = match Source::of(user)? {
            Source::AtHand(credentials) => credentials,
            Source::Issuer(_) if is_the_same && !self.refused && !old.has_expired() => {
                old.credentials.clone()
            }
            Source::Issuer(_) if self.calls.next.is_some_and(|next| Instant::now() < next) => {
                return Ok(None);
            }
            Source::Issuer(issuer) => self.calls.make(issuer, &settings)?,
        };
        Session::new(settings, credentials, Some(old)).map(Some)
    }
}

async fn call(load: &Loader) -> Result<Settings> {
    let calling = std::panic::AssertUnwindSafe(async { load().await }).catch_unwind();
    match tokio::time::timeout(LOADER_TIMEOUT, calling).await {
        Ok(Ok(loaded)) => loaded.map(Settings::of_program).map_err(|error| Error::config(describe(&*error))),
        _ => Err(Error::config("the loader hangs or panics")),
    }
}

fn accept(loaded: Result<Settings>, earlier: &Settings) -> Option<Settings> {
    match loaded {
        Ok(loaded) if loaded.address() == earlier.address() => return Some(loaded),
        // Following it would replace every store with another cluster's objects.
        Ok(loaded) => tracing::warn!("ignoring a configuration for another server, {}", loaded.address()),
        Err(error) => tracing::warn!("cannot read the configuration again: {error}"),
    }
    None
}

/// Not on the runtime's blocking pool, whose shutdown would wait for a plugin that hangs.
pub(crate) async fn on_a_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let ((reply, outcome), runtime, span) = (oneshot::channel(), Handle::current(), tracing::Span::current());
    let logs = tracing::dispatcher::get_default(Clone::clone);
    let thread = std::thread::Builder::new().name("credentials".into()).spawn(move || {
        let _runtime = runtime.enter();
        drop(reply.send(tracing::dispatcher::with_default(&logs, || span.in_scope(work))));
    });
    thread.map_err(|error| Error::credentials(format!("cannot start a thread: {error}")))?;
    outcome.await.unwrap_or_else(|_| Err(Error::credentials("loading the credentials panicked")))
}

/// Dropped only if the runtime shuts down in the middle of a renewal.
struct Unfinished;

impl Drop for Unfinished {
    fn drop(&mut self) {
        drop(finish_saving());
    }
}
