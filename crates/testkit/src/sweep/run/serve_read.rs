//! How a run answers the controller's gets, lists and watches, with the fault that is due for them.

use bytes::Bytes;
use http::request::Parts;
use serde_json::{Value, json};

use super::Run;
use super::serve::selectors;
use crate::embedded::injected;
use crate::json::items;
use crate::request::Target;
use crate::sweep::api;
use crate::sweep::case::Fault;
use crate::sweep::point::{Intent, Made};
use crate::sweep::stop::Stop;
use crate::upstream::{self, Response};
use crate::{Request, Verb};

impl Run<'_> {
    /// The resourceVersion to show, if this is the first list of its sort that may be stale.
    fn staleness(&mut self, request: &Request) -> Option<String> {
        if request.option("resourceVersion") != Some("0") || request.flag("sendInitialEvents") == Some(false)
        {
            return None;
        }
        self.record.accepts_stale = true;
        let (revision, _) = self.watches.stale?;
        self.stale_lists
            .insert(format!("{}{}", request.path(), selectors(request)))
            .then(|| revision.to_string())
    }

    async fn list_at(
        &mut self,
        revision: &str,
        request: &Request,
        head: Parts,
    ) -> Result<http::Response<Bytes>, Stop> {
        self.tell(format!("list {}  <- FAULT: the list is stale", request.path()));
        let unset = ["limit", "watch", "sendInitialEvents", "allowWatchBookmarks", "timeoutSeconds"]
            .map(|name| (name, None));
        let set = [("resourceVersion", Some(revision)), ("resourceVersionMatch", Some("Exact"))];
        Ok(self.api.pass(api::with_query(head, &[&unset[..], &set].concat())?, Bytes::new()).await?)
    }

    pub(super) async fn serve_watch(
        &mut self,
        request: &Request,
        target: &Target,
        mut head: Parts,
    ) -> Result<Response, Stop> {
        let mut listed = Vec::new();
        if let Some(revision) = self.staleness(request) {
            let list = self.list_at(&revision, request, head.clone()).await?;
            listed = initial_events(serde_json::from_slice(list.body()).unwrap_or_default(), request);
            let from = [
                ("resourceVersion", Some(&*revision)),
                ("resourceVersionMatch", None),
                ("sendInitialEvents", None),
            ];
            head = api::with_query(head, &from)?;
        }
        let request = Request::parse(&head).unwrap_or_else(|| request.clone());
        let response = self.watches.open(self.api, &request, head, listed, self.now).await?;
        // It can begin its work only now.
        if self.watches.types().contains(&target.type_name())
            && self.life.as_mut().is_some_and(|life| life.has_watched.insert(target.type_name()))
        {
            self.disturb();
        }
        Ok(response)
    }

    pub(super) async fn serve_read(
        &mut self,
        request: &Request,
        target: &Target,
        head: Parts,
        words: String,
    ) -> Result<Response, Stop> {
        let stale = (request.verb == Verb::List).then(|| self.staleness(request)).flatten();
        let mut response = match stale {
            Some(revision) => self.list_at(&revision, request, head).await?,
            None => self.api.pass(head, Bytes::new()).await?,
        };
        // A type that is not served, or a bad selector, explains a controller that does nothing.
        if let Some(why) = api::rejection(&response).filter(|_| request.verb == Verb::List) {
            self.mention(format!("{words} ({why})"));
        }
        let mut found: Value = serde_json::from_slice(response.body()).unwrap_or_default();
        if target.plural == "namespaces"
            && target.name.is_some()
            && target.name == self.closed_namespace
            && found["metadata"].is_object()
        {
            found["metadata"]["deletionTimestamp"] = found["metadata"]["creationTimestamp"].clone();
            found["status"] = json!({"phase": "Terminating"});
            response.headers_mut().remove(http::header::CONTENT_LENGTH);
            *response.body_mut() = found.to_string().into();
        }

        // To take an error for NotFound does harm only where there was something to find, so the two are apart.
        let finds = response.status().is_success()
            && (request.verb == Verb::Get || !items(&found["items"]).is_empty());
        let action = format!("{} {} {finds}", request.verb, target.type_name());
        let intent = Intent { step: self.step, action, object: words.clone() };
        let is_new = self.record.reads.iter().all(|read| read.intent != intent);
        if self.fails_read(&intent, is_new) {
            self.strike();
            self.tell(format!("{words}  <- FAULT: refused"));
            self.disturb();
            return Ok(upstream::failure(&injected::refusal(500, None, request)));
        }
        if is_new && self.rest.is_reacting(self.now) {
            self.record.reads.push(Made {
                intent,
                description: words,
                path: String::new(),
                is_conditional: false,
            });
        }
        Ok(api::whole(response))
    }

    /// A read fails the first time, when the controller has yet to do what it is for. It fails again the third time,
    /// when there is something to undo.
    fn fails_read(&mut self, intent: &Intent, is_new: bool) -> bool {
        let Some(Fault::Read(point)) = self.fault else { return false };
        if self.failed_read.is_none() && is_new && point.is_next(intent, &self.record.reads) {
            self.failed_read = Some((intent.object.clone(), 0));
        }
        let is_the_read =
            |(read, _): &&mut (String, usize)| *read == intent.object && intent.step == point.step();
        self.failed_read.as_mut().filter(is_the_read).is_some_and(|(_, times)| {
            *times += 1;
            matches!(times, 1 | 3)
        })
    }
}

/// The events with which a watch that begins with a list would show this one.
fn initial_events(list: Value, request: &Request) -> Vec<Bytes> {
    let event =
        |kind: &str, object: Value| Bytes::from(format!("{}\n", json!({"type": kind, "object": object})));
    let end = json!({
        "apiVersion": list["apiVersion"],
        "kind": list["kind"].as_str().and_then(|kind| kind.strip_suffix("List")),
        "metadata": {"resourceVersion": list["metadata"]["resourceVersion"], "annotations": {"k8s.io/initial-events-end": "true"}},
    });
    let end = (request.flag("sendInitialEvents") == Some(true)).then(|| event("BOOKMARK", end));
    api::objects_of(list).into_iter().map(|object| event("ADDED", object)).chain(end).collect()
}
