//! What the sink has been given, for a server that cannot resume.
//!
//! Its watch begins before its list, and may begin with every object. This tells the news from the repeats.

use std::cmp::Ordering;

use kube_informer_model::resource_version::compare;
use kube_informer_wire::{EventType, Object};

use super::sink::is_bare;
use crate::key::{KeyMap, KeyRef, shrink};

#[derive(Default)]
pub(super) struct Seen {
    given: KeyMap<Mark>,
    listed: KeyMap<Mark>,
}

/// One state of an object.
struct Mark {
    uid: Box<str>,
    version: Box<str>,
    fingerprint: u128,
    /// The list has had several objects of its name, and a watch that begins with every object has them too.
    has_namesake: bool,
}

impl Mark {
    fn of(object: &Object<'_>) -> Self {
        let meta = &object.meta;
        Self {
            uid: (*meta.uid).into(),
            version: (*meta.resource_version).into(),
            fingerprint: object.fingerprint(),
            has_namesake: false,
        }
    }
}

impl Seen {
    pub(super) fn abandon_list(&mut self) {
        self.listed = KeyMap::default();
    }

    /// One object of a list.
    pub(super) fn stage(&mut self, key: KeyRef<'_>, object: &Object<'_>) {
        let has_namesake = self.listed.contains_key(&key);
        self.listed.insert(key.to_key(), Mark { has_namesake, ..Mark::of(object) });
    }

    pub(super) fn commit(&mut self) {
        self.given = std::mem::take(&mut self.listed);
    }

    /// What an event is to the sink, unless the list has overtaken it.
    pub(super) fn sift(
        &mut self,
        event: EventType,
        key: KeyRef<'_>,
        object: &Object<'_>,
    ) -> Option<EventType> {
        let mark = Mark::of(object);
        let news = match (self.given.get(&key), event) {
            (None, EventType::Deleted) => return None,
            (None, _) => EventType::Added,
            (Some(given), EventType::Added) if given.has_namesake => return None,
            (Some(given), EventType::Deleted) => {
                (given.has_namesake || given.uid == mark.uid || is_bare(object)).then_some(event)?
            }
            (Some(given), _) => match compare(&mark.version, &given.version) {
                Some(Ordering::Greater) => EventType::Modified,
                // A watch tells of a delete before it tells of a successor, so this is a predecessor.
                _ if given.uid != mark.uid => return None,
                Some(Ordering::Less) => return None,
                _ => (given.fingerprint != mark.fingerprint).then_some(EventType::Modified)?,
            },
        };
        if news == EventType::Deleted {
            self.given.remove(&key);
            shrink(&mut self.given);
        } else {
            self.given.insert(key.to_key(), mark);
        }
        Some(news)
    }
}
