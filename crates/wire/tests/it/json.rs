use k8s_openapi::api::core::v1::Pod;
use kube_informer_wire::*;
use serde_json::{Value, json};

use crate::support::{Outcome, Seen, decoder, read_every_way};

fn list(body: &str) -> Outcome {
    read_every_way(|| Framer::list(Encoding::Json, Limits::default()), body.as_bytes())
}

fn watch(body: &str) -> Outcome {
    read_every_way(|| Framer::watch(Encoding::Json, Limits::default()), body.as_bytes())
}

fn parse(text: &str) -> Object<'_> {
    Object::parse(Encoding::Json, text.as_bytes(), Limits::default()).unwrap()
}

#[test]
fn a_list_is_read_in_any_key_order_and_with_any_whitespace() {
    let item = json!({"data": {"name": "\\\"}]", "n": [1, {}]}, "z": -1.5e3, "metadata": {
        "labels": {"name": "decoy"}, "name": "a\n", "namespace": "ns", "uid": "u", "resourceVersion": "7"}});
    let body =
        json!({"items": [item, item], "kind": "L", "metadata": {"continue": "t", "resourceVersion": "9"}});
    for text in [body.to_string(), format!(" {body:#}\r\n")] {
        let (seen, meta) = list(&text).unwrap();
        assert_eq!(meta, ListMeta { resource_version: "9".into(), continue_token: "t".into() });
        let [Seen::Object(EventType::Added, meta, Ok((_, value))), _] = &seen[..] else { panic!("{seen:?}") };
        assert_eq!([&meta.name, &meta.namespace, &meta.uid, &meta.resource_version], ["a\n", "ns", "u", "7"]);
        assert_eq!((&value["kind"], &value["apiVersion"]), (&json!("ConfigMap"), &json!("v1")));
        assert_eq!(value["data"], item["data"]);
    }
}

#[test]
fn null_or_omitted_items_are_an_empty_list() {
    for body in [r#"{"items":null}"#, r#"{"items":[ ]}"#, r#"{"kind":"PodList","metadata":{}}"#] {
        assert_eq!(list(body).unwrap().0, []);
    }
}

