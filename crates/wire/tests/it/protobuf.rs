use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube_informer_wire::*;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::support::{Seen, decoder, read_every_way};

fn varint(mut value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}

fn int(number: u64, value: i64) -> Vec<u8> {
    [varint(number << 3), varint(value as u64)].concat()
}

fn text(number: u64, bytes: impl AsRef<[u8]>) -> Vec<u8> {
    [&varint(number << 3 | 2), &varint(bytes.as_ref().len() as u64), bytes.as_ref()].concat()
}

fn message(number: u64, fields: &[Vec<u8>]) -> Vec<u8> {
    text(number, fields.concat())
}

fn envelope(api_version: &str, kind: &str, payload: &[Vec<u8>]) -> Vec<u8> {
    let type_meta = message(1, &[text(1, api_version), text(2, kind)]);
    [b"k8s\0".to_vec(), type_meta, message(2, payload), text(3, ""), text(4, "")].concat()
}

fn event(event_type: &str, enveloped: Vec<u8>) -> Vec<u8> {
    let event = [text(1, event_type), message(2, &[text(1, enveloped)])].concat();
    [(event.len() as u32).to_be_bytes().to_vec(), event].concat()
}

fn metadata(name: &str) -> Vec<u8> {
    let managed = message(17, &[text(1, "manager")]);
    message(
        1,
        &[text(1, name), text(2, ""), text(3, "ns"), text(5, "u"), text(6, "7"), managed.clone(), managed],
    )
}

fn config_map(name: &str, data: &str) -> Vec<Vec<u8>> {
    vec![metadata(name), message(2, &[text(1, "key"), text(2, data)])]
}

fn list_of(items: &[Vec<Vec<u8>>]) -> Vec<u8> {
    let mut payload = vec![message(1, &[text(1, ""), text(2, "9"), text(3, "token"), int(4, 1)])];
    payload.extend(items.iter().map(|item| message(2, item)));
    envelope("v1", "ConfigMapList", &payload)
}

fn list() -> Framer {
    Framer::list(Encoding::Protobuf, Limits::default())
}

fn watch() -> Framer {
    Framer::watch(Encoding::Protobuf, Limits::default())
}

fn decode<K: DeserializeOwned>(api_version: &str, kind: &str, payload: &[Vec<u8>]) -> Result<K, DecodeError> {
    let bytes = envelope(api_version, kind, payload);
    decoder(api_version, kind).decode(&Object::parse(Encoding::Protobuf, &bytes, Limits::default()).unwrap())
}

fn pod<K: DeserializeOwned>(spec: &[Vec<u8>]) -> Result<K, DecodeError> {
    decode("v1", "Pod", &[metadata("a"), message(2, spec)])
}

#[test]
fn an_object_is_the_same_in_a_list_and_in_a_watch() {
    let (listed, meta) =
        read_every_way(list, &list_of(&[config_map("a", "1"), config_map("b", "2")])).unwrap();
    assert_eq!(meta, ListMeta { resource_version: "9".into(), continue_token: "token".into() });
    let expected = json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"key": "1"},
        "metadata": {"name": "a", "namespace": "ns", "uid": "u", "resourceVersion": "7"}});
    assert_eq!(listed[0].decoded().unwrap().1, expected);
    let events = [("a", "1"), ("b", "2")]
        .map(|(name, data)| event("ADDED", envelope("v1", "ConfigMap", &config_map(name, data))));
    assert_eq!(read_every_way(watch, &events.concat()).unwrap().0, listed);
}

#[test]
fn a_watch_gives_bookmarks_and_errors() {
    let end = message(12, &[text(1, "k8s.io/initial-events-end"), text(2, "true")]);
    let body = [
        event("BOOKMARK", envelope("v1", "ConfigMap", &[message(1, &[text(6, "5")])])),
        event("BOOKMARK", envelope("v1", "ConfigMap", &[message(1, &[text(6, "6"), end])])),
        event("ERROR", envelope("v1", "Status", &[text(4, "Expired"), int(6, 410)])),
    ];
    let status = ApiStatus { code: 410, reason: "Expired".into(), ..ApiStatus::default() };
    let expected = [Seen::Bookmark("5".into(), false), Seen::Bookmark("6".into(), true), Seen::Error(status)];
    assert_eq!(read_every_way(watch, &body.concat()).unwrap().0, expected);
}

