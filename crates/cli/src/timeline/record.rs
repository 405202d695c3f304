//! Between our Pops and those of a recording.

use anyhow::Result;
use jiff::Timestamp;
use kube_informer::DeltaKind;
use kube_informer_recording as recording;
use serde_json::value::RawValue;

use crate::{
    stderr::say,
    timeline::{
        object::{Object, fits_depth},
        pop::{Change, Pop},
    },
};

/// With `managedFields` and with what is hidden, so that a replay can show all that the watch could have.
pub(crate) fn to_recorded(pop: &Pop) -> Result<recording::Pop> {
    let mut recorded = recording::Pop::new(pop.time.into(), pop.source, &pop.key);
    recorded.initial = pop.initial;
    for change in &pop.changes {
        let object = RawValue::from_string(change.object.json(true))?;
        let mut delta = recording::Delta::new(&change.kind.to_string(), object);
        (delta.tombstone, delta.hidden, delta.masked) =
            (change.tombstone, change.hidden, change.object.is_masked());
        (delta.left, delta.arrived) = (change.left, change.arrived.map(Into::into));
        delta.may_have_left = change.outcome().is_none().then_some(change.may_have_left);
        delta.changed_values.clone_from(&change.changed_values);
        recorded.deltas.push(delta);
    }
    Ok(recorded)
}

/// An object deeper than `max_depth` is set aside as a watch would: only its delete is kept.
pub(crate) fn from_recorded(recorded: recording::Pop, max_depth: usize) -> Pop {
    let recording::Pop { time, resource, key, initial, deltas, .. } = recorded;
    let change = |delta: recording::Delta| {
        let kind = match &*delta.kind {
            "Added" => DeltaKind::Added,
            "Updated" => DeltaKind::Updated,
            "Deleted" => DeltaKind::Deleted,
            "Sync" => DeltaKind::Sync,
            _ => DeltaKind::Replaced,
        };
        let mut object = Object::from_json(delta.object.get().to_owned(), delta.masked);
        if !fits_depth(delta.object.get(), max_depth) {
            say(format!(
                "set aside: {key} is nested deeper than {max_depth} levels; --max-depth raises the limit"
            ));
            object = (kind == DeltaKind::Deleted)
                .then(|| Object::from_json(object.outline().to_string(), false))?;
        }
        let recording::Delta { tombstone, hidden, left, arrived, changed_values, .. } = delta;
        let may_have_left = delta.may_have_left.unwrap_or_default();
        let arrived = arrived.and_then(|time| Timestamp::try_from(time).ok());
        Some(Change {
            kind,
            tombstone,
            hidden,
            left,
            may_have_left,
            is_net: false,
            arrived,
            object,
            changed_values,
        })
    };
    let changes = deltas.into_iter().filter_map(change).collect();
    let time = Timestamp::try_from(time).unwrap_or_default();
    Pop { time, source: resource, key, initial, changes, ..Pop::default() }
}
