//! The objects of a run at one moment, and how they differ from those of another moment or run.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::{Map, Value};

use super::item::{BOOKKEEPING, Item, Origin, escape};

pub(super) const LONGEST_VALUE: usize = 200;

#[derive(Clone, Default)]
pub(super) struct State {
    pub(super) items: Vec<Item>,
    /// How those were that the server had before the run wrote to them.
    pub(super) originals: Vec<Item>,
    /// For each resourceVersion so far: the alias of its object, and whether it is that object's latest.
    pub(super) versions: HashMap<u64, (String, bool)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Shape {
    Field,
    LeftOver,
    Missing,
}

#[derive(Clone)]
pub(super) struct Difference {
    pub(super) kind: String,
    pub(super) alias: String,
    pub(super) shape: Shape,
    /// Empty for a whole object.
    pub(super) pointer: String,
    pub(super) is: Value,
    pub(super) expected: Value,
    pub(super) sentence: String,
    /// Not if it is in a field that is ignored already.
    pub(super) is_ignorable: bool,
}

impl Difference {
    pub(super) fn of_whole(item: &Item, shape: Shape, sentence: String) -> Self {
        let (pointer, is, expected) = Default::default();
        Self {
            kind: item.kind.clone(),
            alias: item.alias.clone(),
            shape,
            pointer,
            is,
            expected,
            sentence,
            is_ignorable: true,
        }
    }

    /// Whether the two are of one object, and one's field is in the other's.
    pub(super) fn overlaps(&self, other: &Self) -> bool {
        let is_in = |inner: &str, outer: &str| {
            inner.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        self.alias == other.alias
            && (is_in(&self.pointer, &other.pointer) || is_in(&other.pointer, &self.pointer))
    }
}

/// The fields in which an object differs from itself at another time, or in another run.
pub(super) fn field_differences(item: &Item, expected: &Item) -> Vec<Difference> {
    let mut found = Vec::new();
    compare(&mut String::new(), &item.content, &expected.content, &mut |pointer, is, was| {
        let sentence = format!("{}: {}", item.title, mismatch(&item.kind, pointer, is, was));
        let (pointer, is, expected) = (pointer.to_owned(), is.clone(), was.clone());
        found.push(Difference {
            pointer,
            is,
            expected,
            ..Difference::of_whole(item, Shape::Field, sentence)
        });
    });
    found
}

impl State {
    pub(super) fn by_uid(&self, uid: &str) -> Option<&Item> {
        self.items.iter().find(|item| item.uid() == uid)
    }

    pub(super) fn by_alias<'a>(&'a self, alias: &'a str) -> impl Iterator<Item = &'a Item> {
        self.items.iter().filter(move |item| item.alias == alias)
    }

    /// What the controller made.
    pub(super) fn children(&self) -> impl Iterator<Item = &Item> {
        self.items.iter().filter(|item| item.origin == Origin::Controller)
    }

    /// What the user made for the controller to look after.
    pub(super) fn primaries(&self) -> impl Iterator<Item = &Item> {
        self.items.iter().filter(|item| {
            item.origin != Origin::Controller
                && (item.is_custom()
                    || (item.origin == Origin::Managed && item.own_finalizers().next().is_some())
                    || self.children().any(|child| child.owners().any(|owner| owner == item.uid())))
        })
    }

    pub(super) fn differences(&self, expected: &Self) -> Vec<Difference> {
        let mut groups: BTreeMap<&str, (Vec<&Item>, Vec<&Item>)> = BTreeMap::new();
        self.beside(expected).for_each(|item| groups.entry(&item.alias).or_default().0.push(item));
        expected.beside(self).for_each(|item| groups.entry(&item.alias).or_default().1.push(item));
        let of_fields = |item: &Item, other: &Item| {
            let mut found = field_differences(item, other);
            found.retain(|field| !self.names_the_same_versions(field, expected));
            found
        };

        let mut found = Vec::new();
        for (alias, (mut here, mut there)) in groups {
            let count = match (here.len(), there.len()) {
                (0..=1, 0..=1) => String::new(),
                (here, there) => format!(": the number of {alias} is {here}, and should be {there}"),
            };
            here.retain(|item| {
                let same = there.iter().position(|other| other.content == item.content);
                let same = same.or_else(|| there.iter().position(|other| of_fields(item, other).is_empty()));
                same.map(|same| there.swap_remove(same)).is_none()
            });
            for (item, other) in here.iter().zip(&there) {
                found.extend(of_fields(item, other));
            }
            for item in here.iter().skip(there.len()) {
                found.push(left_over(item, &count));
            }
            for item in there.iter().skip(here.len()) {
                found.push(Difference::of_whole(item, Shape::Missing, format!("{alias} is missing{count}")));
            }
        }
        found
    }

