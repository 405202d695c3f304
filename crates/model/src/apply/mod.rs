//! Server-side apply, and the `managedFields` that every write keeps up for it.
//!
//! The objects given to these functions have no `managedFields` of their own.

mod difference;
mod entry;
mod fields;
mod merge;

use std::{collections::HashSet, sync::LazyLock};

use serde_json::Value;

use self::{
    difference::Difference,
    entry::{Entry, Manager},
    fields::Fields,
    merge::Claims,
};
use crate::shape::Shape;

/// Beyond this many updaters, the oldest are made into one.
const MAX_UPDATERS: usize = 10;

/// What identifies an object, and what the server writes, has no owner.
static UNOWNED: LazyLock<Fields> = LazyLock::new(|| {
    let mut fields = Fields::at(&[]);
    for name in ["apiVersion", "kind", "metadata"] {
        fields.add(&Fields::at(&[name]));
    }
    for name in ["name", "namespace", "uid", "resourceVersion", "generation", "creationTimestamp", "selfLink"]
    {
        fields.add(&Fields::at(&["metadata", name]));
    }
    fields
});

/// Who makes a write, and through which door.
#[derive(Clone, Copy, Debug)]
pub struct Writer<'a> {
    /// The field manager's name.
    pub name: &'a str,
    /// The version that the request names.
    pub api_version: &'a str,
    /// Empty for the object itself.
    pub subresource: &'a str,
    /// The present time, in RFC 3339 and UTC.
    pub time: &'a str,
    /// The fields that this door cannot change, such as `["status"]`. A write neither gains nor contests them.
    pub ignored: &'a [&'a [&'a str]],
}

/// Which of the fields that others own an apply may change.
#[derive(Clone, Copy, Debug)]
pub enum Takeover<'a> {
    /// None of them.
    Nothing,
    /// Those that still are as in this object, which a client-side apply left in its annotation.
    LastApplied(&'a Value),
    /// All of them: `force`.
    Everything,
}

/// The fields of one manager that an apply would change.
#[derive(Debug, PartialEq)]
pub struct Conflict {
    /// As a server names it: `"kubectl" using apps/v1`.
    pub manager: String,
    /// As a server names them: `.spec.containers[name="app"].image`.
    pub paths: Vec<String>,
}

/// Where one version of a type has a field.
#[derive(Clone, Copy, Debug)]
pub struct Place<'a> {
    /// Such as `apps/v1`.
    pub api_version: &'a str,
    /// Such as `["spec", "replicas"]`.
    pub path: &'a [&'a str],
}

/// An object's `managedFields`.
#[derive(Clone, Debug, Default)]
pub struct Managers(Vec<Entry>);

impl Writer<'_> {
    fn manager(&self, applies: bool) -> Manager {
        Manager {
            name: if self.name.is_empty() { "unknown" } else { self.name }.to_owned(),
            applies,
            api_version: self.api_version.to_owned(),
            subresource: self.subresource.to_owned(),
        }
    }

    fn within_reach(&self, mut fields: Fields) -> Fields {
        self.ignored.iter().for_each(|path| fields.cut(path));
        fields
    }

    fn difference(&self, shape: &Shape, old: &Value, new: &Value) -> Difference {
        let Difference { written, removed } = Difference::between(shape, Some(old), Some(new));
        Difference { written: self.within_reach(written), removed: self.within_reach(removed) }
    }
}

impl Managers {
    /// Gives no managers if any entry is malformed. Of several entries for one manager, the last counts.
    pub fn parse(managed_fields: &Value) -> Self {
        let entries = managed_fields.as_array().into_iter().flatten().rev().map(Entry::parse);
        let mut entries = entries.collect::<Option<Vec<Entry>>>().unwrap_or_default();
        let mut seen = HashSet::new();
        entries.retain(|entry| seen.insert(format!("{:?}", entry.manager.identity())));
        Self(entries)
    }

    /// `None` if there are no managers.
    pub fn to_json(&self) -> Option<Value> {
        let mut entries: Vec<&Entry> = self.0.iter().collect();
        entries.sort_by_key(|&entry| entry.rank());
        (!entries.is_empty()).then(|| entries.into_iter().map(Entry::to_json).collect())
    }

    /// Forgets when each manager last wrote.
    pub fn without_times(mut self) -> Self {
        self.0.iter_mut().for_each(|entry| entry.time = None);
        self
    }

    /// Whether there are no managers.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Records a write that is no apply: the writer takes each field that it changes from whoever had it.
    pub fn update(&mut self, shape: &Shape, writer: &Writer<'_>, old: &Value, new: &Value) {
        self.0.iter_mut().for_each(|entry| entry.fields.fit(shape));
        let mut difference = writer.difference(shape, old, new);
        self.release(&difference);
        difference.written.subtract(&UNOWNED);
        if !difference.written.is_empty() {
            let mut entry = self.take(writer.manager(false));
            entry.fields.add(&difference.written);
            entry.time = Some(writer.time.to_owned());
            self.0.push(entry);
        }
        self.fold_oldest_updaters();
    }

