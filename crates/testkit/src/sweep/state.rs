//! The objects of a run in a form that is equal in another run, and what differs if it is not.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value};

use super::{
    aliases::Aliases,
    api::{meta, title},
};

const BOOKKEEPING: [&str; 5] = [
    "/metadata/uid",
    "/metadata/creationTimestamp",
    "/metadata/generation",
    "/metadata/managedFields",
    // `Context::apply`'s hash of the owner's uid and of the other fields.
    "/metadata/annotations/kube-informer~1applied",
];
const ALLOCATED: [&str; 3] = ["/spec/clusterIPs", "/spec/ports/*/nodePort", "/spec/healthCheckNodePort"];
/// Their order tells only which write came first.
const UNORDERED: [&str; 3] = ["conditions", "finalizers", "ownerReferences"];
const LONGEST_VALUE: usize = 200;

pub(super) struct Ignored {
    pub(super) kind: String,
    pub(super) pointer: String,
}

#[derive(Clone)]
pub(super) struct Item {
    kind: String,
    /// With its real name.
    title: String,
    /// The same in every run. Objects with generated names share one.
    pub(super) alias: String,
    pub(super) content: Value,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) items: Vec<Item>,
    /// How those were that the server had before the run wrote to them.
    pub(super) originals: Vec<Item>,
}

pub(super) struct Difference {
    pub(super) kind: String,
    /// Empty for a whole object.
    pub(super) pointer: String,
    pub(super) sentence: String,
}

impl Item {
    /// None if all of it is ignored.
    pub(super) fn new(kind: &str, object: &Value, aliases: &Aliases, ignored: &[Ignored]) -> Option<Self> {
        let mut object = object.clone();
        let generation = object["metadata"]["generation"].clone();
        let title = title(kind, meta(&object, "namespace"), meta(&object, "name"));
        BOOKKEEPING.iter().for_each(|pointer| remove(&mut object, pointer));
        if kind == "Service" && object["spec"]["clusterIP"] != "None" {
            ALLOCATED.iter().chain(&["/spec/clusterIP"]).for_each(|pointer| remove(&mut object, pointer));
        }
        let mut content = plain(&object, &generation, aliases);
        for field in ignored.iter().filter(|field| field.kind == kind) {
            remove(&mut content, &field.pointer);
        }
        prune(&mut content);
        let alias = self::title(kind, meta(&content, "namespace"), meta(&content, "name"));
        (!content.is_null()).then(|| Self { kind: kind.to_owned(), title, alias, content })
    }

    /// The fields in which this differs from the same object of another time or run.
    pub(super) fn differences(&self, expected: &Self) -> Vec<Difference> {
        let mut found = Vec::new();
        compare(&mut String::new(), &self.content, &expected.content, &mut |pointer, is, was| {
            let sentence = format!("{}: {pointer} is {}, and should be {}", self.title, show(is), show(was));
            found.push(Difference { kind: self.kind.clone(), pointer: pointer.to_owned(), sentence });
        });
        found
    }

    fn whole(&self, sentence: String) -> Difference {
        Difference { kind: self.kind.clone(), pointer: String::new(), sentence }
    }
}

impl State {
    pub(super) fn differences(&self, expected: &Self) -> Vec<Difference> {
        let mut groups: BTreeMap<&str, (Vec<&Item>, Vec<&Item>)> = BTreeMap::new();
        self.beside(expected).for_each(|item| groups.entry(&item.alias).or_default().0.push(item));
        expected.beside(self).for_each(|item| groups.entry(&item.alias).or_default().1.push(item));

        let mut found = Vec::new();
        for (alias, (mut here, mut there)) in groups {
            let count = match (here.len(), there.len()) {
                (0..=1, 0..=1) => String::new(),
                (here, there) => format!(": the number of {alias} is {here}, and should be {there}"),
            };
            here.retain(|item| {
                let twin = there.iter().position(|other| other.content == item.content);
                twin.map(|twin| there.swap_remove(twin)).is_none()
            });
            for (item, other) in here.iter().zip(&there) {
                found.extend(item.differences(other));
            }
            for item in here.iter().skip(there.len()) {
                let metadata = &item.content["metadata"];
                let held = match metadata.get("deletionTimestamp").and(metadata.get("finalizers")) {
                    Some(finalizers) => format!(" (its deletion waits for the finalizers {finalizers})"),
                    None => String::new(),
                };
                found.push(item.whole(format!("{} is left over{held}{count}", item.title)));
            }
            found.extend(
                there.iter().skip(here.len()).map(|item| item.whole(format!("{alias} is missing{count}"))),
            );
        }
        found
    }

