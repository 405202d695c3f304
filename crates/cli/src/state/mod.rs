//! `--state`: what the reader of our output has been told, kept across restarts.
//!
//! A key has a confirmed object, which the reader surely has, and pending ones, which it may have. After a
//! restart a key is left out only if nothing is pending and the confirmed object is the listed one.

mod log;
mod records;
mod scope;
#[cfg(test)]
mod tests;

use std::{
    cell::RefCell,
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result};
use kube_informer::{DeltaKind, Indexer, PackedObject};
use xxhash_rust::xxh3::xxh3_128;
use zstd::bulk::{Compressor, Decompressor};

use crate::{
    stderr::say,
    text::count,
    timeline::{
        mask::{self, MASK, Masker},
        object::{Object, fits_depth},
        pop::{Change, Pop, UNKNOWN_VALUES},
    },
};
use log::Log;
use records::{CONFIRMED, Entry, FirstRecord, GONE, Id, Stored, load, parse, pending_record, record, settle};
pub(crate) use scope::{ClusterId, Scope, Selection, sorted_terms};

/// Dead records are allowed this much on top of the size of the live ones.
const SLACK: u64 = 256 << 10;

pub(crate) struct State {
    path: PathBuf,
    scope: Scope,
    /// For each source, its position among the watches.
    slots: Vec<usize>,
    /// The file lacks a watch that has been added, or has damage.
    needs_rewrite: bool,
    /// Where records were lost, as offsets in the file that was opened.
    damage: Vec<u64>,
    masker: Arc<Masker>,
    max_depth: usize,
    /// `None` until the first list has come, so that a call that fails leaves no file behind.
    log: Option<Log>,
    is_new: bool,
    entries: HashMap<Id, Entry>,
    compact_at: u64,
    uncommitted: bool,
    /// How many entries are still `restored`.
    restored: usize,
    /// Some record may hold what would be masked by now.
    is_undermasked: bool,
    /// How many credentials the masker knew when this run stored its first object.
    credentials_at_first: Option<usize>,
    compressor: Compressor<'static>,
    decompressor: RefCell<Decompressor<'static>>,
}

impl State {
    /// Locks and checks the file, if there is one. It is not changed.
    pub(crate) fn open(
        path: &Path,
        mut scope: Scope,
        max_depth: usize,
        masker: Arc<Masker>,
        is_dry: bool,
    ) -> Result<Self> {
        let refused = || format!("state file {} is left as it is", path.display());
        // Compaction renames over the file, which must not be a link's place.
        let path = path.canonicalize().or_else(|_| std::path::absolute(path)).with_context(refused)?;
        let mut log = Log::lock(&path, !is_dry).with_context(refused)?;
        let mut entries = HashMap::new();
        let (mut is_new, mut is_undermasked) = (true, false);
        match &mut log {
            Some(log) if log.is_empty_file()? => {
                say(format!("{} is empty: starting a new state", path.display()))
            }
            Some(log) => {
                let first: FirstRecord;
                (first, entries) = load(log, &scope).with_context(refused)?;
                (scope.watches, is_new, is_undermasked) =
                    (first.scope.watches, false, !first.masks_every_kind);
            }
            None => {}
        }
        let damage = log.as_ref().map(|log| log.damage.clone()).unwrap_or_default();
        Ok(Self {
            path,
            scope,
            slots: Vec::new(),
            needs_rewrite: !damage.is_empty(),
            damage,
            masker,
            max_depth,
            log,
            is_new,
            restored: entries.values().filter(|entry| entry.restored).count(),
            is_undermasked,
            credentials_at_first: None,
            entries,
            compact_at: 0,
            uncommitted: false,
            compressor: Compressor::new(1)?,
            decompressor: RefCell::new(Decompressor::new()?),
        })
    }

    /// Whether no earlier run has left a state.
    pub(crate) fn is_new(&self) -> bool {
        self.is_new
    }

    /// What to tell the user if a record was lost, since a change may then go unseen.
    pub(crate) fn damage(&self) -> Option<String> {
        let (first, places) = (self.damage.first()?, count(self.damage.len() as u64, "place"));
        Some(format!(
            "{} is damaged in {places}, first at byte {first}; \
             an object that was noted there may be printed again, or miss its tombstone",
            self.name()
        ))
    }

