//! The name under which an object is queued and stored, and the collections that go by it.

pub(crate) mod queue;
pub(crate) mod shared_map;

use std::cmp::Ordering;
use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, Hash, Hasher};
use std::sync::LazyLock;

use arcstr::ArcStr;
use equivalent::Equivalent;
use imbl::shared_ptr::DefaultSharedPtr;

/// `namespace/name`, or `name` for an object that has no namespace.
///
/// A key is cheap to clone, and orders like its text.
#[derive(Clone)]
pub struct Key {
    text: ArcStr,
    /// One change visits up to six tables, so the text is hashed once, here.
    hash: u64,
}

impl Key {
    /// The key of the object with this namespace and name. An empty namespace is none.
    ///
    /// ```
    /// # use kube_informer::Key;
    /// assert_eq!(Key::new(Some("default"), "web"), "default/web");
    /// assert_eq!(Key::new(Some(""), "node-7"), Key::new(None, "node-7"));
    /// ```
    pub fn new(namespace: Option<&str>, name: &str) -> Self {
        KeyRef::new(namespace, name).to_key()
    }

    /// The part before the first `/`.
    ///
    /// ```
    /// # use kube_informer::Key;
    /// assert_eq!(Key::from("default/web").namespace(), Some("default"));
    /// assert_eq!(Key::from("node-7").namespace(), None);
    /// ```
    pub fn namespace(&self) -> Option<&str> {
        split(&self.text).0
    }

    /// The part after the first `/`, or the whole key.
    ///
    /// ```
    /// # use kube_informer::Key;
    /// assert_eq!(Key::from("default/web").name(), "web");
    /// assert_eq!(Key::from("node-7").name(), "node-7");
    /// ```
    pub fn name(&self) -> &str {
        split(&self.text).1
    }

    /// The whole key.
    pub fn as_str(&self) -> &str {
        &self.text
    }
}

fn split(text: &str) -> (Option<&str>, &str) {
    match text.bytes().position(|byte| byte == b'/') {
        Some(slash) if slash > 0 => (Some(&text[..slash]), &text[slash + 1..]),
        _ => (None, text),
    }
}

fn hash_parts(namespace: Option<&str>, name: &str) -> u64 {
    // Seeded per process, because whoever may create objects chooses their names.
    static SEED: LazyLock<foldhash::quality::RandomState> = LazyLock::new(Default::default);
    let mut hasher = SEED.build_hasher();
    hasher.write(namespace.unwrap_or_default().as_bytes());
    hasher.write(name.as_bytes());
    hasher.finish()
}

impl From<&str> for Key {
    fn from(text: &str) -> Self {
        let (namespace, name) = split(text);
        Self { hash: hash_parts(namespace, name), text: text.into() }
    }
}

impl From<&Key> for Key {
    fn from(key: &Key) -> Self {
        key.clone()
    }
}

impl From<String> for Key {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl PartialEq for Key {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.hash == other.hash && (ArcStr::ptr_eq(&self.text, &other.text) || self.text == other.text)
    }
}

impl Eq for Key {}

impl PartialEq<str> for Key {
    fn eq(&self, other: &str) -> bool {
        self.as_str() == other
    }
}

impl PartialEq<&str> for Key {
    fn eq(&self, other: &&str) -> bool {
        self.as_str() == *other
    }
}

impl Hash for Key {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

impl Ord for Key {
    fn cmp(&self, other: &Self) -> Ordering {
        self.text.cmp(&other.text)
    }
}

impl PartialOrd for Key {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

/// A borrowed [`Key`], for lookups that allocate nothing.
#[derive(Clone, Copy, Debug)]
pub struct KeyRef<'a> {
    /// `None` where `rest` is the whole key.
    namespace: Option<&'a str>,
    rest: &'a str,
    hash: u64,
}

impl<'a> KeyRef<'a> {
    /// Refers to the key that [`Key::new`] would make.
    pub fn new(namespace: Option<&'a str>, name: &'a str) -> Self {
        match namespace.filter(|namespace| !namespace.is_empty()) {
            Some(namespace) if !namespace.contains('/') => {
                Self { namespace: Some(namespace), rest: name, hash: hash_parts(Some(namespace), name) }
            }
            // No server allows such a namespace, but equal texts must still be equal keys.
            Some(namespace) => Self {
                namespace: Some(namespace),
                rest: name,
                hash: Key::from(format!("{namespace}/{name}")).hash,
            },
            None => Self::whole(name),
        }
    }

