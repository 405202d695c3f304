//! Takes the credentials out of objects of every kind. No output or file sees a Pop before this is done to it.
//!
//! A credential is a value of a watched Secret, wherever it turns up (`known`), or whatever its field's name
//! (`names`) or its own form (`patterns`) gives away. Only the credential is replaced, so the text around it stays
//! readable. Nothing that is made from it is kept, not even a digest; `changes` says how a change shows all the same.

mod barrier;
mod changes;
mod escapes;
mod known;
mod names;
mod patterns;
mod places;
#[cfg(test)]
mod tests;
mod text;
mod walk;

use std::collections::HashMap;

use kube_informer::DeltaKind;
use kube_informer_recording::Resource;
use parking_lot::{Mutex, RwLock};
use serde_json::Value;

use self::barrier::Barrier;
pub(crate) use self::barrier::Secrets;
use self::changes::Version;
pub(crate) use self::changes::{
    AFTER, are_alike, mark_changed, marks, may_have_changed, returned, shows_a_mask,
};
use self::known::Known;
use self::names::Hint;
use self::walk::Walk;
pub(crate) use super::object::MASK;
use crate::timeline::object::{Object, SecretValues};
use crate::timeline::pop::{Pop, UNKNOWN_VALUES};
use crate::types::is_secret;

/// Remembers every credential of a run, since a copy can outlive its rotation.
#[derive(Default)]
pub(crate) struct Masker {
    known: RwLock<Known>,
    /// By uid, what counts as a credential only because it stands where one stood.
    inherited: Mutex<HashMap<String, Known>>,
    pub(crate) barrier: Barrier,
}

impl Masker {
    /// `tells_objects` says that an output or a file gets whole objects, and not only their changes.
    pub(crate) fn new(tells_objects: bool) -> Self {
        Self { barrier: Barrier::new(tells_objects), ..Self::default() }
    }

    /// It grows whenever a credential is learned.
    pub(crate) fn credentials(&self) -> usize {
        self.known.read().len()
    }

    pub(crate) fn learn(&self, object: &Object, is_secret: bool) {
        if is_secret && !object.is_masked() {
            self.learn_secret(&object.secret_values());
        } else if let Some(mut value) = object.parsed() {
            self.mask_values(&mut value, is_secret);
        }
    }

    pub(crate) fn learn_secret(&self, values: &SecretValues) {
        let mut known = self.known.write();
        values.encoded().for_each(|(key, value)| known.add_encoded(key, &value));
        values.plain().for_each(|(key, value)| known.add_entry(key, &value));
    }

    /// What an earlier run has masked in an object stays so. That run may have seen a value which this one has not.
    pub(crate) fn inherit(&self, earlier: &Object, now: &Object, is_secret: bool) {
        self.inherit_where(earlier, now, is_secret, |_| true);
    }

    fn inherit_where(
        &self,
        earlier: &Object,
        now: &Object,
        is_secret: bool,
        is_credential: impl Fn(&str) -> bool,
    ) {
        if !earlier.is_masked() || earlier.uid() != now.uid() {
            return;
        }
        let Some((mut earlier, mut masked)) = earlier.parsed().zip(self.object(now, is_secret).parsed())
        else {
            return;
        };
        let mut hidden = places::behind_keys(&earlier, &masked);
        hidden.extend(places::mask_like(&mut earlier, &mut masked));
        let (mut known, mut inherited) = (self.known.write(), self.inherited.lock());
        hidden.retain(|value| {
            Hint::Password.covers(value) && !value.contains(MASK) && !known.is_setting(value)
        });
        for value in hidden.iter().map(|value| value.trim()) {
            if names::looks_random(value) && value.len() >= 8 {
                known.add(value);
            } else if is_credential(value) {
                inherited.entry(now.uid().to_owned()).or_default().add(value);
            }
        }
    }

    /// Masks every object of a Pop, and notes which masked values each change altered.
    pub(crate) fn pop(&self, pop: &mut Pop, resource: &Resource) {
        self.pop_ahead(pop, resource);
        for deleted in pop.changes.iter().filter(|change| change.kind == DeltaKind::Deleted) {
            self.inherited.lock().remove(deleted.object.uid());
        }
    }

