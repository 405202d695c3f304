//! An operator's own metrics, readiness checks, signals and traces, on what others' users have reported.

mod spans;

use std::future::pending;
use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kube_informer::{Action, Controller, LeaderElection, Manager, Terminal};
use tokio::sync::{oneshot, watch};

use crate::support::{Journal, World, free_address, nothing, page, triggers, until};

on_both_servers!(
    a_registry_in_open_metrics_is_served_in_the_format_that_the_page_declares,
    a_metric_that_two_registries_have_is_served_once,
    a_check_can_keep_a_standby_unready_until_it_leads,
    new_settings_reach_a_key_that_is_running_and_one_that_has_given_up,
);

/// The page of a manager with these registries, once it has reconciled something.
async fn metrics_with(world: &World, registries: &[&'static str]) -> String {
    world.create("a", "1").await;
    let (address, controller) = (free_address(), Controller::new(&world.informers().0).name("own"));
    let manager = Manager::new(&world.cluster).add(controller.run_with((), nothing)).serve(&address);
    let manager = registries.iter().fold(manager, |manager, &text| manager.metrics(|| text.to_owned()));
    tokio::spawn(manager.shutdown_on(pending::<()>()).run());
    until(async || page(&address, "/metrics").await.1.contains(r#"workqueue_adds_total{name="own""#)).await;
    page(&address, "/metrics").await.1
}

/// prometheus/prometheus#8930, from kube-rs/controller-rs#11: an exemplar in a `text/plain` page failed the whole scrape.
/// prometheus/client_rust#194: a counter had no help there.
async fn a_registry_in_open_metrics_is_served_in_the_format_that_the_page_declares(world: World) {
    let open_metrics = r#"# HELP doc_runs Runs.
# TYPE doc_runs counter
doc_runs_total{why="a \"} # {b"} 3 # {trace_id="1"} 1.0
# HELP doc_time_seconds Time.
# TYPE doc_time_seconds histogram
# UNIT doc_time_seconds seconds
doc_time_seconds_sum 0.5 1617533722.954
doc_time_seconds_bucket{le="1.0"} 1 # {trace_id="27c2"} 0.5 1617533722.954
# TYPE doc_build info
doc_build_info{version="1"} 1
# TYPE doc_other unknown
doc_other 7
# EOF
"#;
    let expected = r#"
# HELP doc_runs_total Runs.
# TYPE doc_runs_total counter
doc_runs_total{why="a \"} # {b"} 3
# HELP doc_time_seconds Time.
# TYPE doc_time_seconds histogram
doc_time_seconds_sum 0.5
doc_time_seconds_bucket{le="1.0"} 1
# TYPE doc_build_info gauge
doc_build_info{version="1"} 1
doc_other 7
"#;
    let text = metrics_with(&world, &[open_metrics]).await;
    assert!(text.contains(expected), "{text}");
}

/// kubermatic/kubermatic#15088 and kubernetes-sigs/prow#718: the page broke when controller-runtime began to serve a metric that
/// the operator's registry had too.
async fn a_metric_that_two_registries_have_is_served_once(world: World) {
    let first = "# TYPE workqueue_adds_total counter\nworkqueue_adds_total{name=\"mail\"} 5\n\
                 # TYPE process_max_fds gauge\nprocess_max_fds 9\n# TYPE orders gauge\norders 1 1617533722954\n";
    let second = "# TYPE orders gauge\norders 2\n# TYPE workqueue_depth summary\nworkqueue_depth_count 1\n";
    let text = metrics_with(&world, &[first, second]).await;
    let starting = |start: &str| Vec::from_iter(text.lines().filter(|line| line.starts_with(start)));
    for name in ["workqueue_adds_total", "workqueue_depth", "process_max_fds", "orders"] {
        assert_eq!(starting(&format!("# TYPE {name} ")).len(), 1, "{name} in {text}");
    }
    assert_eq!(
        [starting("process_max_fds"), starting("orders")],
        [["process_max_fds 9"], ["orders 1 1617533722954"]]
    );
    let adds = starting("workqueue_adds_total").join("\n");
    assert!(adds.contains("\"mail\"") && text.contains(&adds), "a metric's lines are together: {text}");
    assert_eq!(text.contains("\nprocess_open_fds "), cfg!(target_os = "linux"));
}

#[tokio::test]
async fn a_histogram_comes_whole_from_one_registry_and_labels_may_be_in_any_order() {
    let first = r#"# TYPE wait histogram
wait_bucket{to="a,}",le="1"} 1
wait_bucket{to="a,}",le="+Inf"} 1
wait_count{to="a,}"} 1
# TYPE stock gauge
stock{a="1",b="2"} 1
"#;
    let second = r#"# TYPE wait histogram
wait_bucket{le="0.5",to="a,}"} 70
wait_bucket{le="+Inf",to="a,}"} 90
wait_sum{to="a,}"} 80
wait_bucket{le="+Inf",to="a,b"} 5
# TYPE stock gauge
stock{b="2",a="1"} 2
"#;
    let text = metrics_with(&World::new().await, &[first, second]).await;
    let expected = first.replace("# TYPE stock", "wait_bucket{le=\"+Inf\",to=\"a,b\"} 5\n# TYPE stock");
    assert!(text.contains(&expected) && !text.contains("stock{b="), "{text}");
}

#[tokio::test]
async fn a_metric_without_a_type_is_no_part_of_one_whose_name_it_begins_with() {
    let first = "# TYPE jobs gauge\njobs 1\n";
    let second = "# TYPE jobs counter\njobs 2\njobs_failed 3\n";
    let text = metrics_with(&World::new().await, &[first, second]).await;
    assert!(text.contains("\njobs 1\njobs_failed 3\n"), "{text}");
}

/// kubernetes-sigs/controller-runtime#3256: a replica was ready before it led, and there was no simple way to change that.
async fn a_check_can_keep_a_standby_unready_until_it_leads(world: World) {
    let replica = || {
        let (address, election) = (free_address(), LeaderElection::new(&world.cluster, "lock"));
        let (stop, stopped) = oneshot::channel::<()>();
        let manager = Manager::new(&world.cluster).election(&election).serve(&address).shutdown_on(stopped);
        let manager = manager.add(Controller::new(&world.informers().0).run_with((), nothing));
        tokio::spawn(manager.ready_when("leader", move || election.is_leader()).run());
        (address, stop)
    };
    let (first, stop) = replica();
    until(async || page(&first, "/readyz").await.0 == 200).await;
    let (second, _stop) = replica();
    until(async || page(&second, "/readyz").await == (503, "leader: not ready\n".into())).await;
    assert_eq!(page(&second, "/healthz").await.0, 200);
    drop(stop);
    until(async || page(&second, "/readyz").await.0 == 200).await;
}

/// kube-rs/kube#555: every object is to be reconciled when the operator's settings change.
async fn new_settings_reach_a_key_that_is_running_and_one_that_has_given_up(world: World) {
    let (journal, (settings, current), (signal, signals)) =
        (Journal::default(), watch::channel(1), triggers());
    world.create("running", "").await;
    world.create("invalid", "").await;
    let (go_on, may_go_on) = watch::channel(false);
    let controller = Controller::new(&world.informers().0).reconcile_all_on(signals);
    let state = (journal.clone(), current, may_go_on);
    tokio::spawn(controller.run_with(
        state,
        async |map: Arc<ConfigMap>, _, (journal, current, mut may_go_on)| {
            journal.note(format!("{} {}", map.name_any(), *current.borrow()));
            if map.name_any() == "invalid" {
                return Err(Terminal::new("the settings forbid it"));
            }
            may_go_on.wait_for(|may| *may).await.unwrap();
            Ok(Action::done())
        },
    ));
    journal.expect_only(&["running 1", "invalid 1"]).await;
    settings.send_replace(2);
    signal("reloaded");
    journal.expect_only(&["invalid 2"]).await;
    // The end of the stream does not end the controller.
    drop(signal);
    go_on.send_replace(true);
    journal.expect_only(&["running 2"]).await;
}
