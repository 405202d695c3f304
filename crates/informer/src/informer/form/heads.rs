//! Only which version each object has, and whether it is being deleted. That is for `Context::fetch`.
//!
//! Whole metadata would not do: `kubectl apply` copies a Secret's data into an annotation.

use std::iter::empty;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use kube::core::{PartialObjectMeta, PartialObjectMetaExt};
use kube_informer_wire::{HeadBytes, HeadFields, Meta, Object};
use serde::Deserialize;

use super::{Arrival, Form, Taken};
use crate::key::Key;
use crate::reflector::{ReadError, Reader};
use crate::table::{Body, Packed, Purpose};

pub(super) struct HeadsForm(pub(super) Reader);

#[derive(Deserialize)]
struct OnlyDeletion {
    metadata: Deletion,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Deletion {
    deletion_timestamp: Option<Time>,
    finalizers: Option<Vec<String>>,
}

impl<K> Form<PartialObjectMeta<K>> for HeadsForm {
    fn reads_protobuf(&self) -> bool {
        self.0.decoder.reads_protobuf::<OnlyDeletion>()
    }

    fn take(&self, bytes: &Object<'_>, _: Arrival) -> Result<Taken<PartialObjectMeta<K>>, ReadError> {
        let OnlyDeletion { metadata } = self.0.decode(bytes)?;
        let Meta { name, namespace, uid, resource_version } = &bytes.meta;
        let head = HeadBytes::new(HeadFields {
            identity: [name, namespace, uid, resource_version].map(|text| &**text),
            generation: 0,
            deletion_time: metadata.deletion_timestamp.map(|time| time.0.as_second()),
            labels: empty(),
            owners: empty(),
            finalizers: metadata.finalizers.iter().flatten().map(String::as_str),
        });
        Ok((Body::Packed(Arc::new(OnlyHead(head))), None))
    }
}

struct OnlyHead(HeadBytes);

impl<K> Packed<PartialObjectMeta<K>> for OnlyHead {
    fn decode(self: Arc<Self>, _: &Key, _: Purpose) -> Result<Arc<PartialObjectMeta<K>>, Arc<str>> {
        let head = self.0.get();
        let [uid, resource_version] = [head.uid(), head.resource_version()].map(|text| Some(text.to_owned()));
        Ok(Arc::new(ObjectMeta { uid, resource_version, ..ObjectMeta::default() }.into_response_partial()))
    }

    fn head(&self) -> HeadBytes {
        self.0.clone()
    }
}
