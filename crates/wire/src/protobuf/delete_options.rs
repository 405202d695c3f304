//! The body of a delete. It has no metadata, so it is no [`Object`](crate::Object) that a decoder could read.

use serde_json::{Value, json};

use super::peek::MAGIC;
use super::reader::{Extent, Raw, fields, pick, utf8};

/// Gives enveloped `DeleteOptions` as JSON, without the fields that are unknown here. `None` if it is malformed.
pub fn parse_delete_options(body: &[u8]) -> Option<Value> {
    // With no option set the payload is empty, which an object's never is.
    let [payload] = pick(body.strip_prefix(MAGIC)?, [2], Extent::Whole).ok()?;
    let mut options = json!({});
    for field in fields(payload) {
        match field.ok()? {
            (1, Raw::Varint(seconds)) => options["gracePeriodSeconds"] = seconds.cast_signed().into(),
            (2, Raw::Bytes(preconditions)) => {
                for field in fields(preconditions) {
                    let (name, value) = match field.ok()? {
                        (1, Raw::Bytes(uid)) => ("uid", uid),
                        (2, Raw::Bytes(version)) => ("resourceVersion", version),
                        _ => continue,
                    };
                    options["preconditions"][name] = utf8(value)?.into();
                }
            }
            (3, Raw::Varint(orphan)) => options["orphanDependents"] = (orphan != 0).into(),
            (4, Raw::Bytes(policy)) => options["propagationPolicy"] = utf8(policy)?.into(),
            (5, Raw::Bytes(mode)) => options["dryRun"] = json!([utf8(mode)?]),
            _ => {}
        }
    }
    Some(options)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn enveloped(payload: &[u8]) -> Vec<u8> {
        [MAGIC, b"\x0a\x04\x0a\x02v1\x12", &[payload.len() as u8], payload].concat()
    }

    #[test]
    fn every_option_is_read_and_an_unknown_one_is_passed_over() {
        let body = enveloped(b"\x08\x1e\x12\x06\x0a\x01u\x12\x017\x18\x01\x22\x06Orphan\x2a\x03All\x78\x01");
        let expected = json!({
            "gracePeriodSeconds": 30,
            "preconditions": {"uid": "u", "resourceVersion": "7"},
            "orphanDependents": true,
            "propagationPolicy": "Orphan",
            "dryRun": ["All"],
        });
        assert_eq!(parse_delete_options(&body), Some(expected));
        assert_eq!(parse_delete_options(&body[..body.len() - 1]), None);
        assert_eq!(parse_delete_options(&enveloped(b"")), Some(json!({})));
    }
}
