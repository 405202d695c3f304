//! The test's own objects. They go through the API as any client's do, so a real server takes them too.

use std::any::TypeId;

use k8s_openapi::api::core::v1::Namespace;
use kube::api::{DynamicObject, Patch, PatchParams};
use kube::core::{ApiResource, ClusterResourceScope};
use kube::{Api, Resource};
use kube_informer::Key;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::ReconcileTest;
use crate::Error;
use crate::error::Result;

/// The fields of the metadata that are the server's to set.
const SERVERS_FIELDS: [&str; 7] = [
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "generation",
    "managedFields",
    "resourceVersion",
    "uid",
];

impl ReconcileTest {
    /// Creates or changes an object by server-side apply, and gives it as it is stored, with the uid that the server has chosen.
    ///
    /// Its status is stored too. Its namespace is `default` unless it says otherwise, and is created if need be. With a
    /// `deletionTimestamp` it is then deleted, so that it is terminating, for which it needs a finalizer.
    pub async fn apply<K>(&self, object: &K) -> Result<K>
    where
        K: Resource<DynamicType = ()> + Serialize + DeserializeOwned + 'static,
    {
        let (meta, kind) = (object.meta(), K::kind(&()));
        let invalid = |why: &str| Error::Invalid(format!("cannot apply the {kind}: {why}"));
        let name = meta.name.as_deref().ok_or_else(|| invalid("it has no name"))?;
        let is_terminating = meta.deletion_timestamp.is_some();
        if is_terminating && meta.finalizers.as_ref().is_none_or(Vec::is_empty) {
            return Err(invalid("with a deletionTimestamp and no finalizer it would be gone"));
        }
        let namespace = is_namespaced::<K>().then(|| meta.namespace.as_deref().unwrap_or("default"));
        if let Some(namespace) = namespace {
            self.ensure_namespace(namespace).await?;
        }
        let key = Key::new(namespace, name);
        let (api, as_test) = (self.api::<K>(&key)?, PatchParams::apply("test").force());

        let mut whole = serde_json::to_value(object).map_err(|error| invalid(&error.to_string()))?;
        let Some(metadata) = whole.get_mut("metadata").and_then(Value::as_object_mut) else {
            return Err(invalid("it has no metadata"));
        };
        metadata.retain(|field, _| !SERVERS_FIELDS.contains(&field.as_str()));
        (whole["apiVersion"], whole["kind"]) = (json!(K::api_version(&())), json!(kind));
        let mut stored = api.patch(name, &as_test, &Patch::Apply(&whole)).await?;
        if !whole["status"].is_null() {
            let status =
                json!({ "apiVersion": whole["apiVersion"], "kind": kind, "status": whole["status"] });
            match api.patch_status(name, &as_test, &Patch::Apply(status)).await {
                // Without the subresource, the status is a field like any other.
                Err(kube::Error::Api(status)) if status.code == 404 => {}
                result => stored = result?,
            }
        }
        if is_terminating {
            stored = api.delete(name, &Default::default()).await?.left().unwrap_or(stored);
        }
        typed(&stored)
    }

    /// The object as the server has it now. The key is like `default/web`, or a bare name if the kind has no namespaces.
    pub async fn get<K>(&self, key: impl Into<Key>) -> Result<Option<K>>
    where
        K: Resource<DynamicType = ()> + DeserializeOwned + 'static,
    {
        let key = key.into();
        self.api::<K>(&key)?.get_opt(key.name()).await?.as_ref().map(typed).transpose()
    }

    /// Deletes an object. One that has a finalizer is terminating afterwards.
    pub async fn delete<K: Resource<DynamicType = ()> + 'static>(&self, key: impl Into<Key>) -> Result<()> {
        let key = key.into();
        Ok(self.api::<K>(&key)?.delete(key.name(), &Default::default()).await.map(drop)?)
    }

    fn api<K: Resource<DynamicType = ()> + 'static>(&self, key: &Key) -> Result<Api<DynamicObject>> {
        let (client, resource) = (self.server.client(), ApiResource::erase::<K>(&()));
        match (key.namespace(), is_namespaced::<K>()) {
            (Some(namespace), true) => Ok(Api::namespaced_with(client, namespace, &resource)),
            (None, false) => Ok(Api::all_with(client, &resource)),
            (_, true) => Err(Error::Invalid(format!("the key of a {} is like default/{key}", resource.kind))),
            (_, false) => Err(Error::Invalid(format!("the key of a {} is a bare name", resource.kind))),
        }
    }

    async fn ensure_namespace(&self, name: &str) -> Result<()> {
        let (api, mut namespace) = (Api::all(self.server.client()), Namespace::default());
        namespace.metadata.name = Some(name.to_owned());
        match api.create(&Default::default(), &namespace).await {
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(()),
            result => Ok(result.map(drop)?),
        }
    }
}

fn is_namespaced<K: Resource + 'static>() -> bool {
    TypeId::of::<K::Scope>() != TypeId::of::<ClusterResourceScope>()
}

fn typed<K: DeserializeOwned>(object: &DynamicObject) -> Result<K> {
    Ok(serde_json::from_value(json!(object)).map_err(kube::Error::SerdeError)?)
}
