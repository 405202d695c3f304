//! Every version of the objects in a run, to be saved as a recording if the run fails.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use kube_informer_recording::{ClusterId, Delta, Pop, Record, Resource, Writer};
use serde_json::Value;
use serde_json::value::to_raw_value;

use super::masks::Masks;
use crate::Error;
use crate::error::Result;
use crate::json::meta;

pub(super) struct Journal {
    began: SystemTime,
    /// By the controller's clock.
    changes: Vec<(Duration, Change)>,
}

#[derive(Clone)]
pub(super) struct Change {
    pub(super) plural: String,
    pub(super) old: Option<Arc<Value>>,
    pub(super) new: Option<Arc<Value>>,
}

impl Default for Journal {
    fn default() -> Self {
        Self { began: SystemTime::now(), changes: Vec::new() }
    }
}

impl Journal {
    pub(super) fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }

    pub(super) fn add(&mut self, now: Duration, changes: &[Change]) {
        self.changes.extend(changes.iter().map(|change| (now, change.clone())));
    }

    /// Replaces the file.
    pub(super) fn save(&self, path: &Path, masks: &Masks) -> Result<()> {
        let delta = |kind: &str, object: Option<&Value>| masked_delta(kind, object, masks);
        let (mut resources, mut first_list, mut pops) = (Vec::new(), Vec::new(), Vec::new());
        let mut seen = HashSet::new();
        for (at, Change { plural, old, new }) in &self.changes {
            let Some(object) = new.as_ref().or(old.as_ref()) else { continue };
            let resource = resource_of(object, plural);
            let position = resources.iter().position(|known| *known == resource).unwrap_or(resources.len());
            if position == resources.len() {
                resources.push(resource);
            }
            let key = format!("{}/{}", meta(object, "namespace"), meta(object, "name"));
            let key = key.trim_start_matches('/');
            if seen.insert((position, key.to_owned())) && old.is_some() {
                let mut pop = Pop::new(self.began, position, key);
                (pop.initial, pop.deltas) = (true, Vec::from_iter(delta("Replaced", old.as_deref())));
                first_list.push(Record::Pop(pop));
            }
            let mut pop = Pop::new(self.began + *at, position, key);
            if old.as_ref().zip(new.as_ref()).is_some_and(|(old, new)| meta(old, "uid") == meta(new, "uid")) {
                let changed_values = old
                    .as_deref()
                    .zip(new.as_deref())
                    .map(|versions| changed_values(versions, masks))
                    .unwrap_or_default();
                pop.deltas
                    .extend(delta("Updated", new.as_deref()).map(|delta| Delta { changed_values, ..delta }));
            } else {
                pop.deltas.extend(
                    delta("Deleted", old.as_deref()).into_iter().chain(delta("Added", new.as_deref())),
                );
            }
            pops.push(Record::Pop(pop));
        }

        _ = std::fs::remove_file(path);
        let cluster = ClusterId { uid: None, address: String::new(), authority: String::new() };
        let failed = |cause: kube_informer_recording::Error| Error::Invalid(cause.to_string());
        let mut writer = Writer::append(path, &cluster).map_err(failed)?;
        let mut records = [Record::Run(resources)].into_iter().chain(first_list).chain(pops);
        records.try_for_each(|record| writer.write(&record)).map_err(failed)
    }
}

fn resource_of(object: &Value, plural: &str) -> Resource {
    let [api_version, kind] = ["apiVersion", "kind"].map(|field| object[field].as_str().unwrap_or_default());
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    Resource::new(group, version, kind, plural, !meta(object, "namespace").is_empty())
}

/// Those that the masks would hide. A `*` stands for copies in other kinds.
fn changed_values((old, new): (&Value, &Value), masks: &Masks) -> Vec<String> {
    if new["kind"] != "Secret" {
        return Vec::from_iter(masks.hides_a_change(old, new).then(|| "*".to_owned()));
    }
    let data = new["data"].as_object().into_iter().flatten();
    data.filter(|(key, value)| old["data"][key] != **value).map(|(key, _)| format!("data.{key}")).collect()
}

fn masked_delta(kind: &str, object: Option<&Value>, masks: &Masks) -> Option<Delta> {
    let mut object = object?.clone();
    let masked = masks.mask_object(&mut object);
    let mut delta = Delta { masked, ..Delta::new(kind, to_raw_value(&object).ok()?) };
    delta.may_have_left = (kind == "Deleted").then_some(false);
    Some(delta)
}