#[test]
fn a_body_that_is_no_list_is_never_an_empty_list() {
    let status = r#"{"kind":"Status","metadata":{},"code":500}"#;
    for body in
        ["", "{}", "[]", "null", "<html>", status, r#"{"items":{}}"#, r#"{"items":[1]}"#, r#"{"items":[]}x"#]
    {
        assert!(list(body).is_err(), "{body}");
    }
}

#[test]
fn a_body_cut_anywhere_is_an_error() {
    let body = r#"{"metadata":{"resourceVersion":"1"},"items":[{"metadata":{"name":"a"},"n":1}]}"#;
    let event = r#"{"type":"ADDED","object":{"metadata":{"name":"a"}}}"#;
    assert!((0..body.len()).all(|end| list(&body[..end]).is_err()));
    assert!((1..event.len()).all(|end| watch(&event[..end]).is_err()));
}

#[test]
fn a_watch_gives_changes_bookmarks_and_errors() {
    let (seen, _) = watch(concat!(
        r#"{"type":"MODIFIED","object":{"metadata":{"n\u0061me":"a"}}}"#,
        "\n",
        r#"{ "object" : {"metadata":{"name":"b"}} , "more": [1], "type" : "DELETED" }"#,
        r#"{"type":"BOOKMARK","object":{"metadata":{"resourceVersion":"5","annotations":null},"spec":{"selector":null}}}"#,
        r#"{"type":"BOOKMARK","object":{"metadata":{"resourceVersion":"6","annotations":{"k8s.io/initial-events-end":"true"}}}}"#,
        r#"{"type":"ERROR","object":{"kind":"Status","code":504,"reason":"Timeout","details":{"causes":[{"reason":"R"}],"retryAfterSeconds":1}}}"#,
        "\n",
    ))
    .unwrap();
    assert!(matches!(&seen[0], Seen::Object(EventType::Modified, meta, Ok(_)) if meta.name == "a"));
    assert!(matches!(&seen[1], Seen::Object(EventType::Deleted, meta, Ok(_)) if meta.name == "b"));
    let causes = vec![StatusCause { reason: "R".into(), ..StatusCause::default() }];
    let status = ApiStatus {
        code: 504,
        reason: "Timeout".into(),
        causes,
        retry_after_seconds: Some(1),
        ..ApiStatus::default()
    };
    assert_eq!(
        seen[2..],
        [Seen::Bookmark("5".into(), false), Seen::Bookmark("6".into(), true), Seen::Error(status)]
    );
}

#[test]
fn a_malformed_event_is_an_error() {
    for body in [
        r#"{"type":"ADDED"}"#,
        r#"{"object":{}}"#,
        r#"{"type":"NEW","object":{}}"#,
        r#"{"type":"ADDED","object":null}"#,
    ] {
        assert!(watch(body).is_err(), "{body}");
    }
}

#[test]
fn type_and_managed_fields_are_cut_out_wherever_they_stand() {
    let options = DecoderOptions {
        api_version: "v1".into(),
        kind: "Pod".into(),
        metadata_only: true,
        managed_fields: false,
    };
    let expected = json!({"apiVersion": "v1", "kind": "Pod", "a": 1, "metadata": {"name": "n", "uid": "u"}});
    for round in 0..200 {
        let mut random = fastrand::Rng::with_seed(round);
        let mut metadata = [r#""name":"n""#, r#""uid":"u""#, r#""managedFields":[{"manager":"m"}]"#];
        random.shuffle(&mut metadata);
        let metadata = format!(r#""metadata":{{{}}}"#, metadata.join(" , "));
        let mut members = [r#""kind":"Partial""#, r#""apiVersion":"meta/v1""#, r#""a":1"#, &metadata];
        random.shuffle(&mut members);
        let typed = format!("{{{}}}", members.join(","));
        assert_eq!(
            Decoder::new(options.clone()).decode::<Value>(&parse(&typed)).unwrap(),
            expected,
            "{typed}"
        );

        let untyped =
            members.iter().filter(|member| !member.starts_with("\"kind") && !member.starts_with("\"api"));
        let untyped = format!("{{{}}}", untyped.copied().collect::<Vec<_>>().join(","));
        assert_eq!(parse(&typed).fingerprint(), parse(&untyped).fingerprint(), "{typed}");
        assert_ne!(parse(&typed).fingerprint(), parse(&typed.replace(":1", ":2")).fingerprint());
    }
    for empty in ["{ }", r#"{"kind":"Partial" }"#] {
        let value: Value = Decoder::new(options.clone()).decode(&parse(empty)).unwrap();
        assert_eq!(value, json!({"apiVersion": "v1", "kind": "Pod"}));
    }
}

#[test]
fn managed_fields_stay_when_asked_for() {
    let text = r#"{"metadata":{"managedFields":[{"manager":"m"}]}}"#;
    let keeping = Decoder::new(DecoderOptions { managed_fields: true, ..Default::default() });
    assert_eq!(keeping.decode::<Value>(&parse(text)).unwrap().to_string(), text);
    assert_eq!(decoder("", "").decode::<Value>(&parse(text)).unwrap(), json!({"metadata": {}}));
}

#[test]
fn an_object_beyond_the_limits_is_named_and_the_rest_go_on() {
    let large = format!(r#"{{"data":"{}","metadata":{{"name":"large"}}}}"#, "x".repeat(100_000));
    let deep = format!(r#"{{"a":{}{},"metadata":{{"name":"deep"}}}}"#, "[".repeat(200), "]".repeat(200));
    let body = format!(r#"{{"items":[{large},{deep},{{"metadata":{{"name":"fine"}}}}]}}"#);
    let limits = Limits { max_bytes: 1000, max_depth: 128 };
    let (seen, _) = read_every_way(|| Framer::list(Encoding::Json, limits), body.as_bytes()).unwrap();
    assert_eq!(seen.iter().map(Seen::name).collect::<Vec<_>>(), ["large", "deep", "fine"]);
    assert_eq!(seen[0].decoded(), Err(&DecodeError::TooLarge { bytes: large.len(), limit: 1000 }));
    assert_eq!(seen[1].decoded(), Err(&DecodeError::TooDeep { depth: 201, limit: 128 }));
    assert!(seen[2].decoded().is_ok());
}

#[test]
fn ten_thousand_levels_decode_on_a_small_stack() {
    #[derive(serde::Deserialize)]
    struct Flattened {
        #[serde(flatten)]
        rest: Value,
    }
    let decode = || {
        let text = format!("{}1{}", r#"{"a":"#.repeat(10_000), "}".repeat(10_000));
        let limits = Limits { max_depth: 10_000, ..Limits::default() };
        let object = Object::parse(Encoding::Json, text.as_bytes(), limits).unwrap();
        let mut value = decoder("", "").decode::<Flattened>(&object).unwrap().rest;
        let mut depth = 0;
        while let Some(inner) = value.get_mut("a") {
            value = inner.take();
            depth += 1;
        }
        depth
    };
    assert_eq!(
        std::thread::Builder::new().stack_size(2 << 20).spawn(decode).unwrap().join().unwrap(),
        10_000
    );
}

#[test]
fn a_decode_error_names_the_field() {
    let error =
        decoder("v1", "Pod").decode::<Pod>(&parse(r#"{"spec":{"containers":[{"name":7}]}}"#)).unwrap_err();
    assert_eq!(error.to_string(), "spec.containers[0].name: invalid type: integer, expected a string");
}

#[test]
fn only_a_status_parses_as_one() {
    for body in ["404 page not found", "{}", r#"{"kind":"Pod","code":1}"#] {
        assert_eq!(ApiStatus::parse(body.as_bytes()), None);
    }
}

#[test]
fn a_float_is_read_to_its_last_digit() {
    let mut random = fastrand::Rng::with_seed(1);
    for number in (0..1000).map(|_| random.f64() * 1e9) {
        let text = format!(r#"{{"metadata":{{"name":"a"}},"n":{number}}}"#);
        assert_eq!(decoder("v1", "ConfigMap").decode::<Value>(&parse(&text)).unwrap()["n"], number);
    }
}
