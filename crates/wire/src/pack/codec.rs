//! The store's one codec: each text is a delta against its family's base, and a base is one against a dictionary.
//!
//! So a read is at most two passes of copying. A base is an early member of its family, and outlives that member
//! while any other needs it. A text holds one base at most, of at most twice its own length, which bounds the memory
//! under any churn.

use std::cell::RefCell;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::delta::{LARGEST_SOURCE, Steps, expand};
use super::dictionary::{Dictionary, Edition, Samples};
use super::family::{Families, Family};
use super::search::{Places, among_strangers, beside_sibling};
use crate::protobuf::reader::{varint, write_varint};

/// A family of this many gets a base that is not compressed, which saves its members a pass.
const LARGE_FAMILY: usize = 48;
/// What a thread's buffers may keep after one huge object.
const IDLE_CAPACITY: usize = 256 << 10;

/// Three varints, and then the steps: the text's length, its head's, and that of the source which the head needs.
#[derive(Clone)]
struct Delta(Box<[u8]>);

impl Delta {
    fn new(text: &[u8], head: usize, source_for_head: usize, steps: &[u8]) -> Self {
        let lengths = [text.len(), head, source_for_head];
        let size = |length: &usize| (length | 1).ilog2() as usize / 7 + 1;
        let mut bytes = Vec::with_capacity(lengths.iter().map(size).sum::<usize>() + steps.len());
        lengths.into_iter().for_each(|length| write_varint(length as u64, &mut bytes));
        bytes.extend_from_slice(steps);
        Self(bytes.into())
    }

    fn open(&self) -> ([usize; 3], &[u8]) {
        let mut rest = &self.0[..];
        ([(); 3].map(|()| varint(&mut rest).expect("written by `new`") as usize), rest)
    }
}

enum Base {
    Plain(Box<[u8]>),
    Packed(Delta, Dictionary),
}

impl Base {
    fn len(&self) -> usize {
        match self {
            Self::Plain(text) => text.len(),
            Self::Packed(delta, _) => delta.open().0[0],
        }
    }

    /// At least its first `len` bytes, in `buffer` if they have to be made.
    fn text<'a>(&'a self, len: usize, buffer: &'a mut Vec<u8>) -> &'a [u8] {
        match self {
            Self::Plain(text) => text,
            Self::Packed(delta, dictionary) => {
                expand(delta.open().1, dictionary, len, buffer);
                &buffer[..len]
            }
        }
    }
}

/// A compressed text. It needs nothing else to be read, and outlives its [`Codec`].
#[derive(Clone)]
pub(super) struct Compressed {
    base: Option<Arc<Base>>,
    /// Without steps, if the text is the base's own.
    delta: Delta,
}

/// One thread's room to work in. A private text never passes through it.
struct Scratch {
    /// The base whose whole text is in `text`. A list has siblings one after the other.
    base: Weak<Base>,
    text: Vec<u8>,
    /// Those of the base, if `noted`.
    places: Places,
    noted: bool,
    own_places: Places,
    steps: Vec<u8>,
}

thread_local! {
    static SCRATCH: RefCell<Scratch> = RefCell::new(Scratch {
        base: Weak::new(),
        text: Vec::new(),
        places: Places::with_room_for(4096),
        noted: false,
        own_places: Places::with_room_for(4096),
        steps: Vec::new(),
    });
}

impl Scratch {
    fn with<T>(work: impl FnOnce(&mut Self) -> T) -> T {
        SCRATCH.with_borrow_mut(|scratch| {
            let result = work(scratch);
            if scratch.text.capacity().max(scratch.steps.capacity()) > IDLE_CAPACITY {
                (scratch.base, scratch.text, scratch.steps) = Default::default();
            }
            result
        })
    }

    /// Makes `base` the one that is at hand, and says whether it was already.
    fn turn_to(&mut self, base: &Arc<Base>) -> bool {
        let was = self.base.as_ptr() == Arc::as_ptr(base);
        if !was {
            (self.base, self.noted) = (Arc::downgrade(base), false);
        }
        was
    }

    fn against_sibling(&mut self, base: &Arc<Base>, text: &[u8], head: usize) -> Option<Delta> {
        let source = match (self.turn_to(base), &**base) {
            (true, Base::Packed(..)) => &self.text[..base.len()],
            _ => base.text(base.len(), &mut self.text),
        };
        let (mut steps, most) = (Steps::new(text, head, &mut self.steps), text.len() / 3);
        let is_alike = beside_sibling(&mut steps, source, (&mut self.places, &mut self.noted), most);
        let source_for_head = is_alike.then(|| steps.finish()).filter(|_| self.steps.len() <= most)?;
        Some(Delta::new(text, head, source_for_head, &self.steps))
    }
}

