//! What a recording has masked stays masked when a later run continues it.
//!
//! A copy of a Secret's value may outlive that value, and a run that begins afterwards has no other way to know it.

use std::collections::HashMap;
use std::path::Path;
use std::time::SystemTime;

use kube_informer_recording::{Record, Recording};

use crate::timeline::object::Object;

pub(super) struct EarlierMasks {
    /// The newest segment. It is read at the first need, so that the watches have begun and miss nothing meanwhile.
    unread: Option<Recording>,
    /// By uid, the last versions that have masks.
    objects: HashMap<String, Object>,
}

impl EarlierMasks {
    /// Call it before the writer opens the path. That reports whatever is wrong with the file.
    pub(super) fn at(path: &Path) -> Self {
        let is_stream = path.metadata().is_ok_and(|it| !it.is_file());
        let newest = || Recording::open(path).ok()?.between(Some(SystemTime::now()), None).ok();
        Self { unread: if is_stream { None } else { newest() }, objects: HashMap::new() }
    }

    /// Gives each object once.
    pub(super) fn take(&mut self, uid: &str) -> Option<Object> {
        for record in self.unread.take().iter().flat_map(Recording::records).flatten() {
            let Record::Pop(mut pop) = record else { continue };
            let Some(last) = pop.deltas.pop().filter(|last| last.masked) else { continue };
            let object = Object::from_json(last.object.get().to_owned(), true);
            match last.kind == "Deleted" {
                true => self.objects.remove(object.uid()),
                false => self.objects.insert(object.uid().to_owned(), object),
            };
        }
        self.objects.remove(uid)
    }
}
