//! The model server: one collection, its history, and what the real one answers from them.

use std::collections::{BTreeMap, HashSet};

use fastrand::Rng;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::core::ObjectMeta;
use serde::Deserialize;

use super::protobuf::transcode;

pub(super) const NAMES: [&str; 5] = ["a", "b", "c", "d", "e"];

/// The type that the client decodes.
#[derive(Debug, Deserialize, kube::Resource)]
#[resource(inherit = ConfigMap)]
#[serde(try_from = "Sent")]
pub(super) struct Thing {
    pub(super) metadata: ObjectMeta,
    pub(super) serial: u64,
    pub(super) previous: u64,
    pub(super) node: u8,
}

/// Its state is in an annotation, which protobuf can carry too.
#[derive(Deserialize)]
struct Sent {
    metadata: ObjectMeta,
}

impl TryFrom<Sent> for Thing {
    type Error = serde_json::Error;

    fn try_from(Sent { metadata }: Sent) -> Result<Self, Self::Error> {
        let state = metadata.annotations.as_ref().and_then(|all| all.get("state"));
        let (serial, previous, node) = serde_json::from_str(state.map_or("", String::as_str))?;
        Ok(Self { metadata, serial, previous, node })
    }
}

impl Thing {
    pub(super) fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap()
    }

    pub(super) fn uid(&self) -> u64 {
        self.metadata.uid.as_ref().unwrap().parse().unwrap()
    }
}

#[derive(Clone, Copy)]
pub(super) struct Stored {
    pub(super) name: &'static str,
    pub(super) uid: u64,
    version: usize,
    /// Counts writes, and unlike the resourceVersion is never used twice.
    pub(super) serial: u64,
    /// The serial of the version before, or 0 if that was absent or bad.
    previous: u64,
    pub(super) node: u8,
    /// It does not decode.
    pub(super) bad: bool,
}

impl Stored {
    fn json(&self) -> String {
        let Self { name, uid, version, serial, previous, node, bad } = self;
        let node = if *bad { "null".to_owned() } else { node.to_string() };
        format!(
            r#"{{"metadata":{{"name":"{name}","uid":"{uid}","resourceVersion":"{version}","annotations":{{"state":"[{serial},{previous},{node}]"}}}}}}"#
        )
    }

    fn event(&self, kind: &str) -> String {
        format!("{{\"type\":\"{kind}\",\"object\":{}}}\n", self.json())
    }
}

pub(super) type Collection = BTreeMap<&'static str, Stored>;
/// For each name: 0 if absent, `BAD`, or else the serial.
pub(super) type Digest = [u64; NAMES.len()];
pub(super) const BAD: u64 = u64::MAX;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Streaming {
    Accepted,
    GateOff,
    OldEtcd,
    NeverEnds,
}

/// What a server that is not kube-apiserver may lack.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Quirk {
    /// Its lists have no resourceVersion, and its watches begin now, in silence.
    NoListVersions,
    /// Its watches begin now, with every object, whatever they are asked.
    IgnoresVersions,
    /// Its versions read `7/101`.
    OpaqueVersions,
    /// A delete carries the object's last version.
    StaleDeletes,
    /// Every list comes in one page.
    IgnoresLimit,
}

