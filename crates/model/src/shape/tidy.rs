//! The form in which a server keeps a value of a built-in type, having read it into a Go struct and written it again.

use serde_json::{Value, json};

use super::{Field, Form, Shape, WhenEmpty};
use crate::Quantity;

impl Shape {
    /// Drops unknown fields and the empty ones that Go omits, and adds those that it always writes, so that two values
    /// are equal afterwards if they mean the same. A value of the wrong type stays as it is.
    pub fn tidy(&self, value: &mut Value) {
        match (&self.0, value) {
            (Form::Quantity, value) => respell(value, |quantity| quantity.canonical()),
            (Form::List(list), Value::Array(items)) => items.iter_mut().for_each(|item| list.item.fill(item)),
            (Form::Map(map), Value::Object(fields)) => {
                fields.retain(|name, value| match (map.fields.get(name), &map.others) {
                    (Some(field), _) => {
                        field.shape.tidy(value);
                        !field.counts_as_absent(value)
                    }
                    (None, Some(others)) => {
                        // A map of quantities is a list of resources.
                        if others.0 == Form::Quantity {
                            respell(value, |amount| amount.rounded_up_to_millis().canonical());
                        }
                        others.fill(value);
                        true
                    }
                    (None, None) => false,
                });
                for (name, field) in &map.fields {
                    if !fields.contains_key(name)
                        && let Some(value) = field.when_absent()
                    {
                        fields.insert(name.clone(), value);
                    }
                }
            }
            _ => {}
        }
    }

    /// Tidies a value that cannot be absent.
    fn fill(&self, value: &mut Value) {
        if value.is_null() {
            *value = match self.0 {
                Form::String => json!(""),
                Form::Quantity => json!("0"),
                Form::Number => json!(0),
                Form::Bool => json!(false),
                Form::Map(_) => json!({}),
                Form::Any | Form::Scalar | Form::List(_) => Value::Null,
            };
        }
        self.tidy(value);
    }
}

fn respell(quantity: &mut Value, spell: impl FnOnce(Quantity<'_>) -> String) {
    if quantity.is_number() {
        *quantity = quantity.to_string().into();
    }
    if let Some(spelling) = quantity.as_str().and_then(Quantity::parse).map(spell) {
        *quantity = spelling.into();
    }
}

impl Field {
    fn counts_as_absent(&self, value: &Value) -> bool {
        let zero_too = matches!(self.when_empty, WhenEmpty::Omit);
        match (&self.shape.0, value) {
            (_, Value::Null) => true,
            (Form::String, Value::String(text)) => zero_too && text.is_empty(),
            (Form::Number, Value::Number(number)) => zero_too && number.as_f64() == Some(0.0),
            (Form::Bool, Value::Bool(set)) => zero_too && !set,
            (Form::List(_), Value::Array(items)) => items.is_empty(),
            (Form::Map(map), Value::Object(fields)) => {
                fields.is_empty() && (zero_too || map.others.is_some())
            }
            _ => false,
        }
    }

    pub(super) fn when_absent(&self) -> Option<Value> {
        self.default.clone().or_else(|| match self.when_empty {
            WhenEmpty::Optional | WhenEmpty::Omit => None,
            WhenEmpty::Null => Some(Value::Null),
            WhenEmpty::Zero => {
                let mut zero = Value::Null;
                self.shape.fill(&mut zero);
                Some(zero)
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_zero_stays_only_where_go_can_tell_it_from_absence() {
        let container = json!({"name": "c", "env": [], "typo": 1, "resources": {"limits": {"cpu": 1}}});
        let mut object = json!({"spec": {
            "replicas": 0, "paused": false, "minReadySeconds": null, "template": {"spec": {"containers": [container]}},
        }});
        Shape::builtin("apps/v1", "Deployment").unwrap().tidy(&mut object);
        let containers = json!([{"name": "c", "resources": {"limits": {"cpu": "1"}}}]);
        let template = json!({"metadata": {}, "spec": {"containers": containers}});
        let spec = json!({"replicas": 0, "selector": null, "strategy": {}, "template": template});
        assert_eq!(object, json!({"metadata": {}, "spec": spec, "status": {}}));
    }
}
