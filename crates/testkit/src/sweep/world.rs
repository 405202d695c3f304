//! The server's objects as a run knows them: every type that was written to, read again after each write.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use http::Method;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::STUCK_TIMEOUT;
use super::aliases::Aliases;
use super::api::{Api, POLL, objects_of, title, version};
use super::item::{Ignored, Item, Origin};
use super::journal::Change;
use super::state::{Difference, State, changed_field, field_differences};
use crate::Error;
use crate::error::Result;
use crate::json::{is_terminating, items, meta, owner_references};
use crate::request::Target;

pub(super) const LEASES: &str = "leases.coordination.k8s.io";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');

/// A namespace, which may be empty, and a name.
type Name = (String, String);

pub(super) struct World<'a> {
    /// By type name.
    collections: BTreeMap<String, Collection>,
    aliases: Aliases,
    ignored: &'a [Ignored],
    /// The path and the alias of the object that each resourceVersion was of.
    versions: HashMap<u64, (String, String)>,
    /// By path, the first version of each object that the user made.
    pub(super) as_created: BTreeMap<String, Value>,
    /// A real garbage collector runs, in its own time.
    collected: bool,
    /// The paths of the Leases and Events that the run made.
    chatter: BTreeSet<String>,
    /// The paths of the Leases that the controller wrote, and whether it made them.
    leases: BTreeMap<String, bool>,
}

struct Collection {
    target: Target,
    kind: String,
    /// From before the run's first write to this type.
    originals: BTreeMap<Name, Arc<Value>>,
    objects: BTreeMap<Name, Arc<Value>>,
    /// Only these are compared: a real server has objects of its own, and makes some of them late.
    written: BTreeMap<Name, Origin>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Author {
    User,
    Controller,
    Sweep,
}

/// What a write, and the server's reaction to it, came to.
#[derive(Default)]
pub(super) struct Changes {
    /// Those with any new version.
    pub(super) types: BTreeSet<String>,
    /// The aliases of the objects that changed in a way that is compared, and one field that did.
    pub(super) objects: Vec<(String, Option<String>)>,
    /// A field that changed in an object that compares as before.
    pub(super) uncompared: Option<String>,
    /// The uid of an object that was collected as soon as it was made.
    pub(super) fleeting: Option<String>,
    /// The ignored fields that changed, and whether an object came or went that is ignored whole.
    pub(super) ignored_fields: Vec<Difference>,
    pub(super) has_ignored_object: bool,
    /// The workloads whose Pod template changed.
    pub(super) rolled: Vec<Item>,
    pub(super) versions: Vec<Change>,
    removed: bool,
}

/// Leases and Events are written all the time, and are no part of an outcome.
pub(super) fn is_chatter(type_name: &str) -> bool {
    matches!(type_name, LEASES | "events" | "events.events.k8s.io")
}

impl<'a> World<'a> {
    pub(super) fn new(ignored: &'a [Ignored], collected: bool) -> Self {
        let (collections, aliases, versions, as_created, chatter, leases) = Default::default();
        Self { collections, aliases, ignored, versions, as_created, collected, chatter, leases }
    }

    pub(super) fn kind(&self, target: &Target) -> String {
        self.collections.get(&target.type_name()).map_or(&target.plural, |known| &known.kind).clone()
    }

    /// As it was after the last write.
    pub(super) fn get(&self, target: &Target, name: &str) -> Option<&Arc<Value>> {
        self.collections.get(&target.type_name())?.objects.get(&name_of(target, name))
    }

    pub(super) fn is_written(&self, target: &Target, name: &str) -> bool {
        self.origin(target, name).is_some()
    }

    pub(super) fn is_child(&self, target: &Target, name: &str) -> bool {
        self.origin(target, name) == Some(Origin::Controller)
    }

    fn origin(&self, target: &Target, name: &str) -> Option<Origin> {
        self.collections.get(&target.type_name())?.written.get(&name_of(target, name)).copied()
    }

    /// Whether two versions differ in more than times, even if only in ignored fields.
    pub(super) fn differ(&self, old: &Arc<Value>, new: &Arc<Value>) -> bool {
        let [old, new] =
            [old, new].map(|object| Item::new(object, &self.aliases, &[]).map(|item| item.content));
        old != new
    }

