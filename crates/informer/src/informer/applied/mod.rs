//! What a store keeps of a child that `Context::apply` has written, to tell without a request that another apply would
//! change nothing. That takes two facts:
//!
//! 1. The same is wanted as last time. The child has an annotation, the *receipt*, with a hash of what was applied.
//! 2. Nobody has touched it since. Whoever changes or removes a field takes it out of our entry in `managedFields`, so
//!    that entry must still have every field that is wanted.
//!
//! No values are compared, so it does not matter how the server or a webhook has rewritten them. Both facts are read from
//! the server's bytes, and so do not depend on the informer's type, form or transform.

mod owned;
mod set;

use std::fmt;
use std::hash::Hash;

use kube::Resource;
use kube_informer_wire::{Decoder, DecoderOptions, Needle, Object};
use serde::Deserialize;
use serde_json::{Value, json};
use xxhash_rust::xxh3::Xxh3;

use self::owned::{Kind, Owned};
use self::set::{Set, Text};

/// It is stored on users' objects, so it can never change.
pub(crate) const RECEIPT: &str = "kube-informer/applied";

/// Four hashes. A Secret's values are in none of them, since an annotation is shown where they are not.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Receipt {
    pub(crate) writer: Writer,
    /// Of the owner's uid and the child's key, so that it does not hold for a copy of the child.
    pub(crate) owner: u64,
    pub(crate) content: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Writer {
    manager: u32,
    controller: u32,
}

impl Writer {
    pub(crate) fn new(field_manager: &str, controller: &str) -> Self {
        Self { manager: hash(&[field_manager]) as u32, controller: hash(&[controller]) as u32 }
    }
}

/// It is the same in every process and version.
pub(crate) fn hash(texts: &[&str]) -> u64 {
    let mut hasher = Xxh3::new();
    for text in texts {
        hasher.update(text.as_bytes());
        hasher.update(b"\0");
    }
    hasher.digest()
}

impl fmt::Display for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { writer: Writer { manager, controller }, owner, content } = self;
        write!(f, "{manager:08x}-{controller:08x}-{owner:016x}-{content:016x}")
    }
}

impl Receipt {
    pub(crate) fn on(object: &Value) -> Option<Self> {
        Self::parse(object["metadata"]["annotations"][RECEIPT].as_str()?)
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        let mut parts = text.splitn(4, '-').map(|part| u64::from_str_radix(part, 16).ok());
        let mut next = || parts.next().flatten();
        let writer = Writer { manager: next()?.try_into().ok()?, controller: next()?.try_into().ok()? };
        Some(Self { writer, owner: next()?, content: next()? })
    }
}

/// The two facts about one version of a child.
pub struct Applied {
    pub(crate) receipt: Receipt,
    /// An [`Owned`] as JSON, which takes a fraction of its memory.
    owned: Box<str>,
}

impl Applied {
    /// Whether to apply this, with its receipt, would certainly change nothing.
    pub(crate) fn is_up_to_date(&self, wanted: &Value) -> bool {
        Receipt::on(wanted) == Some(self.receipt)
            && serde_json::from_str(&self.owned).is_ok_and(|owned: Owned<'_>| owned.has_object(wanted))
    }

    /// Two versions for which it is equal are up to date with the same.
    pub(crate) fn digest(&self) -> u64 {
        let Receipt { writer: Writer { manager, controller }, owner, content } = self.receipt;
        let mut hasher = Xxh3::new();
        (manager, controller, owner, content, &self.owned).hash(&mut hasher);
        hasher.digest()
    }
}

/// For one informer.
pub(crate) struct AppliedReader {
    receipt: Needle,
    /// Unlike the informer's, it keeps `managedFields`.
    decoder: Decoder,
    /// For the rest of the object.
    content: Decoder,
    kind: Kind,
    is_metadata_only: bool,
}

impl AppliedReader {
    pub(crate) fn of<K: Resource>(dynamic_type: &K::DynamicType) -> Self {
        let (api_version, kind) =
            (K::api_version(dynamic_type).into_owned(), K::kind(dynamic_type).into_owned());
        let is_secret = api_version == "v1" && kind == "Secret";
        let options =
            DecoderOptions { api_version, kind, managed_fields: false, metadata_only: K::metadata_api() };
        let decoder = Decoder::new(DecoderOptions { managed_fields: true, ..options.clone() });
        let kind = match decoder.is_built_in() {
            _ if is_secret => Kind::Secret,
            true => Kind::BuiltIn,
            false => Kind::Custom,
        };
        Self {
            receipt: Needle::new(RECEIPT),
            decoder,
            content: Decoder::new(options),
            kind,
            is_metadata_only: K::metadata_api(),
        }
    }

    /// `None` for an object without a receipt, which costs one search of its bytes.
    pub(super) fn read(&self, bytes: &Object<'_>) -> Option<Applied> {
        if !bytes.contains(&self.receipt) {
            return None;
        }
        let plain = self.decoder.keep(bytes).ok()?;
        let OnlyMetadata { metadata: Marks { annotations, managed_fields } } = plain.decode().ok()?;
        let receipt = Receipt::parse(&annotations.receipt.0)?;
        // A field that a write of the status takes from us leaves our own set. Such a write can own no list outside the status.
        let entries = managed_fields.iter().flatten().filter(|entry| entry.subresource.0 != "status");
        let is_ours = |entry: &&Entry<'_>| {
            entry.operation.0 == "Apply"
                && entry.subresource.0.is_empty()
                && hash(&[&entry.manager.0]) as u32 == receipt.writer.manager
        };
        let (ours, others): (Vec<&Entry<'_>>, Vec<&Entry<'_>>) = entries.partition(is_ours);
        let owned = match ours[..] {
            [Entry { fields_v1: Some(ours), .. }] => {
                let is_needed = self.kind != Kind::BuiltIn || ours.has_an_order();
                let object = if is_needed { self.object(bytes)? } else { Value::Null };
                let others = others.iter().filter_map(|entry| entry.fields_v1.as_ref()).collect();
                serde_json::to_string(&Owned::of(ours, others, &object, self.kind))
            }
            _ => serde_json::to_string(&Owned::Nothing),
        };
        Some(Applied { receipt, owned: owned.ok()?.into() })
    }

    /// The answer to a write is whole in any case, and must be judged as its event will be. And a newer server's protobuf
    /// may have a field that we cannot name.
    fn object(&self, bytes: &Object<'_>) -> Option<Value> {
        let only_metadata = || {
            self.content
                .decode(bytes)
                .ok()
                .map(|only: OnlyMetadata<Value>| json!({ "metadata": only.metadata }))
        };
        (!self.is_metadata_only).then(|| self.content.decode(bytes).ok()).flatten().or_else(only_metadata)
    }
}

#[derive(Deserialize)]
struct OnlyMetadata<T> {
    metadata: T,
}

/// What an apply leaves in the metadata.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Marks<'a> {
    #[serde(borrow)]
    annotations: Annotations<'a>,
    #[serde(borrow)]
    managed_fields: Option<Vec<Entry<'a>>>,
}

#[derive(Deserialize)]
struct Annotations<'a> {
    /// Its name is [`RECEIPT`].
    #[serde(borrow, rename = "kube-informer/applied")]
    receipt: Text<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Entry<'a> {
    manager: Text<'a>,
    operation: Text<'a>,
    subresource: Text<'a>,
    fields_v1: Option<Set<'a>>,
}
