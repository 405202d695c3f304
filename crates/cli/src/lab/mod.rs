//! `lab`: the two experiments, through the same Reflector, DeltaFifo and Indexer as `watch`.

mod coalesce;
mod fixture;
mod tombstone;

use anyhow::{Context, Result};
use fixture::{Fixture, with_timeout};
use k8s_openapi::api::core::v1::Namespace;
use kube::api::{Api, DeleteParams, ObjectMeta, PostParams};
use kube_informer::Cluster;
use kube_informer_testkit::Server as Embedded;

use crate::args::{Connection, Experiment, UsageError};
use crate::cluster::{ApiServer, describe, given};
use crate::stderr::{self, say};
use crate::stop;

const NAMESPACE: &str = "academy-lab";

pub(crate) async fn run(only: Option<Experiment>, connection: Connection) -> Result<()> {
    let mut signalled = std::pin::pin!(stop::signalled()?);
    if connection.namespace.is_some() {
        return Err(UsageError("lab makes a namespace of its own, so it takes no --namespace".into()).into());
    }
    // An empty value, as from an unset variable, must not send the lab to the current context's cluster.
    let names_cluster = connection.kubeconfig.as_ref().is_some_and(|path| !path.is_empty())
        || connection.context.as_ref().is_some_and(|name| !name.is_empty());
    if !names_cluster && given(&connection.server).or(given(&connection.cluster)).is_some() {
        let words = "lab writes to a cluster only with --kubeconfig or --context; --server and --cluster are not enough";
        return Err(UsageError(words.into()).into());
    }
    let (cluster, embedded, place) = if names_cluster {
        let connect = tokio::spawn(async move {
            let server = ApiServer::connect(&connection).await?;
            server.discover().await.map(|_| server)
        });
        let server = tokio::select! {
            server = connect => server??,
            () = &mut signalled => return Ok(()),
        };
        (server.cluster, None, format!("the cluster at {}", server.address))
    } else {
        let server = Embedded::builder().real(false).authentication(true).start().await?;
        (Cluster::from_config(server.config())?, Some(server), "an embedded API server".into())
    };

    // On a cluster the server picks the name, so that we can never remove a namespace that is someone else's.
    let metadata = match embedded {
        Some(_) => ObjectMeta { name: Some(NAMESPACE.into()), ..Default::default() },
        None => ObjectMeta { generate_name: Some(format!("{NAMESPACE}-")), ..Default::default() },
    };
    let namespaces = Api::<Namespace>::all(cluster.client());
    let (params, namespace) = (PostParams::default(), Namespace { metadata, ..Default::default() });
    let namespace = with_timeout("create a namespace", namespaces.create(&params, &namespace)).await?;
    let namespace = namespace.metadata.name.context("the server gave the namespace no name")?;
    say(format!("using {place}, namespace {namespace}"));
    stderr::flush();

    let fixture = Fixture::new(cluster, embedded, namespace.clone());
    let experiments = async {
        if only != Some(Experiment::Tombstone) {
            coalesce::run(&fixture).await?;
            fixture.clear().await?;
        }
        if only != Some(Experiment::Coalesce) {
            tombstone::run(&fixture).await?;
        }
        Ok(())
    };
    let outcome = tokio::select! {
        outcome = experiments => outcome,
        () = signalled => Ok(()),
    };
    if names_cluster {
        // The namespace controller would do this too, but a bare control plane has none.
        let _ = fixture.clear().await;
        let (action, params) = (format!("remove the namespace {namespace}"), DeleteParams::default());
        match with_timeout(&action, namespaces.delete(&namespace, &params)).await {
            Ok(_) => say(format!("removed the namespace {namespace}")),
            Err(error) if outcome.is_err() => say(describe(error.as_ref())),
            Err(error) => return Err(error),
        }
    }
    outcome
}
