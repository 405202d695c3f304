//! What a rollout has left on the server. Every operator must leave the same.
//!
//! Left out is what the server chooses (uids, versions, times, addresses), and who wrote what: `managedFields`, an Event's
//! reporter, and the annotation by which `ctx.apply` knows its own work.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use http::Method;
use serde_json::{Value, json};

use super::stage::Stage;
use crate::contender::Entry;

/// By kind and key.
#[derive(Clone)]
pub(crate) struct Outcome(BTreeMap<String, Value>);

impl Outcome {
    /// Also checks what a comparison cannot: that the WebApps are ready, and that the uids and versions are the right ones.
    pub(super) fn read(stage: &Stage) -> Result<Self> {
        let list = |path: &str| -> Result<BTreeMap<String, Value>> {
            let mut list: Value = serde_json::from_str(&stage.plane.text(
                Method::GET,
                &format!("{path}?fieldSelector=metadata.namespace!=default,metadata.namespace!=kube-system"),
                &Value::Null,
            )?)?;
            let items: Vec<Value> = serde_json::from_value(list["items"].take())?;
            Ok(items.into_iter().map(|item| (key(&item["metadata"]), item)).collect())
        };
        let (secrets, mut events) = (list("/api/v1/secrets")?, list("/apis/events.k8s.io/v1/events")?);
        let (mut deployments, mut services) = (list("/apis/apps/v1/deployments")?, list("/api/v1/services")?);
        // The server has Events of its own.
        events.retain(|_, event| event["regarding"]["kind"] == "WebApp");
        let counts = [deployments.len(), services.len(), events.len()];
        ensure!(
            counts == [1, 1, 2].map(|each| each * stage.apps),
            "{counts:?} Deployments, Services and Events"
        );

        let mut objects = BTreeMap::new();
        for (key, mut app) in list("/apis/example.com/v1/webapps")? {
            let mut deployment =
                deployments.remove(&key).with_context(|| format!("{key} has no Deployment"))?;
            let mut service = services.remove(&key).with_context(|| format!("{key} has no Service"))?;
            ensure!(app["status"]["conditions"][0]["status"] == "True", "{key} is not ready");
            for child in [&mut deployment, &mut service] {
                ensure!(
                    child["metadata"]["ownerReferences"][0]["uid"].take() == app["metadata"]["uid"],
                    "{key} does not own its child"
                );
            }
            let version =
                deployment["spec"]["template"]["metadata"]["annotations"]["example.com/secret-version"]
                    .take();
            ensure!(
                version == secrets[&format!("{key}-env")]["metadata"]["resourceVersion"],
                "{key} has another version of its Secret"
            );
            remove(&mut app["status"]["conditions"][0], &["lastTransitionTime"]);
            remove(&mut service["spec"], &["clusterIP", "clusterIPs"]);
            for (kind, mut object) in [("WebApp", app), ("Deployment", deployment), ("Service", service)] {
                let metadata = &mut object["metadata"];
                remove(metadata, &["uid", "resourceVersion", "creationTimestamp", "managedFields"]);
                metadata["annotations"]["kube-informer/applied"] = Value::Null;
                objects.insert(format!("{kind} {key}"), object);
            }
        }
        for event in events.values() {
            let name = format!("Event {} {}", key(&event["regarding"]), event["reason"]);
            objects.insert(name, json!([event["type"], event["action"], event["note"]]));
        }
        Ok(Self(objects))
    }

    pub(super) fn compare(&self, Entry(who, _): Entry, first: &Self) -> Result<()> {
        for name in self.0.keys().chain(first.0.keys()) {
            let (own, due) = (self.0.get(name), first.0.get(name));
            ensure!(
                own == due,
                "{who} leaves another {name} than the first operator:\n{}\n{}",
                json!(own),
                json!(due)
            );
        }
        Ok(())
    }
}

fn key(metadata: &Value) -> String {
    ["namespace", "name"].map(|field| metadata[field].as_str().unwrap_or_default()).join("/")
}

fn remove(object: &mut Value, fields: &[&str]) {
    fields.iter().for_each(|field| object[*field] = Value::Null);
}
