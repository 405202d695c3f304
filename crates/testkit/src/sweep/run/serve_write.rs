//! How a run answers a write of the controller's, with the fault that is due for it, and what it makes of that write.

use bytes::Bytes;
use http::request::Parts;
use http::{Method, StatusCode};

use super::Run;
use super::write::{Written, asked_name, path_of};
use crate::embedded::injected;
use crate::request::Target;
use crate::sweep::api;
use crate::sweep::case::{Fault, Probe, WriteFault};
use crate::sweep::point::{Intent, Made};
use crate::sweep::state::Difference;
use crate::sweep::stop::{Remedy, Stop};
use crate::sweep::world::Author;
use crate::upstream::{self, Response};
use crate::{Request, Verb};

impl Run<'_> {
    pub(super) async fn serve_write(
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
            return Ok(Some(upstream::failure(&injected::namespace_terminating(&namespace, target, &name))));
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
            // No Pod runs here, and the embedded server says with 501 what else it lacks.
            Some(_) if response.status() == StatusCode::NOT_IMPLEMENTED || is_to_a_container(target) => {}
            // The sweep itself keeps the newest version from the controller's cache.
            Some(_)
                if response.status() == StatusCode::CONFLICT && self.watches.lags(&target.type_name()) =>
            {
                self.rest.excuse_retry();
            }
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

fn is_to_a_container(target: &Target) -> bool {
    let part = target.subresource.as_deref().and_then(|parts| parts.split('/').next());
    matches!(part, Some("exec" | "attach" | "portforward" | "proxy"))
}
