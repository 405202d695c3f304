//! `--net`: how the objects at the end of a period differ from those at its start.
//!
//! The replay holds each object's last state anyway. Past a few megabytes, the first is kept only as its difference
//! from the last, so that this takes little more memory than `--at`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use kube_informer::DeltaKind;
use kube_informer_recording::Id;

use crate::timeline::mask;
use crate::timeline::object::Object;
use crate::timeline::pop::{Change, Pop};

/// This many first states are kept as they are, which is quicker.
const MOST_WHOLE: usize = 500;

/// It holds the first state and the last change of each object that changes.
#[derive(Default)]
pub(super) struct NetChanges {
    changed: BTreeMap<Id, Changed>,
    /// Those of an earlier cluster.
    closed: Vec<(Id, Changed)>,
}

struct Changed {
    first: Option<First>,
    /// It existed at first, in a state that the recording lacks.
    is_first_unknown: bool,
    /// The last change.
    last: Change,
    values: BTreeSet<String>,
}

enum First {
    Whole(Object),
    /// In zstd, with the text of the last change's object as the dictionary.
    Difference {
        compressed: Box<[u8]>,
        length: usize,
        is_masked: bool,
    },
}

impl First {
    fn difference(first: &Object, last: &Object) -> Result<Self> {
        let (text, dictionary) = first.text().zip(last.text()).context("a recorded object is not JSON")?;
        let compressed =
            zstd::bulk::Compressor::with_dictionary(1, dictionary.as_bytes())?.compress(text.as_bytes())?;
        // A copy, since the buffer has room for the whole text.
        Ok(Self::Difference {
            compressed: compressed.as_slice().into(),
            length: text.len(),
            is_masked: first.is_masked(),
        })
    }

    fn into_object(self, last: &Object) -> Result<Object> {
        match self {
            Self::Whole(object) => Ok(object),
            Self::Difference { compressed, length, is_masked } => {
                let dictionary = last.text().unwrap_or_default();
                let mut decompressor = zstd::bulk::Decompressor::with_dictionary(dictionary.as_bytes())?;
                Ok(Object::from_json(
                    String::from_utf8(decompressor.decompress(&compressed, length)?)?,
                    is_masked,
                ))
            }
        }
    }
}

impl NetChanges {
    /// Later changes are of another cluster's objects, even under the same names.
    pub(super) fn close(&mut self) {
        self.closed.extend(std::mem::take(&mut self.changed));
    }

    /// The change must have its time.
    pub(super) fn add(&mut self, id: Id, before: Option<Object>, change: Change) -> Result<()> {
        let has_room = self.changed.contains_key(&id) || self.changed.len() < MOST_WHOLE;
        let mut changed = self.changed.remove(&id).unwrap_or_else(|| Changed {
            is_first_unknown: before.is_none()
                && matches!(change.kind, DeltaKind::Updated | DeltaKind::Deleted),
            first: before.map(First::Whole),
            last: change.clone(),
            values: BTreeSet::new(),
        });
        let stays_whole = has_room && matches!(changed.first, Some(First::Whole(_)));
        let first = changed.first.take().map(|it| it.into_object(&changed.last.object)).transpose()?;
        changed.values.extend(change.changed_values.iter().cloned());
        // A masked value that is removed may come back as another.
        if let Some(first) = first.as_ref().filter(|it| it.is_masked() && change.outcome().is_some()) {
            changed.values.extend(mask::returned([first, &changed.last.object, &change.object]));
        }
        // A relist that repeats it says nothing about when it changed.
        if !change.is_listed()
            || changed.last.outcome().is_none()
            || change.object.resource_version() != changed.last.object.resource_version()
        {
            changed.last = change;
        }
        changed.first = match first {
            Some(first) if !stays_whole => Some(First::difference(&first, &changed.last.object)?),
            first => first.map(First::Whole),
        };
        if changed.first.is_some() || changed.is_first_unknown || changed.last.outcome().is_some() {
            self.changed.insert(id, changed);
        }
        Ok(())
    }

    /// One change for each object, with its type's name, in the order of their last changes.
    pub(super) fn into_pops(self) -> impl Iterator<Item = Result<(String, Pop)>> {
        let pop = |((name, key), Changed { first, is_first_unknown, last, values }): (Id, Changed)| {
            let first = first.map(|it| it.into_object(&last.object)).transpose()?;
            let kind = match (&first, last.outcome()) {
                (_, None) => DeltaKind::Deleted,
                (None, _) if !is_first_unknown => DeltaKind::Added,
                (Some(first), Some(now)) if first.uid() != now.uid() => DeltaKind::Replaced,
                _ => DeltaKind::Updated,
            };
            let previous = first.filter(|_| kind != DeltaKind::Deleted);
            let (time, changed_values) = (last.arrived.unwrap_or_default(), values.into_iter().collect());
            let changes = vec![Change { kind, hidden: false, is_net: true, changed_values, ..last }];
            Ok((name, Pop { time, key, previous, changes, ..Pop::default() }))
        };
        let mut all = Vec::from_iter(self.closed.into_iter().chain(self.changed));
        all.sort_by_key(|(_, changed)| changed.last.arrived);
        all.into_iter().map(pop)
    }
}

#[test]
fn many_first_states_take_little_room_and_come_back_whole() {
    let object = |n: usize, version: u8| {
        let mut random = fastrand::Rng::with_seed(n as u64);
        let padding = String::from_iter((0..2000).map(|_| random.alphanumeric()));
        let json = format!(r#"{{"metadata":{{"uid":"{n}","resourceVersion":"{version}"}},"p":"{padding}"}}"#);
        Object::from_json(json, n.is_multiple_of(2))
    };
    let (mut net, count) = (NetChanges::default(), MOST_WHOLE + 50);
    for (version, n) in [1, 2].into_iter().flat_map(|version| (0..count).map(move |n| (version, n))) {
        let change = Change::new(DeltaKind::Updated, object(n, version));
        net.add(("pods".into(), n.to_string()), Some(object(n, version - 1)), change).unwrap();
    }
    let is_small = |it: &&Changed| matches!(&it.first, Some(First::Difference { compressed, .. }) if compressed.len() < 100);
    assert_eq!(net.changed.values().filter(is_small).count(), 50);
    let pops = Vec::from_iter(net.into_pops().map(|it| it.unwrap().1));
    assert_eq!(pops.len(), count);
    for Pop { key, previous, .. } in pops {
        let (first, expected) = (previous.unwrap(), object(key.parse().unwrap(), 0));
        assert_eq!((first.text(), first.is_masked()), (expected.text(), expected.is_masked()));
    }
}
