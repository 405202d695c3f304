//! ConfigMaps, Secrets and Events.

use serde_json::Value;

use super::spelling::{DATA_KEY, QUALIFIED_NAME};
use crate::embedded::field::Field;

const MAX_DATA: usize = 1 << 20;

pub(super) fn config_map(map: &Field<'_>) {
    let (binary, mut size) = (map.at("binaryData"), 0);
    for (key, value) in map.at("data").entries() {
        DATA_KEY.check_text(&value, key);
        if binary.value.get(key).is_some() {
            value.holding(&key.into()).invalid("duplicate of key present in binaryData");
        }
        size += value.text().len();
    }
    if size + encoded_data(&binary) > MAX_DATA {
        map.keyed("", &Value::Null).too_long(MAX_DATA);
    }
}

/// Checks the keys of values in base64, and gives the size of what they encode.
fn encoded_data(data: &Field<'_>) -> usize {
    let size = |(key, value): (&str, Field<'_>)| {
        DATA_KEY.check_text(&value, key);
        value.text().trim_end_matches('=').len() * 3 / 4
    };
    data.entries().into_iter().map(size).sum()
}

pub(super) fn secret(secret: &Field<'_>) {
    let data = secret.at("data");
    if encoded_data(&data) > MAX_DATA {
        data.too_long(MAX_DATA);
    }
    let lacks = |key: &&str| data.value.get(key).is_none();
    let needed: &[&str] = match secret.at("type").text() {
        "kubernetes.io/tls" => &["tls.crt", "tls.key"],
        "kubernetes.io/dockerconfigjson" => &[".dockerconfigjson"],
        "kubernetes.io/ssh-auth" => &["ssh-privatekey"],
        // One of the two is enough.
        "kubernetes.io/basic-auth" if ["username", "password"].iter().all(lacks) => &["username", "password"],
        _ => &[],
    };
    needed.iter().filter(|key| lacks(key)).for_each(|key| data.keyed(key, &Value::Null).missing(""));
}

pub(super) fn change(object: &Field<'_>, old: &Value) {
    object.immutable(old, &["type"]);
    if old["immutable"] == true {
        for name in
            ["immutable", "data", "binaryData"].into_iter().filter(|name| object.value[name] != old[name])
        {
            object.at(name).forbidden("field is immutable when `immutable` is set");
        }
    }
}

/// One of `events.k8s.io`. The core group's API takes nearly anything.
pub(super) fn event(event: &Field<'_>) {
    if event.at("eventTime").required().is_none() {
        return;
    }
    if !matches!(event.at("type").text(), "Normal" | "Warning") {
        event.at("type").invalid("must be Normal or Warning");
    }
    QUALIFIED_NAME.require(event.at("reportingController"));
    for text in
        ["reportingInstance", "action", "reason"].into_iter().filter_map(|name| event.at(name).required())
    {
        if text.text().len() > 128 {
            text.invalid("can have at most 128 characters");
        }
    }
    if event.at("note").text().len() > 1024 {
        event.child("message", &Value::Null).invalid("can have at most 1024 characters");
    }
}
