//! The operator's three types: as the model holds them, as JSON, and as the informers decode them.

use std::fmt::{self, Write};
use std::ops::Range;

use k8s_openapi::api::apps::v1::ReplicaSet;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::core::ObjectMeta;
use kube_informer::{Key, Lazy};
use serde::Deserialize;

use crate::fairness;
use crate::finalizers::{FINALIZER, MARK};

/// The model knows a namespace by its position here.
pub(crate) const NAMESPACES: [&str; 2] = ["default", "tenant"];
pub(crate) const TENANT: usize = 1;
/// And a name by its position here. Each namespace has one half of them.
pub(crate) const NAMES: [&str; 10] = ["a", "b", "c", "d", "e", "v", "w", "x", "y", "z"];
const NAMES_IN_EACH: usize = NAMES.len() / NAMESPACES.len();
/// How many of a namespace's names users write to. The others are left for the operator's Parts.
pub(crate) const USED_NAMES: usize = 3;
/// How many of a namespace's keys can be woken. Users make no App for the last.
pub(crate) const KEYS: usize = USED_NAMES + 1;
pub(crate) const SELECTOR: &str = "team=ours";

pub(crate) fn name_of(text: &str) -> usize {
    NAMES.iter().position(|name| *name == text).expect("one of the model's names")
}

pub(crate) fn namespace_of(name: usize) -> usize {
    name / NAMES_IN_EACH
}

pub(crate) fn names_in(namespace: usize) -> Range<usize> {
    namespace * NAMES_IN_EACH..(namespace + 1) * NAMES_IN_EACH
}

pub(crate) fn key_of(name: usize) -> Key {
    Key::new(Some(NAMESPACES[namespace_of(name)]), NAMES[name])
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    /// The primary.
    App,
    /// Owned by an App.
    Part,
    /// Watched, through a mapper.
    Setting,
}

impl Kind {
    pub(crate) const ALL: [Self; 3] = [Self::App, Self::Part, Self::Setting];

    pub(crate) fn plural(self) -> &'static str {
        ["replicasets", "pods", "configmaps"][self as usize]
    }

    pub(crate) fn type_meta(self) -> [&'static str; 2] {
        [["apps/v1", "ReplicaSet"], ["v1", "Pod"], ["v1", "ConfigMap"]][self as usize]
    }

    pub(crate) fn served_as(plural: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.plural() == plural)
    }
}

/// One version of an object.
#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
pub(crate) struct Object {
    pub(crate) name: usize,
    pub(crate) uid: u32,
    pub(crate) version: u32,
    /// The value of the label `v`.
    pub(crate) label: u8,
    /// A name in its namespace: the Setting that an App uses, a Part's owner, or the App that a Setting is for.
    pub(crate) link: usize,
    /// How many Parts an App is to have.
    pub(crate) wants: usize,
    /// The operator copies an App's label here.
    pub(crate) status: u8,
    /// It does not match [`SELECTOR`].
    pub(crate) hidden: bool,
    /// It has the [`FINALIZER`].
    pub(crate) finalized: bool,
    /// It has the [`MARK`].
    pub(crate) marked: bool,
    pub(crate) deleting: bool,
    #[serde(skip)]
    pub(crate) unreadable: bool,
}

/// The objects of one kind, by name.
pub(crate) type Objects = [Option<Object>; NAMES.len()];

pub(crate) fn by_name(objects: impl IntoIterator<Item = Object>) -> Objects {
    let mut named = Objects::default();
    objects.into_iter().for_each(|object| named[object.name] = Some(object));
    named
}

impl Object {
    /// What is left when all that the filters ignore is wiped.
    pub(crate) fn essence(self) -> Self {
        Self { version: 0, status: 0, ..self }
    }