    fn whole(text: &'a str) -> Self {
        let (namespace, name) = split(text);
        Self { namespace: None, rest: text, hash: hash_parts(namespace, name) }
    }

    /// The key's namespace.
    pub(crate) fn namespace(&self) -> Option<&'a str> {
        self.namespace.or_else(|| split(self.rest).0)
    }

    /// Whether this refers to `key`.
    pub(crate) fn is(&self, key: &Key) -> bool {
        self.equivalent(key)
    }

    /// An owned key.
    pub(crate) fn to_key(self) -> Key {
        let text = match self.namespace {
            Some(namespace) => ArcStr::init_with(namespace.len() + 1 + self.rest.len(), |text| {
                let (front, back) = text.split_at_mut(namespace.len());
                front.copy_from_slice(namespace.as_bytes());
                back[0] = b'/';
                back[1..].copy_from_slice(self.rest.as_bytes());
            })
            .expect("made of texts"),
            None => self.rest.into(),
        };
        Key { text, hash: self.hash }
    }
}

impl Hash for KeyRef<'_> {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

impl Equivalent<Key> for KeyRef<'_> {
    #[inline]
    fn equivalent(&self, key: &Key) -> bool {
        let rest = match self.namespace {
            Some(namespace) => key.text.strip_prefix(namespace).and_then(|rest| rest.strip_prefix('/')),
            None => Some(key.as_str()),
        };
        self.hash == key.hash && rest == Some(self.rest)
    }
}

/// What a lookup takes: a [`Key`], the text `"namespace/name"`, or the pair `("namespace", "name")`.
///
/// None of them allocates. The trait is sealed.
pub trait AsKey: sealed::Sealed {
    #[doc(hidden)]
    fn key_ref(&self) -> KeyRef<'_>;
}

mod sealed {
    pub trait Sealed {}
    impl Sealed for super::Key {}
    impl Sealed for str {}
    impl Sealed for String {}
    impl<A: AsRef<str>, B: AsRef<str>> Sealed for (A, B) {}
    impl<T: Sealed + ?Sized> Sealed for &T {}
}

impl AsKey for Key {
    #[inline]
    fn key_ref(&self) -> KeyRef<'_> {
        KeyRef { namespace: None, rest: &self.text, hash: self.hash }
    }
}

impl AsKey for str {
    fn key_ref(&self) -> KeyRef<'_> {
        KeyRef::whole(self)
    }
}

impl AsKey for String {
    fn key_ref(&self) -> KeyRef<'_> {
        KeyRef::whole(self)
    }
}

impl<A: AsRef<str>, B: AsRef<str>> AsKey for (A, B) {
    fn key_ref(&self) -> KeyRef<'_> {
        KeyRef::new(Some(self.0.as_ref()), self.1.as_ref())
    }
}

impl<T: AsKey + ?Sized> AsKey for &T {
    fn key_ref(&self) -> KeyRef<'_> {
        (**self).key_ref()
    }
}

/// Passes on the hash that a key already carries.
#[derive(Default)]
pub(crate) struct KeyHasher(u64);

impl Hasher for KeyHasher {
    fn write(&mut self, _: &[u8]) {
        unreachable!("keys hash as one u64");
    }

    #[inline]
    fn write_u64(&mut self, hash: u64) {
        self.0 = hash;
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.0
    }
}

pub(crate) type ByKeyHash = BuildHasherDefault<KeyHasher>;

/// A hash map that can be searched by [`Key`] or [`KeyRef`].
pub(crate) type KeyMap<V> = hashbrown::HashMap<Key, V, ByKeyHash>;

/// Gives memory back once most of a map's keys have gone. Call it after a removal.
pub(crate) fn shrink<V>(map: &mut KeyMap<V>) {
    // By the allocation, because removals lower `capacity()` without freeing anything.
    if map.allocation_size() / 8 > (map.len() + 16) * size_of::<(Key, V)>() {
        map.shrink_to_fit();
    }
}

/// A map whose clone costs nothing, and shares what neither side changes.
pub(crate) type SharedMap<K, V> = imbl::GenericHashMap<K, V, foldhash::fast::RandomState, DefaultSharedPtr>;