#[test]
fn a_body_that_is_cut_short_or_no_list_is_an_error() {
    let body = list_of(&[config_map("a", "1"), config_map("b", "2")]);
    // The last four bytes are the envelope's two empty fields.
    assert!((0..body.len() - 4).all(|end| read_every_way(list, &body[..end]).is_err()));
    let body = event("ADDED", envelope("v1", "ConfigMap", &config_map("a", "1")));
    assert!((1..body.len()).all(|end| read_every_way(watch, &body[..end]).is_err()));
    assert!(read_every_way(list, &envelope("v1", "Status", &[int(6, 500)])).is_err());
    assert!(list().next(&mut &b"<html>"[..]).is_err());
    assert!(watch().next(&mut &b"<html>"[..]).is_err());
}

#[test]
fn an_object_beyond_the_size_limit_is_named_and_the_rest_go_on() {
    let items = [config_map("large", &"x".repeat(100_000)), config_map("fine", "")];
    let limits = Limits { max_bytes: 1000, ..Limits::default() };
    let events = items.each_ref().map(|item| event("MODIFIED", envelope("v1", "ConfigMap", item))).concat();
    for outcome in [
        read_every_way(|| Framer::list(Encoding::Protobuf, limits), &list_of(&items)),
        read_every_way(|| Framer::watch(Encoding::Protobuf, limits), &events),
    ] {
        let (seen, _) = outcome.unwrap();
        assert_eq!(seen.iter().map(Seen::name).collect::<Vec<_>>(), ["large", "fine"]);
        assert!(matches!(seen[0].decoded(), Err(DecodeError::TooLarge { limit: 1000, .. })));
        assert!(seen[1].decoded().is_ok());
    }
}

#[test]
fn zero_is_absent_only_where_json_omits_it() {
    let spec = [text(10, "\u{e9}"), int(11, 0), int(25, 0)];
    assert_eq!(
        pod::<Value>(&spec).unwrap()["spec"],
        json!({"containers": null, "nodeName": "\u{e9}", "priority": 0})
    );
    assert_eq!(pod::<Pod>(&[int(25, -5)]).unwrap().spec.unwrap().priority, Some(-5));
    let times = message(1, &[text(8, ""), message(9, &[int(1, 0), int(2, 0)])]);
    let value: Value = decode("v1", "Pod", &[times]).unwrap();
    assert_eq!(value["metadata"], json!({"deletionTimestamp": "1970-01-01T00:00:00Z"}));
}

#[test]
fn bytes_that_are_not_utf8_read_as_the_server_writes_them_in_json() {
    let spec = pod::<Pod>(&[text(10, b"a\xe2\x82b")]).unwrap().spec.unwrap();
    assert_eq!(spec.node_name.unwrap(), "a\u{fffd}\u{fffd}b");
}

#[derive(Debug, Deserialize)]
struct Slim<Spec> {
    spec: Spec,
}

#[test]
fn a_server_newer_than_the_table_loses_no_field_silently() {
    #[derive(Debug, Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Newer {
        #[allow(dead_code)]
        brand_new: Option<String>,
    }
    #[derive(Debug, Deserialize)]
    struct Open {
        #[serde(flatten)]
        _rest: BTreeMap<String, Value>,
    }
    let spec = [text(10, "node"), text(900, "new"), text(900, "newer")];
    assert_eq!(
        pod::<Pod>(&spec).unwrap().spec.unwrap().node_name.unwrap(),
        "node",
        "a Pod has no place for it"
    );
    let refusal =
        DecodeError::NeedsJson("spec: field 900 of core/v1.PodSpec is not in the field table".into());
    assert_eq!(pod::<Slim<Newer>>(&spec).unwrap_err(), refusal);
    assert_eq!(pod::<Slim<Open>>(&spec).unwrap_err(), refusal);
    assert_eq!(pod::<Slim<Value>>(&spec).unwrap_err(), refusal);
    assert!(pod::<Slim<Newer>>(&spec[..1]).is_ok(), "nothing unknown was sent");

    #[derive(Debug)]
    struct Lenient(Option<Value>);
    impl<'de> Deserialize<'de> for Lenient {
        fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
            Ok(Self(Value::deserialize(deserializer).ok()))
        }
    }
    assert!(matches!(pod::<Slim<Lenient>>(&spec), Err(DecodeError::NeedsJson(_))));
    assert!(pod::<Slim<Lenient>>(&spec[..1]).unwrap().spec.0.is_some());
}

