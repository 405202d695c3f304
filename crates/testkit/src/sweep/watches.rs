//! The controller's watches. The events are the server's own, and the run decides when each arrives.
//!
//! No server says that a watch has sent everything. So each watch keeps the versions that it has shown, and is read until
//! they equal those of a list with its selectors.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use futures::stream;
use http::request::Parts;
use http_body_util::BodyExt;
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};

use super::STUCK_TIMEOUT;
use super::api::{Api, version};
use super::world::is_chatter;
use crate::embedded::injected;
use crate::error::Result;
use crate::json::{items, meta};
use crate::upstream::{self, Body, Response};
use crate::{Error, Request, Verb};

/// Lagging events come this far apart, so that the controller acts on each stale state.
const SPACING: Duration = Duration::from_millis(100);
/// In real time. After such a silence the list is taken again, since the server also writes by itself.
const SILENCE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Watches {
    open: Vec<Watch>,
    /// A type, and how late its events are.
    pub(super) lag: Option<(String, Duration)>,
    /// No watch can resume from before this resourceVersion.
    oldest: u64,
    /// The resourceVersion of a stale list, and how late a watch from there catches up.
    pub(super) stale: Option<(u64, Duration)>,
}

struct Watch {
    type_name: String,
    /// The path and the selectors.
    list: String,
    /// None once it has ended.
    server: Option<Body>,
    unread: Vec<u8>,
    /// By uid.
    versions: HashMap<String, u64>,
    awaits_bookmark: bool,
    lag: Duration,
    held: VecDeque<Event>,
    controller: mpsc::UnboundedSender<Bytes>,
    timeout: Duration,
}

struct Event {
    due: Duration,
    version: u64,
    line: Bytes,
}

impl Watches {
    /// `listed` are events that come first, at once.
    pub(super) async fn open(
        &mut self,
        api: &Api,
        request: &Request,
        head: Parts,
        listed: Vec<Bytes>,
        now: Duration,
    ) -> Result<Response> {
        let expired =
            || upstream::streamed(stream::iter([upstream::error_event(&injected::expiry(Verb::Watch))]));
        let initial = request.flag("sendInitialEvents");
        let from = request.option("resourceVersion").and_then(|text| text.parse::<u64>().ok());
        let from = from.filter(|&from| from != 0 && initial != Some(true));
        if from.is_some_and(|from| from < self.oldest) {
            return Ok(expired());
        }
        let (head, body) = api.open(head, Bytes::new()).await?.into_parts();
        if !head.status.is_success() {
            let body = body.collect().await?.to_bytes();
            return Ok(Response::from_parts(head, upstream::whole(body)));
        }

        let selectors = request.query.iter().filter(|(key, _)| key.ends_with("Selector"));
        let selectors = form_urlencoded::Serializer::new(String::new()).extend_pairs(selectors).finish();
        let list = format!("{}?{selectors}", request.path());
        let versions = match from {
            Some(from) => {
                versions(api, &format!("{list}&resourceVersion={from}&resourceVersionMatch=Exact")).await?
            }
            None if initial == Some(false) => versions(api, &list).await?,
            None => Some(HashMap::new()),
        };
        let Some(versions) = versions else { return Ok(expired()) };

        let type_name = request.target.as_ref().map(|target| target.type_name()).unwrap_or_default();
        let lag = self
            .lag
            .as_ref()
            .filter(|(lagging, _)| *lagging == type_name)
            .map_or(Duration::ZERO, |lag| lag.1);
        let seconds = request.option("timeoutSeconds").and_then(|text| text.parse::<u32>().ok());
        let (controller, mut lines) = mpsc::unbounded_channel();
        let mut watch = Watch {
            type_name,
            list,
            server: Some(body),
            unread: Vec::new(),
            versions,
            awaits_bookmark: initial == Some(true) && request.flag("allowWatchBookmarks") == Some(true),
            lag,
            held: VecDeque::new(),
            controller,
            timeout: now + Duration::from_secs(seconds.filter(|&seconds| seconds > 0).unwrap_or(1800).into()),
        };
        watch.catch_up(api, None, now).await?;
        if from.is_none() {
            // These are a list, which is never stale.
            watch.held.iter_mut().for_each(|event| (event.due, event.version) = (now, 0));
        }
        if let Some((_, late)) = self.stale.filter(|(revision, _)| from == Some(*revision)) {
            for (event, position) in watch.held.iter_mut().zip(0..) {
                event.due = now + late + position * SPACING;
            }
        }
        listed.into_iter().for_each(|line| _ = watch.controller.send(line));
        self.open.push(watch);
        Ok(upstream::streamed(stream::poll_fn(move |context| lines.poll_recv(context))))
    }

    /// Takes in the events of a type up to now, and says whether there were any. `fleeting` is the uid of an object that
    /// came and went, and so left no trace in a list.
    pub(super) async fn catch_up(
        &mut self,
        api: &Api,
        type_name: &str,
        fleeting: Option<&str>,
        now: Duration,
    ) -> Result<bool> {
        let mut any = false;
        for watch in self.open.iter_mut().filter(|watch| watch.type_name == type_name) {
            let before = watch.held.len();
            watch.catch_up(api, fleeting, now).await?;
            any |= watch.held.len() > before;
        }
        Ok(any)
    }

