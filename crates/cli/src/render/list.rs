//! `--at`: objects as a `v1` `List`, written one at a time.

use anyhow::Result;
use serde_json::Value;

use crate::{
    args::Format,
    stdout::print,
    text::{escape, is_unsafe},
    timeline::object::Object,
};

pub(crate) fn print_list(
    objects: impl Iterator<Item = Object>,
    format: Format,
    managed_fields: bool,
) -> Result<()> {
    let mut objects = objects.map(|object| object.json(managed_fields)).peekable();
    if format == Format::Json {
        print(r#"{"apiVersion":"v1","kind":"List","metadata":{"resourceVersion":""},"items":["#)?;
        while let Some(json) = objects.next() {
            print(&format!("\n{}{}", escape(&json), if objects.peek().is_some() { "," } else { "\n" }))?;
        }
        return print("]}\n");
    }
    print(if objects.peek().is_some() { "apiVersion: v1\nitems:\n" } else { "apiVersion: v1\nitems: []\n" })?;
    for json in objects {
        let yaml = serde_json::from_str::<Value>(&json)
            .ok()
            .and_then(|object| serde_saphyr::to_string(&[object]).ok());
        // JSON is YAML too, and can spell out any character.
        let yaml = yaml.filter(|yaml| !yaml.contains(|c| c != '\n' && is_unsafe(c)));
        print(&yaml.unwrap_or_else(|| format!("- {}\n", escape(&json))))?;
    }
    print("kind: List\nmetadata:\n  resourceVersion: \"\"\n")
}
