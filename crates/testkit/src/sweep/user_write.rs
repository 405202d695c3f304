//! A write that a step made, in a form that another run can repeat at another moment.
//!
//! A step may assert what the controller has done, so it cannot be called before the controller is done. Its writes can
//! be made then, once they no longer name the versions of the run that they come from.

use bytes::Bytes;
use http::Method;
use http::request::Parts;
use serde_json::{Map, Value};

use super::api::{self, JSON, MERGE_PATCH};
use crate::Request;
use crate::error::Result;
use crate::json::meta;

pub(super) struct UserWrite {
    method: Method,
    uri: String,
    content_type: String,
    body: Bytes,
    /// The path of the object.
    pub(super) object: String,
    /// The controller made that object.
    pub(super) is_to_child: bool,
    pub(super) is_status: bool,
    /// No other run has an object of that name.
    pub(super) is_to_generated: bool,
}

/// The object of a write.
pub(super) struct Subject<'a> {
    pub(super) path: String,
    pub(super) is_child: bool,
    pub(super) before: Option<&'a Value>,
    pub(super) after: Option<&'a Value>,
}

impl UserWrite {
    pub(super) fn new(request: &Request, head: &Parts, body: Bytes, subject: Subject<'_>) -> Self {
        let is_status =
            request.target.as_ref().is_some_and(|target| target.subresource.as_deref() == Some("status"));
        let mut write = Self {
            method: head.method.clone(),
            uri: head.uri.to_string(),
            content_type: request.header("content-type").unwrap_or(JSON).to_owned(),
            body,
            object: subject.path,
            is_to_child: subject.is_child,
            is_status,
            is_to_generated: subject.before.is_some_and(|object| !meta(object, "generateName").is_empty()),
        };
        let mut sent: Value = serde_json::from_slice(&write.body).unwrap_or_default();
        // To replace the object would also undo, or do ahead, what the controller writes to it.
        if let (&Method::PUT, Some(before), Some(after)) = (&head.method, subject.before, subject.after) {
            (write.method, write.content_type) = (Method::PATCH, MERGE_PATCH.to_owned());
            write.uri = format!("{}{}", write.object, if is_status { "/status" } else { "" });
            sent = merge_patch(before, after);
        }
        if let Some(fields) = sent.as_object_mut() {
            fields.remove("preconditions");
            if let Some(Value::Object(metadata)) = fields.get_mut("metadata") {
                metadata.retain(|field, _| {
                    !["resourceVersion", "uid", "generation", "managedFields"].contains(&&**field)
                });
            }
            write.body = sent.to_string().into();
        }
        write
    }

    pub(super) fn is_delete(&self) -> bool {
        self.method == Method::DELETE
    }

    pub(super) fn request(&self) -> Result<(Parts, Bytes)> {
        Ok((api::head(self.method.clone(), &self.uri, &self.content_type)?, self.body.clone()))
    }
}

fn merge_patch(before: &Value, after: &Value) -> Value {
    let (Value::Object(old), Value::Object(new)) = (before, after) else { return after.clone() };
    let changed = old.keys().chain(new.keys()).filter(|key| before[key] != after[key]);
    changed
        .map(|key| (key.clone(), merge_patch(&before[key], &after[key])))
        .collect::<Map<String, Value>>()
        .into()
}
