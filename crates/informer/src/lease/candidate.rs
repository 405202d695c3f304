//! Acquires, renews and releases the Lease. Every write names the resourceVersion that it replaces.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::Api;
use kube::api::PostParams;
use kube_informer_connect::Connection;
use metrics::Label;
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep, timeout};

use super::leadership::Tenure;
use crate::health::{Error, ErrorKind, Share, describe, with_missing_rule};

/// client-go sees `renewTime` in whole seconds, and so may begin its count up to a second before our last renewal.
/// Up to this duration, the third that a leader leaves unused does not cover that.
const SHORT: Duration = Duration::from_secs(3);

/// Which Lease, and for how long.
#[derive(Clone)]
pub(super) struct Terms {
    pub(super) client: kube::Client,
    pub(super) connection: Connection,
    pub(super) namespace: String,
    pub(super) name: String,
    pub(super) duration: Duration,
}

/// Another replica's claim, as we last saw it.
struct Rival {
    /// `None` once the Lease has been deleted, which does not stop its holder at once.
    spec: Option<LeaseSpec>,
    duration: Duration,
    unchanged_since: Instant,
}

impl Rival {
    fn has_expired(&self) -> bool {
        self.unchanged_since.elapsed() >= self.duration
    }
}

pub(super) struct Candidate {
    leases: Api<Lease>,
    connection: Connection,
    name: String,
    namespace: String,
    identity: String,
    duration: Duration,
    /// The Lease as we last wrote it, which saves a read for each renewal.
    ours: Option<Lease>,
    rival: Option<Rival>,
    tenure: watch::Sender<Tenure>,
}

