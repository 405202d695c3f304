//! Carries out one write, whoever made it, and learns what it changed.

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderValue, Method, StatusCode};
use kube_informer_wire::{Encoding, Limits, Object};
use serde_json::{Value, json};

use super::Run;
use crate::json::{is_terminating, meta};
use crate::request::Target;
use crate::sweep::api::{self, JSON, PendingRequest, title, version};
use crate::sweep::case::{Fault, Probe};
use crate::sweep::stop::Stop;
use crate::sweep::user_write::{Subject, UserWrite};
use crate::sweep::world::{self, Author, Changes};
use crate::upstream::Response;
use crate::{Error, Request, Verb};

/// A write that the server has answered.
pub(super) struct Written {
    pub(super) response: http::Response<Bytes>,
    /// The object's name, and its title.
    pub(super) name: String,
    pub(super) subject: String,
    pub(super) description: String,
    /// The server's words, if it said no.
    pub(super) rejection: Option<String>,
    pub(super) changes: Changes,
    /// A watch of the controller's shows it.
    pub(super) is_seen: bool,
}

impl Run<'_> {
    pub(super) async fn serve_user(
        &mut self,
        PendingRequest { head, body, answer }: PendingRequest,
    ) -> Result<(), Stop> {
        let request = Request::parse(&head);
        let response = match request.as_ref().and_then(|request| Some((request, written_to(request)?))) {
            Some((_, target)) if is_chatter(target) => self.chatter(target, head, body, false).await?,
            Some((request, target)) => self.write_for_user(request, target, head, body).await?,
            None => self.api.open(head, body).await?,
        };
        _ = answer.send(response);
        Ok(())
    }

    async fn write_for_user(
        &mut self,
        request: &Request,
        target: &Target,
        head: Parts,
        body: Bytes,
    ) -> Result<Response, Stop> {
        self.world.before_write(self.api, target).await?;
        let before = target.name.as_ref().and_then(|name| self.world.get(target, name)).cloned();
        let written = self.write(Author::User, request, target, head.clone(), body.clone()).await?;
        if !written.changes.types.is_empty() {
            let subject = Subject {
                path: path_of(target, &written.name),
                is_child: self.world.is_child(target, &written.name),
                before: before.as_deref(),
                after: self.world.get(target, &written.name).map(|object| &**object),
            };
            let write = UserWrite::new(request, &head, body, subject);
            // A step may delete an object and make it again, and a stale list should show it in between.
            if write.is_delete()
                && matches!(self.fault, Some(&Fault::AtRest(_, Probe::Stale(from))) if from == self.step)
            {
                self.note_stale_revision().await?;
            }
            let record = &mut self.record.steps[self.step];
            record.is_seen |= written.is_seen;
            record.user_writes.push(write);
        }
        self.evidence.timeline.user_did(written.description);
        Ok(api::whole(written.response))
    }

    /// For a write that the run has made up.
    pub(super) async fn send(&mut self, author: Author, head: Parts, body: Bytes) -> Result<Written, Stop> {
        let request = Request::parse(&head);
        match request.as_ref().and_then(|request| Some((request, request.target.as_ref()?))) {
            Some((request, target)) => self.write(author, request, target, head, body).await,
            None => Err(Error::Invalid(format!("{} names no object", head.uri)).into()),
        }
    }

    pub(super) async fn write(
        &mut self,
        author: Author,
        request: &Request,
        target: &Target,
        head: Parts,
        body: Bytes,
    ) -> Result<Written, Stop> {
        self.world.before_write(self.api, target).await?;
        let response = self.api.pass(head, body.clone()).await?;
        let made = made(target, &response);
        let name =
            made.as_ref().map_or_else(|| asked_name(target, &body), |made| meta(made, "name").to_owned());
        // Most writes of a controller that resyncs change nothing, and need no look at the server.
        let known = self
            .world
            .get(target, &name)
            .filter(|known| request.verb != Verb::Delete && !is_terminating(known));
        let known = known.map(|known| version(known));
        let is_unchanged = response.status().is_client_error()
            || known.is_some_and(|known| {
                known == version(&serde_json::from_slice(response.body()).unwrap_or_default())
            });
        let changes = match is_unchanged && self.world.is_written(target, &name) {
            true => Changes::default(),
            false => self.world.after_write(self.api, target, &name, made.as_ref(), author).await?,
        };
        let is_seen = self.take_in(&changes).await?;
        let (subject, description) = (self.subject(target, &name), self.describe(request, target, &name));
        Ok(Written {
            rejection: api::rejection(&response),
            response,
            name,
            subject,
            description,
            changes,
            is_seen,
        })
    }

    /// Asks the server, by a dry run.
    pub(super) async fn would_change(
        &self,
        target: &Target,
        head: &Parts,
        body: &Bytes,
    ) -> Result<bool, Stop> {
        let old = target.name.as_ref().and_then(|name| self.world.get(target, name));
        // The options in the body of a delete would overrule the query, and it would be no dry run.
        if head.method == Method::DELETE {
            return Ok(target.name.is_none() || old.is_some_and(|old| !is_terminating(old)));
        }
        let mut head = api::with_query(head.clone(), &[("dryRun", Some("All"))])?;
        head.headers.insert(http::header::ACCEPT, HeaderValue::from_static(JSON));
        let response = self.api.pass(head, body.clone()).await?;
        let new: Value = serde_json::from_slice(response.body()).unwrap_or_default();
        // To take away the last finalizer changes that, although the answer may be the object as it was.
        let differs = |old| is_terminating(&new) || self.world.differ(old, &new.clone().into());
        Ok(response.status().is_success() && old.is_none_or(differs))
    }

    /// Gives an object a new resourceVersion, as another writer would, and leaves it as it was.
    pub(super) async fn touch(&mut self, path: &str) -> Result<(), Stop> {
        for value in [json!("touched"), Value::Null] {
            let (head, body) =
                api::request(Method::PATCH, path, &json!({"metadata": {"labels": {"sweep": value}}}))?;
            let written = self.send(Author::Sweep, head, body).await?;
            // A controller that copies labels must not see this one.
            if !value.is_null() {
                self.watches
                    .withhold(version(&serde_json::from_slice(written.response.body()).unwrap_or_default()));
            }
        }
        Ok(())
    }

    pub(super) async fn chatter(
        &mut self,
        target: &Target,
        head: Parts,
        body: Bytes,
        by_controller: bool,
    ) -> Result<Response, Stop> {
        let is_held = by_controller && is_lock(target, &body);
        let response = self.api.pass(head, body).await?;
        let made = made(target, &response);
        let name =
            made.as_ref().map(|made| meta(made, "name")).or(target.name.as_deref()).unwrap_or_default();
        if response.status().is_success() {
            self.world.after_chatter(target, name, made.is_some(), is_held);
        }
        self.watches.catch_up(self.api, &target.type_name(), None, self.now).await?;
        Ok(api::whole(response))
    }

    /// Such as `patch the status of App default/web`.
    pub(super) fn describe(&self, request: &Request, target: &Target, name: &str) -> String {
        let verb = if is_apply(request) { "apply".to_owned() } else { request.verb.to_string() };
        let part = target.subresource.as_ref().map(|part| format!("the {part} of ")).unwrap_or_default();
        format!("{verb} {part}{}", self.subject(target, name))
    }

    fn subject(&self, target: &Target, name: &str) -> String {
        let name = if name.is_empty() { "*" } else { name };
        title(&self.world.kind(target), target.namespace.as_deref().unwrap_or_default(), name)
    }
}

