//! What the sink has been given, for a server that cannot resume.
//!
//! Its watch begins before its list, and may begin with every object. This tells the news from the repeats.

use std::cmp::Ordering;

use kube_informer_cache::{KeyMap, KeyRef, shrink};
use kube_informer_model::resource_version::compare;
use kube_informer_wire::{EventType, Object};

use super::sink::is_bare;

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
}

impl Mark {
    fn of(object: &Object<'_>) -> Self {
        let meta = &object.meta;
        Self {
            uid: (*meta.uid).into(),
            version: (*meta.resource_version).into(),
            fingerprint: object.fingerprint(),
        }
    }
}

impl Seen {
    pub(super) fn abandon_list(&mut self) {
        self.listed = KeyMap::default();
    }

    /// One object of a list. Says whether the sink has it in this state already.
    pub(super) fn stage(&mut self, key: KeyRef<'_>, object: &Object<'_>) -> bool {
        let mark = Mark::of(object);
        let is_known = self.given.get(&key).is_some_and(|given| given.fingerprint == mark.fingerprint);
        self.listed.insert(key.to_key(), mark);
        is_known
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
            (Some(given), EventType::Deleted) => {
                (given.uid == mark.uid || is_bare(object)).then_some(event)?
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
