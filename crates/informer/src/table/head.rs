//! What is known of an object without decoding it.

use std::borrow::Cow;

use either::Either::{Left, Right};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use kube_informer_wire::{HeadBytes, HeadFields, Owner, owner_of};

/// A view of an object's identity, labels, owners and finalizers, in whatever form its body has.
pub(crate) enum Head<'a> {
    /// That of a decoded object.
    Decoded(&'a ObjectMeta),
    /// That of any other: its first bytes.
    Bytes(Cow<'a, HeadBytes>),
}

impl Head<'_> {
    /// `metadata.uid`, or "".
    pub(crate) fn uid(&self) -> &str {
        match self {
            Self::Decoded(meta) => meta.uid.as_deref().unwrap_or_default(),
            Self::Bytes(head) => head.get().uid(),
        }
    }

    /// `metadata.resourceVersion`, or "".
    pub(crate) fn resource_version(&self) -> &str {
        match self {
            Self::Decoded(meta) => meta.resource_version.as_deref().unwrap_or_default(),
            Self::Bytes(head) => head.get().resource_version(),
        }
    }

    /// `metadata.generation`, or 0.
    pub(crate) fn generation(&self) -> i64 {
        match self {
            Self::Decoded(meta) => meta.generation.unwrap_or_default(),
            Self::Bytes(head) => head.get().generation(),
        }
    }

    /// `metadata.deletionTimestamp`, in seconds.
    pub(crate) fn deletion_time(&self) -> Option<i64> {
        match self {
            Self::Decoded(meta) => meta.deletion_timestamp.as_ref().map(|time| time.0.as_second()),
            Self::Bytes(head) => head.get().deletion_time(),
        }
    }

    /// `metadata.labels`, in the order of their names.
    pub(crate) fn labels(&self) -> impl Iterator<Item = (&str, &str)> {
        match self {
            Self::Decoded(meta) => {
                Left(meta.labels.iter().flatten().map(|(name, value)| (&**name, &**value)))
            }
            Self::Bytes(head) => Right(head.get().labels()),
        }
    }

    /// The value of one of them.
    pub(crate) fn label(&self, name: &str) -> Option<&str> {
        self.labels().find_map(|(found, value)| (found == name).then_some(value))
    }

    /// `metadata.ownerReferences`
    pub(crate) fn owners(&self) -> impl Iterator<Item = Owner<'_>> {
        match self {
            Self::Decoded(meta) => Left(meta.owner_references.iter().flatten().map(borrowed)),
            Self::Bytes(head) => Right(head.get().owners()),
        }
    }

    /// `metadata.finalizers`
    pub(crate) fn finalizers(&self) -> impl Iterator<Item = &str> {
        match self {
            Self::Decoded(meta) => Left(meta.finalizers.iter().flatten().map(String::as_str)),
            Self::Bytes(head) => Right(head.get().finalizers()),
        }
    }
}

fn borrowed(owner: &OwnerReference) -> Owner<'_> {
    let texts = [&owner.api_version, &owner.kind, &owner.name, &owner.uid].map(String::as_str);
    owner_of(texts, [owner.controller, owner.block_owner_deletion])
}

/// The head for an object whose own bytes are none: one in JSON, or an unreadable one.
pub(crate) fn head_of(meta: &ObjectMeta) -> HeadBytes {
    let (head, identity) =
        (Head::Decoded(meta), [&meta.name, &meta.namespace, &meta.uid, &meta.resource_version]);
    HeadBytes::new(HeadFields {
        identity: identity.map(|text| text.as_deref().unwrap_or_default()),
        generation: head.generation(),
        deletion_time: head.deletion_time(),
        labels: head.labels(),
        owners: head.owners(),
        finalizers: head.finalizers(),
    })
}

#[test]
fn a_head_of_bytes_says_what_the_decoded_one_does() {
    let meta: ObjectMeta = k8s_openapi::serde_json::from_str(
        r#"{"uid":"u1","resourceVersion":"17","generation":3,"deletionTimestamp":"2020-01-01T00:00:00Z",
        "labels":{"a":"b","c":""},"finalizers":["f"],
        "ownerReferences":[{"apiVersion":"v1","kind":"K","name":"n","uid":"o","controller":false}]}"#,
    )
    .unwrap();
    let owner = owner_of(["v1", "K", "n", "o"], [Some(false), None]);
    for head in [Head::Decoded(&meta), Head::Bytes(Cow::Owned(head_of(&meta)))] {
        assert_eq!(
            (head.uid(), head.resource_version(), head.deletion_time()),
            ("u1", "17", Some(1_577_836_800))
        );
        assert_eq!(["a", "b", "c"].map(|name| head.label(name)), [Some("b"), None, Some("")]);
        assert!(head.owners().eq([owner]) && head.finalizers().eq(["f"]));
    }
}
