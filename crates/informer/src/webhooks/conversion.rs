//! Answers a ConversionReview: the same objects in the same order, each by the shortest chain of functions.

use std::collections::{HashSet, VecDeque};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::Resource;
use kube::core::ApiResource;
use kube_informer_wire::{json_depth, with_stack_for};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::call::Failure;
use super::merge::merge;
use super::reason;
use crate::controller::ReconcileError;
use crate::error::describe;

pub(super) const PATH: &str = "/convert";
/// More than a server stores. As a `Value` it takes many times that.
const LARGEST_OBJECT: usize = 8 << 20;

/// The most levels that a server reads.
const DEEPEST_OBJECT: usize = 10_000;

type Step = Box<dyn Fn(Value) -> Result<Value, String> + Send + Sync>;

/// One direction between two versions of a kind.
pub(super) struct Conversion {
    pub(super) from: ApiResource,
    to: ApiResource,
    step: Step,
}

impl Conversion {
    pub(super) fn new<A, B, E>(convert: impl Fn(A) -> Result<B, E> + Send + Sync + 'static) -> Self
    where
        A: Resource<DynamicType = ()> + DeserializeOwned + Serialize,
        B: Resource<DynamicType = ()> + DeserializeOwned + Serialize,
        E: Into<ReconcileError>,
    {
        let step = move |mut sent: Value| {
            let source: A = read(&mut sent)?;
            let (before, metadata) = (written(&source)?, source.meta().clone());
            let target = convert(source).map_err(reason)?;
            let mut converted = with_unknown_fields::<B>(&sent, &before, written(&target)?);
            if !converted.is_object() {
                return Err("the result is no object".to_owned());
            }
            converted["apiVersion"] = json!(B::api_version(&()));
            converted["kind"] = json!(B::kind(&()));
            converted["metadata"] = kept_metadata(sent["metadata"].take(), metadata, target.meta().clone());
            Ok(converted)
        };
        Self { from: ApiResource::erase::<A>(&()), to: ApiResource::erase::<B>(&()), step: Box::new(step) }
    }
}

/// Server-side apply sends parts of objects, which may lack the metadata or the whole spec.
fn read<A: DeserializeOwned>(sent: &mut Value) -> Result<A, String> {
    if !sent["metadata"].is_object() {
        sent["metadata"] = json!({});
    }
    let typed = A::deserialize(&*sent).or_else(|error| {
        if !sent["spec"].is_null() {
            return Err(error);
        }
        let mut whole = sent.clone();
        whole["spec"] = json!({});
        A::deserialize(whole)
    });
    typed.map_err(|error| format!("it cannot be read: {}", describe(&error)))
}

fn written(object: &impl Serialize) -> Result<Value, String> {
    serde_json::to_value(object).map_err(|error| format!("it cannot be written as JSON: {error}"))
}

/// During an upgrade, an old replica converts objects with fields that only the new one knows. They stay where they
/// were, unless the target's type has another meaning for that place. The server prunes those that its schema lacks.
fn with_unknown_fields<B: DeserializeOwned + Serialize>(sent: &Value, before: &Value, after: Value) -> Value {
    let merged = merge(&merge(sent, &Value::Null, before), before, &after);
    let as_read = (merged != after).then(|| written(&B::deserialize(&merged).ok()?).ok()).flatten();
    as_read.map(|as_read| without_clashes(merged, &as_read, &after)).unwrap_or(after)
}

/// Goes back to the function's result wherever the target's type reads something else in `merged`.
fn without_clashes(merged: Value, as_read: &Value, after: &Value) -> Value {
    match merged {
        _ if as_read == after => merged,
        Value::Object(fields) if after.is_object() => {
            let mend = |(name, field): (String, Value)| {
                let mended = without_clashes(field, &as_read[&name], &after[&name]);
                (as_read[&name] == after[&name] || !mended.is_null()).then_some((name, mended))
            };
            Value::Object(fields.into_iter().filter_map(mend).collect())
        }
        _ => after.clone(),
    }
}

/// The server lets a conversion change only labels and annotations. A function that has taken the metadata over may
/// also remove some. One that has made its own, as `new(name, spec)` does, only adds.
fn kept_metadata(mut sent: Value, before: ObjectMeta, after: ObjectMeta) -> Value {
    let rest = |metadata: &ObjectMeta| ObjectMeta { labels: None, annotations: None, ..metadata.clone() };
    let is_taken_over = rest(&before) == rest(&after);
    for (field, old, new) in
        [("labels", before.labels, after.labels), ("annotations", before.annotations, after.annotations)]
    {
        let Some(new) = new else { continue };
        let mut entries = old.filter(|_| !is_taken_over).unwrap_or_default();
        entries.extend(new);
        sent[field] = json!(entries);
    }
    sent
}

/// The shortest way between two apiVersions of a kind.
pub(super) fn chain<'a>(
    all: &'a [Conversion],
    kind: &str,
    from: &str,
    to: &str,
) -> Option<Vec<&'a Conversion>> {
    let (mut seen, mut ways) = (HashSet::from([from]), VecDeque::from([(from, Vec::new())]));
    while let Some((reached, way)) = ways.pop_front() {
        if reached == to {
            return Some(way);
        }
        for next in all.iter().filter(|it| it.from.kind == kind && it.from.api_version == reached) {
            if seen.insert(&next.to.api_version) {
                ways.push_back((&next.to.api_version, [way.as_slice(), &[next]].concat()));
            }
        }
    }
    None
}

