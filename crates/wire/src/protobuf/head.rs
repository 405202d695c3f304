//! An object's identity, labels, owners and finalizers, read in place from the protobuf of its `ObjectMeta`.

use super::reader::{self, Raw, write_delimited, write_number};

const NAME: u64 = 1;
const NAMESPACE: u64 = 3;
const UID: u64 = 5;
const RESOURCE_VERSION: u64 = 6;
const GENERATION: u64 = 7;
const DELETION_TIME: u64 = 9;
const LABELS: u64 = 11;
const OWNERS: u64 = 13;
const FINALIZERS: u64 = 14;
/// The numbers of an owner's `apiVersion`, `kind`, `name` and `uid`, and of its two flags.
const OWNER: ([u64; 4], [u64; 2]) = ([5, 1, 3, 4], [6, 7]);

/// A view of an object's metadata. A text that the object lacks is empty.
#[derive(Clone, Copy, Default)]
pub struct Head<'a>(pub(crate) &'a [u8]);

/// The bytes behind a [`Head`].
#[derive(Clone, Default)]
pub struct HeadBytes(pub(crate) Vec<u8>);

/// One of an object's `ownerReferences`, borrowed from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Owner<'a> {
    /// Such as `apps/v1`.
    pub api_version: &'a str,
    /// Such as `ReplicaSet`.
    pub kind: &'a str,
    /// The owner's name.
    pub name: &'a str,
    /// The owner's uid.
    pub uid: &'a str,
    /// Whether it is the object's one controller.
    pub controller: Option<bool>,
    /// Whether a delete of the owner in the foreground waits for this object.
    pub block_owner_deletion: Option<bool>,
}

/// What a head is written from, for an object that is not its own.
pub struct HeadFields<'a, L, O, F> {
    /// The name, namespace, uid and resourceVersion.
    pub identity: [&'a str; 4],
    /// Or 0.
    pub generation: i64,
    /// In seconds.
    pub deletion_time: Option<i64>,
    /// In the order of their names.
    pub labels: L,
    /// In their order.
    pub owners: O,
    /// In their order.
    pub finalizers: F,
}

/// The values of one field. Fields come in the order of their numbers.
#[inline]
fn values(mut message: &[u8], number: u64) -> impl Iterator<Item = Raw<'_>> {
    std::iter::from_fn(move || {
        loop {
            match reader::field(&mut message).ok()? {
                (found, _) if found < number => {}
                (found, raw) => return (found == number).then_some(raw),
            }
        }
    })
}

#[inline]
fn all_bytes(message: &[u8], number: u64) -> impl Iterator<Item = &[u8]> {
    values(message, number).map(|raw| if let Raw::Bytes(bytes) = raw { bytes } else { &[] })
}

#[inline]
fn bytes(message: &[u8], number: u64) -> &[u8] {
    all_bytes(message, number).next().unwrap_or_default()
}

#[inline]
fn integer(message: &[u8], number: u64) -> Option<i64> {
    values(message, number)
        .next()
        .and_then(|raw| if let Raw::Varint(value) = raw { Some(value as i64) } else { None })
}

#[inline]
fn text(bytes: &[u8]) -> &str {
    reader::utf8(bytes).unwrap_or_default()
}

