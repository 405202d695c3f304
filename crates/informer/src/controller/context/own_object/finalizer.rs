//! Adds a finalizer before the work, and removes it after the cleanup.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use kube::Resource;
use serde_json::{Value, json};

use super::{Edited, add, invalid, test};
use crate::controller::{Action, Context};

const FINALIZERS: &str = "/metadata/finalizers";

/// What a [finalizer](Context::finalizer) asks for, with the object.
#[derive(Debug)]
pub enum Phase<K> {
    /// The object lives, and has the finalizer.
    Apply(Arc<K>),
    /// The object is being deleted, and waits for you.
    Cleanup(Arc<K>),
}

impl<K: Resource> Context<K> {
    /// Keeps the object from being deleted until `reconcile` has cleaned up after it.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { maps, api, .. }| {
    /// # async fn publish_record(_: &ConfigMap) -> anyhow::Result<()> { Ok(CALLS.add_permits(1)) }
    /// # async fn withdraw_record(_: &ConfigMap) -> anyhow::Result<()> { Ok(WITHDRAWN.notify_one()) }
    /// # static WITHDRAWN: Notify = Notify::const_new();
    /// async fn reconcile(_: Key, ctx: Context<ConfigMap>, _: ()) -> anyhow::Result<Action> {
    ///     ctx.finalizer("example.com/dns", async |phase| {
    ///         match phase {
    ///             Phase::Apply(object) => publish_record(&object).await?,
    ///             Phase::Cleanup(object) => withdraw_record(&object).await?,
    ///         }
    ///         Ok(Action::done())
    ///     })
    ///     .await
    /// }
    /// # tokio::spawn(Controller::new(&maps).run_with((), reconcile));
    /// # CALLS.acquire().await?.forget();
    /// # api.delete("settings", &Default::default()).await?;
    /// # WITHDRAWN.notified().await;
    /// # Ok(()) }) }
    /// ```
    ///
    /// An object that lacks the finalizer only gets it, which wakes the key again. So nothing is applied that would not
    /// be cleaned up. The finalizer is removed when the cleanup gives [`Action::done`]; with an error or a requeue it
    /// stays, and a requeue that drags the delete past a minute is reported. A cleanup may run more than once, and also for an object that was never applied. Other finalizers are
    /// left as they are, also if they come or go at the same moment.
    ///
    /// It needs the right to `patch` the object. If the cache does not show the finalizers, a call costs a read.
    ///
    /// # With selectors
    ///
    /// If the primary has selectors, the object also gets the label `kube-informer-finalizer-HASH`. An object that leaves the
    /// selectors is not cleaned up for that, and keeps the finalizer and the label. If the edit has dropped the label, it is put
    /// back. When the object is deleted, the controller finds it by the label, also after a restart, and the reconcile gets it
    /// for the `Cleanup`. If another instance of the operator has taken the object over meanwhile, the cleanup is that one's.
    ///
    /// For this, every primary with selectors has a further watch, usually empty, for each term that can stop matching. In two
    /// cases you must bring the object back into the selectors: its labels were replaced whole and no leader saw that in time,
    /// or you have changed the selectors, of which the hash is made.
    ///
    /// # Errors
    /// Those of `reconcile`, and of the patch. An object that is gone by now is no error.
    pub async fn finalizer<E, R>(
        &self,
        name: &str,
        reconcile: impl FnOnce(Phase<K>) -> R,
    ) -> Result<Action, E>
    where
        R: Future<Output = Result<Action, E>>,
        E: From<kube::Error>,
    {
        let Some(object) = self.object() else { return Ok(Action::done()) };
        let (services, meta) = (&self.call.services, object.meta());
        let is_in_place = meta.finalizers.iter().flatten().any(|held| held == name);
        if is_in_place && meta.deletion_timestamp.is_none() && services.mark.is_none() {
            return reconcile(Phase::Apply(object)).await;
        }
        let mut known = self.cached_metadata();
        let to_mark = |object: &Value| self.steps_to_mark(object, name);
        let is_complete = has_finalizer(&known, name) && to_mark(&known).is_empty();
        let may_be_hidden = services.primary.has_transform() && !is_complete;
        if may_be_hidden {
            let Some(whole) = self.read_from_server().await? else { return Ok(Action::done()) };
            known = whole;
        }
        self.call
            .children
            .is_skipped
            .fetch_or(!has_finalizer(&known, name) || is_terminating(&known), Ordering::Relaxed);
        match (has_finalizer(&known, name), is_terminating(&known)) {
            (true, false) => {
                self.edit("", Some(known), to_mark).await?;
                reconcile(Phase::Apply(object)).await
            }
            (true, true) => {
                self.call.is_in_cleanup.store(true, Ordering::Relaxed);
                let result = reconcile(Phase::Cleanup(object)).await;
                self.call.is_in_cleanup.store(false, Ordering::Relaxed);
                let action = result?;
                if action == Action::done() {
                    self.edit("", Some(known), |object| steps_to_remove(object, name)).await?;
                } else {
                    self.call.is_cleaning_up.store(true, Ordering::Relaxed);
                }
                Ok(action)
            }
            (false, false) => {
                self.add_finalizer(known, name).await?;
                // A filter would see no change of finalizers that a transform hides.
                Ok(if may_be_hidden { Action::requeue_after(Duration::ZERO) } else { Action::done() })
            }
            (false, true) => Ok(Action::done()),
        }
    }

