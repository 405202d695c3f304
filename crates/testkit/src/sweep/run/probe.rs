//! The faults that strike a controller at rest. Each is judged against the state just before it, in the same run.

use http::Method;
use serde_json::{Value, json};

use super::Run;
use super::settle::{Goal, Rested};
use crate::json::{items, meta};
use crate::sweep::api::{self};
use crate::sweep::case::Probe;
use crate::sweep::item::{Item, Origin, leaves};
use crate::sweep::rest::Rest;
use crate::sweep::state::{Difference, Shape, State, left_over};
use crate::sweep::stop::{Note, Remedy, Stop};
use crate::sweep::world::Author;

const TWIN: &str = "twin";

impl<'a> Run<'a> {
    pub(super) async fn probe(&mut self, probe: &Probe) -> Result<(), Stop> {
        let before = self.world.state();
        let find =
            |alias: &'_ str| before.items.iter().find(|item| item.alias == alias).ok_or(Stop::NotReached);
        self.rest = Rest::default();
        self.evidence.timeline.begin("FAULT".to_owned(), self.now);
        self.checks_invariants = matches!(probe, Probe::Restart | Probe::Stale(_));
        self.strike();
        match probe {
            Probe::Restart => self.restart_at_rest(&before).await,
            Probe::Stale(_) => self.restart_in_the_past(&before).await,
            Probe::Delete(child) => self.delete_child(find(child)?, &before).await,
            Probe::Edit(child) => self.edit_child(find(child)?).await,
            Probe::Twin { of, elsewhere } => self.add_twin(find(of)?, *elsewhere, &before).await,
            Probe::Namespace(name) => self.delete_namespace(name, &before).await,
        }
    }

    async fn rest_with(&mut self, judge: &dyn Fn(&Self, &State) -> Vec<Difference>) -> Result<Rested, Stop> {
        self.settle(Goal::Some(judge), self.pace.at_the_end).await
    }

    /// False if the server rejected it.
    async fn meddle(&mut self, method: Method, path: &str, body: &Value) -> Result<bool, Stop> {
        let content_type = match body {
            Value::Array(_) => "application/json-patch+json",
            _ => api::JSON,
        };
        let written =
            self.send(Author::Sweep, api::head(method, path, content_type)?, body.to_string().into()).await?;
        if written.rejection.is_none() {
            self.evidence.timeline.user_did(written.description);
        }
        Ok(written.rejection.is_none())
    }

    async fn delete(&mut self, path: &str) -> Result<bool, Stop> {
        self.meddle(Method::DELETE, path, &json!({"propagationPolicy": "Background"})).await
    }

    async fn restart_at_rest(&mut self, before: &State) -> Result<(), Stop> {
        let unignored = self.world.state_without(&[]);
        self.rolled.clear();
        self.evidence.timeline.user_did("restart the controller".to_owned());
        self.restart().await?;
        let mut rested = self.rest_with(&|_, state| state.differences(before)).await?;
        if rested.differences.is_empty() {
            rested.differences = rested.state.harm_to(&before.items);
        }
        // An ignored field may differ between runs, but not because of a restart. A counter or a clock may, though.
        let changes_anyway = |field: &Difference| {
            let is_number =
                field.is.is_number() || field.is.as_str().is_some_and(|text| text.parse::<f64>().is_ok());
            is_number || self.clean().replaced.contains(&(field.kind.clone(), field.pointer.clone()))
        };
        if rested.differences.is_empty() {
            let compared = unignored.items.iter().filter(|item| before.by_uid(item.uid()).is_some());
            let mut ignored = self.world.state_without(&[]).harm_to(compared);
            ignored.retain(|field| {
                !field.expected.is_null() && (field.kind == "Secret" || !changes_anyway(field))
            });
            rested
                .differences
                .extend(ignored.into_iter().map(|field| Difference { is_ignorable: false, ..field }));
        }
        if let Some(workload) = self.rolled.first().filter(|_| rested.differences.is_empty()) {
            let sentence = format!("{} got another Pod template, which replaces its Pods", workload.title);
            rested.differences.push(Difference::of_whole(workload, Shape::Missing, sentence));
        }
        verdict("A restart must change nothing, and yet:", rested)
    }

    async fn restart_in_the_past(&mut self, before: &State) -> Result<(), Stop> {
        self.watches.stale = Some((self.stale_revision.ok_or(Stop::NotReached)?, self.pace.lag));
        self.evidence.timeline.user_did("restart the controller".to_owned());
        self.restart().await?;
        let mut rested = self.rest_with(&|_, state| state.differences(before)).await?;
        // Which of some generated objects a controller keeps is its own affair.
        let named = before.items.iter().filter(|item| meta(&item.object, "generateName").is_empty());
        if rested.differences.is_empty() {
            rested.differences = named
                .filter(|old| rested.state.by_uid(old.uid()).is_none())
                .map(|old| rested.state.loss_of(old))
                .collect();
        }
        verdict("The controller acted on the past, and did harm that stays:", rested)
    }

