//! The stand-in's requests, which see only the metadata of objects unless they need more.

use std::sync::Arc;

use http::Method;
use http::header::{ACCEPT, CONTENT_TYPE};
use http_body_util::BodyExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use kube::{Client, Error, Result};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::json::items;

const JSON: &str = "application/json";
const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";

/// A resource, in the version in which it is watched.
#[derive(PartialEq)]
pub(super) struct Type {
    pub(super) api_version: String,
    pub(super) kind: String,
    pub(super) plural: String,
    pub(super) namespaced: bool,
}

/// An object's metadata.
pub(super) struct Node {
    pub(super) of: Arc<Type>,
    pub(super) uid: String,
    /// Empty for a cluster-scoped object.
    pub(super) namespace: String,
    pub(super) name: String,
    version: String,
    pub(super) owners: Vec<OwnerReference>,
    pub(super) finalizers: Vec<String>,
    pub(super) deleting: bool,
}

pub(super) fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

fn root(api_version: &str) -> String {
    format!("/{}/{api_version}", if api_version.contains('/') { "apis" } else { "api" })
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

impl Type {
    /// `None` if the definition serves no version, or not yet.
    pub(super) fn of_definition(crd: &Value) -> Option<Self> {
        let (spec, conditions) = (&crd["spec"], items(&crd["status"]["conditions"]));
        conditions.iter().find(|it| it["type"] == "Established" && it["status"] == "True")?;
        // The stored version needs no conversion.
        let served = items(&spec["versions"]).iter().filter(|version| version["served"] == true);
        let version = served.max_by_key(|version| version["storage"] == true)?;
        Some(Self {
            api_version: format!("{}/{}", text(&spec["group"]), text(&version["name"])),
            kind: text(&spec["names"]["kind"]),
            plural: text(&spec["names"]["plural"]),
            namespaced: spec["scope"] == "Namespaced",
        })
    }

    /// `plural.group`, which is also the name of a custom resource's definition.
    pub(super) fn id(&self) -> String {
        match group_of(&self.api_version) {
            "" => self.plural.clone(),
            group => format!("{}.{group}", self.plural),
        }
    }

    /// The namespace and the name may be empty.
    pub(super) fn path(&self, namespace: &str, name: &str) -> String {
        let mut path = root(&self.api_version);
        if self.namespaced && !namespace.is_empty() {
            path += &format!("/namespaces/{namespace}");
        }
        path += &format!("/{}", self.plural);
        if !name.is_empty() {
            path += &format!("/{}", utf8_percent_encode(name, NON_ALPHANUMERIC));
        }
        path
    }
}

impl Node {
    fn new(of: &Arc<Type>, object: &Value) -> Result<Self> {
        let metadata = ObjectMeta::deserialize(&object["metadata"]).map_err(Error::SerdeError)?;
        Ok(Self {
            of: of.clone(),
            uid: metadata.uid.unwrap_or_default(),
            namespace: metadata.namespace.unwrap_or_default(),
            name: metadata.name.unwrap_or_default(),
            version: metadata.resource_version.unwrap_or_default(),
            owners: metadata.owner_references.unwrap_or_default(),
            finalizers: metadata.finalizers.unwrap_or_default(),
            deleting: metadata.deletion_timestamp.is_some(),
        })
    }

    pub(super) fn path(&self) -> String {
        self.of.path(&self.namespace, &self.name)
    }

    /// Whether it is being deleted, and this finalizer holds it.
    pub(super) fn waits_for(&self, finalizer: &str) -> bool {
        self.deleting && self.finalizers.iter().any(|name| name == finalizer)
    }

    /// The options that let a delete meet the object only as it is here.
    pub(super) fn preconditions(&self) -> Value {
        json!({"uid": self.uid, "resourceVersion": self.version})
    }
}

pub(super) struct Api(pub(super) Client);

impl Api {
    /// Every type whose objects can be watched and deleted, in its group's preferred version.
    pub(super) async fn discover(&self) -> Result<Vec<Type>> {
        let (groups, mut types) = (self.get("/apis").await?, Vec::new());
        let preferred =
            items(&groups["groups"]).iter().map(|group| text(&group["preferredVersion"]["groupVersion"]));
        for api_version in ["v1".to_owned()].into_iter().chain(preferred) {
            let list = match self.get(&root(&api_version)).await {
                // An aggregated API whose server is not there.
                Err(Error::Api(status)) if matches!(status.code, 404 | 503) => continue,
                list => list?,
            };
            for resource in items(&list["resources"]) {
                let allows = |verb: &str| items(&resource["verbs"]).iter().any(|it| it == verb);
                // The other Event API shows the same objects.
                if allows("watch") && allows("delete") && group_of(&api_version) != "events.k8s.io" {
                    types.push(Type {
                        api_version: api_version.clone(),
                        kind: text(&resource["kind"]),
                        plural: text(&resource["name"]),
                        namespaced: resource["namespaced"] == true,
                    });
                }
            }
        }
        Ok(types)
    }

    pub(super) async fn get(&self, path: &str) -> Result<Value> {
        self.call(Method::GET, path, JSON, &Value::Null).await
    }

    pub(super) async fn definition(&self, name: &str) -> Result<Option<Value>> {
        match self.get(&format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{name}")).await {
            Err(Error::Api(status)) if status.code == 404 => Ok(None),
            found => found.map(Some),
        }
    }

    /// `None` only if the server says that this name is free.
    pub(super) async fn find(&self, of: &Arc<Type>, namespace: &str, name: &str) -> Result<Option<Node>> {
        match self.call(Method::GET, &of.path(namespace, name), METADATA, &Value::Null).await {
            Err(Error::Api(status))
                if status.code == 404 && status.details.as_ref().is_some_and(|it| it.name == name) =>
            {
                Ok(None)
            }
            found => Node::new(of, &found?).map(Some),
        }
    }

    /// With the list's resourceVersion. An empty namespace stands for all.
    pub(super) async fn list(&self, of: &Arc<Type>, namespace: &str) -> Result<(Vec<Node>, String)> {
        let list = self.call(Method::GET, &of.path(namespace, ""), METADATA_LIST, &Value::Null).await?;
        let nodes =
            items(&list["items"]).iter().map(|object| Node::new(of, object)).collect::<Result<_>>()?;
        Ok((nodes, text(&list["metadata"]["resourceVersion"])))
    }

    /// Tells of each change, and whether it is a delete, until the watch ends or fails.
    pub(super) async fn watch(
        &self,
        of: &Arc<Type>,
        version: &str,
        on_event: impl Fn(Node, bool),
    ) -> Result<()> {
        let path = format!("{}?watch=1&resourceVersion={version}", of.path("", ""));
        let request = request(Method::GET, &path, METADATA, &Value::Null)?;
        let (mut body, mut buffer) = (self.0.send(request.map(Into::into)).await?.into_body(), Vec::new());
        while let Some(frame) = body.frame().await {
            buffer.extend_from_slice(&frame?.into_data().unwrap_or_default());
            while let Some(end) = buffer.iter().position(|&byte| byte == b'\n') {
                let event: Value = serde_json::from_slice(&buffer[..end]).map_err(Error::SerdeError)?;
                buffer.drain(..=end);
                match event["type"].as_str() {
                    Some("ADDED" | "MODIFIED") => on_event(Node::new(of, &event["object"])?, false),
                    Some("DELETED") => on_event(Node::new(of, &event["object"])?, true),
                    _ => return Ok(()),
                }
            }
        }
        Ok(())
    }

    /// Replaces one of the lists in an object's metadata, unless the object has changed since it was seen.
    pub(super) async fn set(&self, node: &Node, list: &str, value: Value) -> Result<()> {
        let patch = json!({"metadata": {"resourceVersion": node.version, list: value}});
        self.write(Method::PATCH, &format!("{}?fieldManager=kube-controller-manager", node.path()), &patch)
            .await
    }

    /// It is no error if the object has gone.
    pub(super) async fn write(&self, method: Method, path: &str, body: &Value) -> Result<()> {
        match self.call(method, path, JSON, body).await {
            Err(Error::Api(status)) if status.code == 404 => Ok(()),
            outcome => outcome.map(drop),
        }
    }

    async fn call(&self, method: Method, path: &str, accept: &str, body: &Value) -> Result<Value> {
        let is_read = method == Method::GET;
        let answer = self.0.request_text(request(method, path, accept, body)?).await?;
        if is_read { serde_json::from_str(&answer).map_err(Error::SerdeError) } else { Ok(Value::Null) }
    }
}

fn request(method: Method, path: &str, accept: &str, body: &Value) -> Result<http::Request<Vec<u8>>> {
    let content_type = if method == Method::PATCH { "application/merge-patch+json" } else { JSON };
    let request = http::Request::builder().method(method).uri(path);
    let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
    request.header(ACCEPT, accept).header(CONTENT_TYPE, content_type).body(body).map_err(Error::HttpError)
}
