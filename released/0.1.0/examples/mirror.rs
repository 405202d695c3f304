//! In the context's default namespace, keeps an owned copy `NAME-mirror` of each ConfigMap that is
//! labelled `mirror=true`.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{DeleteParams, ObjectMeta, PostParams, Preconditions};
use kube::{Api, Resource, ResourceExt};
use kube_informer::{Action, Cluster, Context, Controller, Informer, Key, Keyed, ReconcileError};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    Ok(run(Cluster::infer().await?).await?)
}

pub(crate) async fn run(cluster: Cluster) -> Result<(), kube_informer::Error> {
    // No selector, so that a label which was removed while this was not running is noticed too.
    let maps = cluster.informer::<ConfigMap>().namespace(cluster.default_namespace()).start();
    let api = Api::default_namespaced(cluster.client());
    Controller::new(&maps)
        // Like `.owns(&maps)`, and it also finds a copy that has outlived its source, or is in the way.
        .watches(&maps, |copy| copy.key().as_str().strip_suffix("-mirror").map(Key::from))
        .shutdown_on(tokio::signal::ctrl_c())
        .run(async move |key, ctx| reconcile(&key, &ctx, &maps, &api).await)
        .await
}

async fn reconcile(
    key: &Key,
    ctx: &Context<ConfigMap>,
    maps: &Informer<ConfigMap>,
    api: &Api<ConfigMap>,
) -> Result<Action, ReconcileError> {
    let name = format!("{}-mirror", key.name());
    let source = ctx.object().filter(|map| map.labels().get("mirror").is_some_and(|label| label == "true"));
    let copy = maps.lookup(Key::new(key.namespace(), &name)).certain()?;
    // Either sign will do, so that a copy which has lost the other is repaired.
    let ours = |copy: &ConfigMap| {
        copy.annotations().get(MARK).is_some_and(|source| source == key.name())
            || copy.owner_references().iter().any(|owner| {
                owner.controller == Some(true) && owner.kind == "ConfigMap" && owner.name == key.name()
            })
    };

    match (source, copy) {
        (Some(source), None) => {
            let blank = ObjectMeta { name: Some(name), ..ObjectMeta::default() };
            ctx.wrote(maps, &api.create(&PostParams::default(), &copy_of(&source, blank)).await?);
            tracing::info!("created the copy");
        }
        (Some(source), Some(copy)) if ours(&copy) => {
            let wanted = copy_of(&source, copy.metadata.clone());
            if wanted != *copy {
                ctx.wrote(maps, &api.replace(&name, &PostParams::default(), &wanted).await?);
                tracing::info!("updated the copy");
            }
        }
        (Some(_), Some(_)) => return Err(format!("{name} exists, and is not our copy").into()),
        (None, Some(copy)) if ours(&copy) => {
            let this_one = Preconditions { uid: copy.uid(), resource_version: None };
            api.delete(&name, &DeleteParams::default().preconditions(this_one)).await?;
            ctx.deleted(maps, &*copy);
            tracing::info!("deleted the copy");
        }
        (None, _) => {}
    }
    Ok(Action::done())
}

/// The annotation that names a copy's source.
const MARK: &str = "example.com/mirror-of";

fn copy_of(source: &ConfigMap, mut metadata: ObjectMeta) -> ConfigMap {
    metadata.owner_references = source.controller_owner_ref(&()).map(|owner| vec![owner]);
    metadata.annotations.get_or_insert_default().insert(MARK.to_owned(), source.name_any());
    ConfigMap {
        metadata,
        data: source.data.clone(),
        binary_data: source.binary_data.clone(),
        immutable: None,
    }
}
