//! Acquires, renews and releases one Lease. Every write names the resourceVersion that it replaces.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::Api;
use kube::api::PostParams;
use tokio::time::Instant;

/// client-go sees `renewTime` in whole seconds, and so may begin its count up to a second before our last renewal.
/// Up to this duration, the third that a leader leaves unused does not cover that.
pub(super) const SHORT: Duration = Duration::from_secs(3);

/// Another's claim, as we last saw it.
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

pub(super) struct Claim {
    leases: Api<Lease>,
    pub(super) name: String,
    identity: String,
    duration: Duration,
    /// The Lease as we last wrote or read it while it was ours, and when we sent that request.
    ours: Option<(Lease, Instant)>,
    rival: Option<Rival>,
    /// The end of our term, unless it is renewed.
    pub(super) until: Option<Instant>,
}

impl Claim {
    pub(super) fn new(leases: Api<Lease>, name: String, identity: String, duration: Duration) -> Self {
        Self { leases, name, identity, duration, ours: None, rival: None, until: None }
    }

    /// For an identity that no other process has, which saves a read for each renewal.
    pub(super) async fn step_alone(&mut self) -> kube::Result<()> {
        if let Some((ours, _)) = self.ours.take() {
            match self.claim(ours).await {
                Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => {}
                renewed => return renewed,
            }
        }
        let lease = self.leases.get_opt(&self.name).await?;
        if self.must_wait(lease.as_ref()) { Ok(()) } else { self.claim(lease.unwrap_or_default()).await }
    }

    /// For an identity that many processes have. A renewal by any of them serves all, so that they seldom collide.
    pub(super) async fn step_together(&mut self) -> kube::Result<()> {
        let sent = Instant::now();
        let (lease, earlier) = (self.leases.get_opt(&self.name).await?, self.ours.take());
        if self.must_wait(lease.as_ref()) {
            return Ok(());
        }
        let Some(spec) = lease.as_ref().and_then(|it| it.spec.as_ref()).filter(|spec| self.is_ours(spec))
        else {
            return self.claim(lease.unwrap_or_default()).await;
        };
        let written = stated_duration(spec).unwrap_or_default();
        let renewed_after = earlier
            .filter(|(earlier, _)| earlier.spec.as_ref() != Some(spec) && written >= self.duration)
            .map(|(_, at)| at);
        let lease = lease.unwrap_or_default();
        self.ours = Some((lease.clone(), sent));
        self.until = self.until.max(renewed_after.map(|at| at + self.duration * 2 / 3));
        if renewed_after.is_none_or(|at| at.elapsed() >= self.duration / 4) {
            self.claim(lease).await?;
        }
        Ok(())
    }

    fn is_ours(&self, spec: &LeaseSpec) -> bool {
        spec.holder_identity.as_ref() == Some(&self.identity)
    }

    /// Who holds it, if that is not us.
    pub(super) fn rival(&self) -> Option<&str> {
        self.rival.as_ref()?.spec.as_ref()?.holder_identity.as_deref()
    }

    /// Once a rival has expired, a claim of ours may have landed without an answer.
    pub(super) fn may_be_ours(&self) -> bool {
        self.until.is_some() || self.rival.as_ref().is_none_or(Rival::has_expired)
    }

    /// Whether another may still be at work. Then our term is over.
    fn must_wait(&mut self, lease: Option<&Lease>) -> bool {
        let spec = lease.map(|lease| lease.spec.clone().unwrap_or_default());
        let duration = match (&spec, &self.rival) {
            (Some(spec @ LeaseSpec { holder_identity: Some(holder), .. }), _)
                if !holder.is_empty() && !self.is_ours(spec) =>
            {
                if self.rival.is_none() {
                    tracing::info!("standing by: {holder} leads");
                }
                stated_duration(spec).unwrap_or(self.duration)
            }
            (None, Some(rival)) => rival.duration,
            _ => {
                self.rival = None;
                return false;
            }
        };
        let unchanged = self.rival.take().filter(|rival| rival.spec == spec);
        let rival = unchanged.unwrap_or(Rival { spec, duration, unchanged_since: Instant::now() });
        let must_wait = !self.rival.insert(rival).has_expired();
        self.until.take_if(|_| must_wait);
        must_wait
    }

    async fn claim(&mut self, mut lease: Lease) -> kube::Result<()> {
        let (sent, now) = (Instant::now(), MicroTime(Timestamp::now()));
        let exists = lease.metadata.name.replace(self.name.clone()).is_some();
        let spec = lease.spec.get_or_insert_default();
        if !self.is_ours(spec) {
            spec.holder_identity = Some(self.identity.clone());
            (spec.acquire_time, spec.lease_duration_seconds) = (Some(now.clone()), None);
            spec.lease_transitions = Some(spec.lease_transitions.unwrap_or(0).saturating_add(exists.into()));
        }
        spec.renew_time = Some(now);
        // Others of our identity may count on a longer one.
        let seconds = (self.duration.as_secs() + u64::from(self.duration <= SHORT)).try_into().ok();
        spec.lease_duration_seconds = spec.lease_duration_seconds.max(seconds);

        let written = match exists {
            true => self.leases.replace(&self.name, &PostParams::default(), &lease).await?,
            false => self.leases.create(&PostParams::default(), &lease).await?,
        };
        (self.ours, self.rival) = (Some((written, sent)), None);
        self.until = Some(sent + self.duration * 2 / 3);
        Ok(())
    }

    pub(super) async fn release(&self) -> kube::Result<()> {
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

fn stated_duration(spec: &LeaseSpec) -> Option<Duration> {
    spec.lease_duration_seconds.and_then(|seconds| u64::try_from(seconds).ok()).map(Duration::from_secs)
}
