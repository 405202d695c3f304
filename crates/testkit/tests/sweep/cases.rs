//! The kinds of case and the checks that no bug in `bugs` or `public` needs, and what they must leave alone.

use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::api::rbac::v1::ClusterRole;
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, Client, Config, Resource, ResourceExt};
use kube_informer::{Action, Cluster, Controller, Source};
use kube_informer_testkit::Sweep;
use serde_json::json;
use tokio::time::sleep;

use crate::app::{App, apply, apps, delete, fails, maps, set_note, sweep, upgrade};

/// Reconciles each App when its spec changes, and when one of its ConfigMaps does.
pub(crate) fn of<F>(
    reconcile: impl Fn(Client, Arc<App>) -> F + Clone + Send + Sync + 'static,
) -> Sweep<'static>
where
    F: Future<Output = kube::Result<()>> + Send + 'static,
{
    sweep(async move |config| control(config, reconcile.clone()).await).quiet_for(Duration::from_secs(60))
}

async fn control<F>(
    config: Config,
    reconcile: impl Fn(Client, Arc<App>) -> F + Clone + Send + Sync + 'static,
) -> anyhow::Result<()>
where
    F: Future<Output = kube::Result<()>> + Send + 'static,
{
    let cluster = Cluster::from_config(config)?;
    let apps = Source::new(&cluster.informer::<App>().start()).generation_changed();
    let running =
        Controller::new(apps).owns(&cluster.informer::<ConfigMap>().start()).run(async move |_, ctx| {
            if let Some(app) = ctx.object() {
                reconcile(cluster.client(), app).await?;
            }
            Ok(Action::done())
        });
    Ok(running.await?)
}

pub(crate) async fn right(client: Client, app: Arc<App>) -> kube::Result<()> {
    apply(&client, &app.child(&app.name_any())).await?;
    set_note(&client, &app, &app.spec.version).await.map(drop)
}

#[tokio::test]
async fn a_conflict_that_is_swallowed_is_found_where_no_event_makes_up_for_it() {
    let swallows = of(async |client, app| {
        let mut app = App::clone(&app);
        app.status = serde_json::from_value(json!({"note": "done"})).unwrap();
        _ = apps(&client).replace_status(&app.name_any(), &Default::default(), &app).await;
        Ok(())
    });
    fails(swallows.only("conflict"), &["case conflict-1", "409 Conflict", "/status/note is unset"]).await;
}

