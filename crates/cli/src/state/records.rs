//! What the records of a state file hold, and the entries that they add up to.

use std::collections::HashMap;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;
use zstd::bulk::Compressor;

use super::{
    log::{Log, Place},
    scope::Scope,
};

const SCOPE: u8 = b'S';
const PENDING: u8 = b'P';
pub(super) const CONFIRMED: u8 = b'C';
pub(super) const GONE: u8 = b'G';

pub(super) type Id = (usize, String);

#[derive(Serialize, Deserialize)]
pub(super) struct FirstRecord {
    #[serde(flatten)]
    pub(super) scope: Scope,
    /// Without it, only the file's Secrets are sure to be masked.
    #[serde(default)]
    pub(super) masks_every_kind: bool,
}

impl FirstRecord {
    pub(super) fn to_bytes(&self) -> Result<Vec<u8>> {
        Ok([&[SCOPE][..], &serde_json::to_vec(self)?].concat())
    }
}

#[derive(Default)]
pub(super) struct Entry {
    pub(super) confirmed: Option<Stored>,
    pub(super) pending: Vec<Stored>,
    /// It comes from an earlier run, and has not been compared with the server's object yet.
    pub(super) restored: bool,
    /// The Pop in hand is the confirmed object and nothing else, so there is nothing to note.
    pub(super) unchanged: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Stored {
    pub(super) place: Place,
    pub(super) hash: u128,
}

impl Entry {
    pub(super) fn all(&self) -> impl DoubleEndedIterator<Item = &Stored> {
        self.confirmed.iter().chain(&self.pending)
    }
}

pub(super) fn load(log: &mut Log, wanted: &Scope) -> Result<(FirstRecord, HashMap<Id, Entry>)> {
    let mut entries = HashMap::<Id, Entry>::new();
    let mut first = None::<FirstRecord>;
    log.scan(|place, record| {
        let Some(FirstRecord { scope, .. }) = &first else {
            first = Some(serde_json::from_slice(record.strip_prefix(&[SCOPE]).context("no scope")?)?);
            return Ok(());
        };
        match parse(record).filter(|(_, id, _)| id.0 < scope.watches.len()) {
            Some((PENDING, id, rest)) => {
                let hash = u128::from_le_bytes(*rest.first_chunk().context("no hash")?);
                let entry = entries.entry(id).or_default();
                entry.pending.push(Stored { place, hash });
                entry.restored = true;
            }
            Some((tag @ (CONFIRMED | GONE), id, _)) => settle(&mut entries, id, tag),
            _ => bail!("unknown record"),
        }
        Ok(())
    })?;
    let first = first.context("it is corrupt: it has no records")?;
    first.scope.check_is(wanted)?;
    Ok((first, entries))
}

pub(super) fn settle(entries: &mut HashMap<Id, Entry>, id: Id, tag: u8) {
    if tag == GONE {
        entries.remove(&id);
    } else if let Some(entry) = entries.get_mut(&id) {
        entry.confirmed = std::mem::take(&mut entry.pending).pop().or(entry.confirmed);
    }
}

pub(super) fn pending_record(id: &Id, json: &str, compressor: &mut Compressor<'_>) -> Result<Vec<u8>> {
    let (hash, compressed) = (xxh3_128(json.as_bytes()), compressor.compress(json.as_bytes())?);
    Ok([&record(PENDING, id)[..], &hash.to_le_bytes(), &compressed].concat())
}

pub(super) fn record(tag: u8, (source, key): &Id) -> Vec<u8> {
    [&[tag][..], &(*source as u32).to_le_bytes(), &(key.len() as u32).to_le_bytes(), key.as_bytes()].concat()
}

pub(super) fn parse(record: &[u8]) -> Option<(u8, Id, &[u8])> {
    let (tag, rest) = record.split_first()?;
    let (source, rest) = rest.split_first_chunk()?;
    let (length, rest) = rest.split_first_chunk()?;
    let (key, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
    Some((*tag, (u32::from_le_bytes(*source) as usize, str::from_utf8(key).ok()?.to_owned()), rest))
}
