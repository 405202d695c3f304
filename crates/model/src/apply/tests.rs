//! The testkit holds all this against a real server. These cases need none.

use serde_json::{Value, json};

use super::*;

struct Object {
    shape: Shape,
    value: Value,
    managers: Managers,
}

impl Object {
    fn with_list(list_type: &str) -> Self {
        Self { shape: shape(list_type), value: json!({}), managers: Managers::default() }
    }

    /// Gives the list, or the paths in conflict.
    fn apply(&mut self, name: &str, list: Value) -> Result<Value, Vec<String>> {
        let writer = Writer { name, api_version: "v1", subresource: "", time: "t", ignored: &[] };
        let stored = Managers::parse(&self.managers.to_json().unwrap_or_default());
        let applied =
            stored.apply(&self.shape, &writer, &self.value, &json!({"list": list}), Takeover::Nothing);
        (self.value, self.managers) = applied.map_err(|conflicts| {
            conflicts.into_iter().flat_map(|conflict| conflict.paths).collect::<Vec<_>>()
        })?;
        Ok(self.value["list"].clone())
    }
}

fn shape(list_type: &str) -> Shape {
    let list =
        json!({"type": "array", "x-kubernetes-list-type": list_type, "x-kubernetes-list-map-keys": ["k"]});
    Shape::of_schema(&json!({"type": "object", "properties": {"list": list}}))
}

#[test]
fn a_set_keeps_the_items_of_others_in_their_places() {
    let mut object = Object::with_list("set");
    object.apply("ann", json!([1, 2, 3])).unwrap();
    assert_eq!(object.apply("bob", json!([4, 2])), Ok(json!([1, 4, 2, 3])));
    assert_eq!(object.apply("ann", json!([3])), Ok(json!([4, 2, 3])));
}

#[test]
fn the_items_of_a_keyed_list_are_owned_field_by_field() {
    let mut object = Object::with_list("map");
    object.apply("ann", json!([{"k": "a", "x": 1}])).unwrap();
    assert_eq!(object.apply("bob", json!([{"k": "a", "x": 2}])), Err(vec![r#".list[k="a"].x"#.into()]));
    assert_eq!(object.apply("bob", json!([{"k": "a", "y": 2}])), Ok(json!([{"k": "a", "x": 1, "y": 2}])));
    assert_eq!(object.apply("ann", json!([])), Ok(json!([{"k": "a", "y": 2}])));
}

#[test]
fn the_owner_of_an_item_owns_a_list_that_becomes_atomic() {
    let mut object = Object::with_list("set");
    object.apply("ann", json!([1])).unwrap();
    object.shape = shape("atomic");
    assert_eq!(object.apply("bob", json!([1, 2])), Err(vec![".list".into()]));
    assert_eq!(object.apply("ann", json!([2])), Ok(json!([2])));
}

#[test]
fn giving_up_what_is_already_gone_leaves_an_empty_list_as_it_is() {
    let mut object = Object::with_list("set");
    object.apply("ann", json!([1])).unwrap();
    object.value = json!({"list": []});
    assert_eq!(object.apply("ann", json!([])), Ok(json!([])));
}