#[tokio::test]
async fn a_write_that_undoes_a_racing_edit_is_found() {
    let overwrites = of(async |client, app| {
        let patch = json!({"metadata": {"labels": {"seen": "yes"}}, "spec": app.spec});
        apps(&client).patch(&app.name_any(), &Default::default(), &Patch::Merge(patch)).await.map(drop)
    });
    let words =
        ["step 2 came just before the write \"patch App", r#"/spec/version is "1", and should be "2""#];
    fails(overwrites.step(upgrade).only("race"), &words).await;
}

#[tokio::test]
async fn a_step_that_asserts_is_never_called_early_and_its_writes_still_race() {
    let calls = Mutex::new(0);
    let report = of(right)
        .step(async |client| {
            let mut app = apps(&client).get("web").await?;
            *calls.lock().unwrap() += usize::from(app.note() == "1");
            assert_eq!(app.note(), "1");
            app.spec.version = "2".into();
            apps(&client).replace("web", &Default::default(), &app).await
        })
        .only("race")
        .run()
        .await
        .unwrap();
    assert_eq!(report.passed(), ["race-1", "race-2"]);
    assert_eq!(*calls.lock().unwrap(), 2, "only the runs without faults call it");
}

#[tokio::test]
async fn a_step_that_does_more_than_write_is_not_held_against_the_controller() {
    let outside = Arc::new(Mutex::new("old"));
    let seen = outside.clone();
    let report = of(move |client, app| {
        let note = *seen.lock().unwrap();
        let child =
            ConfigMap { data: Some([("note".into(), note.into())].into()), ..app.child(&app.name_any()) };
        async move { apply(&client, &child).await.map(drop) }
    })
    .setup({
        let outside = outside.clone();
        async move |_| anyhow::Ok(std::mem::replace(&mut *outside.lock().unwrap(), "old"))
    })
    .step(async move |client| {
        *outside.lock().unwrap() = "new";
        upgrade(client).await
    })
    .only("direct")
    .run()
    .await
    .unwrap();
    assert_eq!(report.not_reached(), ["direct-2"]);
}

#[tokio::test]
async fn a_count_of_revisions_is_history_and_no_leftover() {
    let counts = of(async |client, app| {
        let old = maps(&client).get_opt(&app.name_any()).await?.and_then(|map| map.data).unwrap_or_default();
        let revision = old.get("revision").map_or(0, |text| text.parse().unwrap());
        let revision: usize = revision + usize::from(old.get("version") != Some(&app.spec.version));
        let mut child = app.child(&app.name_any());
        child.data.get_or_insert_default().insert("revision".into(), revision.to_string());
        apply(&client, &child).await.map(drop)
    });
    let label = async |client| {
        apps(&client)
            .patch("web", &Default::default(), &Patch::Merge(json!({"metadata": {"labels": {"a": "b"}}})))
            .await
    };
    let report = counts.step(upgrade).step(label).skip("edit").skip("read").skip("lost").run().await.unwrap();
    for case in ["direct-2", "direct-3", "race-1", "outage-1-2"] {
        assert!(report.passed().iter().any(|passed| passed == case), "{report:?}");
    }
}

#[tokio::test]
async fn a_write_of_an_ignored_field_is_broken_too() {
    let cloud = Arc::new(Mutex::new(0));
    let [made, emptied] = [cloud.clone(), cloud.clone()];
    let leaks = of(move |client, app| {
        let cloud = made.clone();
        async move {
            if apps(&client).get(&app.name_any()).await?.note().is_empty() {
                *cloud.lock().unwrap() += 1;
                set_note(&client, &app, &format!("id-{}", fastrand::u64(..))).await?;
            }
            Ok(())
        }
    })
    .ignore("App", "/status/note")
    .setup(async move |_| anyhow::Ok(std::mem::take(&mut *emptied.lock().unwrap())))
    .invariant(async move |_| if *cloud.lock().unwrap() > 1 { Err("there are two") } else { Ok(()) });
    fails(leaks, &["case refused-1", "there are two"]).await;
}

#[tokio::test]
async fn a_write_that_is_rejected_for_ever_is_no_rest() {
    let invalid = || {
        of(async |client, app| {
            set_note(&client, &app, "trying").await?;
            apply(&client, &app.child("Not_A_Name")).await.map(drop)
        })
    };
    fails(
        invalid(),
        &["in a run without faults", "and still the server answers 422", r#".skip("rejected")"#],
    )
    .await;
    invalid().skip("rejected").only("crash").run().await.unwrap();
}

#[tokio::test]
async fn conflicts_that_a_lagging_watch_causes_are_not_held_against_a_controller_that_writes_the_time() {
    let heartbeat = sweep(async |config| {
        let (cluster, began) = (Cluster::from_config(config)?, tokio::time::Instant::now());
        let running = Controller::new(&cluster.informer::<App>().start()).run(async move |_, ctx| {
            let Some(app) = ctx.object() else { return Ok(Action::done()) };
            let map: ConfigMap = serde_json::from_value(json!({"metadata": {"name": "a"}}))?;
            _ = apply(&cluster.client(), &map).await;
            let now = jiff::Timestamp::from_second(began.elapsed().as_secs().try_into()?)?;
            let patch =
                json!({"metadata": {"resourceVersion": app.resource_version()}, "status": {"note": now}});
            let written =
                apps(&cluster.client()).patch_status("web", &Default::default(), &Patch::Merge(patch)).await;
            Ok(Action::requeue_after(Duration::from_millis(if written.is_ok() { 2000 } else { 200 })))
        });
        anyhow::Ok(running.await?)
    });
    let report = heartbeat.quiet_for(Duration::from_secs(60)).only("lag").run().await.unwrap();
    assert_eq!(report.passed(), ["lag-apps.example.com"]);
}

#[tokio::test]
async fn a_write_each_second_is_no_rest_and_one_every_few_is() {
    let every = |seconds| {
        let sweep = Sweep::new(async move |config| {
            let client = Client::try_from(config)?;
            let map = serde_json::from_value(json!({"metadata": {"name": "a"}}))?;
            while apply(&client, &map).await.is_ok() {
                sleep(Duration::from_secs(seconds)).await;
            }
            anyhow::Ok(())
        });
        sweep.quiet_for(Duration::from_secs(30)).only("crash")
    };
    fails(every(1), &[r#""apply ConfigMap default/a" every second"#, r#".skip("busy")"#]).await;
    every(1).skip("busy").run().await.unwrap();
    every(3).run().await.unwrap();
}

#[tokio::test]
async fn a_surplus_is_noted_and_fails_only_if_asked() {
    let hasty = || {
        Sweep::new(async |config| {
            let maps = maps(&Client::try_from(config)?);
            let child: ConfigMap = serde_json::from_value(json!({"metadata": {"generateName": "a-"}}))?;
            maps.create(&Default::default(), &child).await?;
            for surplus in maps.list(&ListParams::default()).await?.items.iter().skip(1) {
                maps.delete(&surplus.name_any(), &Default::default()).await?;
            }
            pending::<anyhow::Result<()>>().await
        })
        .only("crash")
    };
    let note = "surplus: the controller created 2 of the kind ConfigMap, and 1 without faults (crash-1)";
    assert_eq!(hasty().run().await.unwrap().notes()[0], note);
    fails(hasty().fail_on("surplus"), &["case crash-1", "created 2 of the kind ConfigMap"]).await;
}

#[tokio::test]
async fn the_least_role_is_enough_and_each_of_its_verbs_is_needed() {
    let folder = tempfile::tempdir().unwrap();
    let with = |role: &str| {
        std::fs::write(folder.path().join("role.yaml"), role).unwrap();
        of(right).role_from(folder.path()).only("role")
    };
    let least = of(right).only("crash-1").run().await.unwrap().least_role();
    assert!(least.contains("resources: [\"apps/status\"]\n  verbs: [\"patch\"]"), "{least}");
    assert_eq!(with(&least).run().await.unwrap().passed(), ["role-1"]);

    for (verb, words) in [
        (r#""create","#, r#"create resource "configmaps" in API group """#),
        (r#","watch""#, "watch resource"),
        ("/status", r#"patch resource "apps/status" in API group "example.com""#),
    ] {
        fails(
            with(&least.replace(verb, "")),
            &["case role-1", "The Role does not let the controller", words],
        )
        .await;
    }
    fails(with(&least.replace("ClusterRole", "Role")), &["at the cluster scope"]).await;

    // As in kubebuilder's folder, where neither of the other two roles is for the operator's work.
    let head = "---\napiVersion: rbac.authorization.k8s.io/v1\n";
    let role = |kind, name| {
        format!(
            "{head}kind: {kind}\nmetadata: {{name: {name}}}\nrules: [{{apiGroups: ['*'], resources: ['*'], verbs: ['*']}}]\n"
        )
    };
    let binding =
        |kind, name| format!("{head}kind: {kind}Binding\nroleRef: {{kind: {kind}, name: {name}}}\n");
    let others = role("ClusterRole", "editor")
        + &role("Role", "leader-election")
        + &binding("Role", "leader-election");
    let folder = least.replace(r#""create","#, "") + &binding("ClusterRole", "controller") + &others;
    fails(with(&folder), &[r#"create resource "configmaps""#]).await;
}

#[tokio::test]
async fn an_upgrade_that_leaves_the_older_child_is_found() {
    let older = async |config| {
        control(config, async |client, app| apply(&client, &app.child("old-name")).await.map(drop)).await
    };
    let words = [
        "case upgrade-1",
        "the older controller ran through step 1",
        "ConfigMap default/old-name is left over",
    ];
    fails(of(right).upgrade_from(older).only("upgrade"), &words).await;

    let same = async |config| control(config, right).await;
    let report = of(right).step(upgrade).step(delete).upgrade_from(same).only("upgrade").run().await.unwrap();
    assert_eq!(report.passed(), ["upgrade-1", "upgrade-2"]);
}

#[tokio::test]
async fn the_kubelet_makes_each_generation_ready() {
    let sweep = sweep(async |config| {
        let cluster = Cluster::from_config(config)?;
        let controller = Controller::new(&cluster.informer::<App>().start())
            .owns(&cluster.informer::<Deployment>().start());
        let running = controller.run(async move |_, ctx| {
            let (Some(app), client) = (ctx.object(), cluster.client()) else { return Ok(Action::done()) };
            let (name, labels) = (app.name_any(), json!({"app": app.name_any()}));
            let containers = json!([{"name": "main", "image": format!("web:{}", app.spec.version)}]);
            let wanted = json!({
                "apiVersion": "apps/v1", "kind": "Deployment",
                "metadata": {"name": name, "ownerReferences": [app.controller_owner_ref(&())]},
                "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": {"containers": containers}}},
            });
            let deployments = Api::<Deployment>::default_namespaced(client.clone());
            let deployment = deployments.patch(&name, &PatchParams::apply("controller"), &Patch::Apply(wanted)).await?;
            if deployment.status.is_some_and(|status| status.observed_generation == deployment.metadata.generation) {
                set_note(&client, &app, &app.spec.version).await?;
            }
            Ok(Action::done())
        });
        running.await
    });
    let runs = |version| {
        async move |client| apps(&client).get("web").await.map(|app| assert_eq!(app.note(), version))
    };
    let report =
        sweep.kubelet().step(runs("1")).step(upgrade).step(runs("2")).only("crash").run().await.unwrap();
    assert_eq!(report.passed().len(), 4);
}

#[tokio::test]
async fn a_twin_in_another_namespace_finds_a_cluster_scoped_child_that_both_name_alike() {
    let collides = of(async |client, app| {
        let role = json!({
            "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole",
            "metadata": {"name": app.name_any(), "labels": {"for": app.namespace()}},
        });
        let roles = Api::<ClusterRole>::all(client);
        roles.patch(&app.name_any(), &PatchParams::apply("controller"), &Patch::Apply(role)).await.map(drop)
    });
    let error =
        fails(collides.only("twin"), &["in another namespace", r#"/metadata/labels/for is "twin""#]).await;
    assert_eq!(error.cases(), ["twin-2"]);
}

#[tokio::test]
async fn in_real_time_a_controller_that_counts_its_retries_for_ever_is_judged_all_the_same() {
    let stuck = Sweep::new(async |config| {
        let client = Client::try_from(config)?;
        let map = |name: &str, tries: usize| {
            serde_json::from_value(json!({"metadata": {"name": name}, "data": {"tries": tries.to_string()}}))
        };
        for tries in 0.. {
            if maps(&client).create(&Default::default(), &map("a", 0)?).await.is_ok() {
                break;
            }
            apply(&client, &map("progress", tries)?).await?;
            sleep(Duration::from_millis(500)).await;
        }
        pending::<anyhow::Result<()>>().await
    });
    let sweep = stuck.real_time().quiet_for(Duration::from_secs(1)).longest_retry(Duration::from_secs(1));
    fails(sweep.only("crash"), &["ConfigMap default/progress is left over"]).await;
}
