//! What masking needs in a replay: all values before the first output, and a list that is safe to apply.

use std::sync::Once;

use kube_informer_recording::{Note, Record, Recording};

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
    let has_values = |recording: &Recording| {
        let mut is_masked = false;
        recording.records().take_while(|_| !stop.is_asked()).flatten().any(|record| {
            match record {
                Record::Run(_) => is_masked = false,
                Record::Note(_, _, Note::Started { masked, .. }) => is_masked = masked,
                _ => {}
            }
            !is_masked && matches!(record, Record::Pop(_))
        })
    };
    if whole.is_pipe() || (replayed.files() < whole.files() && !has_values(replayed)) {
        return;
    }
    let (mut are_secrets, mut is_masked) = (Vec::<bool>::new(), false);
    for record in whole.records().take_while(|_| !stop.is_asked()) {
        match record {
            Ok(Record::Run(types)) => {
                (are_secrets, is_masked) = (types.iter().map(is_secret).collect(), false)
            }
            Ok(Record::Types(_, types)) => are_secrets = types.iter().map(is_secret).collect(),
            Ok(Record::Note(_, _, Note::Started { masked, .. })) => is_masked = masked,
            Ok(Record::Pop(pop)) if !is_masked && are_secrets.contains(&true) => {
                for delta in pop.deltas.iter().filter(|it| fits_depth(it.object.get(), max_depth)) {
                    let object = Object::from_json(delta.object.get().to_owned(), delta.masked);
                    masker.learn(&object, are_secrets[pop.resource]);
                }
            }
            _ => {}
        }
    }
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