    /// The same for the copy of a Pop whose turn has not come, so it forgets nothing.
    pub(crate) fn pop_ahead(&self, pop: &mut Pop, resource: &Resource) {
        let is_secret = is_secret(resource);
        if is_secret {
            let all = pop.previous.iter().chain(pop.changes.iter().map(|change| &change.object));
            all.for_each(|secret| self.learn(secret, true));
        }
        let mut before = pop.previous.as_mut().map(|object| self.mask(object, is_secret));
        let mut earlier = pop.previous.clone();
        for change in &mut pop.changes {
            if let Some(earlier) = &earlier {
                // Within a run a value is known unless the copy was rotated first, and then it looks like one.
                let is_across_runs = change.changed_values.iter().any(|it| it == UNKNOWN_VALUES);
                let is_credential = |value: &str| is_across_runs || names::looks_random(value);
                self.inherit_where(earlier, &change.object, is_secret, is_credential);
            }
            let (old, mut now) = (before.take(), self.mask(&mut change.object, is_secret));
            if let Masked::Some(new) = &mut now
                && let Some(mut old) = old.and_then(Masked::into_version)
            {
                change.changed_values.extend(changes::changed(&mut old, new));
                change.changed_values.sort_unstable();
                change.changed_values.dedup();
            }
            if change.kind != DeltaKind::Deleted {
                before = Some(now);
            }
            earlier = change.outcome().cloned();
        }
    }

    /// The very same object if it has nothing to mask.
    pub(crate) fn object(&self, object: &Object, is_secret: bool) -> Object {
        if is_secret {
            self.learn(object, true);
        }
        let mut object = object.clone();
        self.mask(&mut object, is_secret);
        object
    }

    /// Masks the credentials in a message, and whatever follows a quoted object's `data`.
    pub(crate) fn message(&self, message: &str) -> String {
        let keys = ["\"data\":", "\"data\\\":", "Data:map[", "data:map["];
        let data = keys.into_iter().filter_map(|key| Some(message.find(key)? + key.len())).min();
        let kept = &message[..data.unwrap_or(message.len())];
        let masked = text::replace(kept, &text::credentials(kept, &self.known.read()));
        if data.is_some() { format!("{masked} {MASK}") } else { masked }
    }

    fn mask(&self, object: &mut Object, is_secret: bool) -> Masked {
        let Some(mut masked) = object.parsed() else {
            // The text of one that does not parse can be searched, but not rewritten.
            if is_secret
                || !object.text().is_some_and(|it| text::credentials(&it, &self.known.read()).is_empty())
            {
                *object = Object::from_json(object.value().to_string(), is_secret);
            }
            return Masked::Nothing(object.clone());
        };
        let (mut has_masks, mut has_keys) = self.mask_values(&mut masked, is_secret);
        let (known, inherited) = (self.known.read(), self.inherited.lock());
        let inherited = inherited.get(object.uid());
        if let Some(walk) = inherited.map(|own| Walk::over(&mut masked, is_secret, own)) {
            (has_masks, has_keys) = (has_masks || walk.has_masked, has_keys || walk.has_met_a_key);
        }
        if !has_masks && !has_keys && !is_secret {
            return Masked::Nothing(object.clone());
        }
        let (mut plain, mut keys) = (object.value(), Vec::new());
        for known in [&*known].into_iter().chain(inherited) {
            walk::mask_managed_fields(&mut masked, known);
            if has_keys || is_secret {
                walk::mask_keys(&mut plain, known, &mut keys);
                walk::mask_keys(&mut masked, known, &mut Vec::new());
            }
        }
        *object = Object::from_json(masked.to_string(), true);
        Masked::Some(Version { plain, masked, keys })
    }

    /// Says whether it has masked a value, and whether a key needs it.
    fn mask_values(&self, object: &mut Value, is_secret: bool) -> (bool, bool) {
        let walk = |object: &mut Value| {
            let known = self.known.read();
            let Walk { has_masked, has_met_a_key, learned, .. } = Walk::over(object, is_secret, &known);
            (has_masked, has_met_a_key, learned)
        };
        let (has_masked, has_keys, learned) = walk(object);
        if learned.is_empty() {
            return (has_masked, has_keys);
        }
        learned.iter().for_each(|value| self.known.write().add(value));
        // A copy may stand before the field that gave it away.
        (true, walk(object).1)
    }
}

/// What masking has done to an object.
enum Masked {
    Nothing(Object),
    Some(Version),
}

impl Masked {
    fn into_version(self) -> Option<Version> {
        match self {
            Self::Some(version) => Some(version),
            Self::Nothing(object) => {
                object.parsed().map(|plain| Version { masked: plain.clone(), plain, keys: Vec::new() })
            }
        }
    }
}
