//! The promises for writes and failures, each with two replicas behind a relay.

mod handover;
mod isolation;
mod leavers;
mod lost_answers;
mod outcomes;
mod stalls;

use std::time::Duration;

use k8s_openapi::api::events::v1::Event;
use kube::Api;
use kube_informer::{Cluster, Error, LeaderElection, Manager};
use kube_informer_testkit::Relay;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::support::{World, free_address, page, soon, until};

struct Replica {
    address: String,
    election: LeaderElection,
    stop: oneshot::Sender<()>,
    running: JoinHandle<Result<(), Error>>,
}

impl Replica {
    /// `add` gets a manager that has its election and its probes.
    fn start(config: kube::Config, add: impl FnOnce(Manager, &Cluster) -> Manager) -> Self {
        let (cluster, address, (stop, stopped)) =
            (Cluster::from_config(config).unwrap(), free_address(), oneshot::channel());
        let election = LeaderElection::new(&cluster, "lock");
        let manager = Manager::new(&cluster).election(&election).serve(&address).shutdown_on(stopped);
        let manager = manager.shutdown_timeout(Duration::from_secs(60));
        Self { running: tokio::spawn(add(manager, &cluster).run()), address, election, stop }
    }

    async fn readiness(&self) -> (u16, String) {
        page(&self.address, "/readyz").await
    }

    async fn ready(self) -> Self {
        until(async || self.readiness().await.0 == 200).await;
        self
    }

    async fn shut_down(self) {
        drop(self.stop);
        soon(self.running).await.unwrap().unwrap();
    }
}

/// A leader, and then its standby.
async fn replicas(relay: &Relay, add: impl Fn(Manager, &Cluster) -> Manager) -> [Replica; 2] {
    let leader = Replica::start(relay.config(), &add);
    until(async || leader.election.is_leader()).await;
    [leader, Replica::start(relay.config(), &add)]
}

/// Waits for a Warning Event about an object in any namespace, and gives its note.
async fn warning(world: &World, name: &str, reason: &str) -> String {
    let events = Api::<Event>::all(world.server.client());
    let mut note = None;
    until(async || {
        let is_wanted = |event: &Event| {
            let about = event
                .regarding
                .as_ref()
                .filter(|about| about.uid.is_some())
                .and_then(|it| it.name.as_deref());
            (about, event.reason.as_deref(), event.type_.as_deref())
                == (Some(name), Some(reason), Some("Warning"))
        };
        note = events
            .list(&Default::default())
            .await
            .unwrap()
            .into_iter()
            .find(is_wanted)
            .and_then(|event| event.note);
        tokio::time::sleep(Duration::from_millis(50)).await;
        note.is_some()
    })
    .await;
    note.unwrap()
}
