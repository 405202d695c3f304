//! Where a collection is on the server, and how each request for it is written in HTTP.

use http::header::{ACCEPT, ACCEPT_ENCODING};
use kube::Resource;
use kube::client::Body;
use kube_informer_model::{FieldSelector, ShardRange};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::request::Request;
use crate::scope::{WatchOptions, resource_name};

/// The objects that one watch is about.
#[derive(Clone, Debug)]
pub(crate) struct Collection {
    /// As kubectl names it: `deployments.apps`.
    pub(crate) resource: String,
    pub(crate) namespace: Option<String>,
    pub(super) plural: String,
    /// Where the server lists the types of its group and version.
    pub(super) discovery_path: String,
    path: String,
    metadata_only: bool,
}

impl Collection {
    pub(crate) fn of<K: Resource>(dynamic_type: &K::DynamicType, namespace: Option<&str>) -> Self {
        let root = if K::group(dynamic_type).is_empty() { "api" } else { "apis" };
        Self {
            resource: resource_name::<K>(dynamic_type),
            namespace: namespace.map(str::to_owned),
            plural: K::plural(dynamic_type).into_owned(),
            discovery_path: format!("/{root}/{}", K::api_version(dynamic_type)),
            path: K::url_path(dynamic_type, namespace),
            metadata_only: K::metadata_api(),
        }
    }

    /// The same, but never as metadata alone.
    pub(super) fn whole_objects(self) -> Self {
        Self { metadata_only: false, ..self }
    }

    /// Where one of its objects is.
    pub(crate) fn path_of(&self, name: &str) -> String {
        format!("{}/{}", self.path, escape_name(name))
    }

    pub(crate) fn http(
        &self,
        request: &Request,
        options: &WatchOptions,
        protobuf: bool,
        selects: bool,
        shard: Option<&ShardRange>,
    ) -> Result<http::Request<Body>, http::Error> {
        let mut query = form_urlencoded::Serializer::new(String::new());
        match request {
            Request::StreamingList { .. } => {
                query.extend_pairs([("sendInitialEvents", "true"), ("resourceVersionMatch", "NotOlderThan")]);
            }
            Request::List { limit, token } => {
                query.extend_pairs(limit.map(|limit| ("limit", limit.to_string())));
                query.extend_pairs(token.as_ref().map(|token| ("continue", token)));
            }
            Request::Probe => drop(query.append_pair("limit", "1")),
            Request::Watch { from, .. } => drop(query.append_pair("resourceVersion", from)),
            Request::WatchAhead { .. } | Request::CatchUp { .. } => {}
        }
        if let Some(timeout) = request.timeout() {
            query.extend_pairs([("watch", "true"), ("allowWatchBookmarks", "true")]);
            query.append_pair("timeoutSeconds", &timeout.as_secs().to_string());
        }
        let fields = ("fieldSelector", &options.fields, selects || is_indexed(&options.fields));
        for (name, selector, is_sent) in [("labelSelector", &options.labels, selects), fields] {
            if is_sent && !selector.is_empty() {
                query.append_pair(name, selector);
            }
        }
        query.extend_pairs(
            shard.filter(|_| *request != Request::Probe).map(|it| ("shardSelector", it.to_string())),
        );

        let form = match (self.metadata_only, request.timeout()) {
            (false, _) => "",
            (true, Some(_)) => ";as=PartialObjectMetadata;g=meta.k8s.io;v=v1",
            (true, None) => ";as=PartialObjectMetadataList;g=meta.k8s.io;v=v1",
        };
        let protobuf =
            if protobuf { format!("application/vnd.kubernetes.protobuf{form}, ") } else { String::new() };
        // An aggregated server may not know the metadata-only form, and whole objects decode as well.
        let fallback = if self.metadata_only { ", application/json" } else { "" };
        let accept = format!("{protobuf}application/json{form}{fallback}");
        let mut http = http::Request::get(format!("{}?{}", self.path, query.finish())).header(ACCEPT, accept);
        if options.gzip {
            http = http.header(ACCEPT_ENCODING, "gzip");
        }
        http.body(Body::empty())
    }
}

/// As a part of a path.
pub(crate) fn escape_name(name: &str) -> impl std::fmt::Display {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');
    utf8_percent_encode(name, ESCAPED)
}

/// Whether the server finds this field selector's objects without a look at the others.
fn is_indexed(fields: &str) -> bool {
    let keys = ["spec.nodeName", "metadata.name", "metadata.namespace"];
    FieldSelector::parse(fields)
        .is_ok_and(|fields| fields.terms().any(|term| keys.contains(&term.path()) && !term.is_negated()))
}

impl std::fmt::Display for Collection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{} in namespace {namespace:?}", self.resource),
            None => f.write_str(&self.resource),
        }
    }
}
