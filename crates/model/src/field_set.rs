//! Field sets: the `fieldsV1` of the entries of `managedFields`, which say what each manager owns.

use std::collections::{BTreeMap, HashMap};

use serde_json::{Map, Value};

/// Who owns a value and each of its parts. An owner is a position among the sets that it was made from.
#[derive(Default)]
pub struct Owners {
    here: Vec<usize>,
    /// A set names a part of it, so it is not owned as a whole.
    is_granular: bool,
    fields: HashMap<String, Self>,
    /// By their positions in the value.
    items: HashMap<usize, Self>,
}

/// A list's items by their values under some keys. Without keys, by their whole values.
type Positions = HashMap<Vec<String>, HashMap<Vec<String>, usize>>;

impl Owners {
    /// Lays the sets over the object whose `managedFields` they are from.
    pub fn of<'a>(object: &Value, sets: impl IntoIterator<Item = &'a Value>) -> Self {
        let mut owners = Self::default();
        for (owner, set) in sets.into_iter().enumerate() {
            set.as_object()
                .into_iter()
                .filter(|set| !set.is_empty())
                .for_each(|set| owners.add(owner, set, object));
        }
        owners
    }

    fn add(&mut self, owner: usize, set: &Map<String, Value>, value: &Value) {
        if set.is_empty() || set.contains_key(".") {
            self.here.push(owner);
        }
        let mut positions = Positions::new();
        for (step, below) in set {
            let (Some((how, what)), Some(below)) = (step.split_once(':'), below.as_object()) else {
                continue;
            };
            self.is_granular = true;
            match (how, value) {
                ("f", _) => self.fields.entry(what.to_owned()).or_default().add(owner, below, &value[what]),
                (_, Value::Array(items)) => {
                    if let Some(at) = position(how, what, items, &mut positions) {
                        self.items.entry(at).or_default().add(owner, below, &items[at]);
                    }
                }
                _ => {}
            }
        }
    }

    /// Those who own this value, or for a map or a list perhaps only its presence.
    pub fn here(&self) -> &[usize] {
        &self.here
    }

    /// Whether any set names a part of it.
    pub fn is_granular(&self) -> bool {
        self.is_granular
    }

    /// The owners of one of a map's fields.
    pub fn field(&self, name: &str) -> Option<&Self> {
        self.fields.get(name)
    }

    /// The owners of one of a list's items.
    pub fn item(&self, position: usize) -> Option<&Self> {
        self.items.get(&position)
    }

    /// Adds the owners of this value and of each part, however deep, as one group for each.
    pub fn collect<'a>(&'a self, groups: &mut Vec<&'a [usize]>) {
        groups.extend(Some(self.here()).filter(|here| !here.is_empty()));
        self.fields.values().chain(self.items.values()).for_each(|part| part.collect(groups));
    }
}

/// Where a step of the `FieldsV1` notation leads in a list: to an item by its keys, its value or its position.
fn position(how: &str, what: &str, items: &[Value], positions: &mut Positions) -> Option<usize> {
    let (keys, wanted): (Vec<String>, Vec<String>) = match how {
        "k" => {
            let keys: BTreeMap<String, Value> = serde_json::from_str(what).ok()?;
            keys.into_iter().map(|(key, value)| (key, value.to_string())).unzip()
        }
        "v" => (Vec::new(), vec![serde_json::from_str::<Value>(what).ok()?.to_string()]),
        _ => return what.parse().ok().filter(|at| *at < items.len()),
    };
    let index = positions.entry(keys).or_insert_with_key(|keys| {
        let values = |item: &Value| match keys.is_empty() {
            true => vec![item.to_string()],
            false => keys.iter().map(|key| item[key].to_string()).collect(),
        };
        items.iter().map(values).zip(0..).collect()
    });
    index.get(&wanted).copied()
}

#[test]
fn each_kind_of_step_leads_to_its_value() {
    use serde_json::json;
    let object =
        json!({"n": 1, "ports": [{"port": 53}, {"port": 80, "name": "b"}], "finalizers": ["x", "y"]});
    let sets = [
        json!({"f:n": {}, "f:ports": {r#"k:{"port":80}"#: {".": {}, "f:name": {}}, r#"k:{"port":1}"#: {}}}),
        json!({"f:n": {}, "f:finalizers": {r#"v:"y""#: {}, "k:junk": {}, "i:7": {}}}),
    ];
    let owners = Owners::of(&object, &sets);
    let (ports, finalizers) = (owners.field("ports").unwrap(), owners.field("finalizers").unwrap());
    assert_eq!(owners.field("n").unwrap().here(), [0, 1]);
    assert!(ports.is_granular() && ports.here().is_empty() && ports.item(0).is_none());
    assert_eq!(ports.item(1).unwrap().field("name").unwrap().here(), [0]);
    assert!(finalizers.item(0).is_none() && finalizers.item(1).unwrap().here() == [1]);
}
