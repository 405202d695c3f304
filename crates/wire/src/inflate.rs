use flate2::{Decompress, FlushDecompress};

use crate::FrameError;

const PIECE: usize = 128 << 10;
const WINDOW_BITS: u8 = 15;

/// Streaming gzip. Reads any number of members, since a compressed watch has one per flush.
pub struct Inflater {
    member: Decompress,
    output: Box<[u8]>,
}

impl Inflater {
    /// For one response body.
    pub fn new() -> Self {
        Self { member: Decompress::new_gzip(WINDOW_BITS), output: vec![0; PIECE].into() }
    }

    /// Takes bytes off `input` and gives a bounded piece of output; `None` once more input is needed.
    #[allow(clippy::should_implement_trait, reason = "the piece borrows from the inflater")]
    pub fn next<'a>(&'a mut self, input: &mut &[u8]) -> Result<Option<&'a [u8]>, FrameError> {
        loop {
            let before = (self.member.total_in(), self.member.total_out());
            let status = self
                .member
                .decompress(input, &mut self.output, FlushDecompress::None)
                .map_err(FrameError::in_gzip)?;
            let read = (self.member.total_in() - before.0) as usize;
            let written = (self.member.total_out() - before.1) as usize;
            *input = &input[read..];
            if status == flate2::Status::StreamEnd {
                self.member = Decompress::new_gzip(WINDOW_BITS);
            } else if read == 0 && written == 0 {
                return Ok(None);
            }
            if written > 0 {
                return Ok(Some(&self.output[..written]));
            }
        }
    }
}

impl Default for Inflater {
    fn default() -> Self {
        Self::new()
    }
}