    /// What has become of some objects of an earlier moment of the same run, other than to stay as they were.
    pub(super) fn harm_to<'a>(&self, earlier: impl IntoIterator<Item = &'a Item>) -> Vec<Difference> {
        let harm = |old: &Item| match self.by_uid(old.uid()) {
            Some(new) => field_differences(new, old),
            None => vec![self.loss_of(old)],
        };
        earlier.into_iter().flat_map(harm).collect()
    }

    pub(super) fn loss_of(&self, old: &Item) -> Difference {
        let again = if self.by_alias(&old.alias).next().is_some() { ", and another was made" } else { "" };
        Difference::of_whole(old, Shape::Missing, format!("{} was deleted{again}", old.title))
    }

    /// Whether two texts differ only in resourceVersions, which in each run are those of the same object.
    fn names_the_same_versions(&self, field: &Difference, expected: &Self) -> bool {
        let (Some(is), Some(was)) = (field.is.as_str(), field.expected.as_str()) else { return false };
        let [is, was] = [is, was].map(|text| {
            Vec::from_iter(text.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()))
        });
        let version = |state: &'_ Self, digits: &[u8]| {
            state.versions.get(&str::from_utf8(digits).ok()?.parse().ok()?).cloned()
        };
        let is_same = |(is, was): (&&[u8], &&[u8])| {
            is == was || version(self, is).is_some_and(|named| Some(named) == version(expected, was))
        };
        is.len() == was.len() && is.iter().zip(&was).all(is_same)
    }

    /// What only the other run wrote to is here as it always was.
    fn beside<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a Item> {
        let untouched = |item: &&Item| self.originals.iter().all(|own| own.alias != item.alias);
        self.items.iter().chain(other.originals.iter().filter(untouched))
    }
}

pub(super) fn left_over(item: &Item, remark: &str) -> Difference {
    let held = match &item.object["metadata"]["finalizers"] {
        finalizers if item.is_terminating() => {
            format!(" (its deletion waits for the finalizers {finalizers})")
        }
        _ => String::new(),
    };
    Difference::of_whole(item, Shape::LeftOver, format!("{} is left over{held}{remark}", item.title))
}

/// The first field in which two versions of an object differ, but for those that any write changes.
pub(super) fn changed_field(old: &Value, new: &Value) -> Option<String> {
    let mut first = None;
    compare(&mut String::new(), new, old, &mut |pointer, _, _| {
        let mut always = BOOKKEEPING.iter().chain(&["/metadata/resourceVersion"]);
        if first.is_none() && !always.any(|field| pointer.starts_with(field)) {
            first = Some(pointer.to_owned());
        }
    });
    first
}

fn compare(pointer: &mut String, is: &Value, was: &Value, found: &mut impl FnMut(&str, &Value, &Value)) {
    let mut descend = |step: &str, is, was| {
        let length = pointer.len();
        pointer.push('/');
        pointer.push_str(&escape(step));
        compare(pointer, is, was, found);
        pointer.truncate(length);
    };
    match (is, was) {
        _ if is == was => {}
        (Value::Object(fields), Value::Null) | (Value::Null, Value::Object(fields)) if fields.is_empty() => {
            found(pointer, is, was);
        }
        (Value::Object(_) | Value::Null, Value::Object(_) | Value::Null) => {
            let keys: BTreeSet<&String> =
                [is, was].into_iter().filter_map(Value::as_object).flat_map(Map::keys).collect();
            keys.into_iter().for_each(|key| descend(key, &is[key], &was[key]));
        }
        (Value::Array(here), Value::Array(there)) if here.len() == there.len() => {
            (0..here.len()).for_each(|index| descend(&index.to_string(), &here[index], &there[index]));
        }
        _ => found(pointer, is, was),
    }
}

/// Reports end up in the logs of CI, and a step may have made a Secret from real credentials.
pub(super) fn mismatch(kind: &str, pointer: &str, is: &Value, expected: &Value) -> String {
    let is_secret = kind == "Secret" && pointer.starts_with("/data");
    match (is_secret, is, expected) {
        (false, ..) => format!("{pointer} is {}, and should be {}", show(is), show(expected)),
        (true, Value::Null, _) => format!("{pointer} is {}, and should be set", show(is)),
        (true, _, Value::Null) => format!("{pointer} is ***, and should be {}", show(expected)),
        (true, ..) => format!("{pointer} is ***, which is not the expected value"),
    }
}