    /// For each watch, a placeholder for each key that the reader may believe in: the known objects to list against.
    pub(crate) fn known(&self) -> Result<Vec<(Selection, Indexer<PackedObject>)>> {
        let known: Vec<_> = self.scope.watches.iter().map(|watch| (watch.clone(), Indexer::new())).collect();
        for ((slot, key), stored) in
            self.entries.iter().filter_map(|(id, entry)| Some((id, entry.all().next_back()?)))
        {
            let placeholder =
                self.read_json(stored).and_then(|json| Object::from_json(json, false).placeholder());
            known[*slot].1.insert(&**key, placeholder.with_context(|| self.name())?);
        }
        Ok(known)
    }

    /// One of a watch's objects, which tells their type.
    pub(crate) fn any_object(&self, watch: &Selection) -> Result<Option<serde_json::Value>> {
        let mut entries = self.entries.iter().filter(|((slot, _), _)| self.scope.watches[*slot] == *watch);
        let stored = entries.find_map(|((slot, _), entry)| Some((*slot, entry.all().next()?)));
        // It is read on a stack that is not made for depth.
        let json =
            stored.map(|(_, stored)| self.read_json(stored)).transpose().with_context(|| self.name())?;
        Ok(json.and_then(|json| serde_json::from_str(&json).ok()))
    }

    /// Call it for each source, in their order.
    pub(crate) fn add_source(&mut self, watch: &Selection) {
        let watches = &mut self.scope.watches;
        let slot = (0..watches.len()).find(|slot| watches[*slot] == *watch && !self.slots.contains(slot));
        self.slots.push(slot.unwrap_or(watches.len()));
        if slot.is_none() {
            watches.push(watch.clone());
            self.needs_rewrite = true;
        }
    }

    fn id(&self, pop: &Pop) -> Id {
        (self.slots[pop.source], pop.key.clone())
    }

    /// What the reader surely has of a Pop's key.
    pub(crate) fn told(&self, pop: &Pop) -> Result<Option<Object>> {
        let (id, name) = (self.id(pop), || self.name());
        let confirmed = self.entries.get(&id).and_then(|entry| entry.confirmed.as_ref());
        confirmed.map(|stored| self.read(id.0, stored)).transpose().with_context(name)
    }

    /// Makes sure that the file exists, and that dead records are not most of it. Call it between batches.
    pub(crate) fn prepare(&mut self) -> Result<()> {
        // Not before the first lists, which bring the Secrets.
        if self.is_undermasked && self.restored == 0 {
            self.mask_again()?;
        }
        let length = self.log.as_ref().map_or(0, Log::len);
        if length < self.compact_at && !self.needs_rewrite {
            return Ok(());
        }
        let stored = self.entries.values().flat_map(Entry::all);
        let live: u64 = stored.map(|stored| u64::from(stored.place.length)).sum();
        if std::mem::take(&mut self.needs_rewrite)
            || (self.is_new && self.compact_at == 0)
            || length > 2 * live + SLACK
        {
            self.rewrite(false).with_context(|| format!("cannot write {}", self.name()))?;
        }
        self.compact_at = self.log.as_ref().map_or(0, Log::len).max(2 * live) + SLACK;
        Ok(())
    }

