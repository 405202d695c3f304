use base64::{Engine, engine::general_purpose::STANDARD};
use kube_informer::DeltaKind;
use serde_json::json;

use super::*;
use crate::timeline::pop::Change;

const KEY: &str =
    "-----BEGIN EC PRIVATE KEY-----\nMHcCAQEEIBw5m1Zk0x\nq7PjU2dLr9aoAoGCCq\n-----END EC PRIVATE KEY-----\n";

fn object(mut content: Value) -> Object {
    content["metadata"]["uid"] = "u".into();
    Object::from_json(content.to_string(), false)
}

fn knowing(entries: Value) -> Masker {
    let masker = Masker::default();
    masker.learn(&object(json!({"stringData": entries})), true);
    masker
}

fn masked(masker: &Masker, spec: &Value) -> Value {
    masker.object(&object(json!({"spec": spec})), false).value()["spec"].take()
}

/// The places of a change, and its two sides as a diff has them.
fn change(masker: &Masker, old: Value, new: Value) -> (Vec<String>, [Value; 2]) {
    let changes = vec![Change::new(DeltaKind::Updated, object(json!({"spec": new})))];
    let mut pop = Pop { previous: Some(object(json!({"spec": old}))), changes, ..Pop::default() };
    masker.pop(&mut pop, &Resource::new("example.com", "v1", "Widget", "widgets", true));
    let Change { object, changed_values, .. } = pop.changes.remove(0);
    let (mut old, mut new) = (pop.previous.unwrap().value(), object.value());
    mark_changed(&changed_values, &mut old, &mut new);
    (changed_values, [old, new].map(|mut side| side["spec"].take()))
}