    pub(super) async fn before_write(&mut self, api: &Api, target: &Target) -> Result<()> {
        // Some types, such as TokenReview, are not stored.
        if !self.collections.contains_key(&target.type_name())
            && let Some(list) = api.list(&path(target, "", "")).await?
        {
            let kind = list["kind"]
                .as_str()
                .and_then(|kind| kind.strip_suffix("List"))
                .unwrap_or_default()
                .to_owned();
            let objects = by_name(list);
            let (target, originals, written) = (target.clone(), objects.clone(), BTreeMap::new());
            self.collections
                .insert(target.type_name(), Collection { target, kind, originals, objects, written });
        }
        Ok(())
    }

    /// `made` is the answer, if the write made an object.
    pub(super) async fn after_write(
        &mut self,
        api: &Api,
        target: &Target,
        name: &str,
        made: Option<&Value>,
        author: Author,
    ) -> Result<Changes> {
        let (type_name, mut changes) = (target.type_name(), Changes::default());
        let Some(collection) = self.collections.get_mut(&type_name) else { return Ok(changes) };
        let name = name_of(target, name);
        let origin = collection.written.entry(name.clone()).or_default();
        match (made, author) {
            (Some(_), Author::Controller) => *origin = Origin::Controller,
            (Some(made), _) => {
                *origin = Origin::User;
                self.as_created.insert(path(target, &name.0, &name.1), made.clone());
            }
            (None, Author::Controller) if *origin == Origin::User => *origin = Origin::Managed,
            (None, _) => {}
        }
        if let Some(made) = made {
            self.aliases.made(&collection.kind, made);
        }

        self.read(api, &type_name, &mut changes).await?;
        // Only a deletion reaches other types.
        if changes.removed
            || self.written().any(|(_, object)| is_terminating(object))
            || self.unfinished().is_some()
        {
            self.read_all(api, &mut changes).await?;
        }
        if let Some(made) = made.filter(|_| !self.collections[&type_name].objects.contains_key(&name)) {
            self.aliases.deleted(made);
            // Whether a real server was seen to hold it for a moment is chance.
            changes.objects.clear();
            changes.fleeting = Some(meta(made, "uid").to_owned());
            changes.types.insert(type_name);
        }
        Ok(changes)
    }

    /// Waits for what a real server does in its own time, which the embedded one does before it answers.
    pub(super) async fn read_all(&mut self, api: &Api, changes: &mut Changes) -> Result<()> {
        let deadline = Instant::now() + STUCK_TIMEOUT;
        loop {
            for type_name in Vec::from_iter(self.collections.keys().cloned()) {
                self.read(api, &type_name, changes).await?;
            }
            match self.unfinished() {
                None => return Ok(()),
                Some(object) if Instant::now() > deadline => {
                    return Err(Error::Launch(format!(
                        "the control plane has not seen to {object} in {STUCK_TIMEOUT:?}"
                    )));
                }
                Some(_) => sleep(POLL).await,
            }
        }
    }

    async fn read(&mut self, api: &Api, type_name: &str, changes: &mut Changes) -> Result<()> {
        let Some(Collection { target, kind, objects, written, .. }) = self.collections.get_mut(type_name)
        else {
            return Ok(());
        };
        let before =
            std::mem::replace(objects, by_name(api.list(&path(target, "", "")).await?.unwrap_or_default()));
        for name in before.keys().chain(objects.keys().filter(|name| !before.contains_key(name))) {
            let (old, new) = (before.get(name), objects.get(name));
            if old.map(|old| version(old)) == new.map(|new| version(new)) {
                continue;
            }
            changes.types.insert(type_name.to_owned());
            if let Some(old) = old.filter(|old| new.is_none_or(|new| meta(new, "uid") != meta(old, "uid"))) {
                self.aliases.deleted(old);
                changes.removed = true;
            }
            if written.contains_key(name) {
                changes.versions.push(Change {
                    plural: target.plural.clone(),
                    old: old.cloned(),
                    new: new.cloned(),
                });
                changes.add(old, new, &self.aliases, self.ignored);
                let names =
                    || (path(target, &name.0, &name.1), self.aliases.apply(&title(kind, &name.0, &name.1)));
                self.versions.extend(new.map(|new| (version(new), names())));
            }
        }
        Ok(())
    }

    fn written(&self) -> impl Iterator<Item = (&Collection, &Value)> {
        self.collections
            .values()
            .flat_map(|of| of.written.keys().filter_map(move |name| Some((of, &**of.objects.get(name)?))))
    }

    /// The paths and contents of the objects that were written to.
    pub(super) fn objects(&self) -> impl Iterator<Item = (String, &Value)> {
        self.written()
            .map(|(of, object)| (path(&of.target, meta(object, "namespace"), meta(object, "name")), object))
    }

