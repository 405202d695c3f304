//! A compressed recording is a row of ordinary zstd frames (RFC 8878), each with a checksum.
//!
//! A frame stays open over many writes, since an object's next version compresses to almost nothing only after its
//! last. Each write ends a block at the end of a line, so all that is written can be read. A frame that a kill has
//! left open is closed by the next writer. After damage, reading goes on with the next frame.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use zstd::stream::raw::{self, DParameter, Operation};
use zstd::stream::write::{Decoder, Encoder};

use crate::part::{Bytes, Part};

/// The magic number, and the flags of a frame that has a checksum and no stated size. A byte for the window follows.
pub(crate) const FRAME_START: &[u8] = b"\x28\xb5\x2f\xfd\x04";
const FRAME_HEADER: usize = FRAME_START.len() + 1;
const BLOCK_HEADER: usize = 3;
const LARGEST_BLOCK: usize = 128 << 10;
const EMPTY_LAST_BLOCK: &[u8] = &[1, 0, 0];
const CHECKSUM: usize = 4;

const LEVEL: i32 = 6;
/// 8 MiB, which every decoder takes.
const WINDOW_LOG: u32 = 23;
/// What `zstd --long` can ask for.
const LARGEST_WINDOW_LOG: u32 = if usize::BITS > 32 { 31 } else { 30 };
/// A frame is closed at this much text or at this age. That is the most that one damaged byte costs.
const LARGEST_FRAME: usize = 16 << 20;
/// A frame that has more than this is another program's, and may have more than the memory holds.
const FOREIGN_FRAME: usize = 8 * LARGEST_FRAME;
const OLDEST_FRAME: Duration = Duration::from_secs(300);

pub(crate) fn is_ours(frame: &[u8]) -> bool {
    frame.starts_with(FRAME_START)
}

#[derive(Default)]
pub(crate) struct Compressor {
    open: Option<Frame>,
}

struct Frame {
    encoder: Encoder<'static, Vec<u8>>,
    opened: Instant,
    text_length: usize,
}

impl Compressor {
    /// The next bytes of the file. With them, all lines so far can be read.
    pub(crate) fn compress(&mut self, lines: &[u8], closes_frame: bool) -> io::Result<Vec<u8>> {
        let mut frame = match self.open.take() {
            Some(frame) => frame,
            None if lines.is_empty() => return Ok(Vec::new()),
            None => Frame { encoder: encoder(LEVEL)?, opened: Instant::now(), text_length: 0 },
        };
        frame.encoder.write_all(lines)?;
        frame.encoder.flush()?;
        frame.text_length += lines.len();
        if closes_frame || frame.text_length >= LARGEST_FRAME || frame.opened.elapsed() >= OLDEST_FRAME {
            return frame.encoder.finish();
        }
        Ok(std::mem::take(self.open.insert(frame).encoder.get_mut()))
    }
}

fn encoder(level: i32) -> io::Result<Encoder<'static, Vec<u8>>> {
    let mut encoder = Encoder::new(Vec::new(), level)?;
    encoder.include_checksum(true)?;
    encoder.window_log(WINDOW_LOG)?;
    Ok(encoder)
}

