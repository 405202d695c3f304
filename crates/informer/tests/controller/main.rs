//! Controllers against the embedded server, and against the real one where that makes a difference.

/// Makes two tests of each named `async fn(World)`.
macro_rules! on_both_servers {
    ($($name:ident),* $(,)?) => {
        mod embedded {
            $(#[tokio::test]
            async fn $name() {
                super::$name(crate::support::World::new().await).await;
            })*
        }
        mod real {
            $(#[tokio::test]
            #[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
            async fn $name() {
                super::$name(crate::support::World::real().await).await;
            })*
        }
    };
}

mod absence;
mod apps;
#[path = "../it/bystander.rs"]
mod bystander;
mod certainty;
mod children;
mod client;
#[path = "../support/common.rs"]
mod common;
mod dead_watches;
mod election;
mod examples;
mod fetch;
mod fetch_many;
#[path = "../it/hook.rs"]
mod hook;
mod keys;
#[cfg(unix)]
mod leaks;
mod lifecycle;
mod manager;
#[cfg(unix)]
mod operator_process;
mod operators_own;
mod optional;
mod outages;
mod own_object;
mod packed;
mod port;
#[cfg(unix)]
mod probes;
mod promises;
mod reads;
mod renewals;
mod retries;
mod rights;
mod run_with;
mod shards;
mod shutdown;
mod sources;
mod support;
mod time_slices;
mod unit_tests;
mod unreadable;
mod wake_ups;
mod warnings;
#[cfg(unix)]
mod webapp;
mod why;
mod writes;
