//! The protobuf wire format.

use crate::FrameError;

/// The bytes are not protobuf, or stop short.
#[derive(Debug)]
pub(crate) struct Malformed;

impl From<Malformed> for FrameError {
    fn from(_: Malformed) -> Self {
        Self::new("malformed protobuf: a field is broken or cut short")
    }
}

pub(super) const VARINT: u64 = 0;
pub(super) const FIXED64: u64 = 1;
pub(super) const DELIMITED: u64 = 2;
pub(super) const FIXED32: u64 = 5;

/// A field's value, as far as the wire format tells.
#[derive(Clone, Copy)]
pub(crate) enum Raw<'a> {
    Varint(u64),
    Bytes(&'a [u8]),
    /// No Kubernetes type that we read has a fixed-width field.
    Fixed,
}

#[inline(always)]
pub(crate) fn varint(input: &mut &[u8]) -> Result<u64, Malformed> {
    #[inline(never)]
    fn long(input: &[u8]) -> Option<(u64, usize)> {
        let mut value = 0;
        input.iter().take(10).enumerate().find_map(|(index, byte)| {
            value |= u64::from(byte & 0x7f) << (7 * index);
            (*byte < 0x80).then_some((value, index + 1))
        })
    }
    let (value, rest) = match *input {
        [byte @ 0..0x80, rest @ ..] => (u64::from(*byte), rest),
        [low, high @ 0..0x80, rest @ ..] => (u64::from(low & 0x7f) | u64::from(*high) << 7, rest),
        all => long(all).map(|(value, len)| (value, &all[len..])).ok_or(Malformed)?,
    };
    *input = rest;
    Ok(value)
}

/// `str::from_utf8`, which is slow to start, with a short cut for what nearly every string is.
#[inline]
#[allow(unsafe_code, reason = "a Pod decodes in 7% fewer instructions")]
pub(super) fn utf8(bytes: &[u8]) -> Option<&str> {
    if bytes.is_ascii() {
        // SAFETY: ASCII is valid UTF-8.
        return Some(unsafe { str::from_utf8_unchecked(bytes) });
    }
    str::from_utf8(bytes).ok()
}

pub(crate) fn write_varint(mut value: u64, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

pub(super) fn write_number(number: u64, value: u64, out: &mut Vec<u8>) {
    write_varint(number << 3 | VARINT, out);
    write_varint(value, out);
}

pub(crate) fn write_delimited(number: u64, bytes: &[u8], out: &mut Vec<u8>) {
    write_varint(number << 3 | DELIMITED, out);
    write_varint(bytes.len() as u64, out);
    out.extend_from_slice(bytes);
}

/// Takes one field off `input`: its number and value.
#[inline(always)]
pub(crate) fn field<'a>(input: &mut &'a [u8]) -> Result<(u64, Raw<'a>), Malformed> {
    // Most fields are short strings or messages with a low number.
    if let [tag @ 8..0x80, len @ 0..0x80, rest @ ..] = *input
        && u64::from(tag & 7) == DELIMITED
        && let Some((bytes, rest)) = rest.split_at_checked(usize::from(*len))
    {
        *input = rest;
        return Ok((u64::from(tag >> 3), Raw::Bytes(bytes)));
    }
    field_of(input, Extent::Whole)
}

/// The values of a message that has fields 1 and 2, in that order, and nothing else: a map's entry, or a time.
#[inline(always)]
pub(super) fn two_fields(mut message: &[u8]) -> Option<[Raw<'_>; 2]> {
    let (Ok((1, first)), Ok((2, second))) = (field(&mut message), field(&mut message)) else { return None };
    message.is_empty().then_some([first, second])
}

/// How much of a message is at hand.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Extent {
    Whole,
    /// Only its start was kept, so a value may stop short.
    Start,
}

#[inline(always)]
fn field_of<'a>(input: &mut &'a [u8], extent: Extent) -> Result<(u64, Raw<'a>), Malformed> {
    let tag = varint(input)?;
    let take = |input: &mut &'a [u8], len: u64| {
        let len = usize::try_from(len).unwrap_or(usize::MAX);
        input.split_off(..if extent == Extent::Start { len.min(input.len()) } else { len }).ok_or(Malformed)
    };
    let raw = match tag & 7 {
        _ if tag >> 3 == 0 => return Err(Malformed),
        VARINT => Raw::Varint(varint(input)?),
        DELIMITED => {
            let len = varint(input)?;
            Raw::Bytes(take(input, len)?)
        }
        FIXED64 => take(input, 8).map(|_| Raw::Fixed)?,
        FIXED32 => take(input, 4).map(|_| Raw::Fixed)?,
        _ => return Err(Malformed),
    };
    Ok((tag >> 3, raw))
}

/// The length-delimited fields with these numbers, each empty when absent. Stops reading after the last of them.
pub(super) fn pick<const N: usize>(
    mut message: &[u8],
    numbers: [u64; N],
    extent: Extent,
) -> Result<[&[u8]; N], Malformed> {
    let mut found = [None; N];
    while !message.is_empty() && found.contains(&None) {
        let (number, raw) = field_of(&mut message, extent)?;
        if let Some(index) = numbers.iter().position(|wanted| *wanted == number) {
            let Raw::Bytes(bytes) = raw else { return Err(Malformed) };
            found[index] = Some(bytes);
        }
    }
    Ok(found.map(Option::unwrap_or_default))
}

/// Every field of a message, ending after an error.
pub(super) fn fields(mut message: &[u8]) -> impl Iterator<Item = Result<(u64, Raw<'_>), Malformed>> {
    std::iter::from_fn(move || {
        (!message.is_empty()).then(|| field(&mut message).inspect_err(|_| message = &[]))
    })
}