    /// Turns the first Pop of a restored key into what changed meanwhile.
    pub(crate) fn catch_up(&mut self, pop: &mut Pop) -> Result<()> {
        let id = self.id(pop);
        let Some(entry) = self.entries.get_mut(&id) else {
            // It may be the one whose record is lost, and then it is not new.
            pop.follows_a_state &= self.damage.is_empty();
            return Ok(());
        };
        if pop.changes.is_empty() || !std::mem::take(&mut entry.restored) {
            return Ok(());
        }
        let (is_sure, stored) = (entry.pending.is_empty(), entry.all().copied().collect::<Vec<_>>());
        let has_confirmed = entry.confirmed.is_some();
        let first = &mut pop.changes[0];
        pop.previous = None;
        self.restored -= 1;
        // By content, since a restored cluster gives old resourceVersions to new writes.
        let listed = first.outcome().map(|object| self.storable(id.0, object));
        if is_sure && listed.as_ref().map(|json| xxh3_128(json.as_bytes())) == stored.last().map(|it| it.hash)
        {
            first.hidden = true;
            self.entries.entry(id).or_default().unchanged = pop.changes.len() == 1;
            return Ok(());
        }
        let told = stored.iter().map(|stored| self.read(id.0, stored));
        let told = told.collect::<Result<Vec<_>>>().with_context(|| self.name())?;
        if let Some((last, listed)) = told.last().zip(first.outcome()) {
            self.masker.inherit(last, listed, self.holds_secrets(id.0));
        }
        self.is_undermasked |= told.iter().any(|it| self.storable(id.0, it) != it.json(false));
        // An upgraded server may spell the same object in another way, and this run may mask more.
        let is_latest = first.outcome().zip(told.last()).is_some_and(|(listed, last)| {
            let content = |it: &Object| Object::from_json(self.storable(id.0, it), false).value();
            last.resource_version() == listed.resource_version()
                && mask::are_alike(&content(last), &content(listed))
        });
        if is_sure && is_latest {
            first.hidden = true;
            return Ok(());
        }

        if let Some(last) = told.last().filter(|_| first.tombstone) {
            first.object = last.clone();
        }
        let others = last_of_each_uid(told.iter()).into_iter().filter(|it| it.uid() != first.object.uid());
        let mut before: Vec<_> = others.cloned().map(Change::tombstone).collect();
        first.changed_values.clear();
        // A diff needs a start. If the reader may have either of two, it gets the whole object.
        let has_no_third = is_latest
            && told.iter().skip(1).all(|it| it.resource_version() == first.object.resource_version());
        let start = told
            .first()
            .filter(|it| has_confirmed && (is_sure || has_no_third) && it.uid() == first.object.uid());
        if let Some(start) = start.filter(|_| first.outcome().is_some()) {
            if mask::may_have_changed(start, &first.object) {
                first.changed_values.push(UNKNOWN_VALUES.into());
            }
            before.push(Change { hidden: true, ..Change::new(DeltaKind::Replaced, start.clone()) });
        }
        pop.changes.splice(..0, before);
        Ok(())
    }

    /// Notes that a Pop is about to be printed. It counts after [`Self::commit`].
    pub(crate) fn note(&mut self, pop: &Pop) -> Result<()> {
        let id = self.id(pop);
        if self.entries.get_mut(&id).is_some_and(|entry| std::mem::take(&mut entry.unchanged)) {
            return Ok(());
        }
        for object in last_of_each_uid(pop.changes.iter().map(|change| &change.object)) {
            let json = self.storable(id.0, object);
            self.credentials_at_first.get_or_insert_with(|| self.masker.credentials());
            let hash = xxh3_128(json.as_bytes());
            let entry = self.entries.entry(id.clone()).or_default();
            let is_repeat = matches!(&pop.changes[..], [only] if only.outcome().is_some());
            if is_repeat
                && entry.pending.is_empty()
                && entry.confirmed.is_some_and(|stored| stored.hash == hash)
            {
                continue;
            }
            let record = pending_record(&id, &json, &mut self.compressor)?;
            let place = self.write(|log| log.append(&record))?;
            self.entries.entry(id.clone()).or_default().pending.push(Stored { place, hash });
            self.uncommitted = true;
        }
        Ok(())
    }

    /// Puts the notes on disk. Print nothing that was noted before this has returned.
    pub(crate) fn commit(&mut self) -> Result<()> {
        if std::mem::take(&mut self.uncommitted) { self.write(Log::commit) } else { Ok(()) }
    }

    /// Notes that a Pop has been printed and flushed. To lose this note only repeats the Pop.
    pub(crate) fn confirm(&mut self, pop: &Pop) -> Result<()> {
        let id = self.id(pop);
        if pop.changes.is_empty() || self.entries.get(&id).is_none_or(|entry| entry.pending.is_empty()) {
            return Ok(());
        }
        let tag = if pop.changes.last().and_then(Change::outcome).is_some() { CONFIRMED } else { GONE };
        self.write(|log| log.append(&record(tag, &id)).and_then(|_| log.flush()))?;
        settle(&mut self.entries, id, tag);
        Ok(())
    }

