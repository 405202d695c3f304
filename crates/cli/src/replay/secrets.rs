//! What masking needs in a replay: all values before the first output, and a list that is safe to apply.

use std::rc::Rc;
use std::sync::Once;

use kube_informer_recording::{Note, Pop, Record, Recording, Resource};

use crate::stderr::say;
use crate::stop::Stop;
use crate::timeline::mask::{MASK, Masker};
use crate::timeline::object::{Object, fits_depth};
use crate::types::is_secret;

/// No server takes this as an annotation's name, and its error quotes it.
const DO_NOT_APPLY: &str = "masked values, do not apply";

/// Reads the whole recording for values, since a copy may stand before its Secret, or be selected without it.
///
/// A run that was masked as it was recorded has none, and if all that is `replayed` is such, the rest is not read. A
/// pipe can be read only once. Errors are left to the replay, which meets them too.
pub(super) fn learn(masker: &Masker, [replayed, whole]: [&Recording; 2], max_depth: usize, stop: &Stop) {
    let has_values = || unmasked_pops(replayed, stop).next().is_some();
    if whole.is_pipe() || (replayed.files() < whole.files() && !has_values()) {
        return;
    }
    for (pop, types) in unmasked_pops(whole, stop).filter(|(_, types)| types.iter().any(is_secret)) {
        for delta in pop.deltas.iter().filter(|it| fits_depth(it.object.get(), max_depth)) {
            let object = Object::from_json(delta.object.get().to_owned(), delta.masked);
            masker.learn(&object, is_secret(&types[pop.resource]));
        }
    }
}

/// Those of the runs that were not masked as they were recorded, each with its run's types.
fn unmasked_pops(recording: &Recording, stop: &Stop) -> impl Iterator<Item = (Pop, Rc<[Resource]>)> {
    let (mut types, mut is_masked) = (Rc::<[Resource]>::default(), false);
    recording.records().take_while(|_| !stop.is_asked()).flatten().filter_map(move |record| {
        match record {
            Record::Run(all) => (types, is_masked) = (all.into(), false),
            Record::Types(_, all) => types = all.into(),
            Record::Note(_, _, Note::Started { masked, .. }) => is_masked = masked,
            Record::Pop(pop) if !is_masked => return Some((pop, types.clone())),
            _ => {}
        }
        None
    })
}

/// Makes an object of `--at` that has masks invalid. To apply it would put them in the place of its credentials.
pub(super) fn guard_against_apply(object: Object) -> Object {
    static NOTICE: Once = Once::new();
    let masked = object.is_masked().then(|| object.parsed()).flatten();
    let Some(mut value) = masked.filter(|_| object.json(false).contains(MASK)) else { return object };
    NOTICE.call_once(|| {
        say(format!("some values read {MASK}, so a server will refuse their objects if they are applied"))
    });
    // A mask is not base64, which is enough.
    if value["kind"] == "Secret" && value["data"].to_string().contains(MASK) {
        return object;
    }
    if let Some(metadata) = value["metadata"].as_object_mut() {
        let mut annotations =
            metadata.get("annotations").and_then(|it| it.as_object()).cloned().unwrap_or_default();
        annotations
            .insert(DO_NOT_APPLY.into(), format!("put the real value in the place of each {MASK}").into());
        metadata.insert("annotations".into(), annotations.into());
    }
    Object::from_json(value.to_string(), true)
}