    async fn delete_child(&mut self, child: &Item, before: &State) -> Result<(), Stop> {
        if !self.delete(&child.path).await? {
            return Err(Stop::NotReached);
        }
        let judge = |_: &Self, state: &State| {
            let mut differences = state.differences(before);
            differences.retain(|found| found.alias == child.alias && !found.pointer.starts_with("/status"));
            // A controller that makes a child anew may note that in it.
            if differences.iter().all(|found| found.shape == Shape::Field)
                && state.by_uid(child.uid()).is_none()
            {
                differences.clear();
            }
            differences
        };
        // These may be meant to run once.
        let must_come_back = !matches!(&*child.kind, "Job" | "Pod");
        self.expect_repair(child, &judge, must_come_back, "deleted").await
    }

    async fn edit_child(&mut self, child: &Item) -> Result<(), Stop> {
        for (pointer, value) in child.editable_fields() {
            if self
                .meddle(
                    Method::PATCH,
                    &child.path,
                    &json!([{"op": "replace", "path": pointer, "value": value}]),
                )
                .await?
            {
                let judge = |_: &Self, state: &State| {
                    let mut differences = state.harm_to([child]);
                    differences.retain(|found| found.pointer == pointer && found.is == value);
                    differences
                };
                return self.expect_repair(child, &judge, false, &format!("edited at {pointer}")).await;
            }
        }
        Err(Stop::NotReached)
    }

    /// A controller may leave a child to its users. But one that repairs it after a restart does want it otherwise, and
    /// has only failed to notice. A child without an owner may stand for something that cannot be watched.
    async fn expect_repair(
        &mut self,
        child: &Item,
        judge: &dyn Fn(&Self, &State) -> Vec<Difference>,
        is_required: bool,
        done: &str,
    ) -> Result<(), Stop> {
        let differences = self.settle(Goal::Some(judge), self.pace.brief).await?.differences;
        if differences.is_empty() {
            return Ok(());
        }
        let waited = self.pace.before_blame;
        if child.owners().next().is_some() {
            self.evidence
                .timeline
                .begin("the controller is restarted, to see whether it cares".to_owned(), self.now);
            self.restart().await?;
            let heading = match self.settle(Goal::Some(judge), self.pace.pause).await?.differences.is_empty()
            {
                true => Some(format!(
                    "The controller repairs this only after a restart, and not in {waited:?}. Does it watch that kind?"
                )),
                false => is_required
                    .then(|| "The controller does not repair this, even after a restart:".to_owned()),
            };
            if let Some(heading) = heading {
                let differences = differences
                    .into_iter()
                    .map(|found| Difference { is_ignorable: false, ..found })
                    .collect();
                return Err(Stop::Differs { heading, differences });
            }
        }
        self.notes
            .push(Note { kind: "drift", text: format!("{} is not repaired when it is {done}", child.alias) });
        Ok(())
    }

    async fn add_twin(&mut self, original: &Item, elsewhere: bool, before: &State) -> Result<(), Stop> {
        let path = self.create_twin(original, elsewhere, before).await?;
        let created = |run: &Self| {
            run.record
                .tally
                .iter()
                .filter(|((verb, _), _)| *verb == "created")
                .map(|(_, count)| count)
                .sum::<usize>()
        };
        let created_before = created(self);
        let outcome = self.live_with_twin(&path, original, before).await;
        // A controller that is written for one object gives a second one nothing of its own. It shows that in one of
        // three ways: its kind has no namespace, it knows its one object's name, or it passes the twin over.
        let was_passed_over =
            !self.record.writes.iter().any(|write| write.path == path) && original.origin == Origin::Managed;
        let is_singleton = created(self) == created_before
            && (original.namespace().is_empty()
                || was_passed_over
                || (!elsewhere && before.children().any(|child| child.name().contains(original.name()))));
        match outcome {
            Err(Stop::Differs { .. } | Stop::Restless(..)) if is_singleton => Err(Stop::NotReached),
            // The spec may have a value that only one object can have, such as a node port.
            Err(Stop::Restless(_, Remedy::Skip("rejected"))) => Err(Stop::NotReached),
            outcome => outcome,
        }
    }

