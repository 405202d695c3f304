//! Plays a sequence on kube-informer's public DeltaFifo and Indexer.

use std::fmt;
use std::sync::Arc;

use futures::FutureExt;
use kube_informer::{Delta, DeltaFifo, Deltas, Index, Indexer};

struct Object {
    key: String,
    version: u32,
    transforms: usize,
}

impl Object {
    fn parse(text: &str) -> Self {
        let (key, version) = text.split_once('=').expect("an object is key=version");
        Self { key: key.to_owned(), version: version.parse().expect("a version is a number"), transforms: 0 }
    }

    /// None, one or several values, some of them twice.
    fn factors(&self) -> Vec<String> {
        let powers = |prime: u32| {
            (1..).take_while(move |power| self.version.is_multiple_of(prime.pow(*power))).map(move |_| prime)
        };
        [2, 3, 5].into_iter().flat_map(powers).map(|prime| prime.to_string()).collect()
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}{}", self.key, self.version, "'".repeat(self.transforms))
    }
}

/// One observation for each operation, as the Go program prints them.
pub(super) fn play(sequence: &str) -> String {
    let mut words = sequence.split(' ');
    let mut player = Player::new(words.next().unwrap_or_default());
    words.map(|operation| player.step(operation)).collect::<Vec<String>>().join(" ")
}

struct Player {
    fifo: DeltaFifo<Object>,
    store: Indexer<Object>,
    indexes: Vec<Index<Object, String>>,
    held: Option<Deltas<Object>>,
}

impl Player {
    fn new(flags: &str) -> Self {
        let store = Indexer::new();
        let mut builder = DeltaFifo::builder_keyed_by(|object: &Object| object.key.clone())
            .emit_replaced(flags.contains('R'));
        if flags.contains('K') {
            builder = builder.known_objects(&store);
        }
        if flags.contains('T') {
            builder = builder.transform(|object| object.transforms += 1);
        }
        Self {
            fifo: builder.build(),
            indexes: vec![store.index("factors", Object::factors)],
            store,
            held: None,
        }
    }

    fn step(&mut self, operation: &str) -> String {
        let (verb, argument) = operation.split_once(':').unwrap_or((operation, ""));
        // These writes must give what they give in client-go, where they wait for the consumer's lock.
        if !matches!(verb, "add" | "update" | "delete" | "replace" | "close")
            && let Some(deltas) = self.held.take()
        {
            self.store.apply(&deltas);
        }
        match verb {
            "add" => self.fifo.add(Object::parse(argument)),
            "update" => self.fifo.update(Object::parse(argument)),
            "delete" => self.fifo.delete(Object::parse(argument)),
            "replace" => self.fifo.replace(argument.split_terminator(',').map(Object::parse)),
            "resync" => self.fifo.resync(),
            "close" => self.fifo.close(),
            "insert" => {
                let object = Object::parse(argument);
                self.store.insert(object.key.clone(), object);
            }
            "remove" => drop(self.store.remove(argument)),
            "index" if self.indexes.len() > 1 => {}
            "index" => self.indexes.push(self.store.index("initial", |object| [object.key[..1].to_owned()])),
            "pop" | "hold" | "discard" => return self.pop(verb),
            "synced" => return self.fifo.has_synced().to_string(),
            "get" => return self.store.get(argument).map_or("none".into(), |object| object.to_string()),
            "contents" => return self.contents(),
            _ => unreachable!("no script has the operation {operation}"),
        }
        "-".into()
    }

    fn pop(&mut self, verb: &str) -> String {
        let deltas = match (self.fifo.pop().now_or_never(), self.fifo.is_closed()) {
            (Some(Some(deltas)), _) => deltas,
            (Some(None), true) | (None, false) => return "empty".into(),
            (Some(None), false) => return "ended-while-open".into(),
            (None, true) => return "waits-while-closed".into(),
        };
        let mut words = vec![deltas.key().to_string(), format!("initial={}", deltas.is_initial())];
        words.extend(deltas.iter().map(|delta| match delta {
            Delta::Deleted(gone) if gone.is_tombstone() => {
                format!("Tombstone@{}({})", gone.key(), gone.last_known())
            }
            _ => format!("{}({})", delta.kind(), delta.object()),
        }));
        match verb {
            "pop" => drop(self.store.apply(&deltas)),
            "hold" => self.held = Some(deltas),
            _ => {}
        }
        words.join(",")
    }

    fn contents(&self) -> String {
        let mut parts = vec![join(self.store.keys()), join::<Arc<Object>>(self.store.list())];
        for index in &self.indexes {
            let mut values = index.values();
            values.sort();
            let entry =
                |value: &String| format!("{value}>{}>{}", join(index.keys(value)), join(index.get(value)));
            parts.extend(values.iter().map(entry));
        }
        parts.join(";")
    }
}

fn join<T: ToString>(items: Vec<T>) -> String {
    let mut texts: Vec<String> = items.iter().map(T::to_string).collect();
    texts.sort();
    texts.join(",")
}