/// How much of a file stays, and what to add so that it ends in a closed frame, after a whole line.
///
/// No whole write is taken away, so a kill in between loses nothing. Damage is left for the readers to report.
pub(crate) fn ending(part: &Arc<Part>) -> io::Result<(u64, Vec<u8>)> {
    let length = part.length.unwrap_or_default();
    let as_it_is = Ok((length, Vec::new()));
    let Some(start) = part.rfind(FRAME_START, length)? else { return as_it_is };
    if length - start > FOREIGN_FRAME as u64 {
        return as_it_is;
    }
    let frame = part.read_at(start, length - start)?;
    let mut decoder = Decoder::new(Vec::new())?;
    // The last block that ends a line, as lengths of the frame and of its text.
    let (mut whole, mut decoded, mut at) = ((0, 0), 0, FRAME_HEADER);
    while let Some(&[low, middle, high]) = frame.get(at..at + BLOCK_HEADER) {
        let header = u32::from_le_bytes([low, middle, high, 0]) as usize;
        let (is_last, is_one_repeated_byte, size) = (header & 1 == 1, header >> 1 & 3 == 1, header >> 3);
        if size > LARGEST_BLOCK {
            return as_it_is;
        }
        at += BLOCK_HEADER + if is_one_repeated_byte { 1 } else { size } + if is_last { CHECKSUM } else { 0 };
        let Some(block) = frame.get(decoded..at) else { break };
        if is_last {
            let is_cut_start = FRAME_START.starts_with(&frame[at..]);
            return if is_cut_start { Ok((start + at as u64, Vec::new())) } else { as_it_is };
        }
        if decoder.write_all(block).and_then(|()| decoder.flush()).is_err()
            || decoder.get_ref().len() > FOREIGN_FRAME
        {
            return as_it_is;
        }
        decoded = at;
        if decoder.get_ref().ends_with(b"\n") {
            whole = (at, decoder.get_ref().len());
        }
    }
    let (kept, text_length) = whole;
    let ending = match text_length {
        0 => Vec::new(),
        _ => [EMPTY_LAST_BLOCK, &checksum(&decoder.get_ref()[..text_length])?].concat(),
    };
    Ok((start + kept as u64, ending))
}

/// Any frame of this text ends with it.
fn checksum(text: &[u8]) -> io::Result<Vec<u8>> {
    let mut encoder = encoder(1)?;
    encoder.write_all(text)?;
    let mut frame = encoder.finish()?;
    Ok(frame.split_off(frame.len() - CHECKSUM))
}

/// The text of a row of frames. Give it buffers that hold a whole block.
pub(crate) struct Decompressor {
    part: Arc<Part>,
    input: BufReader<Bytes>,
    position: u64,
    decoder: raw::Decoder<'static>,
    frame_start: u64,
    /// What the decoder has asked for: the rest of a block, and the header of the next.
    wanted: usize,
}

impl Decompressor {
    pub(crate) fn new(part: Arc<Part>, position: u64) -> io::Result<Self> {
        let mut decoder = raw::Decoder::new()?;
        decoder.set_parameter(DParameter::WindowLogMax(LARGEST_WINDOW_LOG))?;
        let input = BufReader::with_capacity(LARGEST_BLOCK, part.bytes_from(position));
        Ok(Self { part, input, position, decoder, frame_start: position, wanted: 0 })
    }

    /// Goes to the next frame, which may begin within what the broken one has claimed. Gives the error to report.
    fn skip_frame(&mut self, cause: Option<io::Error>) -> io::Result<io::Error> {
        let (start, next) = (self.frame_start, self.part.find(FRAME_START, self.frame_start + 1)?);
        *self = Self::new(self.part.clone(), next.or(self.part.length).unwrap_or_default())?;
        let cause = match (cause, next) {
            (Some(cause), _) => format!("gives \"{cause}\""),
            (None, Some(_)) => "is cut off".to_owned(),
            (None, None) => return Ok(ErrorKind::UnexpectedEof.into()),
        };
        Ok(io::Error::new(ErrorKind::InvalidData, format!("the zstd frame at byte {start} {cause}")))
    }
}

impl Read for Decompressor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let input = self.input.fill_buf()?;
            if input.is_empty() {
                return if self.position == self.frame_start { Ok(0) } else { Err(self.skip_frame(None)?) };
            }
            // One block at a time, since a call that fails gives none of its text.
            let input = &input[..self.wanted.saturating_sub(BLOCK_HEADER).clamp(1, input.len())];
            let status = match self.decoder.run_on_buffers(input, buffer) {
                Ok(status) => status,
                Err(cause) => return Err(self.skip_frame(Some(cause))?),
            };
            self.input.consume(status.bytes_read);
            (self.position, self.wanted) = (self.position + status.bytes_read as u64, status.remaining);
            if status.remaining == 0 {
                self.frame_start = self.position;
            }
            if status.bytes_written > 0 {
                return Ok(status.bytes_written);
            }
        }
    }
}