    /// Gives the object with `sent` applied, and its managers. `sent` has passed [`Shape::check_applied`].
    pub fn apply(
        mut self,
        shape: &Shape,
        writer: &Writer<'_>,
        live: &Value,
        sent: &Value,
        takeover: Takeover<'_>,
    ) -> Result<(Value, Self), Vec<Conflict>> {
        self.0.iter_mut().for_each(|entry| entry.fields.fit(shape));
        let mut entry = self.take(writer.manager(true));
        let before = std::mem::replace(&mut entry.fields, writer.within_reach(Fields::of(shape, sent)));
        let mut owned = entry.fields.clone();
        self.0.iter().for_each(|other| owned.add(&other.fields));

        let mut new = merge::overlay(shape, live.clone(), sent);
        Claims::new(&Fields::of(shape, &new), &before, &owned).prune(shape, &mut new);
        let difference = writer.difference(shape, live, &new);
        let conflicts = self.conflicts(&contested(shape, live, &difference, takeover));
        if !conflicts.is_empty() {
            return Err(conflicts);
        }
        self.release(&difference);
        entry.fields.subtract(&UNOWNED);
        if new != *live {
            entry.time = Some(writer.time.to_owned());
        }
        self.0.extend((!entry.fields.is_empty()).then_some(entry));
        Ok((new, self))
    }

    /// The managers of one field, as the managers of a view that shows only that field.
    pub fn of_view(&self, field: Place<'_>, in_view: Place<'_>) -> Self {
        let field = Fields::at(field.path);
        let moved = |entry: &Entry| Entry {
            manager: Manager { api_version: in_view.api_version.to_owned(), ..entry.manager.clone() },
            time: entry.time.clone(),
            fields: Fields::at(in_view.path),
        };
        Self(self.0.iter().filter(|entry| !field.shared_with(&entry.fields).is_empty()).map(moved).collect())
    }

    /// Gives the field to those who own it in the view after a write there. No entry's time changes.
    pub fn follow_view(&mut self, view: &Self, field: Place<'_>, in_view: Place<'_>) {
        self.0.iter_mut().for_each(|entry| entry.fields.subtract(&Fields::at(field.path)));
        for owner in view.of_view(in_view, field).0 {
            let mut entry = self.take(owner.manager);
            entry.fields.add(&owner.fields);
            self.0.push(entry);
        }
        self.0.retain(|entry| !entry.fields.is_empty());
    }

    /// Takes out a manager's entry, or makes an empty one.
    fn take(&mut self, manager: Manager) -> Entry {
        match self.0.iter().position(|entry| entry.manager.identity() == manager.identity()) {
            Some(position) => Entry { manager, ..self.0.swap_remove(position) },
            None => Entry { manager, time: None, fields: Fields::default() },
        }
    }

    fn release(&mut self, difference: &Difference) {
        self.0.retain_mut(|entry| {
            entry.fields.subtract(&difference.written);
            entry.fields.subtract(&difference.removed);
            !entry.fields.is_empty()
        });
    }

    fn conflicts(&self, contested: &Fields) -> Vec<Conflict> {
        let mut entries: Vec<&Entry> = self.0.iter().collect();
        entries.sort_by_key(|&entry| entry.manager.identity());
        let conflict = |entry: &Entry| Conflict {
            manager: entry.manager.to_string(),
            paths: entry.fields.shared_with(contested).paths(),
        };
        entries.into_iter().map(conflict).filter(|conflict| !conflict.paths.is_empty()).collect()
    }

    fn fold_oldest_updaters(&mut self) {
        let mut excess =
            self.0.iter().filter(|entry| !entry.manager.applies).count().saturating_sub(MAX_UPDATERS);
        if excess == 0 {
            return;
        }
        self.0.sort_by(|one, other| one.rank().cmp(&other.rank()));
        // The oldest updater of each version takes in the later ones.
        let mut oldest: Vec<Entry> = Vec::new();
        for entry in std::mem::take(&mut self.0) {
            let same_version = |first: &&mut Entry| first.manager.api_version == entry.manager.api_version;
            match oldest.iter_mut().find(same_version) {
                _ if entry.manager.applies || excess == 0 => self.0.push(entry),
                None => oldest.push(entry),
                Some(first) => {
                    first.manager = Manager {
                        name: "ancient-changes".into(),
                        subresource: String::new(),
                        ..entry.manager
                    };
                    first.fields.add(&entry.fields);
                    first.time = entry.time;
                    excess -= 1;
                }
            }
        }
        for mut entry in oldest {
            entry.fields.add(&self.take(entry.manager.clone()).fields);
            self.0.push(entry);
        }
    }
}

/// The fields that an apply changes, and may change only if nobody else owns them.
fn contested(shape: &Shape, live: &Value, difference: &Difference, takeover: Takeover<'_>) -> Fields {
    let mut contested = difference.written.clone();
    match takeover {
        Takeover::Nothing => {}
        Takeover::Everything => contested = Fields::default(),
        Takeover::LastApplied(last) => {
            let since = Difference::between(shape, Some(last), Some(live));
            let mut untouched = Fields::of(shape, last);
            untouched.subtract(&since.written);
            untouched.subtract(&since.removed);
            contested.subtract(&untouched);
        }
    }
    contested
}

#[cfg(test)]
mod tests;
