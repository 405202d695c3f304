//! One replica's campaign: it keeps its claims going, and tells the workers for how long they may work.

use std::sync::Arc;

use kube::Api;
use metrics::{Label, counter};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};

use super::claim::{Claim, SHORT};
use super::leadership::{Leadership, Tenure};
use super::terms::Terms;
use super::{Members, neighbour};
use crate::error::{Error, ErrorKind, describe, with_missing_rules_for};
use crate::metrics::Share;
use crate::scope::Shard;

pub(super) struct Candidate {
    terms: Terms,
    own: Claim,
    /// The one that the leaders of all shards hold together.
    common: Option<Claim>,
    /// When it was last said that the common one is a rival's.
    complained: Option<Instant>,
    leadership: Leadership,
    members: Arc<Members>,
}

impl Candidate {
    pub(super) fn new(terms: Terms, leadership: Leadership, members: Arc<Members>) -> Self {
        let duration = terms.duration;
        if duration <= SHORT {
            tracing::warn!(
                "a lease of {duration:?} is too short for client-go, so it is written a second longer"
            );
        }
        let leases = Api::namespaced(terms.client.clone(), &terms.namespace);
        let claim = |name: String, identity: String| Claim::new(leases.clone(), name, identity, duration);
        // In a Pod this is its name. Two processes must never share an identity, hence the rest.
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "replica".to_owned());
        let own =
            claim(terms.own_lease(), format!("{host}_{}_{:016x}", std::process::id(), fastrand::u64(..)));
        let common =
            |shard: Shard| claim(terms.name.clone(), format!("{}-shards-by-{}", shard.count, shard.field()));
        Self { own, common: terms.shard.map(common), complained: None, terms, leadership, members }
    }

    pub(super) async fn run(mut self, resign: oneshot::Receiver<()>) {
        let terms = self.terms.clone();
        tokio::select! {
            biased;
            () = report(self.leadership.clone(), self.own.name.clone()) => {}
            () = neighbour::mind(&terms, self.leadership.clone()) => {}
            () = self.campaign() => {}
            resigned = resign => if resigned.is_err() {
                return;
            }
        }
        self.leadership.0.modify(|tenure| tenure.until = None);
        // The common one is left to expire, since other shards may be at work.
        if self.own.may_be_ours() {
            match timeout(terms.duration / 3, self.own.release()).await {
                Ok(Ok(())) => {}
                // It has been said already.
                Ok(Err(_)) if self.own.until.is_none() => {}
                Ok(Err(error)) => tracing::warn!("cannot release the lease: {}", describe(&error)),
                Err(_) => tracing::warn!("cannot release the lease: the server did not answer"),
            }
        }
    }

    async fn campaign(&mut self) {
        let mut last_failure = None;
        loop {
            self.wait_until_able().await;
            let limit = self.terms.duration / 3;
            let mut outcome = timeout(limit, self.own.step_alone()).await;
            self.publish();
            if matches!(outcome, Ok(Ok(()))) {
                outcome = timeout(limit, self.step_common()).await;
                self.publish();
            }
            let answered = outcome.is_ok();
            let failure = match outcome {
                Ok(Ok(())) => None,
                // Another candidate was quicker, or an earlier write of ours arrived after all.
                Ok(Err(kube::Error::Api(status))) if status.code == 409 => None,
                Ok(Err(kube::Error::Api(status))) => Some((Some(status.code), status.message)),
                Ok(Err(error)) => Some((None, describe(&error))),
                Err(_) => Some((None, "the server did not answer".to_owned())),
            };
            let is_news = failure != last_failure;
            let refused = failure.as_ref().and_then(|(code, why)| self.judge_failure(*code, why, is_news));
            let has_failed = failure.is_some();
            if has_failed {
                counter!("kube_informer_election_errors_total", "name" => self.own.name.clone()).increment(1);
            }
            last_failure = failure;
            self.leadership.0.modify(|tenure| {
                tenure.has_read_lease |= !has_failed;
                let since = tenure.refused.take().map_or_else(Instant::now, |(since, _)| since);
                tenure.refused = refused.map(|error| (since, error));
            });
            if answered {
                sleep(self.terms.duration.mul_f64(0.135 + 0.01 * fastrand::f64())).await;
            } else {
                // The connection may have gone silent, and what is left of our term allows one more try.
                self.terms.connection.distrust_connections();
            }
        }
    }

    /// A replica that cannot work neither takes the Lease nor renews it. It does not release it either, since its
    /// reconciles are cancelled only as the term runs out.
    async fn wait_until_able(&self) {
        if self.members.can_work() {
            return;
        }
        tracing::warn!("no controller can follow its objects, so this replica leaves the Lease to others");
        while !self.members.can_work() {
            sleep(self.terms.duration / 15).await;
        }
    }

    /// Gives an error if waiting is unlikely to help.
    fn judge_failure(&self, code: Option<u16>, why: &str, is_news: bool) -> Option<Error> {
        let names = Vec::from_iter([&self.own].into_iter().chain(&self.common).map(|claim| &*claim.name));
        let (namespace, name) = (&self.terms.namespace, names.join(" or "));
        let text = format!("get, create or update leases.coordination.k8s.io {namespace}/{name}: {why}");
        let text = with_missing_rules_for(text, &["get", "update"], &names);
        if is_news {
            tracing::warn!("{text}");
        }
        let kind = match code? {
            401 => ErrorKind::Unauthorized,
            403 => ErrorKind::Forbidden,
            404 => ErrorKind::NotFound,
            400 | 422 => ErrorKind::Invalid,
            _ => return None,
        };
        Some(Error::of_watch(kind, text, code, Some(namespace)))
    }

    async fn step_common(&mut self) -> kube::Result<()> {
        let Some(common) = self.common.as_mut().filter(|_| self.own.until.is_some()) else { return Ok(()) };
        common.step_together().await?;
        let is_due = |since: &mut Instant| since.elapsed() >= self.terms.duration * 4;
        match (common.rival(), self.complained.take_if(is_due)) {
            (Some(rival), Some(_)) => {
                tracing::warn!(
                    "this shard's keys wait until every replica that is cut otherwise has gone: {rival} leads"
                );
            }
            (Some(_), None) => _ = self.complained.get_or_insert_with(Instant::now),
            (None, _) => self.complained = None,
        }
        Ok(())
    }

    fn publish(&self) {
        let until = self.common.iter().fold(self.own.until, |until, common| until.min(common.until));
        self.leadership.0.modify(|tenure| {
            tenure.number += u64::from(tenure.term().is_none());
            tenure.until = until;
        });
    }
}

impl Drop for Candidate {
    fn drop(&mut self) {
        self.leadership.0.modify(|tenure| (tenure.until, tenure.has_ended) = (None, true));
    }
}

/// Logs each change of leadership, and keeps its gauge. It goes by the clock, as the workers do.
async fn report(leadership: Leadership, lease: String) {
    let mut gauge = Share::new("leader_election_master_status", vec![Label::new("name", lease)]);
    let mut leading = false;
    loop {
        let term = leadership.0.read(Tenure::term);
        match (std::mem::replace(&mut leading, term.is_some()), term) {
            (false, Some(_)) => tracing::info!("this replica leads"),
            (true, None) => tracing::warn!("this replica has lost the lease, and stands by"),
            _ => {}
        }
        gauge.set(leading.into());
        leadership.term_changed(term).await;
    }
}
