//! Bugs from public operators' issue trackers, each retold as a small operator with a `mended` switch.
//!
//! A retelling keeps the cause that the report names, and leaves out the rest of that operator. Its steps are those that
//! an author who did not know of the bug would write: they assert at most that a child was made, and where there is a
//! cloud, that nothing is left in it. Three need an input that is natural and yet no matter of course: a create after the
//! delete, a quantity of `1000m`, and an edit of the user's Secret. The sweep must fail
//! the broken operator, and pass the mended one and those in `habits`.

mod caches;
mod cloud;
mod context;
mod crashes;
mod deletes;
mod habits;
mod instance;
mod objects;
mod operator;
mod updates;
mod wakes;

use kube_informer_testkit::Sweep;

/// A name, the report on GitHub, and the sweep of the broken or the mended operator.
type Bug = (&'static str, &'static str, fn(bool) -> Sweep<'static>);

/// A name, and the sweep of a right operator.
type Habit = (&'static str, fn() -> Sweep<'static>);

/// After the arrow is the kind of case that finds the bug. `clean` is a run without faults.
macro_rules! bugs {
    ($($module:ident::$bug:ident, $report:literal $(=> $kind:literal)?;)+) => {
        const BUGS: &[Bug] = &[$((stringify!($bug), $report, $module::$bug)),+];

        $(mod $bug {
            $(#[tokio::test]
            async fn is_found() {
                super::find(super::$module::$bug(false), $kind).await;
            })?

            #[tokio::test]
            async fn passes_when_mended() {
                super::pass(super::$module::$bug(true)).await;
            }
        })+
    };
}

macro_rules! habits {
    ($($habit:ident;)+) => {
        const HABITS: &[Habit] = &[$((stringify!($habit), habits::$habit)),+];

        $(mod $habit {
            #[tokio::test]
            async fn passes() {
                super::pass(super::habits::$habit()).await;
            }
        })+
    };
}

bugs! {
    caches::stale_deletion_takes_the_volume, "pravega/zookeeper-operator#312" => "stale";
    // Only noted, as a surplus.
    caches::surplus_pods, "ray-project/kuberay#715";
    crashes::cloud_resource_made_twice, "aws-controllers-k8s/community#2062" => "refused";
    crashes::failed_read_taken_for_absence, "red-hat-storage/ocs-operator#4056" => "read";
    crashes::restart_changes_the_password, "arkmq-org/arkmq-org-broker-operator#122" => "restart";
    crashes::restart_forgotten, "Orange-OpenSource/nifikop#130" => "crash";
    crashes::volume_never_grown, "rabbitmq/cluster-operator#782" => "crash";
    deletes::cleanup_errors_dropped, "openkube-hub/KubeUser#54" => "refused";
    deletes::creates_before_it_finalizes, "banzaicloud/koperator#414" => "namespace";
    deletes::credentials_deleted_first, "Azure/azure-service-operator#4679" => "namespace";
    deletes::delete_missed_while_down, "zalando/postgres-operator#941" => "down";
    deletes::finalizer_added_too_late, "kubernetes-sigs/cluster-api-provider-aws#1454" => "race";
    deletes::missing_child_blocks_the_delete, "zalando/postgres-operator#2538" => "crash";
    deletes::shared_child_deleted, "istio/istio#24644" => "twin";
    // Missed: no step and no case makes such an object.
    updates::deletes_a_strangers_object, "VictoriaMetrics/operator#758";
    updates::disabled_child_stays, "open-telemetry/opentelemetry-operator#2651" => "direct";
    updates::environment_in_random_order, "confidential-containers/trustee-operator#167" => "clean";
    updates::label_never_removed, "pingcap/tidb-operator#4942" => "direct";
    updates::quantity_compared_as_text, "strimzi/strimzi-kafka-operator#648" => "clean";
    updates::version_in_the_selector, "open-telemetry/opentelemetry-operator#840" => "clean";
    wakes::deleted_child_not_made_again, "SAP/sap-btp-service-operator#488" => "delete";
    wakes::edited_child_not_restored, "redhat-developer/service-binding-operator#210" => "edit";
    wakes::failure_not_retried, "opendatahub-io/opendatahub-operator#1762" => "refused";
    wakes::referenced_secret_not_watched, "grafana/agent#655" => "restart";
}

habits! {
    deleted_volume;
    generated_password;
    hash_annotation;
    job_that_runs_once;
    kept_volume;
    holds_still_under_a_bad_spec;
    last_error_in_the_status;
    name_made_from_the_uid;
    periodic_requeue;
    resource_version_in_an_annotation;
    singleton;
    status_heartbeat;
}

/// Runs only that kind of case, which saves most of the time.
async fn find(sweep: Sweep<'_>, kind: &str) {
    let sweep = if kind == "clean" { sweep } else { sweep.only(kind) };
    let error = sweep.run().await.expect_err("the bug was not found");
    assert!(error.is_finding() && error.case().unwrap_or("clean").starts_with(kind), "{error}");
}

async fn pass(sweep: Sweep<'_>) {
    match sweep.run().await {
        Ok(report) => assert!(!report.passed().is_empty(), "{report}"),
        Err(error) => panic!("a false alarm: {error}"),
    }
}

#[tokio::test]
async fn surplus_pods_are_a_finding_if_that_is_asked_for() {
    find(caches::surplus_pods(false).fail_on("surplus"), "lag").await;
}

#[tokio::test]
#[ignore = "repeats the tests above, to print which case finds each bug"]
async fn at_least_seventeen_are_found() {
    let mut found = 0;
    for (name, report, sweep) in BUGS {
        let error = sweep(false).run().await.err().filter(|error| error.is_finding());
        let verdict = error.as_ref().map_or("missed", |error| error.case().unwrap_or("without a fault"));
        println!("{name:36}{report:50}{verdict}");
        found += usize::from(error.is_some());
    }
    assert!(found >= 17, "only {found} of {} are found", BUGS.len());
}

#[tokio::test]
#[ignore = "takes hours"]
async fn a_hundred_rounds_raise_no_false_alarm() {
    for round in 1..=std::env::var("SWEEP_ROUNDS").map_or(100, |rounds| rounds.parse().unwrap()) {
        let mended = BUGS.iter().map(|(name, _, sweep)| (name, sweep(true)));
        for (name, sweep) in mended.chain(HABITS.iter().map(|(name, sweep)| (name, sweep()))) {
            println!("round {round}: {name}");
            pass(sweep).await;
        }
    }
}
