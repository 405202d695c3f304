//! One change of one object, as every output tells it.

use std::cell::OnceCell;

use jiff::Timestamp;
use kube_informer::DeltaKind;
use kube_informer_model::Shape;
use kube_informer_recording::Resource;
use serde_json::{Value, json};

use super::blame::{self, Span};
use super::event::{Event, is_event};
use super::fields::{self, FieldChange};
use super::mask;
use super::object::Object;
use super::pop::{Change, Pop, UNKNOWN_VALUES};
use super::shown::ShownFields;

/// Which fields and whose changes the user wants.
#[derive(Default)]
pub(crate) struct ChangeFilter {
    pub(crate) fields: ShownFields,
    pub(crate) by: Vec<String>,
    pub(crate) not_by: Vec<String>,
}

impl ChangeFilter {
    pub(crate) fn selects_writers(&self) -> bool {
        !self.by.is_empty() || !self.not_by.is_empty()
    }

    fn wants(&self, writers: &[String]) -> bool {
        let is_wanted =
            |name: &String| (self.by.is_empty() || self.by.contains(name)) && !self.not_by.contains(name);
        writers.iter().any(is_wanted) || (writers.is_empty() && self.by.is_empty())
    }
}

pub(crate) struct Step<'a> {
    pub(crate) before: Option<&'a Object>,
    pub(crate) change: &'a Change,
    /// When it arrived, or else that of its Pop.
    pub(crate) time: Timestamp,
    /// It comes from a first list, and so is no news unless there was an earlier state.
    pub(crate) is_first_list: bool,
    pub(crate) follows_a_state: bool,
    pub(crate) shape: &'a Shape,
    pub(crate) is_event: bool,
    change_filter: &'a ChangeFilter,
    sides: OnceCell<(Option<Value>, Value)>,
    fields: OnceCell<Vec<FieldChange>>,
}

impl<'a> Step<'a> {
    /// The changes of a Pop that are not hidden. No object's content is read until it is asked for.
    pub(crate) fn all(
        pop: &'a Pop,
        resource: Option<&Resource>,
        change_filter: &'a ChangeFilter,
    ) -> Vec<Self> {
        let api_version =
            |it: &Resource| format!("{}/{}", it.group, it.version).trim_start_matches('/').to_owned();
        let shape =
            resource.and_then(|it| Shape::builtin(&api_version(it), &it.kind)).unwrap_or(Shape::any());
        let before = [pop.previous.as_ref()].into_iter().chain(pop.changes.iter().map(Change::outcome));
        let (first_list, times) = (pop.first_list_length(), pop.times());
        let step = |(at, (before, change)): (usize, (Option<&'a Object>, &'a Change))| {
            let (sides, fields) = (OnceCell::new(), OnceCell::new());
            Self {
                before,
                change,
                time: times[at],
                is_first_list: at < first_list,
                follows_a_state: pop.follows_a_state,
                shape,
                is_event: resource.is_some_and(is_event),
                change_filter,
                sides,
                fields,
            }
        };
        before.zip(&pop.changes).enumerate().map(step).filter(|step| !step.change.hidden).collect()
    }

    pub(crate) fn is_delete(&self) -> bool {
        self.change.kind == DeltaKind::Deleted
    }

    pub(crate) fn shown(&self) -> &ShownFields {
        &self.change_filter.fields
    }

    /// What it says, if it is an Event. The delete of an Event says nothing of its object.
    pub(crate) fn event(&self) -> Option<Event> {
        (self.is_event && !self.is_delete()).then(|| Event::read(self.sides().1, self.shown())).flatten()
    }

    /// Whether it is an Event that has only happened once more.
    pub(crate) fn is_event_again(&self) -> bool {
        let is_wording = |field: &FieldChange| ["type", "reason", "message", "note"].contains(&&*field.path);
        self.is_event && self.is_update() && !self.all_fields().iter().any(is_wording)
    }

    /// Whether it only shows that the object was there when the watch began.
    pub(crate) fn is_baseline(&self) -> bool {
        self.is_first_list && self.before.is_none() && !self.is_delete() && !self.follows_a_state
    }

    pub(crate) fn recreates(&self) -> bool {
        self.change.recreates(self.before)
    }

    /// Whether the same object exists on both sides.
    pub(crate) fn is_update(&self) -> bool {
        self.before.is_some() && !self.is_delete() && !self.recreates()
    }

    /// A list or a resync has brought the version that we had.
    pub(crate) fn is_repeat(&self) -> bool {
        self.is_update()
            && self.change.is_listed()
            && self.before.is_some_and(|before| before.resource_version() == self.change.object.resource_version())
            && self.change.changed_values.is_empty()
            // A restored cluster gives old versions to new writes.
            && self.before.is_some_and(|before| before.is(&self.change.object) || before.json(false) == self.change.object.json(false))
    }

    /// The object before and after. A masked value that changed differs between the two.
    pub(crate) fn sides(&self) -> (Option<&Value>, &Value) {
        let (old, new) = self.sides.get_or_init(|| {
            let (mut old, mut new) = (self.before.map(Object::value), self.change.object.value());
            if let Some(old) = old.as_mut().filter(|_| self.change.object.is_masked()) {
                mask::mark_changed(&self.change.changed_values, old, &mut new);
            }
            (old, new)
        });
        (old.as_ref(), new)
    }