    /// Adds it, unless the object is terminating or gone. Says whether the object has it then.
    pub(in crate::controller::context) async fn ensure_finalizer(
        &self,
        name: &str,
    ) -> Result<bool, kube::Error> {
        self.add_finalizer(self.last_answer().unwrap_or_else(|| self.cached_metadata()), name).await
    }

    /// Those of a terminating object. If neither a finalizer nor a grace period seems to keep it, a transform may hide them.
    pub(in crate::controller::context) async fn finalizers(&self) -> Result<Vec<String>, kube::Error> {
        let mut known = self.cached_metadata();
        let grace_period =
            self.object.as_ref().and_then(|object| object.meta().deletion_grace_period_seconds);
        let seems_free = finalizers(&known).next().is_none() && grace_period.unwrap_or_default() == 0;
        if seems_free && self.call.services.primary.has_transform() {
            known = self.read_from_server().await?.unwrap_or_default();
        }
        Ok(finalizers(&known).filter_map(Value::as_str).map(str::to_owned).collect())
    }

    pub(in crate::controller::context) async fn remove_finalizer(
        &self,
        name: &str,
    ) -> Result<(), kube::Error> {
        let cached = || (!self.call.services.primary.has_transform()).then(|| self.cached_metadata());
        self.edit("", self.last_answer().or_else(cached), |object| steps_to_remove(object, name))
            .await
            .map(drop)
    }

    async fn add_finalizer(&self, known: Value, name: &str) -> Result<bool, kube::Error> {
        let plan = |object: &Value| [steps_to_add(object, name), self.steps_to_mark(object, name)].concat();
        match self.edit("", Some(known), plan).await? {
            Edited::Gone => Ok(false),
            Edited::Unneeded(object) => Ok(has_finalizer(&object, name)),
            Edited::Patched { after, .. } if has_finalizer(&after, name) => Ok(true),
            Edited::Patched { .. } => Err(invalid(format!(
                "the server drops the finalizer {name}, perhaps by an admission webhook"
            ))),
        }
    }

    fn steps_to_mark(&self, object: &Value, name: &str) -> Vec<Value> {
        self.call.services.mark.iter().for_each(|mark| mark.is_for(name));
        // Two controllers that both select an object would otherwise take it from each other for ever.
        let takes_over = !self.call.why.is_only_updates();
        match &self.call.services.mark {
            Some(mark) if !is_terminating(object) => mark.steps(object, name, takes_over),
            _ => Vec::new(),
        }
    }

    /// As much as the steps rely on.
    fn cached_metadata(&self) -> Value {
        let Some(meta) = self.object.as_deref().map(K::meta) else { return Value::Null };
        json!({ "metadata": {
            "uid": meta.uid,
            "finalizers": meta.finalizers,
            "labels": meta.labels,
            "deletionTimestamp": meta.deletion_timestamp,
        }})
    }
}

fn finalizers(object: &Value) -> impl Iterator<Item = &Value> {
    object["metadata"]["finalizers"].as_array().into_iter().flatten()
}

fn has_finalizer(object: &Value, name: &str) -> bool {
    finalizers(object).any(|held| held == name)
}

fn is_terminating(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

/// None for an object that is being deleted, which takes no new finalizer.
fn steps_to_add(object: &Value, name: &str) -> Vec<Value> {
    if has_finalizer(object, name) || is_terminating(object) {
        return Vec::new();
    }
    let with_ours: Value = finalizers(object).cloned().chain([name.into()]).collect();
    vec![
        test("/metadata/deletionTimestamp", &Value::Null),
        test(FINALIZERS, &object["metadata"]["finalizers"]),
        add(FINALIZERS, &with_ours),
    ]
}

/// The server allows a finalizer twice, and then both must go.
fn steps_to_remove(object: &Value, name: &str) -> Vec<Value> {
    if !has_finalizer(object, name) {
        return Vec::new();
    }
    let others: Value = finalizers(object).filter(|held| *held != name).cloned().collect();
    vec![test(FINALIZERS, &object["metadata"]["finalizers"]), add(FINALIZERS, &others)]
}