pub(super) struct Server {
    pub(super) quirk: Option<Quirk>,
    pub(super) is_protobuf: bool,
    /// The collection at each resourceVersion, and the event that led to it.
    history: Vec<(Collection, Option<(&'static str, Stored)>)>,
    /// The oldest resourceVersion that a watch or a page can start from.
    oldest: usize,
    serial: u64,
    pub(super) streaming: Streaming,
    pub(super) bookmarks: bool,
    pub(super) restores: u64,
    pub(super) had: HashSet<Digest>,
    /// The client's resourceVersion belongs to a history that a restore has discarded.
    pub(super) astray: bool,
    /// And the server has counted past it, so that only a list can tell.
    pub(super) overtaken: bool,
    pub(super) ever_overtaken: bool,
}

impl Server {
    pub(super) fn new(rng: &mut Rng) -> Self {
        use Streaming::*;
        let quirks = [
            Quirk::NoListVersions,
            Quirk::IgnoresVersions,
            Quirk::OpaqueVersions,
            Quirk::StaleDeletes,
            Quirk::IgnoresLimit,
        ];
        let mut server = Self {
            quirk: quirks.get(rng.usize(..3 * quirks.len())).copied(),
            is_protobuf: false,
            history: vec![Default::default(); 2],
            oldest: 1,
            serial: 0,
            streaming: rng.choice([Accepted, Accepted, Accepted, GateOff, OldEtcd, NeverEnds]).unwrap(),
            bookmarks: rng.bool(),
            restores: 0,
            had: HashSet::from([Digest::default()]),
            astray: false,
            overtaken: false,
            ever_overtaken: false,
        };
        if !server.resumes() {
            (server.streaming, server.bookmarks) = (GateOff, false);
        }
        (0..rng.u8(..8)).for_each(|_| server.write(rng));
        server
    }

    pub(super) fn resumes(&self) -> bool {
        !matches!(self.quirk, Some(Quirk::NoListVersions | Quirk::IgnoresVersions))
    }

    /// An answer as this server spells it.
    pub(super) fn spell(&self, mut text: String) -> Vec<u8> {
        if self.quirk == Some(Quirk::OpaqueVersions) {
            text = text.replace(r#""resourceVersion":""#, r#""resourceVersion":"7/"#);
        }
        if self.is_protobuf { transcode(text.as_bytes(), ["v1", "ConfigMap"]) } else { text.into() }
    }

    /// What a watch begins with that is not told where to.
    pub(super) fn opening_events(&self) -> String {
        if self.quirk == Some(Quirk::IgnoresVersions) { self.initial_events() } else { String::new() }
    }

    pub(super) fn version(&self) -> usize {
        self.history.len() - 1
    }

    pub(super) fn now(&self) -> &Collection {
        &self.history[self.version()].0
    }

    /// Whether the object with this uid exists. A restore brings the dead back, so after one nobody knows.
    pub(super) fn surely_has(&self, uid: u64) -> bool {
        self.restores == 0 && self.now().values().any(|object| object.uid == uid)
    }

    pub(super) fn write(&mut self, rng: &mut Rng) {
        let (mut collection, version) = (self.now().clone(), self.version() + 1);
        let name = rng.choice(NAMES).unwrap();
        self.serial += 1;
        let (serial, node, bad) = (self.serial, rng.u8(..3), rng.u8(..10) == 0);
        let event = match (collection.get(name).copied(), rng.u8(..10)) {
            // A write to some other type.
            (_, 0) => None,
            (None, _) => {
                Some(("ADDED", Stored { name, uid: serial, version, serial, previous: 0, node, bad }))
            }
            (Some(old), 1..=3) if self.quirk == Some(Quirk::StaleDeletes) => Some(("DELETED", old)),
            (Some(old), 1..=3) => Some(("DELETED", Stored { version, ..old })),
            (Some(old), _) => {
                let previous = if old.bad { 0 } else { old.serial };
                Some(("MODIFIED", Stored { version, serial, previous, node, bad, ..old }))
            }
        };
        match event {
            Some(("DELETED", _)) => drop(collection.remove(name)),
            Some((_, object)) => drop(collection.insert(name, object)),
            None => {}
        }
        let digest = |object: &Stored| if object.bad { BAD } else { object.serial };
        self.had.insert(NAMES.map(|name| collection.get(name).map_or(0, digest)));
        self.history.push((collection, event));
    }

    pub(super) fn compact(&mut self) {
        self.oldest = self.version();
    }

    pub(super) fn restore(&mut self, rng: &mut Rng, held: usize) {
        self.history.truncate(rng.usize(2..=self.history.len()));
        self.restores += 1;
        // Such a delete has left the client's version behind what it has seen.
        self.astray |= self.version() < held || self.quirk == Some(Quirk::StaleDeletes);
        self.compact();
    }

    pub(super) fn has_expired(&self, version: usize) -> bool {
        version < self.oldest
    }

    pub(super) fn has_events_after(&self, version: usize) -> bool {
        self.history.iter().skip(version + 1).any(|(_, event)| event.is_some())
    }

    pub(super) fn events_after(&self, version: usize) -> String {
        let events = self.history.iter().skip(version + 1).filter_map(|(_, event)| event.as_ref());
        events.map(|(kind, object)| object.event(kind)).collect()
    }

    pub(super) fn initial_events(&self) -> String {
        self.now().values().map(|object| object.event("ADDED")).collect()
    }

    pub(super) fn bookmark(&self, initial_events_end: bool) -> String {
        let marker =
            if initial_events_end { r#","annotations":{"k8s.io/initial-events-end":"true"}"# } else { "" };
        let version = self.version();
        format!(
            "{{\"type\":\"BOOKMARK\",\"object\":{{\"metadata\":{{\"resourceVersion\":\"{version}\"{marker}}}}}}}\n"
        )
    }

    /// `None` if the token has expired.
    pub(super) fn page(&self, limit: Option<u32>, token: Option<&str>) -> Option<String> {
        let limit = limit.filter(|_| self.quirk != Some(Quirk::IgnoresLimit));
        let parsed =
            token.map(|token| token.split(' ').map(|part| part.parse().unwrap()).collect::<Vec<usize>>());
        let (version, skip) = match parsed.as_deref() {
            Some(&[restores, version, skip])
                if restores as u64 == self.restores && version >= self.oldest =>
            {
                (version, skip)
            }
            Some(_) => return None,
            None => (self.version(), 0),
        };
        let collection = &self.history[version].0;
        let items: Vec<String> = collection
            .values()
            .skip(skip)
            .take(limit.map_or(usize::MAX, |limit| limit as usize))
            .map(Stored::json)
            .collect();
        let next = skip + items.len();
        let token = if next < collection.len() {
            format!("{} {version} {next}", self.restores)
        } else {
            String::new()
        };
        let version =
            if self.quirk == Some(Quirk::NoListVersions) { String::new() } else { version.to_string() };
        Some(format!(
            r#"{{"kind":"ConfigMapList","apiVersion":"v1","metadata":{{"resourceVersion":"{version}","continue":"{token}"}},"items":[{}]}}"#,
            items.join(",")
        ))
    }
}

pub(super) fn error_event(code: u16, reason: &str) -> String {
    format!(
        "{{\"type\":\"ERROR\",\"object\":{{\"kind\":\"Status\",\"code\":{code},\"reason\":\"{reason}\"}}}}\n"
    )
}
