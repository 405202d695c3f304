//! Where a run sends each request of the controller's, once its Role has allowed it.

use bytes::Bytes;
use http::request::Parts;
use serde_json::Value;

use super::Run;
use super::write::{is_apply, is_chatter, is_lock, written_to};
use crate::request::Target;
use crate::sweep::api::{self, PendingRequest};
use crate::sweep::role::Right;
use crate::sweep::stop::{Remedy, Stop};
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

    pub(super) fn creates(&self, request: &Request, target: &Target) -> bool {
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
}

pub(super) fn selectors(request: &Request) -> String {
    let selectors = ["labelSelector", "fieldSelector"].map(|name| request.option(name));
    selectors.iter().flatten().flat_map(|selector| [" ", selector]).collect()
}