pub(super) fn check(all: &[Conversion]) -> Result<(), String> {
    let mut seen = HashSet::new();
    for Conversion { from, to, .. } in all {
        let what = format!("{} of {} to {} of {}", from.kind, from.api_version, to.kind, to.api_version);
        if (&from.group, &from.kind) != (&to.group, &to.kind) || from.version == to.version {
            return Err(format!("a function converts {what}, which are not two versions of one kind"));
        }
        if chain(all, &from.kind, &to.api_version, &from.api_version).is_none() {
            return Err(format!("a function converts {what}, and none converts it back"));
        }
        if !seen.insert(what.clone()) {
            return Err(format!("two functions convert {what}"));
        }
    }
    Ok(())
}

/// A review may hold a whole list, so only one object at a time is more than text.
pub(super) fn answer(all: &[Conversion], body: &[u8]) -> Result<String, Failure> {
    #[derive(Deserialize)]
    struct Review<'a> {
        #[serde(borrow)]
        request: Request<'a>,
    }
    #[derive(Deserialize)]
    struct Request<'a> {
        uid: String,
        #[serde(rename = "desiredAPIVersion")]
        desired: String,
        #[serde(borrow)]
        objects: Vec<&'a RawValue>,
    }
    let Review { request } = serde_json::from_slice(body)
        .map_err(|error| Failure::malformed(format!("this is no ConversionReview: {}", describe(&error))))?;
    let head = r#""apiVersion":"apiextensions.k8s.io/v1","kind":"ConversionReview""#;
    let start = format!(r#"{{{head},"response":{{"uid":{},"convertedObjects":["#, json!(request.uid));
    let (mut answer, mut result) = (start.clone(), json!({ "status": "Success" }));
    for (place, object) in request.objects.iter().enumerate() {
        match convert(all, object, &request.desired) {
            Ok(converted) => answer.extend([if place == 0 { "" } else { "," }, &converted]),
            Err(why) => {
                (answer, result) = (start, json!({ "status": "Failure", "message": why }));
                break;
            }
        }
    }
    Ok(answer + &format!(r#"],"result":{result}}}}}"#))
}

fn convert(all: &[Conversion], object: &RawValue, to: &str) -> Result<String, String> {
    if object.get().len() > LARGEST_OBJECT {
        return Err(format!("an object is over {} MiB", LARGEST_OBJECT >> 20));
    }
    // One object that cannot be converted fails every list that it is in, so any depth that can be stored must do.
    match json_depth(object.get().as_bytes()) {
        Some(depth @ ..=DEEPEST_OBJECT) => with_stack_for(depth, || convert_text(all, object.get(), to)),
        _ => Err(format!("an object is nested more than {DEEPEST_OBJECT} levels deep")),
    }
}

fn convert_text(all: &[Conversion], object: &str, to: &str) -> Result<String, String> {
    let mut parser = serde_json::Deserializer::from_str(object);
    parser.disable_recursion_limit();
    let object = Value::deserialize(&mut parser)
        .map_err(|error| format!("an object cannot be read: {}", describe(&error)))?;
    let (Some(kind), Some(from)) = (object["kind"].as_str(), object["apiVersion"].as_str()) else {
        return Err("an object has no kind or no apiVersion".to_owned());
    };
    let key: Vec<&str> =
        ["namespace", "name"].into_iter().filter_map(|part| object["metadata"][part].as_str()).collect();
    let what = format!("cannot convert {kind} {} from {from} to {to}", key.join("/"));
    let steps = chain(all, kind, from, to).ok_or_else(|| format!("{what}: there is no function for that"))?;
    let converted = steps.into_iter().try_fold(object, |object, conversion| (conversion.step)(object));
    converted.map(|object| object.to_string()).map_err(|why| format!("{what}: {why}"))
}