    /// What only the other run wrote to is here as it always was.
    fn beside<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a Item> {
        let untouched = |item: &&Item| self.originals.iter().all(|own| own.alias != item.alias);
        self.items.iter().chain(other.originals.iter().filter(untouched))
    }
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

fn plain(value: &Value, generation: &Value, aliases: &Aliases) -> Value {
    match value {
        Value::String(text) => aliases.apply(text).into(),
        Value::Array(items) => items.iter().map(|item| plain(item, generation, aliases)).collect(),
        Value::Object(fields) => {
            let mut entries = Vec::new();
            for (key, value) in fields.iter().filter(|(key, _)| *key != "resourceVersion") {
                let mut value = plain(value, generation, aliases);
                // How many writes it took is no part of the outcome, but whether the last was noticed is.
                if key == "observedGeneration" && value.is_number() {
                    value = if value == *generation { "<the latest>" } else { "<an earlier one>" }.into();
                }
                if let Some(items) = value.as_array_mut().filter(|_| UNORDERED.contains(&key.as_str())) {
                    items.sort_by_cached_key(|item| (item["type"].to_string(), item.to_string()));
                }
                entries.push((aliases.apply(key), value));
            }
            // Keys that were generated names are now equal.
            entries.sort_by(|a, b| a.0.cmp(&b.0).then_with(|| a.1.to_string().cmp(&b.1.to_string())));
            let mut fields = Map::new();
            for (mut key, value) in entries {
                while fields.contains_key(&key) {
                    key.push('\'');
                }
                fields.insert(key, value);
            }
            fields.into()
        }
        other => other.clone(),
    }
}

fn remove(value: &mut Value, pointer: &str) {
    let Some(pointer) = pointer.strip_prefix('/') else { return *value = Value::Null };
    let (first, rest) = pointer.split_at(pointer.find('/').unwrap_or(pointer.len()));
    let first = first.replace("~1", "/").replace("~0", "~");
    let named = |key: &str| first == "*" || first == key;
    match value {
        Value::Object(fields) => {
            fields.iter_mut().filter(|(key, _)| named(key)).for_each(|(_, inner)| remove(inner, rest));
        }
        Value::Array(items) => {
            let items = items.iter_mut().enumerate();
            items.filter(|(index, _)| named(&index.to_string())).for_each(|(_, inner)| remove(inner, rest));
        }
        _ => {}
    }
}

/// A map that has lost its last key is the same as one that never had any. But an empty selector selects everything,
/// and an empty item, such as a NetworkPolicy's rule, is still an item.
fn prune(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.retain(|key, inner| {
            prune(inner);
            match inner {
                Value::Object(fields) => !fields.is_empty() || key.ends_with("elector"),
                Value::Array(items) => !items.iter().all(Value::is_null),
                other => !other.is_null(),
            }
        }),
        Value::Array(items) => items.iter_mut().for_each(prune),
        _ => {}
    }
}

fn compare(pointer: &mut String, is: &Value, was: &Value, found: &mut impl FnMut(&str, &Value, &Value)) {
    let mut descend = |step: &str, is, was| {
        let length = pointer.len();
        pointer.push('/');
        pointer.push_str(&step.replace('~', "~0").replace('/', "~1"));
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

    fn state(kind: &str, objects: &[Value], ignore: &[&str]) -> State {
        let ignored: Vec<_> =
            ignore.iter().map(|&at| Ignored { kind: kind.into(), pointer: at.into() }).collect();
        let mut aliases = Aliases::default();
        objects.iter().for_each(|object| aliases.made(kind, object));
        let items = objects.iter().filter_map(|object| Item::new(kind, object, &aliases, &ignored)).collect();
        State { items, originals: Vec::new() }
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
