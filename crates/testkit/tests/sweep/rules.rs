//! What a sweep promises about crashes, clocks and the comparison, and what it says when it is used wrongly.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, Config, CustomResourceExt};
use kube_informer::{Cluster, Controller};
use kube_informer_testkit::Sweep;
use serde_json::json;
use tokio::time::sleep;

use crate::app::{App, AppSpec, apply, apps, fails, maps};

fn map(name: &str, value: impl ToString) -> ConfigMap {
    serde_json::from_value(json!({"metadata": {"name": name}, "data": {"key": value.to_string()}})).unwrap()
}

/// Writes one ConfigMap when it starts, and exits if it cannot.
async fn write_once(config: Config, value: impl ToString) -> kube::Result<()> {
    apply(&Client::try_from(config)?, &map("a", value)).await?;
    pending().await
}

fn simple() -> Sweep<'static> {
    Sweep::new(async |config| write_once(config, 1).await)
}

#[tokio::test]
async fn a_crash_ends_spawned_tasks_and_frees_the_lease() {
    let token = Arc::new(());
    let alive = Arc::downgrade(&token);
    let sweep = Sweep::new(async move |config| {
        let held = alive.upgrade();
        assert_eq!(alive.strong_count(), 2, "a task of an earlier life is alive");
        tokio::spawn(async move { (pending::<()>().await, held) });
        let lease: Lease = serde_json::from_value(json!({"metadata": {"name": "leader"}}))?;
        Api::default_namespaced(Client::try_from(Config::clone(&config))?)
            .create(&Default::default(), &lease)
            .await?;
        let annotations = json!({"control-plane.alpha.kubernetes.io/leader": fastrand::u64(..).to_string()});
        let older_lock =
            serde_json::from_value(json!({"metadata": {"name": "leader", "annotations": annotations}}))?;
        maps(&Client::try_from(Config::clone(&config))?).create(&Default::default(), &older_lock).await?;
        anyhow::Ok(write_once(config, 1).await?)
    });
    assert_eq!(sweep.run().await.unwrap().passed(), ["crash-1", "lost-1", "refused-1", "restart-0"]);
    assert_eq!(Arc::strong_count(&token), 1);
}