impl Candidate {
    pub(super) fn new(terms: Terms, tenure: watch::Sender<Tenure>) -> Self {
        let Terms { client, connection, namespace, name, duration } = terms;
        if duration <= SHORT {
            tracing::warn!(
                "a lease of {duration:?} is too short for client-go, so it is written a second longer"
            );
        }
        let leases = Api::namespaced(client, &namespace);
        // In a Pod this is its name. Two processes must never share an identity, hence the rest.
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "replica".to_owned());
        let identity = format!("{host}_{}_{:016x}", std::process::id(), fastrand::u64(..));
        Self { leases, connection, name, namespace, identity, duration, ours: None, rival: None, tenure }
    }

    pub(super) async fn run(mut self, resign: oneshot::Receiver<()>) {
        tokio::select! {
            biased;
            () = report(self.tenure.subscribe(), self.name.clone()) => {}
            () = self.campaign() => {}
            resigned = resign => if resigned.is_err() {
                return;
            }
        }
        // Once a rival has expired, a claim of ours may have landed without an answer.
        let may_have_claimed = self.rival.as_ref().is_none_or(Rival::has_expired);
        if self.tenure.send_replace(Tenure::default()).until.is_some() || may_have_claimed {
            match timeout(self.duration / 3, self.release()).await {
                Ok(Ok(())) => {}
                Ok(Err(error)) => tracing::warn!("cannot release the lease: {}", describe(&error)),
                Err(_) => tracing::warn!("cannot release the lease: the server did not answer"),
            }
        }
    }

    async fn campaign(&mut self) {
        let mut last_failure = None;
        loop {
            let outcome = timeout(self.duration / 3, self.step()).await;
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
            last_failure = failure;
            self.tenure.send_modify(|tenure| {
                let since = tenure.refused.take().map_or_else(Instant::now, |(since, _)| since);
                tenure.refused = refused.map(|error| (since, error));
            });
            if answered {
                sleep(self.duration.mul_f64(0.12 + 0.02 * fastrand::f64())).await;
            } else {
                // The connection may have gone silent, and what is left of our term allows one more try.
                self.connection.distrust_connections();
            }
        }
    }

    /// Gives an error if waiting is unlikely to help.
    fn judge_failure(&self, code: Option<u16>, why: &str, is_news: bool) -> Option<Error> {
        let Self { name, namespace, .. } = self;
        let text = format!("get, create or update leases.coordination.k8s.io {namespace}/{name}: {why}");
        let text = with_missing_rule(text, &["get", "create", "update"]);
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

    async fn step(&mut self) -> kube::Result<()> {
        if let Some(ours) = self.ours.take() {
            match self.claim(ours).await {
                Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => {}
                renewed => return renewed,
            }
        }
        let lease = self.leases.get_opt(&self.name).await?;
        if self.must_wait(lease.as_ref()) {
            self.tenure.send_modify(|tenure| tenure.until = None);
            return Ok(());
        }
        self.claim(lease.unwrap_or_default()).await
    }

    /// Whether another replica may still be at work.
    fn must_wait(&mut self, lease: Option<&Lease>) -> bool {
        let spec = lease.map(|lease| lease.spec.clone().unwrap_or_default());
        let duration = match (&spec, &self.rival) {
            (Some(LeaseSpec { holder_identity: Some(holder), lease_duration_seconds, .. }), _)
                if !holder.is_empty() && *holder != self.identity =>
            {
                if self.rival.is_none() {
                    tracing::info!("standing by: {holder} leads");
                }
                let seconds = lease_duration_seconds.and_then(|seconds| u64::try_from(seconds).ok());
                seconds.map_or(self.duration, Duration::from_secs)
            }
            (None, Some(rival)) => rival.duration,
            _ => {
                self.rival = None;
                return false;
            }
        };
        let unchanged = self.rival.take().filter(|rival| rival.spec == spec);
        let rival = unchanged.unwrap_or(Rival { spec, duration, unchanged_since: Instant::now() });
        !self.rival.insert(rival).has_expired()
    }

    async fn claim(&mut self, mut lease: Lease) -> kube::Result<()> {
        let (sent, now) = (Instant::now(), MicroTime(Timestamp::now()));
        let exists = lease.metadata.name.replace(self.name.clone()).is_some();
        let spec = lease.spec.get_or_insert_default();
        if spec.holder_identity.as_ref() != Some(&self.identity) {
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time = Some(now.clone());
            spec.lease_transitions = Some(spec.lease_transitions.unwrap_or(0).saturating_add(exists.into()));
        }
        spec.renew_time = Some(now);
        spec.lease_duration_seconds =
            (self.duration.as_secs() + u64::from(self.duration <= SHORT)).try_into().ok();

        self.ours = Some(match exists {
            true => self.leases.replace(&self.name, &PostParams::default(), &lease).await?,
            false => self.leases.create(&PostParams::default(), &lease).await?,
        });
        self.rival = None;
        self.tenure.send_modify(|tenure| {
            tenure.number += u64::from(tenure.term().is_none());
            tenure.until = Some(sent + self.duration * 2 / 3);
        });
        Ok(())
    }

    async fn release(&self) -> kube::Result<()> {
        // A renewal that was cut short may land between the read and the write, but only once.
        for _ in 0..2 {
            let Some(mut lease) = self.leases.get_opt(&self.name).await? else { break };
            let spec = lease.spec.get_or_insert_default();
            if spec.holder_identity.take().as_ref() != Some(&self.identity) {
                break;
            }
            match self.leases.replace(&self.name, &PostParams::default(), &lease).await {
                Err(kube::Error::Api(status)) if status.code == 409 => {}
                released => return released.map(drop),
            }
        }
        Ok(())
    }
}

/// Logs each change of leadership, and keeps its gauge. It goes by the clock, as the workers do.
async fn report(mut tenure: watch::Receiver<Tenure>, lease: String) {
    let mut gauge = Share::new("leader_election_master_status", vec![Label::new("name", lease)]);
    let mut leading = false;
    loop {
        let term = tenure.borrow_and_update().term();
        match (std::mem::replace(&mut leading, term.is_some()), term) {
            (false, Some(_)) => tracing::info!("this replica leads"),
            (true, None) => tracing::warn!("this replica has lost the lease, and stands by"),
            _ => {}
        }
        gauge.set(leading.into());
        let changed = match term {
            Some(until) => tokio::time::timeout_at(until, tenure.changed()).await.unwrap_or(Ok(())),
            None => tenure.changed().await,
        };
        if changed.is_err() {
            return;
        }
    }
}
