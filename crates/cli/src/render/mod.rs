//! How changes are shown: a Pop in each of the three formats, and the summary.

mod change;
mod diff;
pub(crate) mod summary;

use std::fmt::Write as _;

use anstyle::Style;
use kube_informer::DeltaKind;
use kube_informer_recording::Resource;
use serde_json::Value;

use crate::{
    args::{Format, View},
    render::diff::ShownFields,
    text::{BOLD, CYAN, DIM, GREEN, MAGENTA, Paint, RED, YELLOW, escape},
    timeline::{
        object::Object,
        pop::{Change, Pop},
    },
    types::full_name,
};

pub(crate) struct Printer {
    format: Format,
    paint: Paint,
    fields: ShownFields,
    show_noise: bool,
    show_managed_fields: bool,
    /// Whether a `POP` line must say which type it is about.
    pub(crate) several_types: bool,
}

impl Printer {
    pub(crate) fn new(view: &View) -> Self {
        Self {
            format: view.output,
            paint: Paint::for_stdout(),
            fields: ShownFields::new(&view.focus, &view.ignore, view.show_noise, view.show_managed_fields),
            show_noise: view.show_noise,
            show_managed_fields: view.show_managed_fields,
            several_types: false,
        }
    }

    /// Whole lines, or nothing if the Pop has nothing to show.
    pub(crate) fn render(&self, pop: &Pop, resource: &Resource) -> String {
        match self.format {
            _ if pop.shown().next().is_none() => String::new(),
            Format::Pop => pop_lines(pop, self.several_types.then_some(resource), self.paint),
            Format::Json => self.json(pop, resource),
            Format::Diff => {
                pop.shown().map(|(before, change)| self.diff(pop, resource, before, change)).collect()
            }
        }
    }

    fn json(&self, pop: &Pop, resource: &Resource) -> String {
        let delta = |(before, change): (Option<&Object>, &Change)| {
            let Change { kind, tombstone, changed_values, object, .. } = change;
            let changed = match &changed_values[..] {
                [] => String::new(),
                paths => format!(r#","changedValues":{}"#, Value::from(paths)),
            };
            let recreated = if change.recreates(before) { r#","recreated":true"# } else { "" };
            let object = object.json(self.show_managed_fields);
            format!(r#"{{"type":"{kind}","tombstone":{tombstone}{recreated}{changed},"object":{object}}}"#)
        };
        let deltas = pop.shown().map(delta).collect::<Vec<_>>().join(",");
        let [plural, key, group] = [&resource.plural, &pop.key, &resource.group].map(|it| Value::from(&**it));
        let (time, initial) = (pop.time, pop.shows_first_list());
        let line = format!(
            r#"{{"time":"{time:.3}","resource":{plural},"key":{key},"initial":{initial},"deltas":[{deltas}],"group":{group}}}"#
        );
        escape(&line).into_owned() + "\n"
    }
}

/// `-o pop`. It reads no object's content.
pub(crate) fn pop_lines(pop: &Pop, resource: Option<&Resource>, paint: Paint) -> String {
    let types: Vec<_> = pop.shown().map(|(_, it)| paint.with(style(it), &it.kind.to_string())).collect();
    let mut out =
        format!("POP  n={}  key={}  types=[{}]", types.len(), paint.with(BOLD, &pop.key), types.join(" "));
    if let Some(resource) = resource {
        let _ = write!(out, "  resource={}", escape(&full_name(resource)));
    }
    for (before, change) in pop.shown() {
        let (uid, version) = (change.object.uid(), change.object.resource_version());
        let note = match before {
            _ if change.tombstone => {
                format!("tombstone: DeletedFinalStateUnknown, last seen at resourceVersion {version}")
            }
            Some(before) if change.recreates(Some(before)) => {
                format!("recreated: a delete was not seen, uid {} is now {uid}", before.uid())
            }
            _ => continue,
        };
        let _ = write!(out, "\n     {}", paint.with(MAGENTA, &note));
    }
    out + "\n"
}

fn style(change: &Change) -> Style {
    match change.kind {
        DeltaKind::Added => GREEN,
        DeltaKind::Updated => YELLOW,
        DeltaKind::Deleted => RED,
        DeltaKind::Replaced => CYAN,
        DeltaKind::Sync => DIM,
    }
}
