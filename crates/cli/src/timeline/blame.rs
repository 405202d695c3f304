//! Who changed a field, as far as `managedFields` shows it. Where it does not, nobody is named.
//!
//! Whoever changes a value becomes its only owner, so the owner of a changed value is its writer. That fails in
//! three ways. Admission can change a value during someone else's write. Across a gap, a second manager can come to
//! share it. And a value that is removed has no owner.
//!
//! An apply of a Secret's `stringData` changes `data` and takes it from nobody. There the entries' times decide.

use std::{borrow::Cow, collections::BTreeSet};

use kube_informer_model::field_set::Owners;
use serde_json::Value;

/// The server's own names for writers whom it does not know.
const NOBODY: [&str; 4] = ["", "before-first-apply", "ancient-changes", "kubectl-last-applied"];

/// The entries of one version of an object.
pub(super) struct Entries<'a> {
    list: &'a [Value],
    is_secret: bool,
    pub(super) owners: Owners,
}

impl<'a> Entries<'a> {
    pub(super) fn of(object: &'a Value) -> Self {
        let list = object["metadata"]["managedFields"].as_array().map_or(&[][..], Vec::as_slice);
        let is_secret = object["kind"] == "Secret" && object["apiVersion"] == "v1";
        let sets = list.iter().map(|entry| match &entry["fieldsV1"] {
            set if is_secret && has_string_data(entry) => Cow::Owned(string_data_as_data(set)),
            set => Cow::Borrowed(set),
        });
        let sets: Vec<Cow<'_, Value>> = sets.collect();
        Self { list, is_secret, owners: Owners::of(object, sets.iter().map(|set| &**set)) }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    fn like(&self, entry: &Value) -> Option<usize> {
        let is_it =
            |other: &Value| ["manager", "operation", "subresource"].iter().all(|it| other[it] == entry[it]);
        self.list.iter().position(is_it)
    }

    fn newest(&self) -> Option<&str> {
        self.list.iter().filter_map(|entry| entry["time"].as_str()).max()
    }
}

fn has_string_data(entry: &Value) -> bool {
    entry["fieldsV1"]["f:stringData"].is_object()
}

fn string_data_as_data(set: &Value) -> Value {
    let mut set = set.clone();
    let keys = [&set["f:data"], &set["f:stringData"]].into_iter().filter_map(Value::as_object).flatten();
    set["f:data"] = keys.map(|(key, below)| (key.clone(), below.clone())).collect();
    set
}

/// What the owners say about one changed field.
#[derive(Default)]
pub(super) struct Evidence<'a> {
    /// For each value that it adds or alters, the entries that own that now.
    pub(super) owners: Vec<&'a [usize]>,
    /// Something is taken away. These of the old entries owned it.
    pub(super) removed_from: Option<Vec<&'a [usize]>>,
}

/// What lies between the two versions.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Span {
    /// The object is new to us, and every owner has written its fields at some time.
    Life,
    OneWrite,
    Gap,
}

/// The writers of each field.
pub(super) fn writers(
    old: &Entries<'_>,
    new: &Entries<'_>,
    span: Span,
    fields: &[Evidence<'_>],
) -> Vec<Vec<String>> {
    let name = |at: usize| new.list[at]["manager"].as_str().unwrap_or_default();
    let before: Vec<Option<usize>> = new.list.iter().map(|entry| old.like(entry)).collect();
    // A state file keeps no entries, and then every one would look new.
    let has_moved = |at: usize| {
        !old.is_empty()
            && !NOBODY.contains(&name(at))
            && before[at].is_none_or(|was| old.list[was]["time"] != new.list[at]["time"])
    };
    let moved: Vec<usize> = (0..new.list.len()).filter(|at| has_moved(*at)).collect();
    let newest = if span == Span::OneWrite { new.newest() } else { old.newest() };
    let may_have_written = |at: &usize| match span {
        Span::Life => true,
        _ if old.is_empty() || moved.contains(at) => true,
        Span::OneWrite if !moved.is_empty() => false,
        // The scale subresource leaves no time.
        _ => new.list[*at]["time"].as_str().is_none_or(|time| Some(time) >= newest),
    };
    let mut changes_owned = vec![0_usize; new.list.len()];
    fields
        .iter()
        .flat_map(|field| &field.owners)
        .flat_map(|it| it.iter())
        .for_each(|at| changes_owned[*at] += 1);
    let last_to_write = |owners: &[usize]| {
        let time = |at: &usize| new.list[*at]["time"].as_str();
        let last = *owners.iter().max_by_key(|at| time(at))?;
        let is_alone = owners.iter().all(|at| name(*at) == name(last) || time(at) < time(&last));
        // An apply sends all its fields. The time of an update may be that of another field.
        (is_alone && (has_string_data(&new.list[last]) || changes_owned[last] == 1)).then_some(last)
    };
    let writer_among = |owners: &&[usize]| -> Vec<usize> {
        let mut owners: Vec<usize> = owners.iter().copied().filter(may_have_written).collect();
        if span != Span::Life && owners.iter().any(|at| name(*at) != name(owners[0])) {
            if new.is_secret && owners.iter().any(|at| has_string_data(&new.list[*at])) {
                return Vec::from_iter(last_to_write(&owners));
            }
            // An apply also comes to own what it leaves as it is.
            owners.retain(|at| new.list[*at]["operation"] == "Update");
            owners.truncate(if owners.len() == 1 { 1 } else { 0 });
        }
        owners
    };
    let names = |entries: &mut dyn Iterator<Item = usize>| -> BTreeSet<&str> {
        entries.map(name).filter(|name| !NOBODY.contains(name)).collect()
    };
    let mut by: Vec<BTreeSet<&str>> =
        fields.iter().map(|field| names(&mut field.owners.iter().flat_map(writer_among))).collect();

    if span == Span::OneWrite {
        // An owner with a new time, from whom something is gone, has stopped sending it.
        let removals = fields.iter().filter_map(|field| field.removed_from.as_ref()).flatten();
        let losers: BTreeSet<usize> = removals.flat_map(|owners| owners.iter().copied()).collect();
        let mut shown = names(
            &mut moved.iter().copied().filter(|at| before[*at].is_some_and(|was| losers.contains(&was))),
        );
        shown.extend(by.iter().flatten());
        for (by, field) in by.iter_mut().zip(fields) {
            match shown.len() {
                // One write has one writer, who has also made its removals.
                1 if field.removed_from.is_some() => by.extend(&shown),
                0 | 1 => {}
                _ => by.clear(),
            }
        }
    }
    by.into_iter().map(|names| names.into_iter().map(str::to_owned).collect()).collect()
}

/// Everyone who owns anything of an object.
pub(super) fn managers(object: &Value) -> Vec<String> {
    let entries = object["metadata"]["managedFields"].as_array().into_iter().flatten();
    let names = entries.filter_map(|entry| entry["manager"].as_str()).filter(|name| !NOBODY.contains(name));
    names.collect::<BTreeSet<&str>>().into_iter().map(str::to_owned).collect()
}
