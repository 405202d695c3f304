//! Controllers with one bug each. The sweep must find each bug, and pass each controller once it is mended.

mod on_informers;
mod on_kube;

use kube_informer_testkit::Sweep;

use crate::app::{create, delete, maps, sweep, upgrade};

/// Each line is a sweep, the case that fails, and what the report says of it.
macro_rules! bugs {
    ($($module:ident::$bug:ident, $steps:expr, $case:expr, $words:expr;)+) => {
        $(mod $bug {
            use super::*;

            pub(super) fn of(mended: bool) -> Sweep<'static> {
                $steps(sweep(async move |config| $module::$bug(config, mended).await))
            }

            #[tokio::test]
            async fn is_found() {
                find(of(false), $case, $words).await;
            }

            #[tokio::test]
            async fn passes_when_mended() {
                pass(of(true)).await;
            }
        })+

        #[tokio::test]
        #[ignore = "takes many minutes"]
        async fn a_hundred_sweeps_in_a_row_agree() {
            let rounds = std::env::var("SWEEP_ROUNDS").map_or(100, |rounds| rounds.parse().unwrap());
            for _ in 0..rounds {
                $(find($bug::of(false), $case, $words).await;
                pass($bug::of(true)).await;)+
            }
        }
    };
}

bugs! {
    on_kube::child_made_twice, short_life, Some("lag-configmaps"),
        "is left over: the number of ConfigMap default/web-***** is 2, and should be 1";
    on_kube::hot_loop, life, None, "never comes to rest: it has sent \"patch /api";
    on_kube::no_retry, life, Some("refused-1"), "ConfigMap default/web is missing";
    on_kube::missed_delete, life, Some("outage-3"), "ConfigMap default/web is left over";
    on_informers::leak_after_a_crash, life, Some("crash-4"), "ConfigMap default/web-1 is left over";
    on_informers::finalizer_removed_too_early, life, Some("crash-4"), "ConfigMap default/web-bucket is left over";
    on_informers::blind_retry, short_life, Some("lost-1"), "is 2, and should be 1";
    on_informers::successor_taken_for_the_original, replacement, Some("outage-2"), "/data/version is \"1\"";
    on_informers::passing_surplus, one_child, Some("lag-configmaps"), "failed: there are 2 children";
}

fn life(sweep: Sweep<'static>) -> Sweep<'static> {
    sweep.step(upgrade).step(delete)
}

/// For a controller that makes its child once, and never changes it.
fn short_life(sweep: Sweep<'static>) -> Sweep<'static> {
    sweep.step(delete)
}

fn replacement(sweep: Sweep<'static>) -> Sweep<'static> {
    sweep.step(async |client| {
        delete(client.clone()).await?;
        create(client, "2").await
    })
}

fn one_child(sweep: Sweep<'static>) -> Sweep<'static> {
    short_life(sweep).invariant(async |client| {
        let children = maps(&client).list(&Default::default()).await?.items.len();
        anyhow::ensure!(children <= 1, "there are {children} children");
        Ok(())
    })
}

async fn find(sweep: Sweep<'_>, case: Option<&str>, words: &str) {
    let kind = case.and_then(|case| case.split('-').next());
    let error = kind.into_iter().fold(sweep, Sweep::only).run().await.expect_err("the bug was not found");
    println!("{error}");
    assert_eq!(error.case(), case);
    assert!(error.to_string().contains(words));
}

async fn pass(sweep: Sweep<'_>) {
    let report = sweep.run().await.unwrap();
    assert!(report.not_reached().is_empty(), "{report}");
    for kind in ["crash-", "lost-", "refused-", "lag-", "outage-"] {
        assert!(report.passed().iter().any(|case| case.starts_with(kind)), "{report:?}");
    }
}

#[tokio::test]
async fn a_report_tells_the_fault_the_harm_and_how_to_see_it_again() {
    let folder = tempfile::tempdir().unwrap();
    let sweep = leak_after_a_crash::of(false).server(|server| server.real(false)).save_to(folder.path());
    let error = sweep.only("crash-4").run().await.unwrap_err();
    // Without the column of times.
    let untimed =
        |line: &str| line.split_once(" s  ").map_or(line.to_owned(), |(_, text)| format!("    {text}"));
    let report: Vec<String> = error.to_string().lines().map(untimed).collect();
    assert_eq!(
        report.join("\n").replace(folder.path().to_str().unwrap(), "saved"),
        include_str!("report.txt").trim_end()
    );

    let report = leak_after_a_crash::of(false).only("crash-3").run().await.unwrap();
    assert_eq!(report.passed(), ["crash-3"]);
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn a_real_server_shows_a_bug_and_passes_its_mending() {
    let real = |mended| child_made_twice::of(mended).server(|server| server.real(true));
    tokio::join!(find(real(false), Some("lag-configmaps"), "is 2, and should be 1"), pass(real(true)));
}
