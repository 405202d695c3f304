//! JSON patches whose first steps test what the later ones rely on.

use http::Request;
use http::header::CONTENT_TYPE;
use kube_informer_wire::without_managed_fields;
use serde_json::{Value, json};

use super::context::Sender;
use crate::key::Key;
use crate::reflector::ApiReader;

/// A test for null also passes if the field is missing.
pub(super) fn test(path: &str, value: &Value) -> Value {
    json!({ "op": "test", "path": path, "value": value })
}

/// Sets a field, or inserts into a list.
pub(super) fn add(path: &str, value: &Value) -> Value {
    json!({ "op": "add", "path": path, "value": value })
}

/// Gives the object as it is afterwards, without `managedFields`. A `subresource` begins with a slash.
pub(super) async fn send(
    sender: Sender<'_>,
    server: &ApiReader,
    key: &Key,
    subresource: &str,
    steps: &[Value],
) -> Result<Value, kube::Error> {
    let path = server.path_of(key) + subresource;
    let request = Request::patch(path).header(CONTENT_TYPE, "application/json-patch+json");
    let request = request
        .body(in_go_spelling(serde_json::to_string(steps).map_err(kube::Error::SerdeError)?))
        .map_err(kube::Error::HttpError)?;
    serde_json::from_slice(&without_managed_fields(&sender.send(request).await?))
        .map_err(kube::Error::SerdeError)
}

/// kube-apiserver tests two strings by their JSON text, in which Go escapes these characters.
fn in_go_spelling(json: String) -> Vec<u8> {
    let escape = |text: String, character: char| match text.contains(character) {
        true => text.replace(character, &format!("\\u{:04x}", character as u32)),
        false => text,
    };
    ['<', '>', '&', '\u{2028}', '\u{2029}'].into_iter().fold(json, escape).into_bytes()
}