#[tokio::test]
async fn a_field_that_differs_by_chance_is_named_and_can_be_ignored() {
    let random = || Sweep::new(async |config| write_once(config, fastrand::u64(..)).await);
    fails(random(), &["without faults", r#".ignore("ConfigMap", "/data/key")"#]).await;
    random().ignore("ConfigMap", "/data/key").run().await.unwrap();
}

#[tokio::test]
async fn names_that_the_controller_makes_up_can_be_ignored() {
    let random = || {
        Sweep::new(async |config| {
            let client = Client::try_from(config)?;
            if maps(&client).list(&Default::default()).await?.items.is_empty() {
                apply(&client, &map(&fastrand::u64(..).to_string(), 1)).await?;
            }
            pending::<kube::Result<()>>().await
        })
    };
    fails(random(), &[r#".ignore("ConfigMap", "/metadata/name")"#]).await;
    assert_eq!(random().ignore("ConfigMap", "/metadata/name").run().await.unwrap().passed().len(), 5);
}

async fn write_for_ever(config: Config, value: impl Fn(usize) -> String) -> kube::Result<()> {
    let client = Client::try_from(config)?;
    for round in 0.. {
        apply(&client, &map("a", value(round))).await?;
        sleep(Duration::from_secs(30)).await;
    }
    Ok(())
}

#[tokio::test]
async fn a_heartbeat_is_rest_and_a_counter_is_not() {
    let heartbeat =
        Sweep::new(async |config| write_for_ever(config, |_| jiff::Timestamp::now().to_string()).await);
    assert_eq!(heartbeat.run().await.unwrap().passed().len(), 4);
    let counter = Sweep::new(async |config| write_for_ever(config, |round| round.to_string()).await);
    fails(
        counter,
        &["never comes to rest", "ConfigMap default/a 200 times", r#".ignore("ConfigMap", "/data/key")"#],
    )
    .await;
}

#[tokio::test]
async fn a_controller_that_waits_for_another_thread_passes_in_real_time() {
    let sweep = Sweep::new(async |config| {
        let (done, wait) = tokio::sync::oneshot::channel();
        std::thread::spawn(|| done.send(1));
        write_once(config, wait.await.unwrap()).await
    });
    let report = sweep.real_time().quiet_for(Duration::from_secs(2)).only("crash-1").run().await.unwrap();
    assert_eq!(report.passed(), ["crash-1"]);
}

#[tokio::test]
async fn blocking_work_is_waited_for() {
    let sweep = Sweep::new(async |config| {
        tokio::task::spawn_blocking(|| std::thread::sleep(Duration::from_millis(200))).await.unwrap();
        write_once(config, 1).await
    });
    assert_eq!(sweep.run().await.unwrap().passed().len(), 4);
}

#[tokio::test]
async fn a_crash_loop_fails() {
    let sweep = Sweep::new(async |config| {
        maps(&Client::try_from(config)?).create(&Default::default(), &map("a", 1)).await?;
        pending::<kube::Result<()>>().await
    });
    fails(sweep, &["case crash-1", "must keep running, but it returned Err(", "409 AlreadyExists"]).await;
}

#[tokio::test]
async fn a_case_whose_write_does_not_come_is_not_called_passed() {
    let lives = AtomicUsize::new(0);
    let sweep = Sweep::new(async move |config| {
        if lives.fetch_add(1, SeqCst) < 2 {
            return write_once(config, 1).await;
        }
        maps(&Client::try_from(config)?).create(&Default::default(), &map("a", 1)).await?;
        pending().await
    });
    let report = sweep.skip("restart").run().await.unwrap();
    assert_eq!((report.passed().len(), report.not_reached().len()), (0, 3));
}

#[tokio::test]
async fn mistakes_are_explained() {
    fails(Sweep::new(async |_| pending::<()>().await), &["changed nothing"]).await;
    fails(Sweep::new(async |_| ()), &["must keep running, but it returned ()"]).await;
    fails(Sweep::new::<()>(async |_| panic!("oh {}", 1 + 1)), &["panicked: oh 2"]).await;
    let without_crd = Sweep::new(async |config| {
        let apps = Cluster::from_config(config)?.informer::<App>().start();
        Controller::new(&apps).run(async |_, _| Ok(kube_informer::Action::done())).await
    });
    fails(without_crd, &["must keep running", "apps"]).await;

    fails(
        simple().step(async |client| maps(&client).get("b").await),
        &["Your step 1 at ", "rules.rs:", "not found"],
    )
    .await;
    let wrong =
        async |client| maps(&client).get("a").await.map(|map| assert!(map.data.is_none(), "it has data"));
    fails(simple().step(wrong), &["Your step 1", "it has data"]).await;
    fails(simple().only("crash-2"), &["the cases are crash-1, lost-1, refused-1"]).await;
    fails(simple().only("cash"), &["the kinds are role, crash"]).await;
    fails(simple().skip("twins"), &["there is no \"twins\" to skip", "twin, "]).await;
    fails(simple().fail_on("crash"), &["surplus, drift, leftover"]).await;
    fails(simple().jobs(0), &["at least one job"]).await;
    fails(simple().ignore("ConfigMap", "data.key"), &["JSON pointer"]).await;
    fails(simple().quiet_for(Duration::MAX), &["at most a day"]).await;
    fails(simple().server(|server| server.real(true).controllers(true)), &["play their part in steps"]).await;
}

#[tokio::test]
#[ignore = "takes a minute"]
async fn what_would_hang_is_explained() {
    let spinning = Sweep::new::<()>(async |_| {
        loop {
            tokio::task::yield_now().await;
        }
    });
    let waiting = simple().step(async |_| pending::<kube::Result<()>>().await);
    tokio::join!(fails(spinning, &["A task spins"]), fails(waiting, &["Your step 1", "do not wait for it"]));
}

#[tokio::test]
async fn a_controller_may_install_its_own_definition() {
    let sweep = Sweep::new(async |config| {
        let (client, params) = (Client::try_from(config)?, PatchParams::apply("controller"));
        let definitions = Api::<CustomResourceDefinition>::all(client.clone());
        definitions.patch(App::crd_name(), &params, &Patch::Apply(App::crd())).await?;
        let app = App::new("web", AppSpec { version: "1".into() });
        apps(&client).patch("web", &params, &Patch::Apply(app)).await?;
        pending::<kube::Result<()>>().await
    });
    assert_eq!(sweep.run().await.unwrap().passed().len(), 7);
}

#[tokio::test(start_paused = true)]
async fn a_test_with_a_paused_clock_is_refused() {
    fails(simple(), &["start_paused"]).await;
}

#[tokio::test]
async fn a_time_within_a_text_is_no_difference_and_one_in_seconds_is_not_blamed_on_a_fault() {
    let of = |time: fn() -> String| Sweep::new(async move |config| write_once(config, time()).await);
    of(|| format!("made at {}.", jiff::Timestamp::now())).run().await.unwrap();
    fails(of(|| jiff::Timestamp::now().as_second().to_string()), &["in a run without faults"]).await;
}

#[tokio::test]
async fn a_blind_retry_is_found_however_late_it_comes() {
    let sweep = Sweep::new(async |config| {
        let maps = maps(&Client::try_from(config)?);
        let child: ConfigMap = serde_json::from_value(json!({"metadata": {"generateName": "a-"}}))?;
        if maps.list(&Default::default()).await?.items.is_empty() {
            while maps.create(&Default::default(), &child).await.is_err() {
                sleep(Duration::from_secs(300)).await;
            }
        }
        pending::<anyhow::Result<()>>().await
    });
    fails(sweep, &["case lost-1", "is 2, and should be 1"]).await;
}

#[tokio::test]
async fn a_hot_loop_is_told_by_its_write_and_its_field() {
    let sweep = Sweep::new(async |config| {
        let client = Client::try_from(config)?;
        while maps(&client).get_opt("other").await?.is_none() {
            apply(&client, &map("a", jiff::Timestamp::now())).await?;
        }
        kube::Result::<()>::Ok(())
    });
    fails(sweep, &["never comes to rest", r#""apply ConfigMap default/a" makes a new version at /data/key"#])
        .await;
}
