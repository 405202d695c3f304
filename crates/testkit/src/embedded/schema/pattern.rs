//! Go's regular expressions, run by the `regex` crate. Each is compiled when it is first used, once in a process.

use std::sync::Arc;

use regex::Regex;

use super::memo::Memo;

static COMPILED: Memo<Option<Arc<Regex>>> = Memo::new();

/// `None` if the pattern cannot be compiled here.
pub(super) fn is_match(pattern: &str, text: &str) -> Option<bool> {
    let regex = COMPILED.get(pattern, || Regex::new(&translate(pattern).ok()?).ok().map(Arc::new));
    Some(regex?.is_match(text))
}

/// What Go refuses in a pattern that was written for Perl or JavaScript.
pub(super) fn unsupported_syntax(pattern: &str) -> Option<&'static str> {
    translate(pattern).err()
}

/// The two syntaxes differ in that Go's `\d`, `\w`, `\s` and `\b` know only ASCII, and that more is literal in it.
fn translate(pattern: &str) -> Result<String, &'static str> {
    let (mut rest, mut out) = (pattern, String::new());
    // Inside a class: whether the last item was a character, with which a range can begin.
    let mut class: Option<bool> = None;
    let mut ends_a_range = false;
    while let Some(next) = take_char(&mut rest) {
        let mut is_character = true;
        match (next, class) {
            ('\\', _) => is_character = escape(&mut rest, &mut out, class.is_some())?,
            ('[', None) => {
                out.push('[');
                if let Some(after) = rest.strip_prefix('^') {
                    out.push('^');
                    rest = after;
                }
                class = Some(rest.starts_with(']'));
                if class == Some(true) {
                    take_char(&mut rest).into_iter().for_each(|bracket| literal(bracket, &mut out));
                }
                continue;
            }
            ('(', None) if ["?=", "?!", "?<=", "?<!"].iter().any(|start| rest.starts_with(start)) => {
                return Err("look-ahead and look-behind are not supported");
            }
            ('{', None) if !begins_a_count(rest) => literal(next, &mut out),
            (_, None) => out.push(next),
            (']', Some(_)) => {
                out.push(']');
                class = None;
            }
            ('[', Some(_)) if rest.starts_with(':') && rest.contains(":]") => {
                let (name, after) = rest.split_once(":]").unwrap_or_default();
                out += &format!("[{name}:]");
                (rest, is_character) = (after, false);
            }
            ('-', Some(true)) if !rest.starts_with(']') && !ends_a_range => {
                out.push('-');
                ends_a_range = true;
                continue;
            }
            (_, Some(_)) => literal(next, &mut out),
        }
        class = class.map(|_| is_character && !ends_a_range);
        ends_a_range = false;
    }
    Ok(out)
}

/// Translates what follows a backslash, and tells whether that is one character.
fn escape(rest: &mut &str, out: &mut String, in_class: bool) -> Result<bool, &'static str> {
    let escaped = take_char(rest).ok_or("it ends in a backslash")?;
    let members = match escaped.to_ascii_lowercase() {
        'd' => "0-9",
        'w' => "0-9A-Za-z_",
        's' => r"\t\n\f\r ",
        _ => "",
    };
    match escaped {
        _ if !members.is_empty() => {
            *out += &format!("[{}{members}]", if escaped.is_uppercase() { "^" } else { "" });
            return Ok(false);
        }
        'b' | 'B' if !in_class => *out += &format!(r"(?-u:\{escaped})"),
        '1'..='9' if !rest.starts_with(|next: char| next.is_ascii_digit()) => {
            return Err("backreferences are not supported");
        }
        'Q' => {
            let (quoted, after) = rest.split_once(r"\E").unwrap_or((rest, ""));
            quoted.chars().for_each(|character| literal(character, out));
            *rest = after;
        }
        'p' | 'P' | 'x' if rest.starts_with('{') => {
            let (name, after) = rest.split_once('}').unwrap_or((rest, ""));
            *out += &format!(r"\{escaped}{name}}}");
            *rest = after;
            return Ok(escaped == 'x');
        }
        _ if escaped.is_ascii_alphanumeric() => out.extend(['\\', escaped]),
        _ => literal(escaped, out),
    }
    Ok(true)
}

fn take_char(rest: &mut &str) -> Option<char> {
    let next = rest.chars().next()?;
    *rest = &rest[next.len_utf8()..];
    Some(next)
}

fn literal(character: char, out: &mut String) {
    *out += &regex::escape(character.encode_utf8(&mut [0; 4]));
}

/// Whether a `{` before this is followed by `N}`, `N,}` or `N,M}`.
fn begins_a_count(rest: &str) -> bool {
    let is_digit = |character: char| character.is_ascii_digit();
    let after = rest.trim_start_matches(is_digit);
    after.len() < rest.len()
        && after.strip_prefix(',').unwrap_or(after).trim_start_matches(is_digit).starts_with('}')
}