pub(super) fn is_chatter(target: &Target) -> bool {
    world::is_chatter(&target.type_name())
}

/// A Lease, or the ConfigMap or Endpoints with which an older client-go elects a leader.
pub(super) fn is_lock(target: &Target, body: &[u8]) -> bool {
    let annotation = b"control-plane.alpha.kubernetes.io/leader";
    match &*target.type_name() {
        world::LEASES => true,
        "configmaps" | "endpoints" => body.windows(annotation.len()).any(|bytes| bytes == annotation),
        _ => false,
    }
}

pub(super) fn is_apply(request: &Request) -> bool {
    request.header("content-type").is_some_and(|of| of.starts_with("application/apply-patch"))
}

pub(super) fn written_to(request: &Request) -> Option<&Target> {
    request.target.as_ref().filter(|_| request.is_write() && request.option("dryRun").is_none())
}

pub(super) fn path_of(target: &Target, name: &str) -> String {
    world::path(target, target.namespace.as_deref().unwrap_or_default(), name)
}

pub(super) fn asked_name(target: &Target, body: &[u8]) -> String {
    target.name.clone().unwrap_or_else(|| {
        if let Ok(object) = Object::parse(Encoding::Protobuf, body, Limits::default()) {
            return object.meta.name.into_owned();
        }
        let object: Value = serde_json::from_slice(body).unwrap_or_default();
        match (meta(&object, "name"), meta(&object, "generateName")) {
            ("", stem) if !stem.is_empty() => format!("{stem}*****"),
            (name, _) => name.to_owned(),
        }
    })
}

/// The object, if the write made one.
fn made(target: &Target, response: &http::Response<Bytes>) -> Option<Value> {
    let created = response.status() == StatusCode::CREATED && target.subresource.is_none();
    created.then(|| serde_json::from_slice(response.body()).ok()).flatten()
}