#[test]
fn whatever_the_table_did_not_foresee_asks_for_json() {
    let out_of_order = [text(900, ""), text(10, "node")];
    let repeated = [text(10, "a"), text(10, "b")];
    let other_wire_type = [int(10, 1)];
    for spec in [&out_of_order[..], &repeated, &other_wire_type] {
        assert!(matches!(pod::<Pod>(spec), Err(DecodeError::NeedsJson(_))));
    }
    let bytes = envelope("v1", "Secret", &config_map("a", ""));
    let secret = Object::parse(Encoding::Protobuf, &bytes, Limits::default()).unwrap();
    assert!(matches!(
        decoder("v1", "ConfigMap").decode::<ConfigMap>(&secret),
        Err(DecodeError::NeedsJson(_))
    ));
}

#[test]
fn a_slim_struct_reads_enums_structs_over_maps_and_required_lists() {
    #[derive(Debug, PartialEq, Deserialize)]
    enum Policy {
        Always,
    }
    #[derive(Debug, Deserialize)]
    struct Selector {
        zone: String,
    }
    #[derive(Debug, Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Spec {
        containers: Vec<Value>,
        restart_policy: Policy,
        node_selector: Selector,
    }
    let selector = message(7, &[text(1, "zone"), text(2, "b")]);
    let Slim::<Spec> { spec } = pod(&[text(3, "Always"), selector.clone()]).unwrap();
    assert_eq!(
        (spec.containers.len(), spec.restart_policy, &*spec.node_selector.zone),
        (0, Policy::Always, "b")
    );
    let error = pod::<Slim<Spec>>(&[text(3, "Never"), selector]).unwrap_err();
    assert_eq!(error, DecodeError::Invalid("spec.restartPolicy: unknown variant, expected `Always`".into()));
}

#[test]
fn embedded_json_obeys_the_depth_limit() {
    let revision = |depth: usize| {
        let data = format!("{}{}", "[".repeat(depth), "]".repeat(depth));
        decode::<Value>("apps/v1", "ControllerRevision", &[metadata("a"), message(2, &[text(1, data)])])
    };
    assert_eq!(revision(2).unwrap()["data"], json!([[]]));
    assert!(matches!(revision(100), Err(DecodeError::NeedsJson(_))));
    assert_eq!(revision(10_000), Err(DecodeError::TooDeep { depth: 10_001, limit: 128 }));
}

#[test]
fn protobuf_is_asked_for_only_where_it_is_safe() {
    assert!(decoder("v1", "Pod").reads_protobuf::<Pod>());
    assert!(decoder("v1", "Pod").reads_protobuf::<Slim<Value>>());
    assert!(!decoder("v1", "Pod").reads_protobuf::<Value>());
    assert!(!decoder("example.com/v1", "Pod").reads_protobuf::<Pod>());
}

#[test]
fn metadata_only_objects_get_their_real_type() {
    let options = DecoderOptions {
        api_version: "example.com/v1".into(),
        kind: "App".into(),
        metadata_only: true,
        managed_fields: false,
    };
    let decoder = Decoder::new(options);
    assert!(decoder.reads_protobuf::<Value>());
    let bytes = envelope("meta.k8s.io/v1", "PartialObjectMetadata", &[message(1, &[text(1, "a")])]);
    let value: Value =
        decoder.decode(&Object::parse(Encoding::Protobuf, &bytes, Limits::default()).unwrap()).unwrap();
    assert_eq!(value, json!({"apiVersion": "example.com/v1", "kind": "App", "metadata": {"name": "a"}}));
}

