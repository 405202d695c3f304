//! The four requests that a Reflector makes, and how each is written in HTTP.

use std::time::Duration;

use http::header::{ACCEPT, ACCEPT_ENCODING};
use kube::Resource;
use kube::client::Body;

use crate::options::WatchOptions;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Request {
    /// A watch that begins with every object and a marker.
    StreamingList {
        timeout: Duration,
    },
    /// One page of a consistent list. The first has no token.
    List {
        limit: Option<u32>,
        token: Option<String>,
    },
    /// A list of one object, for its resourceVersion: a watch from beyond that would stay silent.
    Probe,
    Watch {
        from: String,
        timeout: Duration,
    },
}

impl Request {
    /// The verb that RBAC sees.
    pub(crate) fn verb(&self) -> &'static str {
        if self.timeout().is_some() { "watch" } else { "list" }
    }

    /// When the server is to end the response. Only watches have this.
    pub(crate) fn timeout(&self) -> Option<Duration> {
        match self {
            Self::StreamingList { timeout } | Self::Watch { timeout, .. } => Some(*timeout),
            Self::List { .. } | Self::Probe => None,
        }
    }

    pub(crate) fn starts_a_list(&self) -> bool {
        matches!(self, Self::StreamingList { .. } | Self::List { token: None, .. })
    }
}

/// The objects that one watch is about.
#[derive(Clone, Debug)]
pub(crate) struct Collection {
    /// As kubectl names it: `deployments.apps`.
    pub(crate) resource: String,
    pub(crate) namespace: Option<String>,
    path: String,
    metadata_only: bool,
}

impl Collection {
    pub(crate) fn of<K: Resource>(dynamic_type: &K::DynamicType, namespace: Option<&str>) -> Self {
        let (plural, group) = (K::plural(dynamic_type), K::group(dynamic_type));
        Self {
            resource: if group.is_empty() { plural.into_owned() } else { format!("{plural}.{group}") },
            namespace: namespace.map(str::to_owned),
            path: K::url_path(dynamic_type, namespace),
            metadata_only: K::metadata_api(),
        }
    }

    pub(crate) fn http(
        &self,
        request: &Request,
        options: &WatchOptions,
        protobuf: bool,
        selects: bool,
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
        }
        if let Some(timeout) = request.timeout() {
            query.extend_pairs([("watch", "true"), ("allowWatchBookmarks", "true")]);
            query.append_pair("timeoutSeconds", &timeout.as_secs().to_string());
        }
        for (name, selector) in [("labelSelector", &options.labels), ("fieldSelector", &options.fields)] {
            if selects && !selector.is_empty() {
                query.append_pair(name, selector);
            }
        }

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

impl std::fmt::Display for Collection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{} in namespace {namespace:?}", self.resource),
            None => f.write_str(&self.resource),
        }
    }
}