    /// An object with which the control plane still has something to do. No collector says when it is done, so this
    /// tells it from the objects alone, for the embedded server and the real one alike.
    fn unfinished(&self) -> Option<String> {
        let all = self.collections.values().flat_map(|collection| collection.objects.values());
        let living: HashMap<&str, &Value> = all.map(|object| (meta(object, "uid"), &**object)).collect();
        let blocking = self
            .written()
            .flat_map(|(_, object)| owner_references(object))
            .filter(|owner| owner["blockOwnerDeletion"] == true);
        let blocked: HashSet<&str> = blocking.filter_map(|owner| owner["uid"].as_str()).collect();
        let waits = |object: &Value, finalizer: &str| {
            is_terminating(object)
                && items(&object["metadata"]["finalizers"]).iter().any(|name| name == finalizer)
        };
        let is_going = |owner: &Value| match owner["uid"].as_str().and_then(|uid| living.get(uid)) {
            Some(owner) => waits(owner, "foregroundDeletion"),
            None => self.collections.values().any(|collection| collection.holds(owner)),
        };
        // The collector never deletes a cluster-scoped object for an owner that has a namespace.
        let can_own = |owner: &Value, object: &Value| {
            let is_namespaced = |of: &Collection| of.holds(owner) && of.target.namespace.is_some();
            !meta(object, "namespace").is_empty() || !self.collections.values().any(is_namespaced)
        };
        let closing = self.written().filter(|(of, object)| of.kind == "Namespace" && is_terminating(object));
        let closing: HashSet<&str> = closing.map(|(_, namespace)| meta(namespace, "name")).collect();
        let is_empty =
            |namespace: &str| self.written().all(|(_, object)| meta(object, "namespace") != namespace);
        let is_garbage = |object: &'_ Value| {
            waits(object, "orphan")
                || waits(object, "kubernetes.io/pvc-protection")
                || (!is_terminating(object) && closing.contains(meta(object, "namespace")))
                || (object["kind"] == "Namespace" && is_terminating(object) && is_empty(meta(object, "name")))
                || (waits(object, "foregroundDeletion") && !blocked.contains(meta(object, "uid")))
                || (!is_terminating(object)
                    && owner_references(object).iter().any(|owner| is_going(owner) && can_own(owner, object)))
        };
        let is_established = |crd: &Value| {
            items(&crd["status"]["conditions"])
                .iter()
                .any(|is| is["type"] == "Established" && is["status"] == "True")
        };
        let (collection, object) = self.written().find(|(collection, object)| {
            (self.collected && is_garbage(object))
                || (collection.kind == "CustomResourceDefinition" && !is_established(object))
        })?;
        Some(title(&collection.kind, meta(object, "namespace"), meta(object, "name")))
    }

    pub(super) fn state(&self) -> State {
        self.state_without(self.ignored)
    }

    pub(super) fn state_without(&self, ignored: &[Ignored]) -> State {
        let mut state = State::default();
        for Collection { target, originals, objects, written, .. } in self.collections.values() {
            for (name, &origin) in written {
                let item = |object: &Arc<Value>| {
                    Some(Item {
                        path: path(target, &name.0, &name.1),
                        origin,
                        ..Item::new(object, &self.aliases, ignored)?
                    })
                };
                state.items.extend(objects.get(name).and_then(item));
                state.originals.extend(originals.get(name).and_then(item));
            }
        }
        let latest: HashSet<(String, u64)> =
            self.objects().map(|(path, object)| (path, version(object))).collect();
        for (&version, (path, alias)) in &self.versions {
            state.versions.insert(version, (alias.clone(), latest.contains(&(path.clone(), version))));
        }
        state
    }

    pub(super) fn after_chatter(
        &mut self,
        target: &Target,
        name: &str,
        made: bool,
        is_controllers_lock: bool,
    ) {
        let path = path(target, target.namespace.as_deref().unwrap_or_default(), name);
        if is_controllers_lock && !name.is_empty() {
            *self.leases.entry(path.clone()).or_default() |= made;
        }
        if made {
            self.chatter.insert(path);
        }
    }

    /// Other election code goes by the time of day, which would not move on for the next instance.
    pub(super) async fn free_leases(&mut self, api: &Api) -> Result<()> {
        for (path, made) in std::mem::take(&mut self.leases) {
            match made {
                true => api.write(Method::DELETE, &path, &json!({})).await?,
                false => api.write(Method::PATCH, &path, &json!({"spec": {"holderIdentity": ""}})).await?,
            }
        }
        Ok(())
    }