fn show(value: &Value) -> String {
    let text = if value.is_null() { "unset".to_owned() } else { value.to_string() };
    match text.char_indices().nth(LONGEST_VALUE) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::sweep::aliases::Aliases;
    use crate::sweep::item::Ignored;

    fn state(kind: &str, objects: &[Value], ignore: &[&str]) -> State {
        let ignored: Vec<_> =
            ignore.iter().map(|&at| Ignored { kind: kind.into(), pointer: at.into() }).collect();
        let mut aliases = Aliases::default();
        let mut objects = objects.to_vec();
        objects.iter_mut().for_each(|object| object["kind"] = kind.into());
        objects.iter().for_each(|object| aliases.made(kind, object));
        let items =
            objects.into_iter().filter_map(|object| Item::new(&object.into(), &aliases, &ignored)).collect();
        State { items, ..State::default() }
    }

    fn differences(kind: &str, is: &[Value], was: &[Value], ignore: &[&str]) -> Vec<String> {
        let found = state(kind, is, ignore).differences(&state(kind, was, ignore));
        found.into_iter().map(|difference| difference.sentence).collect()
    }

    #[test]
    fn generated_objects_are_matched_by_content() {
        let pod =
            |suffix, n| json!({"metadata": {"name": format!("a-{suffix}"), "generateName": "a-"}, "n": n});
        let was = [pod("aaaaa", 1), pod("bbbbb", 2)];
        assert!(differences("Pod", &[pod("ccccc", 2), pod("ddddd", 1)], &was, &[]).is_empty());
        assert_eq!(
            differences("Pod", &[pod("ccccc", 2), pod("ddddd", 3)], &was, &[]),
            ["Pod a-ddddd: /n is 3, and should be 1"]
        );
        assert_eq!(
            differences("Pod", &[pod("ccccc", 2)], &was, &[]),
            ["Pod a-***** is missing: the number of Pod a-***** is 1, and should be 2"]
        );
    }

    #[test]
    fn generations_count_only_in_whether_they_were_observed() {
        let app = |generation, observed, conditions: [&str; 2]| {
            let conditions = conditions.map(|name| json!({"type": name}));
            let status = json!({"observedGeneration": observed, "conditions": conditions});
            [json!({"metadata": {"name": "a", "generation": generation}, "status": status})]
        };
        assert!(differences("App", &app(3, 3, ["A", "B"]), &app(2, 2, ["B", "A"]), &[]).is_empty());
        assert_eq!(differences("App", &app(3, 2, ["A", "B"]), &app(2, 2, ["A", "B"]), &[]).len(), 1);
    }

    #[test]
    fn a_services_ports_may_come_in_any_order() {
        let service = |ports: [u16; 2]| [json!({"spec": {"ports": ports.map(|port| json!({"port": port}))}})];
        assert!(differences("Service", &service([80, 443]), &service([443, 80]), &[]).is_empty());
        assert_eq!(differences("Service", &service([80, 443]), &service([444, 80]), &[]).len(), 1);
    }

    #[test]
    fn the_pointer_that_a_report_prints_can_be_ignored() {
        let map = |n| [json!({"metadata": {"name": "a", "labels": {"x.io/y": n}}, "list": [{"n": n}]})];
        let (is, was) = (map(1), map(2));
        let label = ["Map a: /metadata/labels/x.io~1y is 1, and should be 2"];
        assert_eq!(differences("Map", &is, &was, &["/list/*/n"]), label);
        assert!(differences("Map", &is, &was, &["/list/0", "/metadata/labels/x.io~1y"]).is_empty());
        assert!(differences("Map", &is, &[], &[""]).is_empty());
    }

    #[test]
    fn empty_is_unset_unless_it_means_everything() {
        let policy = |spec| [json!({"metadata": {"name": "a"}, "spec": spec})];
        let count = |spec| differences("Policy", &policy(spec), &policy(Value::Null), &[]).len();
        let specs = [json!({"a": {}, "b": []}), json!({"ingress": [{}]}), json!({"podSelector": {}})];
        assert_eq!(specs.map(count), [0, 1, 1]);
    }

    #[test]
    fn an_object_that_only_one_run_wrote_to_is_compared_with_its_original() {
        let namespace =
            |labels| state("Namespace", &[json!({"metadata": {"name": "a", "labels": labels}})], &[]);
        let written = |labels| State { originals: namespace(json!({})).items, ..namespace(labels) };
        assert!(written(json!({})).differences(&State::default()).is_empty());
        let found = written(json!({"a": "b"})).differences(&State::default());
        assert_eq!(Vec::from_iter(found.iter().map(|found| &found.pointer)), ["/metadata/labels/a"]);
    }
}
