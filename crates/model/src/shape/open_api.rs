//! Shapes from a custom resource's schema, and schemas from shapes.

use serde_json::{Value, json};

use super::{Field, Form, Map, Shape, Strategy};

impl Shape {
    /// The shape of the objects that have this `openAPIV3Schema`. Under `null`, they may have any field.
    pub fn of_schema(schema: &Value) -> Self {
        Self::map(with_metadata(map(schema, is_open(schema))))
    }

    /// An OpenAPI schema with the types and the patch strategies, from which kubectl works out its patches.
    pub fn to_schema(&self) -> Value {
        match &self.0 {
            Form::Any | Form::Quantity | Form::Scalar => json!({}),
            Form::String => json!({"type": "string"}),
            Form::Number => json!({"type": "integer"}),
            Form::Bool => json!({"type": "boolean"}),
            Form::List(list) => {
                let mut schema = json!({"type": "array"});
                schema["items"] = list.item.to_schema();
                schema
            }
            Form::Map(map) => {
                let mut schema = json!({"type": "object"});
                if let Some(others) = &map.others {
                    schema["additionalProperties"] = others.to_schema();
                }
                for (name, field) in &map.fields {
                    schema["properties"][name] = field_schema(field);
                }
                schema
            }
        }
    }
}

fn field_schema(field: &Field) -> Value {
    let mut schema = field.shape.to_schema();
    let strategy = match &field.strategy {
        Strategy::Plain => None,
        Strategy::Replace => Some("replace"),
        Strategy::Merge(key) => {
            if !key.is_empty() {
                schema["x-kubernetes-patch-merge-key"] = key.as_str().into();
            }
            Some("merge")
        }
    };
    let strategies: Vec<&str> =
        strategy.into_iter().chain(field.retains_keys.then_some("retainKeys")).collect();
    if !strategies.is_empty() {
        schema["x-kubernetes-patch-strategy"] = strategies.join(",").into();
    }
    schema
}

fn is_open(schema: &Value) -> bool {
    schema["x-kubernetes-preserve-unknown-fields"] == true
}

/// Below a value that keeps unknown fields, an apply may have unknown fields at any depth.
fn shape(schema: &Value, open_above: bool) -> Shape {
    let open = open_above || is_open(schema);
    match schema["type"].as_str().unwrap_or_default() {
        "object" if schema["x-kubernetes-embedded-resource"] == true => {
            Shape::map(with_metadata(map(schema, open)))
        }
        "object" => Shape::map(map(schema, open)),
        "array" => {
            let keys = schema["x-kubernetes-list-map-keys"].as_array().into_iter().flatten();
            let keys = match schema["x-kubernetes-list-type"].as_str() {
                Some("map") => Some(keys.filter_map(Value::as_str).map(String::from).collect()),
                Some("set") => Some(Vec::new()),
                _ => None,
            };
            Shape::list(shape(&schema["items"], open), keys)
        }
        "string" if schema["format"].is_null() => Shape(Form::String),
        "string" => Shape(Form::Scalar),
        "integer" | "number" => Shape(Form::Number),
        "boolean" => Shape(Form::Bool),
        _ => Shape::default(),
    }
}

fn map(schema: &Value, open: bool) -> Map {
    let field = |(name, schema): (&String, &Value)| {
        let default = schema.get("default").filter(|default| !default.is_null()).cloned();
        (name.clone(), Field { shape: shape(schema, open), default, ..Field::default() })
    };
    let fields = schema["properties"].as_object().into_iter().flatten().map(field).collect();
    let mut map = Map { fields, others: None, atomic: schema["x-kubernetes-map-type"] == "atomic" };
    map.others = match &schema["additionalProperties"] {
        Value::Null => (open || map.fields.is_empty()).then(Shape::default),
        Value::Bool(allowed) => allowed.then(Shape::default),
        others => Some(shape(others, open)),
    };
    map
}

fn with_metadata(mut map: Map) -> Map {
    let standard = [
        ("apiVersion", Shape(Form::String)),
        ("kind", Shape(Form::String)),
        ("metadata", Shape::metadata().clone()),
    ];
    map.fields.extend(standard.map(|(name, shape)| (name.to_owned(), Field { shape, ..Field::default() })));
    map
}