    /// Noise too, and whatever the filter leaves out. There are none for a delete, or without an earlier state.
    pub(crate) fn all_fields(&self) -> &[FieldChange] {
        self.fields.get_or_init(|| {
            if self.before.is_none() || self.is_delete() || self.is_repeat() {
                return Vec::new();
            }
            let (old, new) = self.sides();
            let old = old.unwrap_or(&Value::Null);
            let mut fields = fields::changes(old, new, self.span(), self.shape, &self.change_filter.fields);
            // A state file masks what `--show-secrets` shows, and such a value may be what it was.
            if self.before.is_some_and(Object::is_masked) && !self.change.object.is_masked() {
                let was_masked = |field: &&mut FieldChange| {
                    field.old.as_ref().is_some_and(|old| old.to_string().contains(mask::MASK))
                };
                fields.iter_mut().filter(was_masked).for_each(|field| field.by.clear());
            }
            fields
        })
    }

    fn span(&self) -> Span {
        match self.change.kind {
            _ if self.recreates() => Span::Life,
            DeltaKind::Updated if !self.change.is_net => Span::OneWrite,
            _ => Span::Gap,
        }
    }

    /// Those that the filter shows.
    pub(crate) fn fields(&self) -> impl Iterator<Item = &FieldChange> {
        // What a manager's write does to unowned fields is theirs to hide too.
        let is_all_unwanted = self.span() == Span::OneWrite && !self.change_filter.not_by.is_empty() && {
            let all = self.all_writers();
            !all.is_empty() && all.iter().all(|name| self.change_filter.not_by.contains(name))
        };
        self.all_fields()
            .iter()
            .filter(move |field| field.is_shown && self.change_filter.wants(&field.by) && !is_all_unwanted)
    }

    /// The writers of the fields that the filter shows.
    pub(crate) fn writers(&self) -> Vec<String> {
        self.writers_of(self.fields())
    }

    /// Whether it may be the work of others than its [`writers`](Self::writers) too.
    pub(crate) fn has_unknown_writers(&self) -> bool {
        self.has_unknown_values()
            || (self.span() == Span::Gap && self.fields().any(|field| field.by.is_empty()))
    }

    pub(crate) fn all_writers(&self) -> Vec<String> {
        self.writers_of(self.all_fields().iter())
    }

    fn writers_of<'f>(&self, fields: impl Iterator<Item = &'f FieldChange>) -> Vec<String> {
        if !self.is_update() {
            return if self.is_delete() { Vec::new() } else { blame::managers(self.sides().1) };
        }
        let mut names: Vec<String> = fields.flat_map(|field| field.by.iter().cloned()).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    /// It has changed since an earlier run masked it, and a masked value is among what is shown.
    pub(crate) fn has_unknown_values(&self) -> bool {
        self.change.changed_values.iter().any(|path| path == UNKNOWN_VALUES)
            && self.sides().0.is_some_and(|old| mask::shows_a_mask(&self.change_filter.fields.root(), old))
            && self.change_filter.wants(&[])
    }

    /// Whether `--by` and `--not-by` let it through.
    pub(crate) fn is_wanted(&self) -> bool {
        match self.is_update() {
            _ if !self.change_filter.selects_writers() => true,
            true if self.all_fields().iter().any(|field| field.is_shown) => self.fields().next().is_some(),
            _ => self.change_filter.wants(&self.all_writers()),
        }
    }

    /// A heartbeat, or an unchanged object of a relist.
    pub(crate) fn is_noise(&self) -> bool {
        self.is_update() && self.fields().next().is_none() && !self.has_unknown_values()
    }

    /// The new side, without the changes of the writers that are not wanted.
    pub(crate) fn narrowed(&self) -> Option<Value> {
        let (Some(old), new) = self.sides() else { return None };
        let paths: Vec<&str> = self.fields().map(|field| &*field.path).collect();
        (self.is_update() && self.change_filter.selects_writers())
            .then(|| fields::blend(old, new, self.shape, &paths))
    }

    /// What a reader knows of the object who knew `told`, and has been shown only this step's fields.
    pub(crate) fn added_to(&self, told: Option<&Object>) -> Object {
        let object = &self.change.object;
        let new = object.value();
        let (known, paths): (Value, Vec<String>) = match told.filter(|told| told.uid() == object.uid()) {
            Some(told) if self.is_update() => {
                (told.value(), self.fields().map(|field| field.path.clone()).collect())
            }
            _ => {
                let identity = json!({"apiVersion": new["apiVersion"], "kind": new["kind"], "metadata": object.outline()["metadata"]});
                let fields =
                    fields::changes(&identity, &new, Span::Life, self.shape, &self.change_filter.fields);
                (
                    identity,
                    fields.into_iter().filter(|field| field.is_shown).map(|field| field.path).collect(),
                )
            }
        };
        let paths: Vec<&str> = paths.iter().map(String::as_str).collect();
        let mut known = fields::blend(&known, &new, self.shape, &paths);
        // Only the version and the generation tell a later run that a masked value has changed.
        if told.is_none_or(|told| {
            !told.is_masked() || told.uid() != object.uid() || self.tells_masked_values(told, &paths)
        }) {
            known["metadata"]["resourceVersion"] = object.resource_version().into();
        } else if let Some(metadata) = known["metadata"].as_object_mut() {
            metadata.remove("generation");
        }
        Object::from_json(known.to_string(), object.is_masked())
    }

    /// Whether the changes at these paths are all that has happened to the masked values since `told`.
    fn tells_masked_values(&self, told: &Object, paths: &[&str]) -> bool {
        let (Some(old), new) = self.sides() else { return true };
        if self.change.changed_values.iter().any(|path| path == UNKNOWN_VALUES) {
            return self.has_unknown_values();
        }
        // With `--show-secrets`, nothing says which of the fields that were left out the state file masks.
        self.change.object.is_masked()
            && self.before.is_some_and(|before| before.resource_version() == told.resource_version())
            && mask::marks(fields::blend(old, new, self.shape, paths)) == mask::marks(new.clone())
    }
}
