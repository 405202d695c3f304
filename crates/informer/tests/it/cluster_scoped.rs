//! A namespace, for a type that has none.

use k8s_openapi::api::core::v1::{Namespace, Node};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube_informer::{DeltaFifo, Error, ErrorKind, NamespaceSet, Reflector, State, Status};
use kube_informer_testkit::Server;

use crate::support::{cluster, soon};

on_both_servers!(
    an_informer_is_blocked_and_names_the_cause,
    a_dynamic_informer_is_blocked_and_names_the_cause,
    a_reflector_is_blocked_and_names_the_cause,
    a_type_that_the_server_lacks_is_still_not_found,
);

#[track_caller]
fn expect_the_cause(synced: Result<(), Error>, status: Status) {
    let error = synced.unwrap_err();
    assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains("cluster-scoped"), "{error:?}");
    assert_eq!(status.state(), State::Blocked);
}

async fn an_informer_is_blocked_and_names_the_cause(server: Server) {
    let nodes = || cluster(&server).informer::<Node>();
    for builder in [nodes().namespace("default"), nodes().namespace_set(&NamespaceSet::from_iter(["a", "b"]))]
    {
        let informer = builder.start();
        expect_the_cause(soon(informer.synced()).await, informer.status());
    }
}

async fn a_dynamic_informer_is_blocked_and_names_the_cause(server: Server) {
    let roles =
        ApiResource::from_gvk(&GroupVersionKind::gvk("rbac.authorization.k8s.io", "v1", "ClusterRole"));
    for resource in [ApiResource::erase::<Node>(&()), ApiResource::erase::<Namespace>(&()), roles] {
        let informer = cluster(&server).informer_with::<DynamicObject>(resource).namespace("default").start();
        expect_the_cause(soon(informer.synced()).await, informer.status());
    }
}

async fn a_reflector_is_blocked_and_names_the_cause(server: Server) {
    let (cluster, fifo) = (cluster(&server), DeltaFifo::builder().build());
    let typed = Reflector::<Node>::builder(&cluster).namespace("default").spawn(&fifo);
    expect_the_cause(soon(typed.synced()).await, typed.status());

    let (nodes, fifo) = (ApiResource::erase::<Node>(&()), DeltaFifo::builder().build());
    let dynamic = Reflector::<DynamicObject>::builder_with(&cluster, nodes).namespace("default").spawn(&fifo);
    expect_the_cause(soon(dynamic.synced()).await, dynamic.status());
}

async fn a_type_that_the_server_lacks_is_still_not_found(server: Server) {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("example.com", "v1", "Widget"));
    let informer = cluster(&server).informer_with::<DynamicObject>(resource).namespace("default").start();
    let error = soon(informer.synced()).await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::NotFound && !error.to_string().contains("cluster-scoped"),
        "{error:?}"
    );
}
