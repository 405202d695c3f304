//! A place in an object that is being validated, and the causes of a refusal that were found so far.

use std::cell::RefCell;
use std::fmt::Display;

use serde_json::Value;

use super::object::text;
use crate::json::items;

/// Enough to mend an object by, and a bound on the answer's size.
const MAX_CAUSES: usize = 1000;

#[derive(Clone, PartialEq)]
pub(super) struct Cause {
    /// Such as `FieldValueInvalid`.
    pub(super) reason: &'static str,
    pub(super) field: String,
    pub(super) message: String,
}

#[derive(Clone)]
pub(super) struct Field<'a> {
    /// Null if it is absent.
    pub(super) value: &'a Value,
    pub(super) path: String,
    causes: &'a RefCell<Vec<Cause>>,
}

/// Everything that `check` finds wrong with a value.
pub(super) fn causes_of(value: &Value, check: impl FnOnce(&Field<'_>)) -> Vec<Cause> {
    let causes = RefCell::default();
    check(&Field { value, path: String::new(), causes: &causes });
    causes.into_inner()
}

/// The value at a dotted path, or null.
pub(super) fn find<'a>(value: &'a Value, path: &str) -> &'a Value {
    path.split('.').fold(value, |value, name| &value[name])
}

impl<'a> Field<'a> {
    /// The field at a dotted path below this one.
    pub(super) fn at(&self, path: &str) -> Self {
        self.child(path, find(self.value, path))
    }

    /// `value`, to be reported as `name` below this field.
    pub(super) fn child(&self, name: &str, value: &'a Value) -> Self {
        Self { value, path: path_below(&self.path, name), causes: self.causes }
    }

    /// `value`, to be reported as `[key]` after this field.
    pub(super) fn keyed(&self, key: impl Display, value: &'a Value) -> Self {
        Self { value, path: format!("{}[{:.LONGEST_KEY$}]", self.path, key.to_string()), causes: self.causes }
    }

    /// `value`, to be reported as this field.
    pub(super) fn holding<'b>(&self, value: &'b Value) -> Field<'b>
    where
        'a: 'b,
    {
        Field { value, path: self.path.clone(), causes: self.causes }
    }

    pub(super) fn items(&self) -> Vec<Self> {
        items(self.value).iter().enumerate().map(|(index, item)| self.keyed(index, item)).collect()
    }

    pub(super) fn entries(&self) -> Vec<(&'a str, Self)> {
        let entries = self.value.as_object().into_iter().flatten();
        entries.map(|(key, value)| (key.as_str(), self.keyed(key, value))).collect()
    }

    pub(super) fn text(&self) -> &'a str {
        text(self.value)
    }

    /// Whether it is neither absent, nor an empty string or list.
    pub(super) fn is_set(&self) -> bool {
        !(self.value.is_null() || self.value == "" || self.value.as_array().is_some_and(Vec::is_empty))
    }

    /// The field, if it is set.
    pub(super) fn optional(self) -> Option<Self> {
        self.is_set().then_some(self)
    }

    /// The field, if it is set. Otherwise that is a cause.
    pub(super) fn required(self) -> Option<Self> {
        if !self.is_set() {
            self.missing("");
        }
        self.optional()
    }

    /// How many causes the whole object has by now.
    pub(super) fn causes_so_far(&self) -> usize {
        self.causes.borrow().len()
    }

    pub(super) fn has_cause(&self, is_it: impl Fn(&Cause) -> bool) -> bool {
        self.causes.borrow().iter().any(is_it)
    }

    fn report(&self, reason: &'static str, summary: impl Display, why: impl Display) {
        let message = format!("{summary}: {why}").trim_end_matches(": ").to_owned();
        let mut causes = self.causes.borrow_mut();
        if causes.len() < MAX_CAUSES {
            causes.push(Cause { reason, field: self.path.clone(), message });
        }
    }

    /// A value with parts is left out, since it may be large or secret.
    fn shown(&self) -> String {
        match self.value {
            Value::Object(_) => "\"object\"".to_owned(),
            Value::Array(_) => "\"array\"".to_owned(),
            scalar => scalar.to_string().chars().take(300).collect(),
        }
    }

    pub(super) fn missing(&self, why: impl Display) {
        self.report("FieldValueRequired", "Required value", why);
    }

    pub(super) fn invalid(&self, why: impl Display) {
        self.report("FieldValueInvalid", format_args!("Invalid value: {}", self.shown()), why);
    }

    pub(super) fn wrong_type(&self, wanted: impl Display) {
        let summary = format!("Invalid value: {}", self.shown());
        self.report("FieldValueTypeInvalid", summary, format_args!("must be of type {wanted}"));
    }

    pub(super) fn forbidden(&self, why: impl Display) {
        self.report("FieldValueForbidden", "Forbidden", why);
    }

    pub(super) fn duplicate(&self, why: impl Display) {
        self.report("FieldValueDuplicate", format_args!("Duplicate value: {}", self.shown()), why);
    }

    pub(super) fn not_found(&self) {
        self.report("FieldValueNotFound", "Not found", self.shown());
    }

    pub(super) fn too_long(&self, most: impl Display) {
        self.report("FieldValueTooLong", "Too long", format_args!("may not be more than {most} bytes"));
    }

    pub(super) fn too_many(&self, most: impl Display) {
        self.report("FieldValueTooMany", "Too many", format_args!("must have at most {most} items"));
    }

    pub(super) fn unsupported(&self, supported: impl Display) {
        let summary = format!("Unsupported value: {}", self.shown());
        self.report("FieldValueNotSupported", summary, format_args!("supported values: {supported}"));
    }

    /// Checks a field that is set, as the next three do.
    pub(super) fn one_of(&self, supported: &[&str]) {
        if self.is_set() && !supported.contains(&self.text()) {
            self.unsupported(format_args!("\"{}\"", supported.join("\", \"")));
        }
    }

    pub(super) fn at_least(&self, least: i64) {
        if self.value.as_i64().is_some_and(|number| number < least) {
            self.invalid(format_args!("must be greater than or equal to {least}"));
        }
    }

    pub(super) fn between(&self, least: i64, most: i64) {
        if self.value.as_i64().is_some_and(|number| !(least..=most).contains(&number)) {
            self.invalid(format_args!("must be between {least} and {most}, inclusive"));
        }
    }

    /// Checks that the fields at these paths below this one are as they are below `old`.
    pub(super) fn immutable(&self, old: &Value, paths: &[&str]) {
        for path in paths.iter().filter(|path| find(self.value, path) != find(old, path)) {
            self.at(path).invalid("field is immutable");
        }
    }
}

/// Each field has its path from the start, so a key of a megabyte must not be in all of those below it.
const LONGEST_KEY: usize = 512;

pub(super) fn path_below(path: &str, name: &str) -> String {
    format!("{path}{}{name:.LONGEST_KEY$}", if path.is_empty() { "" } else { "." })
}