    /// Gives the controller the oldest change that is due, on each watch that has it. False if there is none.
    pub(super) fn deliver(&mut self, now: Duration) -> bool {
        let before = self.open.len();
        self.open.retain(|watch| {
            let drained = watch.server.is_none() && watch.held.is_empty();
            !drained && !watch.controller.is_closed() && now < watch.timeout
        });
        let is_due = |event: &&Event| event.due <= now;
        let next =
            self.open.iter().filter_map(|watch| Some(watch.held.front().filter(is_due)?.version)).min();
        for watch in &mut self.open {
            while let Some(event) =
                watch.held.pop_front_if(|event| event.due <= now && Some(event.version) == next)
            {
                _ = watch.controller.send(event.line);
            }
        }
        next.is_some() || self.open.len() < before
    }

    /// Whether a watch of this type is made to lag, and has events still to give.
    pub(super) fn lags(&self, type_name: &str) -> bool {
        self.open
            .iter()
            .any(|watch| watch.type_name == type_name && !watch.lag.is_zero() && !watch.held.is_empty())
    }

    /// When `deliver` next has something to do.
    pub(super) fn next_due(&self) -> Option<Duration> {
        self.open.iter().map(|watch| watch.held.front().map_or(watch.timeout, |event| event.due)).min()
    }

    pub(super) fn last_due(&self) -> Option<Duration> {
        self.open.iter().filter_map(|watch| Some(watch.held.back()?.due)).max()
    }

    /// Before the controller is blamed: takes in the events of a fleeting object that were given up on too soon, and
    /// says whether there were any.
    pub(super) async fn stragglers(&mut self, now: Duration) -> bool {
        let read = async |watch: &mut Watch| {
            let mut any = false;
            while let Ok(Some(line)) = timeout(SILENCE, watch.line()).await {
                match watch.hold(line, now) {
                    Some(_) => any = true,
                    None => break,
                }
            }
            any
        };
        let compared = self.open.iter_mut().filter(|watch| !is_chatter(&watch.type_name));
        join_all(compared.map(read)).await.contains(&true)
    }

    /// Makes each watch's next event due.
    pub(super) fn hurry(&mut self, now: Duration) {
        self.open.iter_mut().filter_map(|watch| watch.held.front_mut()).for_each(|event| event.due = now);
    }

    /// Takes back the events of one version, which the controller then never sees.
    pub(super) fn withhold(&mut self, version: u64) {
        self.open.iter_mut().for_each(|watch| watch.held.retain(|event| event.version != version));
    }

    /// The types of the open watches.
    pub(super) fn types(&self) -> BTreeSet<String> {
        self.open.iter().map(|watch| watch.type_name.clone()).collect()
    }

    pub(super) fn close(&mut self) {
        self.open.clear();
    }

    pub(super) fn forget_history(&mut self, revision: u64) {
        self.oldest = revision;
    }
}

async fn versions(api: &Api, list: &str) -> Result<Option<HashMap<String, u64>>> {
    let entry = |object| (meta(object, "uid").to_owned(), version(object));
    let list = api.list_metadata(list).await?;
    Ok(list.as_ref().map(|list| items(&list["items"]).iter().map(entry).collect()))
}

impl Watch {
    async fn catch_up(&mut self, api: &Api, mut fleeting: Option<&str>, now: Duration) -> Result<()> {
        let deadline = Instant::now() + STUCK_TIMEOUT;
        let mut listed = versions(api, &self.list).await?.unwrap_or_default();
        while self.server.is_some() && (self.awaits_bookmark || fleeting.is_some() || self.versions != listed)
        {
            if let Ok(line) = timeout(SILENCE, self.line()).await {
                let uid = line.and_then(|line| self.hold(line, now));
                fleeting = fleeting.filter(|&fleeting| Some(fleeting) != uid.as_deref());
            } else if Instant::now() < deadline {
                // The selectors may hide the fleeting object.
                fleeting = None;
                listed = versions(api, &self.list).await?.unwrap_or_default();
            } else {
                let list = &self.list;
                return Err(Error::Launch(format!(
                    "the server's watch of {list} is still behind after {STUCK_TIMEOUT:?}"
                )));
            }
        }
        Ok(())
    }

    async fn line(&mut self) -> Option<Bytes> {
        let mut searched = 0;
        loop {
            if let Some(end) = self.unread[searched..].iter().position(|&byte| byte == b'\n') {
                return Some(self.unread.drain(..=searched + end).collect());
            }
            searched = self.unread.len();
            match self.server.as_mut()?.frame().await {
                Some(Ok(frame)) => self.unread.extend_from_slice(&frame.into_data().unwrap_or_default()),
                _ => self.server = None,
            }
        }
    }

    /// Gives the uid of the event's object.
    fn hold(&mut self, line: Bytes, now: Duration) -> Option<String> {
        let event: Value = serde_json::from_slice(&line).unwrap_or_default();
        let (object, mut due) = (&event["object"], now + self.lag);
        if let Some(last) = self.held.back() {
            due = due.max(last.due + if self.lag.is_zero() { Duration::ZERO } else { SPACING });
        }
        self.held.push_back(Event { due, version: version(object), line });
        let uid = meta(object, "uid").to_owned();
        match event["type"].as_str() {
            Some("ADDED" | "MODIFIED") => _ = self.versions.insert(uid.clone(), version(object)),
            Some("DELETED") => _ = self.versions.remove(&uid),
            Some("BOOKMARK") => {
                self.awaits_bookmark &=
                    object["metadata"]["annotations"]["k8s.io/initial-events-end"] != "true";
            }
            _ => self.server = None,
        }
        Some(uid).filter(|uid| !uid.is_empty())
    }
}
