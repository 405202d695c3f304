//! What masking needs in a replay: all values before the first output, and a list that is safe to apply.

use std::path::Path;

use kube_informer_recording::{Reader, Record};

use crate::{
    stop::Stop,
    timeline::{
        mask::Masker,
        object::{Object, fits_depth},
    },
    types::is_secret,
};

/// Reads the whole file for values, since a copy may stand before its Secret, or be selected without it.
///
/// A pipe can be read only once. Errors are left to the replay, which meets them too.
pub(super) fn learn(masker: &Masker, file: &Path, max_depth: usize, stop: &Stop) {
    let Some(reader) = file.is_file().then(|| Reader::open(file).ok()).flatten() else { return };
    let mut are_secrets: Vec<bool> = Vec::new();
    for record in reader.take_while(|_| !stop.is_asked()) {
        match record {
            Ok(Record::Run(types) | Record::Types(_, types)) => {
                are_secrets = types.iter().map(is_secret).collect();
            }
            Ok(Record::Pop(pop)) if are_secrets.contains(&true) => {
                for delta in pop.deltas.iter().filter(|it| fits_depth(it.object.get(), max_depth)) {
                    let object = Object::from_json(delta.object.get().to_owned(), delta.masked);
                    masker.learn(&object, are_secrets[pop.resource]);
                }
            }
            _ => {}
        }
    }
}

/// An object for `--at`.
pub(super) fn guard_against_apply(object: Object) -> Object {
    object
}
