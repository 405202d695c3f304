//! Finds the end of a JSON value without looking at what it says.

/// Passes over one value, in as many pieces as it comes in.
#[derive(Default)]
pub(super) struct Skipper {
    state: State,
    depth: usize,
    deepest: usize,
    in_string: bool,
    escaped: bool,
}

#[derive(Default)]
enum State {
    #[default]
    Start,
    Scalar,
    String,
    Nested,
}

impl Skipper {
    /// Call first with `input` at the value's first byte. Gives the value's depth once `input` is past its last.
    pub(super) fn skip(&mut self, input: &mut &[u8]) -> Option<usize> {
        if let State::Start = self.state {
            let (first, rest) = input.split_first()?;
            *input = rest;
            self.state = match first {
                b'"' => State::String,
                b'{' | b'[' => {
                    (self.depth, self.deepest) = (1, 1);
                    State::Nested
                }
                _ => State::Scalar,
            };
        }
        let end = match self.state {
            State::String => string_end(input, &mut self.escaped),
            State::Nested => self.nested_end(input),
            _ => input.iter().position(|byte| !(byte.is_ascii_alphanumeric() || b"+-.".contains(byte))),
        };
        *input = &input[end.unwrap_or(input.len())..];
        end.map(|_| std::mem::take(self).deepest)
    }

    fn nested_end(&mut self, input: &[u8]) -> Option<usize> {
        let mut at = 0;
        loop {
            if self.in_string {
                at += string_end(&input[at..], &mut self.escaped)?;
                self.in_string = false;
            }
            let byte = *input.get(at)?;
            at += 1;
            match byte {
                b'"' => self.in_string = true,
                b'{' | b'[' => {
                    self.depth += 1;
                    self.deepest = self.deepest.max(self.depth);
                }
                b'}' | b']' => {
                    self.depth -= 1;
                    if self.depth == 0 {
                        return Some(at);
                    }
                }
                _ => {}
            }
        }
    }
}

/// The offset just past the closing quote, for `input` that starts inside a string.
pub(super) fn string_end(input: &[u8], escaped: &mut bool) -> Option<usize> {
    let mut at = 0;
    loop {
        if *escaped {
            input.get(at)?;
            at += 1;
            *escaped = false;
        }
        at += memchr::memchr2(b'"', b'\\', &input[at..])? + 1;
        if input[at - 1] == b'"' {
            return Some(at);
        }
        *escaped = true;
    }
}