fn against_dictionary(
    edition: &Edition,
    text: &[u8],
    head: usize,
    own: &mut Places,
    out: &mut Vec<u8>,
) -> Delta {
    let mut steps = Steps::new(text, head, out);
    among_strangers(&mut steps, &edition.dictionary, &edition.places, own);
    let source_for_head = steps.finish();
    Delta::new(text, head, source_for_head, out)
}

/// Compresses texts that are alike. Any number of threads can share one.
pub(super) struct Codec {
    families: Families<Base>,
    samples: Mutex<Samples>,
}

impl Codec {
    pub(super) fn new() -> Self {
        Self { families: Families::new(), samples: Mutex::new(Samples::new()) }
    }

    /// The first `head` bytes can be read without the rest. A text of no family is private: it is written against
    /// nothing, and nothing against it, so no byte of it is kept anywhere else.
    pub(super) fn compress(&self, family: Option<Family>, text: &[u8], head: usize) -> Compressed {
        Scratch::with(|scratch| {
            let Some(family) = family.filter(|_| text.len() < LARGEST_SOURCE) else {
                let nothing = Edition::of(Vec::new());
                let delta =
                    against_dictionary(&nothing, text, head, &mut scratch.own_places, &mut Vec::new());
                return Compressed { base: None, delta };
            };
            let base = self.families.get(family).filter(|base| base.len() <= 2 * text.len());
            let base = match base.and_then(|base| Some((scratch.against_sibling(&base, text, head)?, base))) {
                Some((_, base))
                    if matches!(*base, Base::Packed(..)) && Arc::strong_count(&base) > LARGE_FAMILY =>
                {
                    Arc::new(Base::Plain(text.into()))
                }
                Some((delta, base)) => return Compressed { base: Some(base), delta },
                None => self.new_base(scratch, text),
            };
            self.families.set(family, &base);
            Compressed { base: Some(base), delta: Delta::new(text, head, head, &[]) }
        })
    }

    fn new_base(&self, scratch: &mut Scratch, text: &[u8]) -> Arc<Base> {
        let edition = self.samples.lock().current.clone();
        let delta = against_dictionary(&edition, text, 0, &mut scratch.own_places, &mut scratch.steps);
        self.samples.lock().offer(text, delta.0.len());
        let base = Arc::new(Base::Packed(delta, edition.dictionary.clone()));
        scratch.turn_to(&base);
        scratch.text.clear();
        scratch.text.extend_from_slice(text);
        base
    }
}

impl Compressed {
    /// The text, or only its head.
    pub(super) fn expand(&self, whole: bool) -> Vec<u8> {
        let (([len, head, source_for_head], steps), mut out) = (self.delta.open(), Vec::new());
        let len = if whole { len } else { head };
        match self.base.as_ref().map(|base| (base, &**base)) {
            None => expand(steps, &[], len, &mut out),
            Some((_, Base::Plain(text))) if steps.is_empty() => out.extend_from_slice(&text[..len]),
            Some((_, Base::Plain(text))) => expand(steps, text, len, &mut out),
            Some((_, Base::Packed(own, dictionary))) if steps.is_empty() => {
                expand(own.open().1, dictionary, len, &mut out);
            }
            Some((shared, base)) => Scratch::with(|scratch| {
                if !scratch.turn_to(shared) {
                    base.text(if whole { base.len() } else { source_for_head }, &mut scratch.text);
                    if !whole {
                        scratch.base = Weak::new();
                    }
                }
                expand(steps, &scratch.text, len, &mut out);
            }),
        }
        out.truncate(len);
        out
    }

    /// Or 0, if it has no base.
    pub(super) fn base_address(&self) -> usize {
        self.base.as_ref().map_or(0, |base| Arc::as_ptr(base).addr())
    }

    /// The address and size of each thing that it shares with others.
    #[cfg(test)]
    pub(super) fn holds(&self) -> Vec<(usize, usize)> {
        let pieces: Vec<&[u8]> = match self.base.as_deref() {
            None => vec![],
            Some(Base::Plain(text)) => vec![text],
            Some(Base::Packed(delta, dictionary)) => vec![&delta.0, dictionary],
        };
        pieces.into_iter().map(|piece| (piece.as_ptr().addr(), piece.len())).collect()
    }

    /// The bytes of its own delta, and an equal share of its base's.
    pub(super) fn size(&self) -> usize {
        let share = |base: &Arc<Base>| match &**base {
            Base::Plain(bytes) | Base::Packed(Delta(bytes), _) => bytes.len() / Arc::strong_count(base),
        };
        self.delta.0.len() + self.base.as_ref().map_or(0, share)
    }
}
