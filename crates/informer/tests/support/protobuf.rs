//! A model server's answers, from JSON into protobuf. An object may have nothing but metadata.

use serde_json::Value;

pub(crate) const CONTENT_TYPE: &str = "application/vnd.kubernetes.protobuf";

fn varint(mut value: u64, out: &mut Vec<u8>) {
    while value >= 128 {
        out.push(value as u8 | 128);
        value >>= 7;
    }
    out.push(value as u8);
}

fn field(number: u64, bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut out = Vec::new();
    varint(number << 3 | 2, &mut out);
    varint(bytes.as_ref().len() as u64, &mut out);
    out.extend_from_slice(bytes.as_ref());
    out
}

fn integer(number: u64, value: u64) -> Vec<u8> {
    let mut out = Vec::new();
    [number << 3, value].into_iter().for_each(|it| varint(it, &mut out));
    out
}

fn texts(object: &Value, fields: &[(u64, &str)]) -> Vec<u8> {
    fields
        .iter()
        .filter_map(|(number, name)| Some(field(*number, object[name].as_str()?)))
        .flatten()
        .collect()
}

fn object(object: &Value) -> Vec<u8> {
    let meta = &object["metadata"];
    let items = |name: &str| meta[name].as_array().into_iter().flatten();
    let mut out = texts(meta, &[(1, "name"), (3, "namespace"), (5, "uid"), (6, "resourceVersion")]);
    if let Some(time) = meta["deletionTimestamp"].as_str() {
        let time: k8s_openapi::jiff::Timestamp = time.parse().unwrap();
        out.extend(field(9, integer(1, time.as_second() as u64)));
    }
    for (number, map) in [(11, "labels"), (12, "annotations")] {
        for (name, value) in meta[map].as_object().into_iter().flatten() {
            out.extend(field(number, [field(1, name), field(2, value.as_str().unwrap())].concat()));
        }
    }
    let owner = |owner| field(13, texts(owner, &[(1, "kind"), (3, "name"), (4, "uid"), (5, "apiVersion")]));
    out.extend(items("ownerReferences").flat_map(owner));
    out.extend(items("finalizers").flat_map(|name| field(14, name.as_str().unwrap())));
    field(1, out)
}

fn envelope([api_version, kind]: [&str; 2], payload: Vec<u8>) -> Vec<u8> {
    [b"k8s\0".to_vec(), field(1, [field(1, api_version), field(2, kind)].concat()), field(2, payload)]
        .concat()
}

/// Of a list, or of whole events of a watch.
pub(crate) fn transcode(json: &[u8], [api_version, kind]: [&str; 2]) -> Vec<u8> {
    let one = |value: Value| {
        let Some(event) = value["type"].as_str() else {
            let meta = field(1, texts(&value["metadata"], &[(2, "resourceVersion"), (3, "continue")]));
            let items = value["items"].as_array().unwrap().iter().flat_map(|item| field(2, object(item)));
            return envelope([api_version, &format!("{kind}List")], meta.into_iter().chain(items).collect());
        };
        let inner = &value["object"];
        let raw = match inner["code"].as_u64() {
            Some(code) => {
                let words = texts(inner, &[(2, "status"), (3, "message"), (4, "reason")]);
                envelope(["v1", "Status"], [words, integer(6, code)].concat())
            }
            None => envelope([api_version, kind], object(inner)),
        };
        let frame = [field(1, event), field(2, field(1, raw))].concat();
        [&(frame.len() as u32).to_be_bytes(), &frame[..]].concat()
    };
    serde_json::Deserializer::from_slice(json).into_iter().flat_map(|value| one(value.unwrap())).collect()
}