    /// Undoes the run's writes. False if the server is not as it was.
    pub(super) async fn undo(mut self, api: &Api) -> Result<bool> {
        let at_once = json!({"gracePeriodSeconds": 0, "propagationPolicy": "Background"});
        for path in &self.chatter {
            api.write(Method::DELETE, path, &at_once).await?;
        }
        (self.ignored, self.collected) = (&[], false);
        for attempt in 0..10 {
            sleep(POLL * attempt * attempt).await;
            for (collection, object) in self.written() {
                let name = (meta(object, "namespace").to_owned(), meta(object, "name").to_owned());
                let path = path(&collection.target, &name.0, &name.1);
                if let Some(original) = collection.originals.get(&name) {
                    let mut original = Value::clone(original);
                    original["metadata"]["resourceVersion"] = meta(object, "resourceVersion").into();
                    api.write(Method::PUT, &path, &original).await?;
                    continue;
                }
                // A definition's own finalizer deletes its objects.
                if !object["metadata"]["finalizers"].is_null()
                    && collection.kind != "CustomResourceDefinition"
                {
                    api.write(Method::PATCH, &path, &json!({"metadata": {"finalizers": null}})).await?;
                }
                api.write(Method::DELETE, &path, &at_once).await?;
                if collection.target.type_name() == "namespaces" {
                    api.write(
                        Method::PUT,
                        &format!("{path}/finalize"),
                        &json!({"metadata": {"name": name.1}}),
                    )
                    .await?;
                }
            }
            self.read_all(api, &mut Changes::default()).await?;
            let kept = |of: &Collection| of.originals.keys().all(|name| of.objects.contains_key(name));
            if self.collections.values().all(kept) && self.state().differences(&State::default()).is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl Changes {
    fn add(
        &mut self,
        old: Option<&Arc<Value>>,
        new: Option<&Arc<Value>>,
        aliases: &Aliases,
        ignored: &[Ignored],
    ) {
        let items = |ignored: &[Ignored]| [old, new].map(|object| Item::new(object?, aliases, ignored));
        let (was, is) = match items(ignored) {
            [Some(was), Some(is)] => (was, is),
            [None, None] => return self.has_ignored_object = true,
            [was, is] => return self.objects.extend(was.or(is).map(|item| (item.alias, None))),
        };
        let compared = field_differences(&is, &was);
        if ignored.iter().any(|field| field.kind == is.kind)
            && let [Some(was), Some(is)] = items(&[])
        {
            let is_ignored = |found: &Difference| compared.iter().all(|other| other.pointer != found.pointer);
            self.ignored_fields.extend(field_differences(&is, &was).into_iter().filter(is_ignored));
        }
        match compared.into_iter().next() {
            Some(field) => self.objects.push((is.alias.clone(), Some(field.pointer))),
            None => self.uncompared = changed_field(&was.object, &is.object),
        }
        if was.object["spec"]["template"] != is.object["spec"]["template"] {
            self.rolled.push(is);
        }
    }
}

impl Collection {
    /// Whether an owner reference names this type.
    fn holds(&self, owner: &Value) -> bool {
        let group =
            owner["apiVersion"].as_str().and_then(|text| text.split_once('/')).map_or("", |parts| parts.0);
        owner["kind"] == *self.kind && group == self.target.group
    }
}

fn by_name(list: Value) -> BTreeMap<Name, Arc<Value>> {
    let name = |object: &Value| (meta(object, "namespace").to_owned(), meta(object, "name").to_owned());
    objects_of(list).into_iter().map(|object| (name(&object), Arc::new(object))).collect()
}

fn name_of(target: &Target, name: &str) -> Name {
    (target.namespace.clone().unwrap_or_default(), name.to_owned())
}

/// Of the target's type. The namespace and the name may be empty.
pub(super) fn path(target: &Target, namespace: &str, name: &str) -> String {
    let Target { group, version, plural, .. } = target;
    let mut path =
        if group.is_empty() { format!("/api/{version}") } else { format!("/apis/{group}/{version}") };
    if !namespace.is_empty() {
        path += &format!("/namespaces/{}", utf8_percent_encode(namespace, ESCAPED));
    }
    path += &format!("/{plural}");
    if !name.is_empty() {
        path += &format!("/{}", utf8_percent_encode(name, ESCAPED));
    }
    path
}
