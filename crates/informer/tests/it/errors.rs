//! What lies under an error.

use std::error::Error;
use std::io;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::client::{AuthError, Body};
use kube_informer::{Cluster, ErrorKind};

use crate::support::soon;

fn chain<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

fn io_kind(error: &(dyn Error + 'static)) -> Option<io::ErrorKind> {
    chain(error).find_map(|cause| cause.downcast_ref().map(io::Error::kind))
}

#[tokio::test]
async fn a_refused_connection_is_the_source_for_an_informer_and_for_a_client() {
    // Bound and not listening, so that nobody else can take the port.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    let cluster = Cluster::from_config(kube::Config::new(url.parse().unwrap())).unwrap();

    let error = Api::<ConfigMap>::default_namespaced(cluster.client()).get("a").await.unwrap_err();
    assert_eq!(io_kind(&error), Some(io::ErrorKind::ConnectionRefused));

    let maps = cluster.informer::<ConfigMap>().start();
    let error = soon(async {
        loop {
            match maps.status().cause() {
                Some(error) => break error.clone(),
                None => tokio::time::sleep(std::time::Duration::from_millis(5)).await,
            }
        }
    })
    .await;
    assert_eq!(
        (error.kind(), io_kind(&error)),
        (ErrorKind::Unreachable, Some(io::ErrorKind::ConnectionRefused))
    );
}

#[tokio::test]
async fn a_loaders_error_is_the_source() {
    let loading = Cluster::from_loader(async || Err(io::Error::from(io::ErrorKind::NotFound)));
    assert_eq!(io_kind(&loading.await.unwrap_err()), Some(io::ErrorKind::NotFound));
}

#[tokio::test]
async fn what_the_plugin_of_a_programs_own_client_prints_stays_out() {
    // As kube's layer fails when it cannot renew a token.
    let failing = tower::service_fn(async |_: http::Request<Body>| {
        let out =
            std::process::Output { status: Default::default(), stdout: "private".into(), stderr: Vec::new() };
        Err::<http::Response<Body>, _>(AuthError::AuthExecRun { cmd: "login".into(), out: out.into() })
    });
    let cluster = Cluster::from_client(kube::Client::new(failing, "default"));
    let of_client = Api::<ConfigMap>::default_namespaced(cluster.client()).get("a").await.unwrap_err();
    assert!(!format!("{of_client:?}").contains("private"), "{of_client:?}");
    let of_informer = soon(cluster.informer::<ConfigMap>().start().synced()).await.unwrap_err();
    assert!(of_informer.to_string().contains("'login' failed"), "{of_informer}");
    for cause in chain(&of_informer).chain(chain(&of_client)) {
        assert!(!format!("{cause} {cause:?}").contains("private"), "{cause}");
    }
}
