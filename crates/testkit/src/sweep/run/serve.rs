//! How a run answers one request of the controller's, with the fault that is due for it.

use bytes::Bytes;
use http::request::Parts;
use http::{Method, StatusCode};
use serde_json::{Value, json};

use super::Run;
use super::write::{Written, asked_name, is_apply, is_chatter, is_lock, path_of, written_to};
use crate::embedded::injected;
use crate::request::Target;
use crate::sweep::api::{self, PendingRequest};
use crate::sweep::case::{Fault, Probe, WriteFault};
use crate::sweep::point::{Intent, Made};
use crate::sweep::role::Right;
use crate::sweep::state::Difference;
use crate::sweep::stop::{Remedy, Stop};
use crate::sweep::world::Author;
use crate::upstream::{self, Response};
use crate::{Request, Verb};

/// A controller may try a read to learn whether it is allowed. If it tries this often, it needs it.
const FORBIDDEN_READS: usize = 5;

impl Run<'_> {
    pub(super) async fn serve_controller(
        &mut self,
        PendingRequest { head, body, answer }: PendingRequest,
    ) -> Result<(), Stop> {
        let request = Request::parse(&head);
        let response = match request.as_ref().and_then(|request| Some((request, request.target.as_ref()?))) {
            Some((request, target)) => self.answer(request, target, head, body).await?,
            None => Some(api::whole(self.api.pass(head, body).await?)),
        };
        // Without an answer, the connection closes.
        response.map(|response| answer.send(response));
        Ok(())
    }

    async fn answer(
        &mut self,
        request: &Request,
        target: &Target,
        head: Parts,
        body: Bytes,
    ) -> Result<Option<Response>, Stop> {
        if self.life.as_mut().and_then(|life| life.starting_since.take()).is_some() {
            self.disturb();
        }
        let words = format!("{} {}{}", request.verb, request.path(), selectors(request));
        let (is_chatter, is_write) =
            (is_chatter(target) || is_lock(target, &body), written_to(request).is_some());
        if !is_chatter
            && self.rest.count_request(&words, self.now).map_err(|how| Stop::Restless(how, Remedy::None))?
        {
            self.watches.hurry(self.now);
        }
        if is_write && !is_chatter {
            self.world.before_write(self.api, target).await?;
        }
        if let Some(refusal) = self.check_rights(request, target, &body) {
            return Ok(Some(upstream::failure(&refusal)));
        }
        Ok(Some(match request.verb {
            _ if is_write && is_chatter => self.chatter(target, head, body, true).await?,
            _ if is_write => return self.serve_write(request, target, head, body).await,
            Verb::Watch => self.serve_watch(request, target, head).await?,
            Verb::Get | Verb::List if !is_chatter => self.serve_read(request, target, head, words).await?,
            _ => api::whole(self.api.pass(head, body).await?),
        }))
    }

    fn creates(&self, request: &Request, target: &Target) -> bool {
        let is_missing = || target.name.as_ref().is_some_and(|name| self.world.get(target, name).is_none());
        target.subresource.is_none()
            && !is_chatter(target)
            && (request.verb == Verb::Create
                || (written_to(request).is_some() && is_apply(request) && is_missing()))
    }

    /// The Status that refuses the request, if the Role does not allow it.
    fn check_rights(&mut self, request: &Request, target: &Target, body: &[u8]) -> Option<Value> {
        let right = Right::of(request, body)?;
        // An apply needs both, if the object is not there.
        let to_create =
            (is_apply(request) && self.creates(request, target)).then(|| right.with_verb("create"));
        let rights: Vec<Right> = [right].into_iter().chain(to_create).collect();
        // An older controller had a Role of its own.
        if self.life.as_ref().is_some_and(|life| !std::ptr::eq(life.controller, &self.script.controller)) {
            return None;
        }
        rights.iter().for_each(|right| self.record.rights.add(right));
        // It would list on a server without streaming lists.
        if request.flag("sendInitialEvents") == Some(true) {
            self.record.rights.add(&rights[0].with_verb("list"));
        }
        let role = self
            .script
            .role
            .as_ref()
            .filter(|_| self.baseline.is_some_and(|baseline| baseline.enforces_role))?;
        let lacking = rights.iter().find(|right| !role.allows(right))?;

        let times = self.forbidden.entry(lacking.words()).or_default();
        *times += 1;
        // An informer that may list and not watch goes on listing, ever more slowly.
        let is_informer =
            request.verb == Verb::Watch && *times > 1 && role.allows(&lacking.with_verb("list"));
        if (request.is_write() || is_informer || *times >= FORBIDDEN_READS)
            && !self.evidence.forbidden.contains(&lacking.words())
        {
            self.evidence.forbidden.push(lacking.words());
        }
        self.mention(format!("{} {} (the Role forbids it)", request.verb, request.path()));
        Some(lacking.refusal())
    }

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

    async fn serve_watch(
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

    async fn serve_read(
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
            && (request.verb == Verb::Get || !api::items(&found["items"]).is_empty());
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

    async fn serve_write(
        &mut self,
        request: &Request,
        target: &Target,
        head: Parts,
        body: Bytes,
    ) -> Result<Option<Response>, Stop> {
        let name = asked_name(target, &body);
        let asked = self.describe(request, target, &name);
        if let Some(namespace) =
            self.closed_namespace.clone().filter(|closed| Some(closed) == target.namespace.as_ref())
            && self.creates(request, target)
        {
            self.mention(format!("{asked} (the server answers 403: the namespace is being deleted)"));
            return Ok(Some(upstream::failure(&namespace_terminating(&namespace, target, &name))));
        }
        let intent = Intent {
            step: self.step,
            action: format!("{} {} {:?}", request.verb, target.type_name(), target.subresource),
            object: format!("{:?} {name}", target.namespace),
        };
        let names_a_version =
            head.method == Method::PUT || body.windows(15).any(|bytes| bytes == b"resourceVersion");
        let is_conditional = names_a_version && self.world.get(target, &name).is_some();
        let due = match self.fault {
            Some(Fault::Write(fault, point))
                if self.struck.is_none() && point.is_next(&intent, &self.record.writes) =>
            {
                Some(*fault)
            }
            _ => None,
        };

        if let Some(fault @ (WriteFault::Refusal | WriteFault::Conflict | WriteFault::Race(_))) = due
            && self.would_change(target, &head, &body).await?
        {
            self.inject(fault, &asked);
            match fault {
                WriteFault::Race(early) => self.move_steps(self.step + 1..=early).await?,
                WriteFault::Conflict => self.touch(&path_of(target, &name)).await?,
                _ => return Ok(Some(upstream::failure(&injected::refusal(500, None, request)))),
            }
        }
        let written = self.write(Author::Controller, request, target, head, body).await?;
        let is_change = self.is_change(&intent, &written);
        let after =
            due.filter(|fault| is_change && matches!(fault, WriteFault::Crash | WriteFault::LostAnswer));
        match after {
            Some(fault) => self.inject(fault, &written.description),
            None => self.tell_write(&written, is_change),
        }
        self.judge_write(request, target, &asked, &written).await?;
        if is_change {
            let (description, path) = (written.description, path_of(target, &written.name));
            self.record.writes.push(Made { intent, description, path, is_conditional });
        }

        if after == Some(WriteFault::Crash) {
            return self.restart().await.map(|()| None);
        }
        // The kindest order: its cache has the write when the answer comes. The other is for the cases that lag.
        self.deliver().await?;
        Ok(after.is_none().then(|| api::whole(written.response)))
    }

    /// Whether the write is one to break. That a field is ignored does not make its write less so.
    fn is_change(&mut self, intent: &Intent, written: &Written) -> bool {
        let changes = &written.changes;
        let is_heartbeat = |field: &Difference| !field.expected.is_null() && !self.rest.is_reacting(self.now);
        let changes_ignored = changes.has_ignored_object || !changes.ignored_fields.iter().all(is_heartbeat);
        if changes.objects.is_empty() && changes_ignored && self.rest.counts_ignored_write(&intent.action) {
            self.disturb();
            return true;
        }
        !changes.objects.is_empty()
    }

    fn inject(&mut self, fault: WriteFault, write: &str) {
        let what = match fault {
            WriteFault::Crash => "done, then the controller crashes and starts again",
            WriteFault::LostAnswer => "done, but the answer is lost",
            WriteFault::Refusal => "refused",
            WriteFault::Conflict => "another writer gets there first",
            WriteFault::Race(_) => "the next step gets there first",
        };
        self.tell(format!("{write}  <- FAULT: {what}"));
        self.struck = Some(fault.sentence(write, self.script));
        self.disturb();
    }

    fn tell_write(&mut self, Written { description, rejection, changes, .. }: &Written, is_change: bool) {
        let remark = match rejection {
            Some(why) => why,
            None if is_change => return self.tell(description),
            None if changes.fleeting.is_some() => "collected at once: its owner is gone",
            None if changes.types.is_empty() => "changes nothing",
            None => {
                self.rest.suspect(description, changes.uncompared.as_deref());
                "changes only times or ignored fields"
            }
        };
        self.mention(format!("{description} ({remark})"));
    }

    /// `asked` describes the write without a name that the server made up.
    async fn judge_write(
        &mut self,
        request: &Request,
        target: &Target,
        asked: &str,
        written: &Written,
    ) -> Result<(), Stop> {
        let Written { response, description, rejection, changes, .. } = written;
        match rejection {
            Some(why) => self.rest.count_rejected(asked, response.status().as_u16(), why, self.now),
            None => self.rest.count_accepted(asked, self.now),
        }
        for (object, field) in &changes.objects {
            let kind = object.split(' ').next().unwrap_or_default().to_owned();
            let remedy = field.clone().map_or(Remedy::None, |pointer| Remedy::Ignore(kind, pointer));
            self.rest.count_change(object, field.as_deref()).map_err(|how| Stop::Restless(how, remedy))?;
        }
        if !changes.objects.is_empty()
            && (request.verb == Verb::Delete || response.status() == StatusCode::CREATED)
        {
            let verb = if request.verb == Verb::Delete { "deleted" } else { "created" };
            *self.record.tally.entry((verb, self.world.kind(target))).or_default() += 1;
        }
        if request.verb == Verb::Delete {
            self.record.steps[self.step]
                .deleted
                .extend(changes.objects.iter().map(|(alias, _)| alias.clone()));
        }
        self.rolled.extend(changes.rolled.iter().cloned());

        let is_tampered_with = matches!(
            self.fault,
            Some(Fault::AtRest(_, Probe::Delete(_) | Probe::Edit(_) | Probe::Namespace(_)))
        );
        for field in changes.ignored_fields.iter().filter(|field| !field.expected.is_null()) {
            let key = (field.kind.clone(), field.pointer.clone());
            if field.kind == "Secret"
                && field.pointer.starts_with("/data")
                && self.struck.is_some()
                && !is_tampered_with
                && !self.clean().replaced.contains(&key)
            {
                let heading =
                    format!("Its write \"{description}\" replaced a value that a run without faults keeps:");
                return Err(Stop::Differs {
                    heading,
                    differences: vec![Difference { is_ignorable: false, ..field.clone() }],
                });
            }
            self.record.replaced.insert(key);
        }
        // A write that was on its way when the step came cannot be expected to agree with that step.
        if !changes.types.is_empty() && !self.is_racing() {
            self.check_invariants(&format!("after the write \"{description}\"")).await?;
        }
        Ok(())
    }
}

fn selectors(request: &Request) -> String {
    let selectors = ["labelSelector", "fieldSelector"].map(|name| request.option(name));
    selectors.iter().flatten().flat_map(|selector| [" ", selector]).collect()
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

fn namespace_terminating(namespace: &str, target: &Target, name: &str) -> Value {
    let message = format!(
        "{} {name:?} is forbidden: unable to create new content in namespace {namespace} because it is being terminated",
        target.type_name()
    );
    let why = format!("namespace {namespace} is being terminated");
    let cause = json!({"reason": "NamespaceTerminating", "message": why, "field": "metadata.namespace"});
    api::status(403, "Forbidden", &message, json!({"name": name, "kind": target.plural, "causes": [cause]}))
}
