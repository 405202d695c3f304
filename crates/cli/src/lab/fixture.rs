//! What both experiments stand on: a namespace to write in, and probes that watch it.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Api, DeleteParams, Patch, PatchParams, PostParams};
use kube_informer::{Cluster, DeltaFifo, Indexer, PackedObject, Reflector};
use kube_informer_testkit::Server as Embedded;
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::render::pop_lines;
use crate::stdout::print;
use crate::text::{BOLD, Colours, DIM, GREEN};
use crate::timeline::object::Object;
use crate::timeline::pop::Pop;
use crate::timeline::step::{ChangeFilter, Step};

const STEP_TIMEOUT: Duration = Duration::from_secs(30);
/// A cluster puts ConfigMaps of its own into every namespace.
const OURS: &str = "app.kubernetes.io/managed-by=kubectl-deltas-lab";

pub(super) struct Fixture {
    cluster: Cluster,
    /// `None` on the user's cluster.
    pub(super) embedded: Option<Embedded>,
    pub(super) namespace: String,
    config_maps: Api<ConfigMap>,
    paint: Colours,
}

/// The by-hand wiring.
pub(super) struct Probe {
    pub(super) reflector: Reflector<ConfigMap>,
    pub(super) fifo: DeltaFifo<PackedObject>,
    pub(super) indexer: Indexer<PackedObject>,
}

pub(super) async fn with_timeout<T, E>(action: &str, work: impl Future<Output = Result<T, E>>) -> Result<T>
where
    anyhow::Error: From<E>,
{
    let outcome =
        timeout(STEP_TIMEOUT, work).await.map_err(|_| anyhow!("not done in {} s", STEP_TIMEOUT.as_secs()));
    outcome.and_then(|done| Ok(done?)).with_context(|| format!("cannot {action}"))
}

impl Fixture {
    pub(super) fn new(cluster: Cluster, embedded: Option<Embedded>, namespace: String) -> Self {
        let config_maps = Api::namespaced(cluster.client(), &namespace);
        Self {
            cluster,
            embedded,
            namespace,
            config_maps,
            paint: Colours::for_stdout(clap::ColorChoice::Auto),
        }
    }

    pub(super) async fn probe(&self, emit_replaced: bool, known_objects: bool) -> Result<Probe> {
        let indexer = Indexer::new();
        let fifo = DeltaFifo::builder().emit_replaced(emit_replaced);
        let fifo = if known_objects { fifo.known_objects(&indexer) } else { fifo }.build();
        let reflector =
            Reflector::<ConfigMap>::builder(&self.cluster).namespace(&self.namespace).labels(OURS);
        let reflector = reflector.spawn_packed(&fifo);
        with_timeout("list configmaps", reflector.synced()).await?;
        Ok(Probe { reflector, fifo, indexer })
    }

    pub(super) async fn create(&self, name: &str) -> Result<()> {
        let labels = OURS.split_once('=').map(|(label, value)| json!({label: value}));
        let object = json!({"metadata": {"name": name, "labels": labels}, "data": {"count": "0"}});
        let (params, object) = (PostParams::default(), serde_json::from_value(object)?);
        with_timeout(&format!("create {name}"), self.config_maps.create(&params, &object)).await.map(drop)
    }

    pub(super) async fn set_count(&self, name: &str, count: u32) -> Result<()> {
        let (params, patch) =
            (PatchParams::default(), Patch::Merge(json!({"data": {"count": count.to_string()}})));
        with_timeout(&format!("patch {name}"), self.config_maps.patch(name, &params, &patch)).await.map(drop)
    }

    pub(super) async fn delete(&self, name: &str) -> Result<()> {
        let delete = async {
            match self.config_maps.delete(name, &DeleteParams::default()).await {
                Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
                other => other.map(drop),
            }
        };
        with_timeout(&format!("delete {name}"), delete).await
    }

    pub(super) async fn clear(&self) -> Result<()> {
        self.delete("busy").await?;
        self.delete("quiet").await
    }

    pub(super) fn title(&self, text: &str) -> Result<()> {
        print(&format!("{}\n\n", self.paint.with(BOLD, text)))
    }

    /// Something that the lab does.
    pub(super) fn step(&self, text: &str) -> Result<()> {
        print(&format!("{}\n", self.paint.with(DIM, &format!("# {text}"))))
    }

    pub(super) fn show(&self, pops: &[Pop]) -> Result<()> {
        print(
            &pops
                .iter()
                .map(|pop| {
                    pop_lines(&pop.key, &Step::all(pop, None, &ChangeFilter::default()), None, self.paint)
                })
                .collect::<String>(),
        )
    }

    pub(super) fn passed(&self, text: &str) -> Result<()> {
        print(&format!("\n{} {text}\n\n", self.paint.with(GREEN.bold(), "Checked:")))
    }
}

impl Probe {
    /// Pops and applies, as the consumer's loop does.
    pub(super) async fn pop(&self) -> Result<Pop> {
        let next = async { self.fifo.pop().await.context("the queue is closed") };
        let deltas = with_timeout("get the next Pop", next).await?;
        let pop = Pop::new(0, &deltas, self.indexer.get(deltas.key()).map(Object::Packed));
        self.indexer.apply(&deltas);
        Ok(pop)
    }

    /// Waits for one Pop, and takes all that are queued behind it.
    pub(super) async fn drain(&self) -> Result<Vec<Pop>> {
        let mut pops = vec![self.pop().await?];
        while !self.fifo.is_empty() {
            pops.push(self.pop().await?);
        }
        Ok(pops)
    }

    pub(super) async fn wait_until(&self, what: &str, holds: impl Fn(&Self) -> bool) -> Result<()> {
        let wait = async {
            while !holds(self) {
                sleep(Duration::from_millis(10)).await;
            }
            anyhow::Ok(())
        };
        with_timeout(what, wait)
            .await
            .with_context(|| format!("the Reflector is {:#}", self.reflector.status()))
    }
}

/// `busy [Updated Updated]`, `quiet [tombstone]`.
pub(super) fn brief(pop: &Pop) -> String {
    let kinds =
        pop.changes.iter().map(|it| if it.tombstone { "tombstone".into() } else { it.kind.to_string() });
    format!("{} [{}]", pop.key.rsplit('/').next().unwrap_or_default(), kinds.collect::<Vec<_>>().join(" "))
}

pub(super) fn expect(pops: &[Pop], expected: &[&str]) -> Result<()> {
    let observed: Vec<_> = pops.iter().map(brief).collect();
    ensure!(observed == expected, "the experiment failed: expected {expected:?}, observed {observed:?}");
    Ok(())
}

pub(super) fn count_of(object: &Object) -> String {
    object.value()["data"]["count"].as_str().unwrap_or_default().to_owned()
}

#[cfg(test)]
mod tests {
    use kube_informer::DeltaKind;

    use super::*;
    use crate::timeline::pop::Change;

    #[test]
    fn an_ordinary_delete_does_not_pass_for_a_tombstone() {
        let changes = vec![Change::new(DeltaKind::Deleted, Object::from_json("{}".into(), false))];
        let pops = [Pop { key: "a/quiet".into(), changes, ..Pop::default() }];
        assert!(expect(&pops, &["quiet [Deleted]"]).is_ok());
        assert!(expect(&pops, &["quiet [tombstone]"]).is_err() && expect(&pops, &[]).is_err());
    }
}
