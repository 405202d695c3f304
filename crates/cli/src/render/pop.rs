//! `-o pop`. It reads no object's content.

use std::fmt::Write;

use kube_informer_recording::Resource;

use super::{departure, style};
use crate::text::{BOLD, Colours, MAGENTA, escape};
use crate::timeline::step::Step;
use crate::types::full_name;

pub(crate) fn pop_lines(
    key: &str,
    steps: &[Step<'_>],
    resource: Option<&Resource>,
    paint: Colours,
) -> String {
    let types: Vec<String> =
        steps.iter().map(|it| paint.with(style(it.change), &it.change.kind.to_string())).collect();
    let mut out =
        format!("POP  n={}  key={}  types=[{}]", types.len(), paint.with(BOLD, key), types.join(" "));
    if let Some(resource) = resource {
        let _ = write!(out, "  resource={}", escape(&full_name(resource)));
    }
    for step in steps {
        let (uid, version) = (step.change.object.uid(), step.change.object.resource_version());
        let tombstone = step
            .change
            .tombstone
            .then(|| format!("tombstone: DeletedFinalStateUnknown, last seen at resourceVersion {version}"));
        let recreated = step.before.filter(|_| step.recreates() && tombstone.is_none());
        let recreated = recreated
            .map(|before| format!("recreated: a delete was not seen, uid {} is now {uid}", before.uid()));
        for note in [tombstone, recreated, departure(step.change).map(str::to_owned)].into_iter().flatten() {
            let _ = write!(out, "\n     {}", paint.with(MAGENTA, &note));
        }
    }
    out + "\n"
}