impl<'a> Head<'a> {
    /// `metadata.name`
    pub fn name(self) -> &'a str {
        text(bytes(self.0, NAME))
    }

    /// `metadata.namespace`
    pub fn namespace(self) -> &'a str {
        text(bytes(self.0, NAMESPACE))
    }

    /// `metadata.uid`
    pub fn uid(self) -> &'a str {
        text(bytes(self.0, UID))
    }

    /// `metadata.resourceVersion`
    pub fn resource_version(self) -> &'a str {
        text(bytes(self.0, RESOURCE_VERSION))
    }

    /// `metadata.generation`, or 0.
    pub fn generation(self) -> i64 {
        integer(self.0, GENERATION).unwrap_or_default()
    }

    /// `metadata.deletionTimestamp`, in seconds.
    pub fn deletion_time(self) -> Option<i64> {
        let time = Some(bytes(self.0, DELETION_TIME)).filter(|time| !time.is_empty())?;
        Some(integer(time, 1).unwrap_or_default())
    }

    /// `metadata.labels`, in the order of their names.
    pub fn labels(self) -> impl Iterator<Item = (&'a str, &'a str)> {
        all_bytes(self.0, LABELS).map(|label| (text(bytes(label, 1)), text(bytes(label, 2))))
    }

    /// `metadata.ownerReferences`
    pub fn owners(self) -> impl Iterator<Item = Owner<'a>> {
        all_bytes(self.0, OWNERS).map(|owner| {
            let flags = OWNER.1.map(|number| integer(owner, number).map(|flag| flag != 0));
            owner_of(OWNER.0.map(|number| text(bytes(owner, number))), flags)
        })
    }

    /// `metadata.finalizers`
    pub fn finalizers(self) -> impl Iterator<Item = &'a str> {
        all_bytes(self.0, FINALIZERS).map(text)
    }

    /// Whether it says what the decoded metadata would. Decoding mends a text that is not UTF-8, sorts labels, and
    /// lets the last of two values win within a label or a time.
    pub(crate) fn is_exact(self) -> bool {
        let is_text = |bytes: &[u8]| reader::utf8(bytes).is_some();
        let (mut rest, mut last_label) = (self.0, None);
        while !rest.is_empty() {
            let is_exact = match reader::field(&mut rest) {
                Ok((NAME | NAMESPACE | UID | RESOURCE_VERSION | FINALIZERS, Raw::Bytes(text))) => {
                    is_text(text)
                }
                Ok((DELETION_TIME, Raw::Bytes(time))) => {
                    time.is_empty() || reader::two_fields(time).is_some()
                }
                Ok((LABELS, Raw::Bytes(label))) => match reader::two_fields(label) {
                    Some([Raw::Bytes(name), Raw::Bytes(value)]) => {
                        last_label.replace(name) < Some(name) && is_text(name) && is_text(value)
                    }
                    _ => false,
                },
                Ok((OWNERS, Raw::Bytes(owner))) => reader::fields(owner)
                    .flatten()
                    .all(|(_, raw)| !matches!(raw, Raw::Bytes(text) if !is_text(text))),
                other => other.is_ok(),
            };
            if !is_exact {
                return false;
            }
        }
        true
    }
}

/// An owner from its `apiVersion`, `kind`, `name` and `uid`, and its two flags. No method, since users see the type.
pub fn owner_of(texts: [&str; 4], [controller, block_owner_deletion]: [Option<bool>; 2]) -> Owner<'_> {
    let [api_version, kind, name, uid] = texts;
    Owner { api_version, kind, name, uid, controller, block_owner_deletion }
}

impl HeadBytes {
    /// A head that says these things.
    pub fn new<'a, L, O, F>(fields: HeadFields<'a, L, O, F>) -> Self
    where
        L: Iterator<Item = (&'a str, &'a str)>,
        O: Iterator<Item = Owner<'a>>,
        F: Iterator<Item = &'a str>,
    {
        let (mut head, mut inner) = (Vec::new(), Vec::new());
        for (number, text) in [NAME, NAMESPACE, UID, RESOURCE_VERSION].into_iter().zip(fields.identity) {
            write_delimited(number, text.as_bytes(), &mut head);
        }
        write_number(GENERATION, fields.generation as u64, &mut head);
        let mut nest = |number: u64, write: &dyn Fn(&mut Vec<u8>)| {
            inner.clear();
            write(&mut inner);
            write_delimited(number, &inner, &mut head);
        };
        if let Some(seconds) = fields.deletion_time {
            nest(DELETION_TIME, &|time| write_number(1, seconds as u64, time));
        }
        for (name, value) in fields.labels {
            nest(LABELS, &|label| {
                write_delimited(1, name.as_bytes(), label);
                write_delimited(2, value.as_bytes(), label);
            });
        }
        for Owner { api_version, kind, name, uid, controller, block_owner_deletion } in fields.owners {
            let mut texts: [(u64, &str); 4] =
                std::array::from_fn(|at| (OWNER.0[at], [api_version, kind, name, uid][at]));
            texts.sort_unstable();
            nest(OWNERS, &|owner| {
                texts.iter().for_each(|(number, text)| write_delimited(*number, text.as_bytes(), owner));
                for (number, flag) in OWNER.1.into_iter().zip([controller, block_owner_deletion]) {
                    flag.inspect(|flag| write_number(number, u64::from(*flag), owner));
                }
            });
        }
        fields.finalizers.for_each(|finalizer| write_delimited(FINALIZERS, finalizer.as_bytes(), &mut head));
        Self(head)
    }

    /// Its view.
    pub fn get(&self) -> Head<'_> {
        Head(&self.0)
    }
}
