//! Finds the keys that keep waking themselves, by a write that is different every time.

use bytes::Bytes;
use parking_lot::Mutex;
use quick_cache::unsync::Cache;
use serde_json::Value;

use super::cause::{Stamp, Why};
use crate::key::Key;

/// The reconciles in a row that earn a warning.
const STREAK: u8 = 10;
/// The keys that are looked at. One that loops is seen often, and so stays.
const MOST_KEYS: usize = 1024;
/// The last writes of a reconcile that are looked at.
const MOST_WRITES: usize = 16;
/// What changes with every write.
const BOOKKEEPING: [&str; 3] =
    [".metadata.resourceVersion", ".metadata.generation", ".metadata.managedFields"];

/// A create, an update or a patch.
pub(super) struct Put {
    pub(super) stamp: Stamp,
    /// The resource and the key.
    pub(super) object: String,
    /// Such as `PATCH status`, and the server's answer. Only the context's client knows them.
    pub(super) request: Option<(String, Bytes)>,
}

#[derive(Default)]
struct Streak {
    last_puts: Vec<Put>,
    length: u8,
    is_reported: bool,
}

pub(super) struct SelfWakes(Mutex<Cache<Key, Streak>>);

impl SelfWakes {
    pub(super) fn new() -> Self {
        Self(Mutex::new(Cache::new(MOST_KEYS)))
    }

    /// Takes in the end of a reconcile.
    pub(super) fn judge(&self, key: &Key, why: &Why, mut puts: Vec<Put>) {
        puts.drain(..puts.len().saturating_sub(MOST_WRITES));
        let mut streak = self.0.lock().remove(key).map(|(_, streak)| streak).unwrap_or_default();
        let is_echo = |stamp: Option<Stamp>| streak.last_puts.iter().any(|put| Some(put.stamp) == stamp);
        let is_written_anew = |last: &&Put| {
            why.stamps().any(|stamp| stamp == Some(last.stamp))
                && puts.iter().any(|put| put.object == last.object && put.stamp != last.stamp)
        };
        let echoed = streak.last_puts.iter().rfind(is_written_anew);
        streak.length = match echoed {
            None => 0,
            Some(_) if why.stamps().all(is_echo) => streak.length.saturating_add(1),
            // Other changes may be the reason for the writes.
            Some(_) => streak.length.saturating_sub(1),
        };
        if let Some(echoed) = echoed.filter(|_| streak.length >= STREAK && !streak.is_reported) {
            streak.is_reported = true;
            let (object, how) = (&echoed.object, explain(echoed, &puts));
            tracing::warn!("{key} keeps waking itself by its write to {object}: {how}");
        }
        if streak.length < STREAK - 1 || streak.is_reported {
            puts.iter_mut().for_each(|put| put.request = None);
        }
        if !puts.is_empty() || streak.is_reported {
            self.0.lock().insert(key.clone(), Streak { last_puts: puts, ..streak });
        }
    }
}

/// Names fields and no values, which may be secrets.
fn explain(earlier: &Put, puts: &[Put]) -> String {
    let answer = |put: &Put| serde_json::from_slice::<Value>(&put.request.as_ref()?.1).ok();
    let before = answer(earlier);
    let difference = puts.iter().filter(|put| put.object == earlier.object).find_map(|put| {
        let field = first_difference(before.as_ref()?, &answer(put)?, "")?;
        Some(format!("each {} changes {field}", put.request.as_ref()?.0))
    });
    difference.unwrap_or_else(|| match before {
        Some(_) => "each changes only its managedFields".to_owned(),
        None => "write with ctx.client(), and this will name the field".to_owned(),
    })
}

fn first_difference(one: &Value, other: &Value, path: &str) -> Option<String> {
    match (one, other) {
        _ if one == other || BOOKKEEPING.contains(&path) => None,
        (Value::Object(ones), Value::Object(others)) => ones.keys().chain(others.keys()).find_map(|name| {
            first_difference(&one[name], &other[name], &format!("{path}.{}", name.escape_debug()))
        }),
        (Value::Array(ones), Value::Array(others)) if ones.len() == others.len() => {
            (0..ones.len()).find_map(|at| first_difference(&ones[at], &others[at], &format!("{path}[{at}]")))
        }
        _ => Some(path.to_owned()),
    }
}
