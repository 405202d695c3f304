use std::borrow::Cow;
use std::fmt;

use xxhash_rust::xxh3::xxh3_128;

use crate::DecodeError;
use crate::layout::Layout;

/// How a response body is encoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Encoding {
    /// `application/json`
    Json,
    /// `application/vnd.kubernetes.protobuf`
    Protobuf,
}

impl Encoding {
    /// Reads a `Content-Type` header, whatever its parameters.
    pub fn from_content_type(content_type: &str) -> Option<Self> {
        let media_type = content_type.split(';').next()?.trim();
        if media_type.eq_ignore_ascii_case("application/json") {
            Some(Self::Json)
        } else if media_type.eq_ignore_ascii_case("application/vnd.kubernetes.protobuf") {
            Some(Self::Protobuf)
        } else {
            None
        }
    }
}

/// What one object may cost. An object beyond these is still framed and named, but not decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Limits {
    /// Its size on the wire.
    pub max_bytes: usize,
    /// Its levels of maps and arrays, the object itself included.
    pub max_depth: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { max_bytes: 32 << 20, max_depth: 128 }
    }
}

/// The fields that identify one version of an object. Each is empty when absent.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Meta<'a> {
    /// `metadata.name`
    pub name: Cow<'a, str>,
    /// `metadata.namespace`
    pub namespace: Cow<'a, str>,
    /// `metadata.uid`
    pub uid: Cow<'a, str>,
    /// `metadata.resourceVersion`
    pub resource_version: Cow<'a, str>,
}

impl Meta<'_> {
    /// Copies whatever is borrowed.
    pub fn into_owned(self) -> Meta<'static> {
        Meta {
            name: self.name.into_owned().into(),
            namespace: self.namespace.into_owned().into(),
            uid: self.uid.into_owned().into(),
            resource_version: self.resource_version.into_owned().into(),
        }
    }
}

/// One object as the server sent it, not yet decoded.
#[derive(Clone)]
pub struct Object<'a> {
    /// Known even for an object that cannot be decoded.
    pub meta: Meta<'a>,
    pub(crate) body: Body<'a>,
    /// Its size on the wire.
    pub(crate) size: usize,
    pub(crate) limits: Limits,
}

#[derive(Clone)]
pub(crate) enum Body<'a> {
    Json(&'a [u8], Layout),
    /// The payload, and the type that its envelope named.
    Protobuf(&'a [u8], TypeMeta<'a>),
    /// Too large to keep: only the hash of its bytes is left.
    Dropped(u128),
}

/// The type that a protobuf envelope names.
#[derive(Clone, Copy)]
pub(crate) struct TypeMeta<'a> {
    pub(crate) api_version: &'a [u8],
    pub(crate) kind: &'a [u8],
}

/// A text to search objects for.
pub struct Needle(memchr::memmem::Finder<'static>);

impl Needle {
    /// It must have no character that JSON escapes.
    pub fn new(text: &'static str) -> Self {
        Self(memchr::memmem::Finder::new(text))
    }
}

impl Object<'_> {
    /// Whether the text is anywhere in its bytes.
    pub fn contains(&self, needle: &Needle) -> bool {
        match &self.body {
            Body::Json(bytes, _) | Body::Protobuf(bytes, _) => needle.0.find(bytes).is_some(),
            Body::Dropped(_) => false,
        }
    }

    /// A 128-bit hash of the content, equal for the same object in a list and in a watch.
    pub fn fingerprint(&self) -> u128 {
        match &self.body {
            Body::Json(bytes, layout) => layout.fingerprint(bytes),
            Body::Protobuf(payload, _) => xxh3_128(payload),
            Body::Dropped(hash) => *hash,
        }
    }

    /// The bytes that it took on the wire.
    pub fn size(&self) -> usize {
        self.size
    }

    pub(crate) fn too_large(&self) -> DecodeError {
        DecodeError::TooLarge { bytes: self.size, limit: self.limits.max_bytes }
    }

    pub(crate) fn check_limits(&self) -> Result<(), DecodeError> {
        match &self.body {
            _ if self.size > self.limits.max_bytes => Err(self.too_large()),
            Body::Json(_, layout) if layout.depth > self.limits.max_depth => {
                Err(DecodeError::TooDeep { depth: layout.depth, limit: self.limits.max_depth })
            }
            _ => Ok(()),
        }
    }
}

// The bytes stay out of logs: they may be a Secret's.
impl fmt::Debug for Object<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Object").field("meta", &self.meta).field("size", &self.size).finish_non_exhaustive()
    }
}
