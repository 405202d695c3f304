//! Finds an object's siblings by its name, without keeping any of them alive.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// So that neither growing nor pruning a table takes long, with a million objects.
const TABLES: usize = 32;

/// A namespace and the stem of a name. Two families may share one by chance, which only costs memory.
#[derive(Clone, Copy)]
pub(super) struct Family(u64);

impl Family {
    pub(super) fn of(namespace: &str, name: &str) -> Self {
        Self(xxh3_64_with_seed(stem(name).as_bytes(), xxh3_64(namespace.as_bytes())))
    }
}

/// A name less what a controller adds for each child: a last part, and before that a CronJob's minute.
fn stem(name: &str) -> &str {
    let is_digit = |c: char| c.is_ascii_digit();
    // An Event is named after its object, with a dot and a time.
    let Some((stem, _)) = name.rsplit_once(['-', '.']) else { return name.trim_end_matches(is_digit) };
    match stem.rsplit_once('-') {
        Some((cron_job, minute)) if minute.len() == 8 && minute.chars().all(is_digit) => cron_job,
        _ => stem,
    }
}

/// A value for each family, for as long as someone else holds it.
pub(super) struct Families<T>([Mutex<HashMap<u64, Weak<T>>>; TABLES]);

impl<T> Families<T> {
    pub(super) fn new() -> Self {
        Self(std::array::from_fn(|_| Mutex::default()))
    }

    pub(super) fn get(&self, Family(family): Family) -> Option<Arc<T>> {
        self.0[family as usize % TABLES].lock().get(&family)?.upgrade()
    }

    pub(super) fn set(&self, Family(family): Family, value: &Arc<T>) {
        let table = &mut *self.0[family as usize % TABLES].lock();
        if table.len() == table.capacity() {
            table.retain(|_, value| value.strong_count() > 0);
            let room = table.len() / 2;
            table.shrink_to(table.len() + room);
            table.reserve(room);
        }
        table.insert(family, Arc::downgrade(value));
    }
}

#[test]
fn the_children_of_one_controller_have_one_stem() {
    for (name, expected) in [
        ("web-5d4f9c7b8-x2k9p", "web-5d4f9c7b8"),
        ("db-12", "db"),
        ("report-29012345-x2k9p", "report"),
        ("web-0.17f3a9", "web-0"),
        ("node17", "node"),
        ("", ""),
    ] {
        assert_eq!(stem(name), expected);
    }
}

#[test]
fn families_that_have_gone_are_forgotten() {
    let (families, kept) = (Families::new(), Arc::new(0));
    families.set(Family::of("", "kept"), &kept);
    (0..100_000).for_each(|n| families.set(Family::of(&n.to_string(), "a"), &Arc::new(n)));
    assert!(families.0.iter().map(|table| table.lock().capacity()).sum::<usize>() < 8 * TABLES);
    assert_eq!(families.get(Family::of("", "kept")), Some(kept));
}
