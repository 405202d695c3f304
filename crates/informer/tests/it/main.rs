//! Both wirings as a user sees them. Most tests run against the embedded server and against a real one.

/// Makes two tests of each named `async fn(Server)`.
macro_rules! on_both_servers {
    ($($name:ident),* $(,)?) => {
        mod embedded {
            $(#[tokio::test]
            async fn $name() {
                super::$name(kube_informer_testkit::Server::embedded().await.unwrap()).await;
            })*
        }
        mod real {
            $(#[tokio::test]
            #[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
            async fn $name() {
                super::$name(kube_informer_testkit::Server::real().await.unwrap()).await;
            })*
        }
    };
}

mod by_hand;
mod bystander;
mod clients;
mod cluster_scoped;
mod drops;
mod errors;
mod hook;
mod index_functions;
mod lazy;
mod lazy_protobuf;
mod limits;
mod namespaces;
mod observability;
mod other_servers;
mod packed;
mod shared;
mod support;
mod time_slices;
mod unreadable;