    pub(crate) fn write_json(&self, kind: Kind, out: &mut String) {
        let Self {
            name,
            uid,
            version,
            label,
            link,
            wants,
            status,
            hidden,
            finalized,
            marked,
            deleting,
            unreadable,
        } = *self;
        let (text, team) = (NAMES[name], if hidden { "theirs" } else { "ours" });
        let namespace = NAMESPACES[namespace_of(name)];
        let _ = write!(
            out,
            r#"{{"metadata":{{"name":"{text}","namespace":"{namespace}","uid":"{uid}","resourceVersion":"{version}","labels":{{"team":"{team}","link":"{link}","v":"{label}""#
        );
        if marked {
            let _ = write!(out, r#","{}":"{}""#, MARK[0], MARK[1]);
        }
        out.push('}');
        if finalized {
            let _ = write!(out, r#","finalizers":["{FINALIZER}"]"#);
        }
        if deleting {
            out.push_str(r#","deletionTimestamp":"2026-01-01T00:00:00Z""#);
        }
        if kind == Kind::Part {
            let owner = NAMES[link];
            let _ = write!(
                out,
                r#","ownerReferences":[{{"apiVersion":"apps/v1","kind":"ReplicaSet","name":"{owner}","uid":"0"}}]"#
            );
        }
        let _ = match unreadable {
            true => write!(out, r#","annotations":{{"state":"unreadable"}}}}}}"#),
            false => write!(
                out,
                r#","annotations":{{"state":"[{name},{uid},{version},{label},{link},{wants},{status},{hidden},{finalized},{marked},{deleting}]"}}}}}}"#
            ),
        };
    }

    pub(crate) fn json(&self, kind: Kind) -> String {
        let mut json = String::new();
        self.write_json(kind, &mut json);
        json
    }

    /// The server's answer to a write, of which a note needs only the metadata.
    pub(crate) fn answer(&self, kind: Kind) -> Answer {
        serde_json::from_str(&self.json(kind)).unwrap()
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, uid, version, label, link, wants, status, .. } = *self;
        let (name, link) = (NAMES[name], NAMES[link]);
        write!(f, "{name}(uid {uid}, rv {version}, v={label}, link {link}, wants {wants}, status {status})")?;
        let flags = [self.hidden, self.finalized, self.marked, self.deleting, self.unreadable];
        let words = ["hidden", "finalized", "marked", "deleting", "unreadable"].into_iter().zip(flags);
        words.filter(|(_, holds)| *holds).try_for_each(|(word, _)| write!(f, " {word}"))
    }
}

#[derive(Deserialize, kube::Resource)]
#[resource(inherit = ConfigMap)]
pub(crate) struct Answer {
    metadata: ObjectMeta,
}

/// A type that an informer decodes.
pub(crate) trait Decoded: kube::Resource<DynamicType = ()> + Send + Sync + 'static {
    const KIND: Kind;

    fn state(&self) -> Object;
}

/// The state is in an annotation, which protobuf can carry in any kind.
fn state_in(metadata: &ObjectMeta) -> serde_json::Result<Object> {
    serde_json::from_str(
        metadata.annotations.as_ref().and_then(|all| all.get("state")).map_or("", String::as_str),
    )
}

macro_rules! decoded {
    ($name:ident, $served_as:ident, $kind:ident) => {
        #[derive(Deserialize, kube::Resource)]
        #[resource(inherit = $served_as)]
        #[serde(try_from = "Answer")]
        pub(crate) struct $name {
            metadata: ObjectMeta,
            state: Object,
        }

        impl TryFrom<Answer> for $name {
            type Error = serde_json::Error;

            fn try_from(Answer { metadata }: Answer) -> serde_json::Result<Self> {
                Ok(Self { state: state_in(&metadata).inspect(fairness::handle)?, metadata })
            }
        }

        impl Decoded for $name {
            const KIND: Kind = Kind::$kind;

            fn state(&self) -> Object {
                self.state
            }
        }
    };
}

decoded!(App, ReplicaSet, App);
decoded!(Part, Pod, Part);
decoded!(WholeSetting, ConfigMap, Setting);

/// Settings are kept lazily. The other two are decoded, or now and then packed, which is the same to a controller.
pub(crate) type Setting = Lazy<WholeSetting>;

impl Decoded for Setting {
    const KIND: Kind = Kind::Setting;

    fn state(&self) -> Object {
        let view = self.view::<Answer>().expect("promise 8: what is not set aside can be read");
        state_in(&view.metadata).unwrap()
    }
}
