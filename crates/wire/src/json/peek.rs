//! One pass over an object: finds its end, its identity, its depth and its removable members.

use std::ops::Range;

use super::skip::Skipper;
use super::tokens::{Members, Step, Text, next_token, unexpected};
use crate::layout::Layout;
use crate::object::Body;
use crate::{FrameError, Limits, Meta, Object};

pub(crate) fn parse(bytes: &[u8], limits: Limits) -> Result<Object<'_>, FrameError> {
    let bytes = bytes.trim_ascii_start();
    let mut peek = Peek::default();
    let mut rest = bytes;
    if !peek.read(&mut rest, 0)? {
        return Err(FrameError::new("the JSON ends inside the object"));
    }
    let size = bytes.len() - rest.len();
    if next_token(&mut rest).is_some() {
        return Err(unexpected(rest, "the end"));
    }
    Ok(Object { meta: peek.meta().into_owned(), body: Body::Json(&bytes[..size], peek.layout), size, limits })
}

#[derive(Default)]
pub(super) struct Peek {
    pub(super) layout: Layout,
    /// The object's own members, then its metadata's.
    levels: [Level; 2],
    in_metadata: bool,
    reading: Option<Member>,
    skipper: Skipper,
    /// Name, namespace, uid and resourceVersion.
    identity: [Text; 4],
}

#[derive(Default)]
struct Level {
    members: Members,
    key_start: usize,
    /// The end of the previous value, once a member that is never cut has passed.
    anchor: Option<usize>,
    /// A removable member with nothing fixed before it. It takes the comma after it, so its end is not known yet.
    leading: Option<Member>,
}

#[derive(Clone, Copy)]
enum Member {
    ApiVersion,
    Kind,
    ManagedFields,
    Identity(usize),
    Other,
}

impl Layout {
    fn cut(&mut self, member: Member) -> Option<&mut Range<usize>> {
        match member {
            Member::ApiVersion => Some(&mut self.api_version),
            Member::Kind => Some(&mut self.kind),
            Member::ManagedFields => Some(&mut self.managed_fields),
            Member::Identity(_) | Member::Other => None,
        }
    }
}

impl Peek {
    pub(super) fn meta(&self) -> Meta<'_> {
        let [name, namespace, uid, resource_version] = self.identity.each_ref().map(Text::get);
        Meta { name, namespace, uid, resource_version }
    }

    /// Reads on from `offset` bytes into the object, which starts at its brace. True once it has ended.
    pub(super) fn read(&mut self, input: &mut &[u8], offset: usize) -> Result<bool, FrameError> {
        if offset == 0 {
            self.layout = Layout { depth: 1, ..Layout::default() };
            self.identity.iter_mut().for_each(Text::clear);
        }
        let end = offset + input.len();
        loop {
            if let Some(member) = self.reading {
                let depth = match member {
                    Member::Identity(index) => self.identity[index].read(&mut self.skipper, input)?,
                    _ => self.skipper.skip(input),
                };
                let Some(depth) = depth else { return Ok(false) };
                self.end_value(member, depth, end - input.len());
            }
            let level = &mut self.levels[usize::from(self.in_metadata)];
            let Some(step) = level.members.next(input)? else { return Ok(false) };
            let at = end - input.len();
            let Step::Value(key) = step else {
                let closed = matches!(step, Step::End);
                level.key_start = at - 1;
                if let Some(cut) = level.leading.take().and_then(|member| self.layout.cut(member)) {
                    cut.end = at - 1;
                }
                if closed {
                    level.anchor = None;
                    if !std::mem::take(&mut self.in_metadata) {
                        return Ok(true);
                    }
                    self.end_value(Member::Other, 1, at);
                }
                continue;
            };
            self.reading = Some(match (self.in_metadata, key) {
                (false, b"metadata") if input.starts_with(b"{") => {
                    self.in_metadata = true;
                    continue;
                }
                (false, b"apiVersion") => Member::ApiVersion,
                (false, b"kind") => Member::Kind,
                (true, b"managedFields") => Member::ManagedFields,
                (true, b"name") => Member::Identity(0),
                (true, b"namespace") => Member::Identity(1),
                (true, b"uid") => Member::Identity(2),
                (true, b"resourceVersion") => Member::Identity(3),
                _ => Member::Other,
            });
            if let Some(Member::Identity(index)) = self.reading {
                self.identity[index].clear();
            }
        }
    }

    fn end_value(&mut self, member: Member, depth: usize, at: usize) {
        self.reading = None;
        self.layout.depth = self.layout.depth.max(depth + 1 + usize::from(self.in_metadata));
        let level = &mut self.levels[usize::from(self.in_metadata)];
        // Of a repeated key, only the first is removable.
        match (self.layout.cut(member).filter(|cut| cut.end == 0), level.anchor) {
            (Some(cut), None) => {
                *cut = level.key_start..at;
                level.leading = Some(member);
                return;
            }
            (Some(cut), Some(anchor)) => *cut = anchor..at,
            (None, _) => {}
        }
        level.anchor = Some(at);
    }
}
