//! One entry of `managedFields`.

use std::fmt;

use serde_json::{Value, json};

use super::fields::Fields;

/// Who owns fields. One name is a different manager for each operation and subresource.
#[derive(Clone, Debug)]
pub(super) struct Manager {
    pub(super) name: String,
    pub(super) applies: bool,
    pub(super) api_version: String,
    pub(super) subresource: String,
}

impl Manager {
    /// An applier is the same in every version, and an updater is not.
    pub(super) fn identity(&self) -> (&str, bool, &str, &str) {
        (&self.name, !self.applies, if self.applies { "" } else { &self.api_version }, &self.subresource)
    }
}

impl fmt::Display for Manager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.name)?;
        if !self.subresource.is_empty() {
            write!(f, " with subresource {:?}", self.subresource)?;
        }
        if self.applies { Ok(()) } else { write!(f, " using {}", self.api_version) }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub(super) manager: Manager,
    /// When it last changed the object, in RFC 3339 and UTC, which sorts as text.
    pub(super) time: Option<String>,
    pub(super) fields: Fields,
}

impl Entry {
    pub(super) fn parse(json: &Value) -> Option<Self> {
        let text = |field: &str| json[field].as_str().map(String::from);
        let applies = match json["operation"].as_str()? {
            "Apply" => true,
            "Update" => false,
            _ => return None,
        };
        let manager = Manager {
            name: text("manager").unwrap_or_default(),
            applies,
            api_version: text("apiVersion").filter(|version| !version.is_empty())?,
            subresource: text("subresource").unwrap_or_default(),
        };
        let fields = json.get("fieldsV1").map_or(Some(Fields::default()), Fields::parse)?;
        (json["fieldsType"] == "FieldsV1").then(|| Self { manager, time: text("time"), fields })
    }

    pub(super) fn to_json(&self) -> Value {
        let Manager { name, applies, api_version, subresource } = &self.manager;
        let operation = if *applies { "Apply" } else { "Update" };
        let mut json = json!({"operation": operation, "apiVersion": api_version, "fieldsType": "FieldsV1"});
        json["fieldsV1"] = self.fields.to_json();
        for (field, text) in
            [("manager", Some(name)), ("subresource", Some(subresource)), ("time", self.time.as_ref())]
        {
            if let Some(text) = text.filter(|text| !text.is_empty()) {
                json[field] = text.as_str().into();
            }
        }
        json
    }

    /// Appliers come first, and the latest last.
    pub(super) fn rank(&self) -> impl Ord {
        let manager = &self.manager;
        (!manager.applies, &self.time, &manager.name, &manager.api_version, &manager.subresource)
    }
}
