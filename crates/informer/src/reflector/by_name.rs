//! Gets one object by its name, for those who may neither list nor watch it.

use http::header::ACCEPT;
use kube::client::Body;
use kube_informer_connect::Connection;

use super::collection::Collection;
use super::machine::Cause;
use super::report::error_for;
use super::response::read_whole;
use super::throttle::Throttle;
use crate::error::Error;

/// The object as JSON, or `None` if the server says that there is no such object.
pub(crate) async fn get_by_name(
    connection: &Connection,
    throttle: &Throttle,
    collection: &Collection,
    name: &str,
    metadata_only: bool,
) -> Result<Option<Vec<u8>>, Error> {
    let partial = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1, application/json";
    let accept = if metadata_only { partial } else { "application/json" };
    let request = || http::Request::get(collection.path_of(name)).header(ACCEPT, accept).body(Body::empty());
    match throttle.send(connection, || read_whole(connection, request())).await {
        Ok(bytes) => Ok(Some(bytes)),
        // A missing type, or a proxy's missing route, is a 404 too, but names no object.
        Err(error) if error.code == Some(404) && error.name.as_deref() == Some(name) => Ok(None),
        Err(error) => Err(error_for(&Cause { verb: "get", error }, collection)),
    }
}
