use std::time::Duration;

use crate::error::Result;
use crate::{Error, Request, Verb};

/// A bad answer for the embedded server to give, or for a [`Relay`](crate::Relay) in front of either server.
/// See [`Server::inject`](crate::Server::inject).
///
/// It meets every new request for a resource, the test's own included, unless it is narrowed:
///
/// ```
/// # use kube_informer_testkit::{Fault, Verb};
/// Fault::status(429).verbs([Verb::List, Verb::Watch]).resource("pods").times(3);
/// ```
///
/// A fault for watches meets only new ones. kube's own client sends a request again after a 429, a 503 or a 504, so one
/// such fault may never reach your code.
#[derive(Clone, Debug)]
#[must_use]
pub struct Fault {
    pub(crate) effect: Effect,
    verbs: Option<Vec<Verb>>,
    resource: Option<String>,
    namespace: Option<String>,
    skip: usize,
    times: Option<usize>,
    pub(crate) retry_after: Option<u32>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Effect {
    Status(u16),
    Conflict,
    LostAnswer,
    Expired,
    Stall,
    Lag(Duration),
}

impl Fault {
    fn new(effect: Effect) -> Self {
        Self { effect, verbs: None, resource: None, namespace: None, skip: 0, times: None, retry_after: None }
    }

    /// Answers with this HTTP error code and the Status that goes with it. A 429 has `Retry-After: 1`.
    pub fn status(code: u16) -> Self {
        Self { retry_after: (code == 429).then_some(1), ..Self::new(Effect::Status(code)) }
    }

    /// Answers an update, a patch or a delete of one object with 409, as if someone else had changed it first.
    pub fn conflict() -> Self {
        Self::new(Effect::Conflict)
    }

    /// Carries out a write, and then closes the connection instead of answering.
    pub fn lost_answer() -> Self {
        Self::new(Effect::LostAnswer)
    }

    /// Answers 410 where a real server can: inside the stream of a watch that resumes from a resourceVersion,
    /// and as the HTTP status of a list that continues.
    pub fn expired() -> Self {
        Self::new(Effect::Expired)
    }

    /// Does not answer until the faults are cleared.
    pub fn stall() -> Self {
        Self::new(Effect::Stall)
    }

    /// A watch opened under this fault delivers each change this long after it was made, for as long as it is open.
    pub fn lag(delay: Duration) -> Self {
        Self::new(Effect::Lag(delay))
    }

    /// Only for these verbs.
    pub fn verbs(mut self, verbs: impl IntoIterator<Item = Verb>) -> Self {
        self.verbs = Some(verbs.into_iter().collect());
        self
    }

    /// Only for the verbs that write. So `Fault::status(500).writes()` refuses writes, and lets reads pass.
    pub fn writes(self) -> Self {
        self.verbs(Verb::WRITES)
    }

    /// Only for the resource with this plural, such as `configmaps`.
    pub fn resource(mut self, plural: impl Into<String>) -> Self {
        self.resource = Some(plural.into());
        self
    }

    /// Only for paths in this namespace.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.namespace = Some(namespace.into());
        self
    }

    /// Lets this many matching requests pass first.
    pub fn after(mut self, requests: usize) -> Self {
        self.skip = requests;
        self
    }

    /// Ends by itself after this many requests.
    pub fn times(mut self, requests: usize) -> Self {
        self.times = Some(requests);
        self
    }

    /// Sends `Retry-After` with a [`status`](Self::status), rounded up to whole seconds.
    pub fn retry_after(mut self, wait: Duration) -> Self {
        self.retry_after = Some(wait.as_secs_f64().ceil() as u32);
        self
    }

    #[cfg(feature = "reconcile")]
    pub(crate) fn except_watches(mut self) -> Self {
        let verbs =
            self.verbs.take().unwrap_or_else(|| [&[Verb::Get, Verb::List][..], &Verb::WRITES].concat());
        self.verbs(verbs.into_iter().filter(|verb| *verb != Verb::Watch))
    }

    pub(crate) fn check(&self) -> Result<()> {
        match self.effect {
            Effect::Status(code @ (..400 | 600..)) => {
                Err(Error::Invalid(format!("Fault::status takes a code from 400 to 599, not {code}")))
            }
            _ => Ok(()),
        }
    }

    /// Whether the fault meets this request, which then counts.
    pub(crate) fn strikes(&mut self, request: &Request) -> bool {
        let possible = match (self.effect, request.verb) {
            (Effect::Expired, Verb::Watch) => request.option("resourceVersion").is_some_and(|rv| rv != "0"),
            (Effect::Expired, Verb::List) => request.option("continue").is_some(),
            (Effect::Lag(_), Verb::Watch) => true,
            (Effect::Conflict, Verb::Update | Verb::Patch | Verb::Delete) => request.name().is_some(),
            (Effect::LostAnswer, _) => request.is_write(),
            (Effect::Expired | Effect::Lag(_) | Effect::Conflict, _) => false,
            (Effect::Status(_) | Effect::Stall, _) => request.target.is_some(),
        };
        let matches = possible
            && self.times != Some(0)
            && self.verbs.as_ref().is_none_or(|verbs| verbs.contains(&request.verb))
            && self.resource.as_deref().is_none_or(|plural| request.resource() == Some(plural))
            && self.namespace.as_deref().is_none_or(|namespace| request.namespace() == Some(namespace));
        if !matches {
            return false;
        }
        if self.skip > 0 {
            self.skip -= 1;
            return false;
        }
        self.times = self.times.map(|left| left - 1);
        true
    }
}
