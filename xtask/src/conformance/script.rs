//! Seeded operation sequences, and the notation in which both players read them.
//!
//! A sequence is one line: the flags, then the operations. The flags are `K` (known objects), `R` (emit
//! `Replaced`) and `T` (a transform), with `-` for one that is off. An object is `key=version`.
//!
//! | Operation | Does |
//! |---|---|
//! | `add:O`, `update:O`, `delete:O`, `replace:O,O`, `resync`, `close` | That, to the queue |
//! | `pop` | Pops, and applies the deltas to the Indexer |
//! | `hold` | The same in client-go. We keep the Pop in flight during the writes that follow |
//! | `discard` | Pops, and applies nothing |
//! | `insert:O`, `remove:KEY`, `index` | Writes to the Indexer directly, or adds a second index |
//! | `synced`, `get:KEY`, `contents` | Looks at has-synced, one object, or all objects and indexes |

use fastrand::Rng;

const KEYS: [&str; 7] = ["a/x", "a/y", "b/x", "node", "a-b/x", "b/z", "c"];

/// The sequence for a seed. Its lowest three bits are the flags, so all combinations come equally often.
pub(super) fn generate(seed: u64) -> String {
    let flag = |bit: u64, letter| if seed & bit == 0 { '-' } else { letter };
    let mut rng = Rng::with_seed(seed);
    let keys = &KEYS[..rng.usize(1..=KEYS.len())];
    let mut script = Script { rng, keys, version: 0, known_objects: seed & 1 != 0 };
    let mut words = vec![String::from_iter([flag(1, 'K'), flag(2, 'R'), flag(4, 'T')])];

    // What is known before the first list, and that list, decide has-synced and the initial-list flags.
    if script.rng.u8(..3) == 0 {
        words.extend((0..script.rng.usize(1..4)).map(|_| format!("insert:{}", script.object())));
    }
    if script.rng.bool() {
        words.push(script.replace());
    }
    words.extend((0..script.rng.usize(1..32)).map(|_| script.operation()));
    words.extend(keys.iter().flat_map(|_| ["synced", "pop"]).chain(["synced", "contents"]).map(String::from));
    words.join(" ")
}

struct Script {
    rng: Rng,
    keys: &'static [&'static str],
    version: u32,
    known_objects: bool,
}

impl Script {
    fn key(&mut self) -> &'static str {
        self.keys[self.rng.usize(..self.keys.len())]
    }

    fn object(&mut self) -> String {
        self.version += 1;
        format!("{}={}", self.key(), self.version)
    }

    /// The list may be empty, and may name a key twice.
    fn replace(&mut self) -> String {
        let objects: Vec<String> = (0..self.rng.usize(..=self.keys.len())).map(|_| self.object()).collect();
        format!("replace:{}", objects.join(","))
    }

    fn operation(&mut self) -> String {
        match self.rng.u8(..100) {
            0..13 => format!("add:{}", self.object()),
            13..24 => format!("update:{}", self.object()),
            24..40 => format!("delete:{}", self.object()),
            40..52 => self.replace(),
            52..58 => "resync".into(),
            58..70 if self.known_objects => "hold".into(),
            58..82 => "pop".into(),
            82..84 => "discard".into(),
            84..86 => format!("insert:{}", self.object()),
            86..88 => format!("remove:{}", self.key()),
            88..90 => "index".into(),
            90..91 => "close".into(),
            91..96 => "synced".into(),
            96..98 => format!("get:{}", self.key()),
            _ => "contents".into(),
        }
    }
}