    /// Gives its path.
    async fn create_twin(
        &mut self,
        original: &Item,
        elsewhere: bool,
        before: &State,
    ) -> Result<String, Stop> {
        let namespace = original.namespace();
        let mut copied = vec![original];
        if elsewhere {
            let twin = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": TWIN}});
            self.meddle(Method::POST, "/api/v1/namespaces", &twin).await?;
            let is_input = |item: &&Item| {
                item.origin != Origin::Controller
                    && item.namespace() == namespace
                    && item.kind != original.kind
            };
            copied.splice(..0, before.items.iter().filter(is_input));
        }
        let mut path = None;
        for item in copied {
            let Some(created) = self.world.as_created.get(&item.path) else { continue };
            let name = if elsewhere { item.name().to_owned() } else { format!("{}-{TWIN}", item.name()) };
            let mut copy = created.clone();
            copy["status"].take();
            copy["metadata"] = json!({
                "name": name, "labels": created["metadata"]["labels"], "annotations": created["metadata"]["annotations"],
            });
            // Where the spec names a child, a user would give the twin another name for it.
            for (pointer, value) in leaves("/spec", &created["spec"]) {
                let is_named =
                    |child: &Item| value == child.name() && !(elsewhere && child.namespace() == namespace);
                if let Some((child, field)) =
                    before.children().find(|child| is_named(child)).zip(copy.pointer_mut(&pointer))
                {
                    *field = format!("{}-{TWIN}", child.name()).into();
                }
            }
            let collection = item.path.rsplit_once('/').unwrap_or_default().0;
            let moved =
                collection.replacen(&format!("/namespaces/{namespace}/"), &format!("/namespaces/{TWIN}/"), 1);
            let collection = if elsewhere { &moved } else { collection };
            let is_created = self.meddle(Method::POST, collection, &copy).await?;
            path = (is_created && item.path == original.path).then(|| format!("{collection}/{name}"));
        }
        path.ok_or(Stop::NotReached)
    }

    async fn live_with_twin(&mut self, twin: &str, original: &Item, before: &State) -> Result<(), Stop> {
        let owned = || before.children().filter(|child| child.owners().any(|owner| owner == original.uid()));
        let judge = |_: &Self, state: &State| {
            let mut differences = state.harm_to(owned());
            // Two owners may share a child.
            let is_shared = |alias: &str| {
                state.by_alias(alias).any(|child| child.owners().any(|owner| owner == original.uid()))
            };
            differences.retain(|found| {
                !(found.pointer.starts_with("/metadata/ownerReferences") && is_shared(&found.alias))
            });
            differences
        };
        let rested = self.settle(Goal::Some(&judge), self.pace.brief).await?;
        verdict(&format!("The twin has changed what belongs to {}:", original.title), rested)?;

        self.evidence.timeline.begin("FAULT".to_owned(), self.now);
        self.delete(twin).await?;
        let judge = |_: &Self, state: &State| {
            let mut differences = state.harm_to(before.children());
            // Its cleanup may wait for a Job, which nobody runs.
            let waits =
                state.items.iter().any(|item| item.kind == "Job" && before.by_uid(item.uid()).is_none());
            differences.extend(
                state.items.iter().filter(|item| item.path == twin && !waits).map(|twin| left_over(twin, "")),
            );
            differences
        };
        let rested = self.settle(Goal::Some(&judge), self.pace.brief).await?;
        verdict(&format!("With the twin deleted, all should be as it was for {}:", original.title), rested)
    }

    /// The run plays the server's part, since no server lets `default` go. The primaries go last, which is the worst order.
    async fn delete_namespace(&mut self, name: &str, before: &State) -> Result<(), Stop> {
        self.closed_namespace = Some(name.to_owned());
        let mut contents: Vec<&Item> = before.items.iter().filter(|item| item.namespace() == name).collect();
        contents.sort_by_key(|item| before.primaries().any(|primary| primary.path == item.path));
        for item in contents {
            self.delete(&item.path).await?;
        }
        // A finalizer of the user's is not for the controller to remove.
        let judge = |run: &Self, state: &State| {
            let is_users = |item: &Item, finalizer: &str| {
                let created = run.world.as_created.get(&item.path);
                created.is_some_and(|created| {
                    items(&created["metadata"]["finalizers"]).iter().any(|name| name == finalizer)
                })
            };
            let is_held = |item: &&Item| {
                item.namespace() == name && item.own_finalizers().any(|finalizer| !is_users(item, finalizer))
            };
            state.items.iter().filter(is_held).map(|item| left_over(item, "")).collect()
        };
        let rested = self.settle(Goal::Some(&judge), self.pace.pause).await?;
        verdict("The namespace would stay Terminating for ever:", Rested { restless: None, ..rested })
    }
}

fn verdict(heading: &str, Rested { differences, restless, .. }: Rested) -> Result<(), Stop> {
    match differences.is_empty() {
        true => restless.map_or(Ok(()), Err),
        false => Err(Stop::Differs { heading: heading.to_owned(), differences }),
    }
}
