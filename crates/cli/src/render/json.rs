//! `-o json`: a line for each Pop.

use std::fmt::Write;

use kube_informer_recording::Resource;
use serde::Serialize;
use serde_json::Value;

use crate::{
    text::escape,
    timeline::{
        pop::{Change, Pop},
        step::Step,
    },
};

#[derive(Serialize)]
struct Field<'a> {
    path: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    old: Option<&'a Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    new: Option<&'a Value>,
    by: &'a [String],
}

pub(super) fn line(pop: &Pop, resource: &Resource, steps: &[Step<'_>], managed_fields: bool) -> String {
    let deltas = steps.iter().map(|step| delta(step, managed_fields)).collect::<Vec<String>>().join(",");
    let [plural, key, group] = [&resource.plural, &pop.key, &resource.group].map(|it| Value::from(&**it));
    let (time, initial) = (pop.time, steps.first().is_some_and(|step| step.is_first_list));
    let line = format!(
        r#"{{"time":"{time:.3}","resource":{plural},"key":{key},"initial":{initial},"deltas":[{deltas}],"group":{group}}}"#
    );
    escape(&line).into_owned() + "\n"
}

fn delta(step: &Step<'_>, managed_fields: bool) -> String {
    let Change { kind, tombstone, left, may_have_left, arrived, changed_values, object, .. } = step.change;
    let mut out = format!(r#"{{"type":"{kind}","tombstone":{tombstone}"#);
    if step.recreates() {
        out += r#","recreated":true"#;
    }
    if !changed_values.is_empty() {
        let _ = write!(out, r#","changedValues":{}"#, Value::from(&changed_values[..]));
    }
    let fields = step.fields().map(|it| Field {
        path: &it.path,
        old: it.old.as_ref(),
        new: it.new.as_ref(),
        by: &it.by,
    });
    let changes = serde_json::to_string(&fields.collect::<Vec<Field<'_>>>()).unwrap_or_default();
    let _ = write!(out, r#","object":{},"changes":{changes}"#, object.json(managed_fields));
    if *left {
        out += r#","left":true"#;
    }
    if *may_have_left {
        out += r#","mayHaveLeft":true"#;
    }
    if let Some(arrived) = arrived {
        let _ = write!(out, r#","arrived":"{arrived:.3}""#);
    }
    out + "}"
}
