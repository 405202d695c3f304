//! A recording's changes, made again on the embedded server.

use std::collections::{HashMap, VecDeque};
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kube::api::{ApiResource, GroupVersionKind};
use kube_informer_recording::{Delta, Id, Reader, Record, Resource};
use serde_json::Value;

use super::Error;
use super::plan::Plan;
use crate::Server;

/// Makes a recording's changes on an embedded [`Server`], in the order of their Pops.
///
/// Objects keep their uids and get new resourceVersions. A masked Secret value becomes `masked-N`, with a new `N`
/// whenever the real one changed. In other kinds a mask stays `***`. Dropping this leaves the server as it is.
///
/// ```no_run
/// # use kube_informer_testkit::{Server, recording::Playback};
/// # async fn test() -> Result<(), Box<dyn std::error::Error>> {
/// let server = Server::embedded().await?;
/// let mut playback = Playback::start(&server, "tests/incident.rec")?; // This stores the first list.
/// // Start your controller on server.client().
/// while playback.step()? {
///     // Check on it after each change.
/// }
/// # Ok(()) }
/// ```
///
/// A tombstone is played as a delete, and so is an object that left the selectors. A later run's first list brings deletes
/// only if it is whole, and of the same selection and cluster. An object nested deeper than 128 levels is an error.
#[derive(Debug)]
pub struct Playback<'a> {
    server: &'a Server,
    path: PathBuf,
    steps: VecDeque<(Id, Delta)>,
    notices: Vec<String>,
    /// How often each masked value has changed.
    generations: HashMap<(Id, String), u64>,
}

impl<'a> Playback<'a> {
    /// Reads the whole file, serves its types, and stores the objects of its first list.
    ///
    /// Where a file holds several runs, each later run's first list is played as the changes that lead to it.
    /// A damaged line is left out, with one of the [`notices`](Self::notices).
    pub fn start(server: &'a Server, path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let (mut plan, mut reader) = (Plan::default(), Reader::open(path).map_err(Error::wrap)?);
        for record in &mut reader {
            let record = record.map_err(Error::wrap)?;
            if let Record::Run(resources) | Record::Types(_, resources) = &record {
                for Resource { group, version, kind, plural, namespaced, .. } in
                    resources.iter().filter(|it| it.is_known())
                {
                    let kind = GroupVersionKind::gvk(group, version, kind);
                    let resource = ApiResource::from_gvk_with_plural(&kind, plural);
                    server.define(&resource, *namespaced).map_err(|error| {
                        Error::wrap(kube_informer_recording::Error::caused_by(path, error))
                    })?;
                }
            }
            plan.add(record);
        }
        plan.finish();
        let Plan { first_list, steps, mut notices, .. } = plan;
        notices
            .extend(reader.is_cut_off().then(|| "its last record is cut off, and was left out".to_owned()));
        let notices: Vec<String> = notices.iter().map(|words| Error::new(path, words).to_string()).collect();
        // A failed test shows this, and it has no log unless it sets one up.
        notices.iter().for_each(|notice| eprintln!("{notice}"));
        let mut playback =
            Self { server, path: path.to_owned(), steps, notices, generations: HashMap::new() };
        for (id, delta) in first_list {
            playback.apply(id, &delta)?;
        }
        Ok(playback)
    }

    /// Makes the next change. `false` if none was left.
    pub fn step(&mut self) -> Result<bool, Error> {
        let Some((id, delta)) = self.steps.pop_front() else { return Ok(false) };
        self.apply(id, &delta).map(|()| true)
    }

    /// What cannot be played as it happened, such as a damaged line. [`start`](Self::start) also prints them on
    /// standard error.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    /// How many changes are left.
    pub fn remaining(&self) -> usize {
        self.steps.len()
    }

    fn apply(&mut self, id: Id, delta: &Delta) -> Result<(), Error> {
        let fail =
            |why: &dyn std::fmt::Display| Error::new(&self.path, format!("cannot serve {}: {why}", id.1));
        let mut object: Value = serde_json::from_str(delta.object.get()).map_err(|error| fail(&error))?;
        let is_masked_secret = delta.masked && id.0 == "secrets";
        if let Some(Value::Object(values)) = object.get_mut("data").filter(|_| is_masked_secret) {
            for (name, value) in values {
                let generation = self.generations.entry((id.clone(), name.clone())).or_default();
                *generation += u64::from(delta.changed_values.contains(&format!("data.{name}")));
                *value = STANDARD.encode(format!("masked-{generation}")).into();
            }
        }
        let done =
            if delta.kind == "Deleted" { self.server.unload(&object) } else { self.server.load(&object) };
        done.map_err(|error| fail(&error))
    }
}
