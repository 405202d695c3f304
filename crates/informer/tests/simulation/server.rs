//! The model server's storage: every state that each collection has had.

use tokio::time::Instant;

use crate::objects::{Kind, Object, Objects, names_in};

/// A collection after one write.
pub(crate) struct Revision {
    pub(crate) version: u32,
    pub(crate) at: Instant,
    /// The name that was written.
    pub(crate) name: usize,
    pub(crate) objects: Objects,
}

pub(crate) struct Server {
    /// One resourceVersion counts the writes of all kinds.
    pub(crate) version: u32,
    /// The oldest resourceVersion that a watch can start from.
    pub(crate) oldest: u32,
    histories: [Vec<Revision>; 3],
}

impl Server {
    pub(crate) fn new() -> Self {
        let empty =
            |_| vec![Revision { version: 1, at: Instant::now(), name: 0, objects: Objects::default() }];
        Self { version: 1, oldest: 1, histories: Kind::ALL.map(empty) }
    }

    pub(crate) fn history(&self, kind: Kind) -> &[Revision] {
        &self.histories[kind as usize]
    }

    pub(crate) fn now(&self, kind: Kind) -> &Objects {
        &self.history(kind).last().unwrap().objects
    }

    pub(crate) fn at(&self, kind: Kind, version: u32) -> &Objects {
        let history = self.history(kind);
        &history[history.partition_point(|revision| revision.version <= version) - 1].objects
    }

    /// The App under this name, if the primary's selector matches it.
    pub(crate) fn app_in_scope(&self, name: usize) -> Option<Object> {
        self.now(Kind::App)[name].filter(|app| !app.hidden)
    }

    /// Stores or deletes an object. It gets a new resourceVersion, and a new uid if its name was free.
    pub(crate) fn write(&mut self, kind: Kind, name: usize, object: Option<Object>) -> Option<Object> {
        self.version += 1;
        let (mut objects, version) = (*self.now(kind), self.version);
        let uid = objects[name].map_or(version, |old| old.uid);
        objects[name] = object.map(|object| Object { name, uid, version, ..object });
        self.histories[kind as usize].push(Revision { version, at: Instant::now(), name, objects });
        objects[name]
    }

    /// Every state of an object's name from this version of it on.
    pub(crate) fn since(&self, kind: Kind, object: Object) -> impl Iterator<Item = Option<Object>> {
        let later = self.history(kind).iter().filter(move |revision| revision.version >= object.version);
        later.map(move |revision| revision.objects[object.name])
    }

    /// Whether a namespace was ever in this state, leaving out what was unreadable then.
    pub(crate) fn ever_had(&self, kind: Kind, namespace: usize, cached: &Objects) -> bool {
        self.history(kind).iter().rev().any(|revision| agrees(namespace, cached, &revision.objects))
    }
}

/// Whether a cache equals what is in scope of a collection in one namespace, leaving out unreadable objects.
pub(crate) fn agrees(namespace: usize, cached: &Objects, stored: &Objects) -> bool {
    names_in(namespace).all(|name| match stored[name].filter(|stored| !stored.hidden) {
        Some(stored) if stored.unreadable => true,
        stored => cached[name] == stored,
    })
}