    pub(crate) fn close(mut self) -> Result<()> {
        self.write(Log::commit)?;
        // A Secret can come after its copy has been stored.
        let has_learned = self.credentials_at_first.is_some_and(|count| count < self.masker.credentials());
        if has_learned || (self.is_undermasked && self.restored == 0) { self.mask_again() } else { Ok(()) }
    }

    fn mask_again(&mut self) -> Result<()> {
        self.is_undermasked = false;
        self.rewrite(true).with_context(|| format!("cannot write {}", self.name()))
    }

    fn name(&self) -> String {
        format!("state file {}", self.path.display())
    }

    fn write<T>(&mut self, write: impl FnOnce(&mut Log) -> Result<T>) -> Result<T> {
        let written = self.log.as_mut().context("it is not open").and_then(write);
        written.with_context(|| format!("cannot write {}, which keeps its last good state", self.name()))
    }

    fn holds_secrets(&self, source: usize) -> bool {
        self.scope.watches[source].resource == "secrets"
    }

    /// Masked even with `--show-secrets`. What is left still has its uid and resourceVersion.
    fn storable(&self, source: usize, object: &Object) -> String {
        self.masker.object(object, self.holds_secrets(source)).json(false)
    }

    fn read_json(&self, stored: &Stored) -> Result<String> {
        let record = self.log.as_ref().context("it is not open")?.read(stored.place)?;
        let compressed =
            parse(&record).and_then(|(_, _, rest)| rest.get(16..)).context("a record is cut off")?;
        let size = zstd::zstd_safe::get_frame_content_size(compressed).ok().flatten();
        let mut json = Vec::new();
        json.try_reserve_exact(size.context("a record does not give its size")?.try_into()?)?;
        self.decompressor.borrow_mut().decompress_to_buffer(compressed, &mut json)?;
        Ok(String::from_utf8(json)?)
    }

    fn read(&self, source: usize, stored: &Stored) -> Result<Object> {
        let json = self.read_json(stored)?;
        let too_deep = !fits_depth(&json, self.max_depth);
        let is_masked = self.holds_secrets(source) || json.contains(MASK);
        let object = Object::from_json(json, is_masked);
        Ok(if too_deep {
            Object::from_json(object.outline().to_string(), object.is_masked())
        } else {
            object
        })
    }

    /// Writes the live records to a new file.
    fn rewrite(&mut self, masks_again: bool) -> Result<()> {
        let (mut entries, mut compressor) = (HashMap::new(), Compressor::new(1)?);
        let first = FirstRecord { scope: self.scope.clone(), masks_every_kind: !self.is_undermasked };
        let (log, ()) = Log::write_new(&self.path, self.log.is_some(), |new| {
            new.append(&first.to_bytes()?)?;
            let Some(old) = &self.log else { return Ok(()) };
            let mut copy = |new: &mut Log, id: &Id, stored: &Stored| -> Result<Stored> {
                let json = masks_again.then(|| self.read_json(stored)).transpose()?;
                let json = json.filter(|json| fits_depth(json, self.max_depth));
                let json = json.map(|json| self.storable(id.0, &Object::from_json(json, true)));
                let hash = json.as_ref().map_or(stored.hash, |json| xxh3_128(json.as_bytes()));
                let record = match json.filter(|_| hash != stored.hash) {
                    Some(json) => pending_record(id, &json, &mut compressor)?,
                    None => old.read(stored.place)?,
                };
                Ok(Stored { place: new.append(&record)?, hash })
            };
            for (id, entry) in &self.entries {
                let confirmed = entry.confirmed.map(|stored| copy(new, id, &stored)).transpose()?;
                if confirmed.is_some() {
                    new.append(&record(CONFIRMED, id))?;
                }
                let pending =
                    entry.pending.iter().map(|stored| copy(new, id, stored)).collect::<Result<_>>()?;
                entries.insert(id.clone(), Entry { confirmed, pending, ..*entry });
            }
            Ok(())
        })?;
        (self.log, self.entries) = (Some(log), entries);
        Ok(())
    }
}

/// In the order of their last appearance.
fn last_of_each_uid<'a>(objects: impl DoubleEndedIterator<Item = &'a Object>) -> Vec<&'a Object> {
    let mut seen = std::collections::HashSet::new();
    let mut last: Vec<_> = objects.rev().filter(|object| seen.insert(object.uid())).collect();
    last.reverse();
    last
}