#[test]
fn a_known_value_is_cut_out_however_it_is_spelled() {
    let masker = knowing(json!({
        "a": "correct-horse", "b": "p@ss w/rd", "c": "first of two\nsecond of two", "pin": "hunter2",
        "url": "amqp://me:in-an-address@queue", "app.yaml": "log: verbose\npassword: from-a-file\n", "tls.key": KEY,
    }));
    let encoded = |text: &str| STANDARD.encode(text);
    for (text, expected) in [
        ("is correct-horse!", "is ***!"),
        ("k: |\n  first of two\n  second of two\n", "k: |\n  ***\n  ***\n"),
        (&format!("x {} y", encoded("me:correct-horse@db")), "x *** y"),
        (&encoded("you:correct-horse"), "***"),
        (&encoded("they:correct-horse!"), "***"),
        (&encoded("hunter2"), "***"),
        ("/p%40ss%20w%2Frd/", "/***/"),
        ("/p%40ss%20w/rd/", "/***/"),
        ("?q=p%40ss+w%2Frd&é", "?q=***&é"),
        (r#"{"q":"é p\u0040ss w\/rd"}"#, r#"{"q":"é ***"}"#),
        ("tried hunter2, and hunter22", "tried ***, and hunter22"),
        ("in-an-address from-a-file, log: verbose", "*** ***, log: verbose"),
        ("q7PjU2dLr9aoAoGCCq", "***"),
    ] {
        assert_eq!(masked(&masker, &text.into()), expected, "{text}");
    }
    assert_eq!(masked(&masker, &json!({"correct-horse": 1})), json!({"***": 1}));
    let error = "bad correct-horse in {\"kind\":\"Secret\",\"data\":{\"new\":\"eA==\"}}";
    assert_eq!(masker.message(error), "bad *** in {\"kind\":\"Secret\",\"data\": ***");
}

#[test]
fn a_credential_is_found_by_its_form_alone() {
    let long = "word ".repeat(300);
    let in_json = json!({"type": "service_account", "pem": KEY}).to_string();
    for (text, expected) in [
        (KEY, "-----BEGIN EC PRIVATE KEY-----\n***\n-----END EC PRIVATE KEY-----\n"),
        (&KEY[..45], "-----BEGIN EC PRIVATE KEY-----\n***"),
        (&STANDARD.encode(in_json), "***"),
        ("postgres://app:one@db:5432/shop", "postgres://app:***@db:5432/shop"),
        ("redis://:o@n/e@cache", "redis://:***@n/e@cache"),
        ("mysql://app:o/ne@db", "mysql://app:***@db"),
        ("app:one@tcp(db)/shop", "app:***@tcp(db)/shop"),
        ("curl -H 'Authorization: Bearer abc.def-1' x", "curl -H 'Authorization: Bearer ***' x"),
        ("Basic bWU6b25l", "Basic ***"),
        ("got eyJhbGciOiJub25lIn0.eyJzdWIiOiJtZSJ9.c2ln here", "got *** here"),
        ("host=db password=one sslmode=require", "host=db password=*** sslmode=require"),
        ("https://x/y?user=me&access_token=one&z=1", "https://x/y?user=me&access_token=***&z=1"),
        ("db:\n  password: one two\n  host: db\n", "db:\n  password: ***\n  host: db\n"),
        ("token: |\n  one\n  two\nhost: db\n", "token: |\n  ***\nhost: db\n"),
        (
            &format!("keycloak.yaml: |\n  a: {long}\n  password: one"),
            &format!("keycloak.yaml: |\n  a: {long}\n  password: ***"),
        ),
        (
            "port 6379\nrequirepass one\nmasterauth \"two\"\n",
            "port 6379\nrequirepass ***\nmasterauth \"***\"\n",
        ),
        ("run --db-password one --fast", "run --db-password *** --fast"),
        (r#"{"env":[{"name":"DB_PASS","value":"o\"ne"}]}"#, r#"{"env":[{"name":"DB_PASS","value":"***"}]}"#),
        (r#"{"c":"{\"apiKey\": \"one\"}"}"#, r#"{"c":"{\"apiKey\": \"***\"}"}"#),
        (
            "- name: API_TOKEN\n  value: one\n- name: A\n  value: b",
            "- name: API_TOKEN\n  value: ***\n- name: A\n  value: b",
        ),
        ("data:\n  a: eA==\nkind: Secret\n", "data:\n  ***\nkind: Secret\n"),
        (r#"{"data":{"a":"}"},"kind":"Secret"}"#, r#"{"data":{***},"kind":"Secret"}"#),
    ] {
        assert_eq!(masked(&Masker::default(), &text.into()), expected, "{text}");
    }
}

#[test]
fn a_credential_is_found_by_the_name_of_its_field() {
    let spec = |value: &str, random: &str| {
        json!({
            "env": [{"name": "AWS_SECRET_ACCESS_KEY", "value": value}, {"name": "STRIPE_KEY_LIVE", "value": random}],
            "adminPassword": value, "args": ["--token", value, "--fast"], "checksum/secrets": random,
            "manifest": {"kind": "Secret", "data": {"a": value}}, "a copy": format!("of {random}"),
        })
    };
    assert_eq!(masked(&Masker::default(), &spec("one", "9f86d081884c7d659a2f")), spec("***", "***"));
    assert_eq!(masked(&Masker::default(), &json!({"password": 123456})), json!({"password": "***"}));
}

#[test]
fn ordinary_values_stay_as_they_are() {
    let certificate = "-----BEGIN CERTIFICATE-----\nMIIBszCCAVmgAwIBAgIU\n-----END CERTIFICATE-----\n";
    let masker = knowing(json!({
        "username": "postgres", "host": "db.shop.svc", "port": "5432", "tier": "production", "debug": "true",
        "namespace": "kube-system", "ca.crt": certificate, "config": "apiVersion: v1\nreplicas: 3\n",
        "password": "dragonfly", "TZ": "Europe/Berlin", "KAFKA_BROKERS": "kafka-0.kafka:9092", "QUEUE": "new-orders",
    }));
    let spec = json!({
        "image": "postgres:16@sha256:9f86d081884c7d659a2feaa0c55ad015", "host": "db.shop.svc:5432", "ca": certificate,
        "tier": "production", "namespace": "kube-system", "file": "apiVersion: v1\nkind: Pod\n", "dragonfly": 1,
        "secretName": "db-x7k2p9", "existingSecret": "db-login", "secretKey": "password", "maxToken": 4096,
        "topologyKey": "kubernetes.io/hostname", "publicKey": "9f86d081884c7d659a2f", "bypass": "all",
        "env": [
            {"name": "PWD", "value": "x"}, {"name": "DB_PASSWORD", "value": "$(OTHER)"}, {"name": "USE_TOKEN", "value": "true"},
            {"name": "DB_PASSWORD_FILE", "value": "/run/p"}, {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"key": "token"}}},
        ],
        "settings": ["Europe/Berlin", "kafka-0.kafka:9092", "new-orders"], "script": "TOKEN=$(cat /run/t)\npassword=$1\n",
        "schema": {"password": {"type": "string"}, "stringData": {"type": "object"}},
        "messages": [
            "failed to fetch oauth token: unexpected status: 401", "secret \"db\" not found", "Bearer token is missing",
            "arn:aws:secretsmanager:eu-west-1:1:secret:db-a1b2c3", "https://registry:5000/a@b", "ssh://git@host/x",
            "oci://registry/app:v1@sha256:ab", "dragonflying", "data:\n  a: b\nkind: SecretStore\n",
            "MountVolume.SetUp failed for volume \"kube-api-access-x7k2p\" : failed to fetch token: pods \"a\" not found",
        ],
    });
    assert_eq!(masked(&masker, &spec), spec);
}

#[test]
fn a_value_that_is_also_a_name_stays_where_it_is_one() {
    let masker =
        knowing(json!({"POSTGRES_PASSWORD": "postgres", "BACKEND": "checkout-api", "a": "x7k2p9q4w1"}));
    let pod = |name: &str, [label, password, random]: [&str; 3]| {
        let env = json!([
            {"name": "A", "valueFrom": {"secretKeyRef": {"name": "checkout-api", "key": "postgres-password"}}},
            {"name": "PGPASSWORD", "value": password}, {"name": "URL", "value": format!("db://me:{password}@db")},
        ]);
        let containers = json!([{"name": "postgres", "image": "postgres:16", "env": env}, {"name": random}]);
        json!({"metadata": {"name": name, "uid": "u", "labels": {"app": label}}, "spec": {"containers": containers}})
    };
    for (name, label) in [("postgres-0", "postgres"), ("other", "***")] {
        let plain = object(pod(name, ["postgres", "postgres", "x7k2p9q4w1"]));
        assert_eq!(masker.object(&plain, false).value(), pod(name, [label, "***", "***"]));
    }
    let spec = |value: &str| json!({"key": value, "name": format!("log in with {value}"), "host": "db"});
    assert_eq!(masked(&masker, &spec("checkout-api")), spec("***"));
}

#[test]
fn a_secret_hides_its_copies_and_digests_and_keeps_its_identity() {
    let secret = |copy: &str, value: &str| {
        let annotations = json!({
            "kubectl.kubernetes.io/last-applied-configuration": copy, "banzaicloud.com/last-applied": copy,
            "reconcile.external-secrets.io/data-hash": copy, "checksum/config": copy, "vault.hashicorp.com/role": "ads",
        });
        json!({"metadata": {"name": "correct-horse", "uid": "u", "annotations": annotations}, "stringData": {"a": value}})
    };
    let masked = Masker::default().object(&object(secret("3cb4e732", "correct-horse")), true);
    assert_eq!(masked.value(), secret("***", "***"));
}

#[test]
fn only_the_mask_whose_value_changed_is_marked() {
    let spec = |[first, second]: [&str; 2], flags: &[&str]| {
        let (password, token) = (format!("--password={first}"), format!("--token={second}"));
        let args = [flags, &[&password, &token]].concat();
        json!({"env": [{"name": "A_TOKEN", "value": first}, {"name": "B_TOKEN", "value": second}], "args": args})
    };
    let (places, sides) = change(&Masker::default(), spec(["a", "b"], &[]), spec(["a", "c"], &["-v"]));
    assert_eq!(places, ["spec.args#2", "spec.env[B_TOKEN].value"]);
    assert_eq!(sides, [spec(["***", "*** (before)"], &[]), spec(["***", "*** (after)"], &["-v"])]);
}

/// As in <https://github.com/babylonhealth/shipcat/issues/438>, where a diff gave away the password before.
#[test]
fn a_value_that_is_not_known_is_masked_where_it_replaces_a_known_one_or_is_replaced_by_it() {
    let file = |login: &str, pool: u8| json!(format!("login: {login}\npool: {pool}\n"));
    let expected = [file("*** (before)", 1), file("*** (after)", 2)];
    let masker = knowing(json!({"password": "correct-horse"}));
    assert_eq!(change(&masker, file("long-rotated", 1), file("correct-horse", 2)).1, expected);
    assert_eq!(change(&masker, file("correct-horse", 1), file("x7k2p9q4w1", 2)).1, expected);
    assert_eq!(change(&masker, file("correct-horse", 1), file("anonymous", 2)).1[1], file("anonymous", 2));
}

#[test]
fn no_text_causes_a_panic() {
    let pieces = "password|name|value|data|kind: Secret|Bearer |--token |://|@|@tcp(|:|=|: |\"|'|\\|\\u00e9|\\ud83d|\\n|%|%C3%A9|+\
        |\n|\r\n|  |-|{|}|map[|é|€|\u{a0}|***|-----BEGIN PRIVATE KEY-----|-----END|correct-horse|hunter2|x7k2p9q4|>|eyJ";
    let (pieces, mut random) = (Vec::from_iter(pieces.split('|').chain(["|"])), fastrand::Rng::with_seed(1));
    let masker = knowing(json!({"a": "correct-horse", "password": "hunter2", "b": "é€é€é€é€"}));
    for _ in 0..5000 {
        let [old, new] = [(); 2].map(|()| {
            String::from_iter((0..random.usize(..14)).map(|_| pieces[random.usize(..pieces.len())]))
        });
        knowing(json!({"a": old}));
        let (_, sides) = change(&masker, json!({&old: &old}), json!({&old: &new}));
        assert!(sides.iter().all(|side| !side.to_string().contains("correct-horse")), "{old:?} {new:?}");
    }
}
