//! How a run answers one request.

use bytes::Bytes;
use http::StatusCode;
use http::request::Parts;
use serde_json::Value;

use super::Run;
use crate::embedded::injected;
use crate::request::Target;
use crate::sweep::api::{self, PendingRequest, meta, title};
use crate::sweep::case::{Fault, Intent, Write, WriteFault};
use crate::sweep::report::Stop;
use crate::sweep::world::{self, Changes};
use crate::upstream::{self, Response};
use crate::{Request, Verb};

/// A write that the server has answered.
struct Written {
    response: Response,
    description: String,
    /// The server's words, if it said no.
    rejection: Option<String>,
    changes: Changes,
    /// A watch of the controller's shows it.
    seen: bool,
}

impl Run<'_> {
    pub(super) async fn serve_user(
        &mut self,
        PendingRequest { head, body, answer }: PendingRequest,
    ) -> Result<(), Stop> {
        let request = Request::parse(&head);
        let response = match request.as_ref().and_then(|request| Some((request, written_to(request)?))) {
            Some((_, target)) if is_chatter(target) => self.chatter(target, head, body, false).await?,
            Some((request, target)) => {
                let written = self.write(request, target, head, body).await?;
                self.record.timeline.user_did(written.description);
                if written.seen {
                    self.record.seen_steps.insert(self.step);
                }
                written.response
            }
            None => self.api.open(head, body).await?,
        };
        _ = answer.send(response);
        Ok(())
    }

    pub(super) async fn serve_controller(&mut self, asked: PendingRequest) -> Result<(), Stop> {
        let request = Request::parse(&asked.head);
        if let Some(request) = &request {
            if !request.target.as_ref().is_some_and(is_chatter) {
                let selectors = ["labelSelector", "fieldSelector"].map(|name| request.option(name));
                let selectors: String =
                    selectors.iter().flatten().flat_map(|selector| [" ", selector]).collect();
                let words = format!("{} {}{selectors}", request.verb, request.path());
                if self.rest.count_request(&words, self.now).map_err(Stop::Restless)? {
                    self.watches.hurry(self.now);
                }
            }
            if let Some(target) = written_to(request).filter(|target| !is_chatter(target)) {
                return self.serve_write(request, target, asked).await;
            }
        }
        let PendingRequest { head, body, answer } = asked;
        let response = match (&request, request.as_ref().and_then(written_to)) {
            (_, Some(target)) => self.chatter(target, head, body, true).await?,
            (Some(request), _) if request.verb == Verb::Watch => {
                self.watches.open(self.api, request, head, self.now).await?
            }
            _ => {
                let response = self.api.pass(head, body).await?;
                // A type that is not served, or a bad selector, explains a controller that does nothing.
                if let Some(request) = request.filter(|request| request.verb == Verb::List)
                    && let Some(why) = rejection(&response)
                {
                    self.record.timeline.mention(self.now, format!("list {} ({why})", request.path()));
                }
                api::whole(response)
            }
        };
        _ = answer.send(response);
        Ok(())
    }

    async fn serve_write(
        &mut self,
        request: &Request,
        target: &Target,
        asked: PendingRequest,
    ) -> Result<(), Stop> {
        let PendingRequest { head, body, answer } = asked;
        let name = asked_name(target, &body);
        let intent = Intent {
            step: self.step,
            action: format!("{} {} {:?}", request.verb, target.type_name(), target.subresource),
            object: format!("{:?} {name}", target.namespace),
        };
        let write_fault = self.blow_for(&intent);
        if write_fault == Some(WriteFault::Refusal) {
            self.world.before_write(self.api, target).await?;
            self.inject(WriteFault::Refusal, &self.describe(request, target, &name));
            _ = answer.send(upstream::failure(&injected::refusal(500, None, request)));
            return Ok(());
        }

        let Written { response, description, rejection, changes, .. } =
            self.write(request, target, head, body).await?;
        let changed = !changes.objects.is_empty();
        // This run has had one more write that changes nothing, so the fault waits for the next.
        self.matched -= usize::from(write_fault.is_some() && !changed);
        let write_fault = write_fault.filter(|_| changed);
        match (write_fault, rejection) {
            (Some(write_fault), _) => self.inject(write_fault, &description),
            (None, Some(why)) => self.record.timeline.mention(self.now, format!("{description} ({why})")),
            (None, None) if changed => self.record.timeline.tell(self.now, description.clone()),
            (None, None) if changes.fleeting.is_some() => {
                self.record
                    .timeline
                    .mention(self.now, format!("{description} (collected at once: its owner is gone)"));
            }
            (None, None) if !changes.types.is_empty() => {
                self.rest.suspect(&description, changes.uncompared.as_deref());
                self.record
                    .timeline
                    .mention(self.now, format!("{description} (changes only times or ignored fields)"));
            }
            (None, None) => {
                self.record.timeline.mention(self.now, format!("{description} (changes nothing)"))
            }
        }
        for (object, field) in &changes.objects {
            self.rest.count_change(object, field.as_deref()).map_err(Stop::Restless)?;
        }
        if !changes.types.is_empty() {
            self.check_invariants(&format!("after the write \"{description}\"")).await?;
        }
        self.record.writes.push(Write { intent, changed, description });

        if write_fault == Some(WriteFault::Crash) {
            return self.restart().await;
        }
        // The kindest order: its cache has the write when the answer comes. The other is for the cases that lag.
        self.deliver().await?;
        if write_fault.is_none() {
            _ = answer.send(response);
        }
        Ok(())
    }

    fn blow_for(&mut self, intent: &Intent) -> Option<WriteFault> {
        let Some(Fault::Write(write_fault, point)) = self.fault else { return None };
        let matches = point.matches(intent);
        self.matched += usize::from(matches);
        (matches && self.matched == point.skip + 1).then_some(*write_fault)
    }

    fn inject(&mut self, write_fault: WriteFault, write: &str) {
        let what = match write_fault {
            WriteFault::Crash => "done, then the controller crashes and starts again",
            WriteFault::LostAnswer => "done, but the answer is lost",
            WriteFault::Refusal => "refused",
        };
        self.record.timeline.tell(self.now, format!("{write}  <- FAULT: {what}"));
        self.record.struck = true;
        self.write_fault = Some(write_fault.sentence(write));
        self.disturb();
    }

    async fn write(
        &mut self,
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
        let changes = self.world.after_write(self.api, target, &name, made.as_ref()).await?;
        let seen = self.take_in(&changes).await?;
        let (description, rejection) = (self.describe(request, target, &name), rejection(&response));
        Ok(Written { response: api::whole(response), description, rejection, changes, seen })
    }

    async fn chatter(
        &mut self,
        target: &Target,
        head: Parts,
        body: Bytes,
        by_controller: bool,
    ) -> Result<Response, Stop> {
        let response = self.api.pass(head, body).await?;
        let made = made(target, &response);
        let name =
            made.as_ref().map(|made| meta(made, "name")).or(target.name.as_deref()).unwrap_or_default();
        if response.status().is_success() {
            self.world.after_chatter(target, name, made.is_some(), by_controller);
        }
        self.watches.catch_up(self.api, &target.type_name(), None, self.now).await?;
        Ok(api::whole(response))
    }

    /// Such as `patch the status of App default/web`.
    fn describe(&self, request: &Request, target: &Target, name: &str) -> String {
        let applies =
            request.header("content-type").is_some_and(|of| of.starts_with("application/apply-patch"));
        let verb = if applies { "apply".to_owned() } else { request.verb.to_string() };
        let part = target.subresource.as_ref().map(|part| format!("the {part} of ")).unwrap_or_default();
        let name = if name.is_empty() { "*" } else { name };
        format!(
            "{verb} {part}{}",
            title(&self.world.kind(target), request.namespace().unwrap_or_default(), name)
        )
    }
}

fn is_chatter(target: &Target) -> bool {
    world::is_chatter(&target.type_name())
}

fn written_to(request: &Request) -> Option<&Target> {
    request.target.as_ref().filter(|_| request.is_write() && request.option("dryRun").is_none())
}

fn asked_name(target: &Target, body: &[u8]) -> String {
    target.name.clone().unwrap_or_else(|| {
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

fn rejection(response: &http::Response<Bytes>) -> Option<String> {
    let code = Some(response.status()).filter(|code| !code.is_success())?.as_u16();
    let status: Value = serde_json::from_slice(response.body()).unwrap_or_default();
    // The message of a 404 or a 409 only repeats the request.
    let words = status[if matches!(code, 404 | 409) { "reason" } else { "message" }].as_str();
    Some(format!("the server answers {code} {}", words.unwrap_or_default()).trim_end().to_owned())
}
