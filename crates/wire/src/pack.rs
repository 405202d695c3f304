use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use zstd::zstd_safe::{self, CCtx, CDict, DCtx, DDict};

use crate::object::Body;
use crate::{DecodeError, Decoder, Object, json};

const LEVEL: i32 = 1;
const DICTIONARY_BYTES: usize = 32 << 10;
/// Training begins at this many objects, or this many bytes of them. It holds up the watch, for 0.15 ms per kB.
const ENOUGH_SAMPLES: (usize, usize) = (256, 256 << 10);
/// Training time grows with the samples, and a large object compresses well enough on its own.
const SAMPLE_BYTES: usize = 8 << 10;
const IDLE_CAPACITY: usize = 256 << 10;

/// Compresses the objects of one resource, with a dictionary that it trains on the first of them.
pub struct Packer {
    codec: Arc<Codec>,
    context: CCtx<'static>,
    dictionary: Option<CDict<'static>>,
    /// `None` once training is over.
    samples: Option<Vec<Vec<u8>>>,
    plain: Vec<u8>,
    compressed: Vec<u8>,
}

/// What it takes to unpack, shared by every object packed with it.
struct Codec {
    decoder: Decoder,
    dictionary: Option<DDict<'static>>,
}

/// A compressed object. It needs nothing else to be decoded, and outlives its [`Packer`].
#[derive(Clone)]
pub struct Packed {
    codec: Arc<Codec>,
    bytes: Box<[u8]>,
    form: Form,
}

#[derive(Clone, Copy)]
enum Form {
    Json { depth: u32 },
    Protobuf { max_depth: u32 },
}

impl Packer {
    /// Its objects will decode as `decoder` would have decoded them.
    pub fn new(decoder: Decoder) -> Self {
        Self {
            codec: Arc::new(Codec { decoder, dictionary: None }),
            context: CCtx::create(),
            dictionary: None,
            samples: Some(Vec::new()),
            plain: Vec::new(),
            compressed: Vec::new(),
        }
    }

    /// Compresses without decoding. Fails for an object beyond the limits.
    pub fn pack(&mut self, object: &Object<'_>) -> Result<Packed, DecodeError> {
        object.check_limits()?;
        let narrow = |depth| u32::try_from(depth).unwrap_or(u32::MAX);
        let form = match &object.body {
            Body::Json(bytes, layout) => {
                self.codec.decoder.0.json.rewrite(bytes, layout, &mut self.plain);
                Form::Json { depth: narrow(layout.depth) }
            }
            Body::Protobuf(payload, type_meta) => {
                let reading = &self.codec.decoder.0.protobuf;
                reading.check_type(*type_meta)?;
                reading.rewrite(payload, &mut self.plain)?;
                Form::Protobuf { max_depth: narrow(object.limits.max_depth) }
            }
            Body::Dropped(_) => return Err(object.too_large()),
        };
        self.learn();
        self.compressed.reserve(zstd_safe::compress_bound(self.plain.len()));
        let outcome = match &self.dictionary {
            Some(dictionary) => {
                self.context.compress_using_cdict(&mut self.compressed, &self.plain, dictionary)
            }
            None => self.context.compress(&mut self.compressed, &self.plain, LEVEL),
        };
        let packed = Packed { codec: self.codec.clone(), bytes: self.compressed.as_slice().into(), form };
        for buffer in [&mut self.plain, &mut self.compressed] {
            buffer.clear();
            buffer.shrink_to(IDLE_CAPACITY);
        }
        outcome.map(|_| packed).map_err(zstd_error)
    }

    fn learn(&mut self) {
        let Some(samples) = &mut self.samples else { return };
        samples.push(self.plain[..self.plain.len().min(SAMPLE_BYTES)].to_vec());
        if samples.len() < ENOUGH_SAMPLES.0 && samples.iter().map(Vec::len).sum::<usize>() < ENOUGH_SAMPLES.1
        {
            return;
        }
        // Training fails on samples too small to learn from. Those do without a dictionary.
        if let Ok(dictionary) = zstd::dict::from_samples(samples, DICTIONARY_BYTES) {
            self.dictionary = Some(CDict::create(&dictionary, LEVEL));
            let decoder = self.codec.decoder.clone();
            self.codec = Arc::new(Codec { decoder, dictionary: Some(DDict::create(&dictionary)) });
        }
        self.samples = None;
    }
}

impl Packed {
    /// Decompresses and decodes.
    pub fn decode<K: DeserializeOwned>(&self) -> Result<K, DecodeError> {
        let plain = self.unpack()?;
        match self.form {
            Form::Json { depth } => json::decode(&plain, depth as usize),
            Form::Protobuf { max_depth } => self.codec.decoder.0.protobuf.decode(&plain, max_depth as usize),
        }
    }

    /// The compressed size in bytes.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    fn unpack(&self) -> Result<Vec<u8>, DecodeError> {
        thread_local!(static CONTEXT: RefCell<DCtx<'static>> = RefCell::new(DCtx::create()));
        // The frame is our own, so its header can be trusted with an allocation.
        let size = zstd_safe::get_frame_content_size(&self.bytes).ok().flatten().unwrap_or(0);
        let mut plain = Vec::with_capacity(size as usize);
        CONTEXT
            .with_borrow_mut(|context| match &self.codec.dictionary {
                Some(dictionary) => context.decompress_using_ddict(&mut plain, &self.bytes, dictionary),
                None => context.decompress(&mut plain, &self.bytes),
            })
            .map_err(zstd_error)?;
        Ok(plain)
    }
}

impl fmt::Debug for Packed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Packed").field("size", &self.size()).finish_non_exhaustive()
    }
}

fn zstd_error(code: usize) -> DecodeError {
    DecodeError::Invalid(format!("zstd failed: {}", zstd_safe::get_error_name(code)))
}