#[test]
fn a_packed_object_has_managed_fields_only_when_asked() {
    let bytes = envelope("v1", "ConfigMap", &config_map("a", "1"));
    let object = Object::parse(Encoding::Protobuf, &bytes, Limits::default()).unwrap();
    let sizes = [false, true].map(|managed_fields| {
        let options = DecoderOptions {
            api_version: "v1".into(),
            kind: "ConfigMap".into(),
            managed_fields,
            metadata_only: false,
        };
        let decoder = Decoder::new(options);
        let packed = Packer::default().pack(&object.meta, &decoder.keep(&object).unwrap());
        let unpacked: ConfigMap = packed.unpack().decode().unwrap();
        assert_eq!(unpacked, decoder.decode(&object).unwrap());
        assert_eq!(
            unpacked.metadata.managed_fields.map(|entries| entries.len()),
            managed_fields.then_some(2)
        );
        packed.size()
    });
    assert!(sizes[0] < sizes[1]);
}

#[test]
fn an_error_names_its_own_path_and_none_of_an_earlier_one() {
    #[derive(Debug, Deserialize)]
    struct Picky {
        spec: Spec,
    }
    #[derive(Debug, Deserialize)]
    struct Spec {
        containers: Vec<Container>,
    }
    #[derive(Debug, Deserialize)]
    struct Container {
        name: char,
    }
    let containers = |names: &[&str]| {
        let spec: Vec<Vec<u8>> = names.iter().map(|name| message(2, &[text(1, name)])).collect();
        pod::<Picky>(&spec).map(|pod| pod.spec.containers[0].name).map_err(|error| error.to_string())
    };
    assert!(containers(&["a", "long"]).unwrap_err().starts_with("spec.containers[1].name: "));
    assert!(containers(&["long", "a"]).unwrap_err().starts_with("spec.containers[0].name: "));
    assert_eq!(containers(&["a", "b"]), Ok('a'));
}

#[test]
fn the_type_comes_before_every_other_key() {
    struct Keys(Vec<String>);
    impl<'de> Deserialize<'de> for Keys {
        fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
            deserializer.deserialize_map(Keys(Vec::new()))
        }
    }
    impl<'de> serde::de::Visitor<'de> for Keys {
        type Value = Self;

        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: serde::de::MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
            while let Some((key, serde::de::IgnoredAny)) = map.next_entry()? {
                self.0.push(key);
            }
            Ok(self)
        }
    }
    assert_eq!(pod::<Keys>(&[]).unwrap().0, ["apiVersion", "kind", "metadata", "spec"]);
}

#[test]
fn an_object_of_countless_empty_maps_is_refused_in_either_encoding() {
    for (owners, fits) in [(200_000, true), (11_000_000, false)] {
        let metadata = message(1, &[text(1, "many"), text(13, "").repeat(owners)]);
        let protobuf = event("ADDED", envelope("v1", "ConfigMap", &[metadata]));
        // Brackets in a text are no values.
        let (list, text) = ("{},".repeat(owners), if fits { "{,".repeat(1 << 20) } else { String::new() });
        let json =
            format!(r#"{{"type":"ADDED","object":{{"metadata":{{"name":"many"}},"x":[{list}"{text}"]}}}}"#);
        for (encoding, body) in [(Encoding::Protobuf, protobuf), (Encoding::Json, json.into_bytes())] {
            let mut framer = Framer::watch(encoding, Limits::default());
            let mut body = &body[..];
            let Ok(Some(Frame::Object(_, object))) = framer.next(&mut body) else { panic!("no object") };
            let decoder = decoder("v1", "ConfigMap");
            for outcome in
                [decoder.keep(&object).map(drop), decoder.decode::<serde::de::IgnoredAny>(&object).map(drop)]
            {
                let is_refused = |error: DecodeError| error.to_string().contains("too many values");
                assert_eq!(
                    outcome.map_err(is_refused),
                    if fits { Ok(()) } else { Err(true) },
                    "{encoding:?}"
                );
            }
        }
    }
}
