//! Credentials that a text gives away by their form, with no Secret to compare them with.
//!
//! Each rule reads forward from a mark and goes on after what it has read, so the time is linear.

use std::ops::Range;

use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};

use super::names::{Hint, is_base64, is_word, looks_random};

pub(super) type Span = Range<usize>;

/// Those of JWTs, GitHub, GitLab, Slack, Stripe and Vault.
const TOKEN_PREFIXES: [&str; 11] =
    ["eyJ", "ghp_", "gho_", "ghs_", "ghu_", "github_pat_", "glpat-", "xoxb-", "xoxp-", "sk_live_", "hvs."];
/// No text that is shorter has any of these forms.
const SHORTEST: usize = 5;

/// The places of the credentials, in no order.
pub(super) fn find(text: &str) -> Vec<Span> {
    let mut found = Vec::new();
    if text.len() >= SHORTEST {
        private_keys(text, &mut found);
        url_passwords(text, &mut found);
        tokens(text, &mut found);
        assignments(text, &mut found);
        quoted_secrets(text, &mut found);
    }
    found
}

fn trimmed(text: &str, span: Span) -> Span {
    let part = &text[span.clone()];
    let start = span.end - part.trim_start().len();
    start..start + part.trim().len()
}

/// The end of the run of bytes from `start` on that `belongs` takes. It must take all or none beyond ASCII.
fn run_end(text: &str, start: usize, belongs: impl Fn(u8) -> bool) -> usize {
    start + text[start..].bytes().take_while(|byte| belongs(*byte)).count()
}

fn line_end(text: &str, start: usize) -> usize {
    run_end(text, start, |byte| byte != b'\n')
}

/// What stands between the lines `BEGIN … PRIVATE KEY` and `END`, or from the first to the end of a text that is cut.
fn private_keys(text: &str, found: &mut Vec<Span>) {
    let mut at = 0;
    while let Some(mark) = text[at..].find("PRIVATE KEY") {
        let (before, label_end) = (&text[at..at + mark], at + mark + "PRIVATE KEY".len());
        at = run_end(text, label_end, |byte| byte == b' ' || byte.is_ascii_uppercase());
        let opens = before.rsplit("-----").next().is_some_and(|label| label.starts_with("BEGIN "));
        if opens && text[at..].starts_with("-----") {
            let start = at + "-----".len();
            at = text[start..].find("-----END").map_or(text.len(), |end| start + end);
            found.push(trimmed(text, start..at));
        }
    }
}

/// `scheme://user:PASSWORD@host`, `https://TOKEN@host`, and Go's `user:PASSWORD@tcp(host)`.
fn url_passwords(text: &str, found: &mut Vec<Span>) {
    if !text.contains('@') {
        return;
    }
    let mut start = 0;
    for word in text.split_inclusive(|c: char| c.is_ascii_whitespace() || c == '"') {
        let mut parts = word.split("://");
        let first = parts.next().unwrap_or_default();
        if let Some((user, password)) = first.split_once("@tcp(").and_then(|(login, _)| login.split_once(':'))
        {
            let from = start + user.len() + 1;
            found.extend(Hint::Password.covers(password).then(|| from..from + password.len()));
        }
        start += first.len();
        for url in parts {
            start += "://".len();
            found.extend(url_password(url).map(|span| start + span.start..start + span.end));
            start += url.len();
        }
    }
}

/// In what follows `://`.
fn url_password(url: &str) -> Option<Span> {
    let authority = &url[..url.find(['/', '?']).unwrap_or(url.len())];
    // People also leave a `/` in a password as it is. A port or an image's digest is no such case.
    let has_port =
        authority.rsplit(':').next().is_some_and(|it| it.bytes().all(|byte| byte.is_ascii_digit()));
    let is_cut_short = authority.contains(':') && !has_port && !url.contains("@sha256:");
    let login = &url[..authority.rfind('@').or_else(|| url.find('@').filter(|_| is_cut_short))?];
    match login.split_once(':') {
        Some((user, password)) => Hint::Password.covers(password).then(|| user.len() + 1..login.len()),
        None => Hint::Mention.covers(login).then_some(0..login.len()),
    }
}

/// What follows `Bearer`, `Basic`, Redis's `requirepass` or a flag such as `--password`, and tokens with a well-known beginning.
fn tokens(text: &str, found: &mut Vec<Span>) {
    let is_in_token = |byte: u8| (is_base64(byte) || byte == b'.' || byte == b'~') && byte != b'=';
    let (mut at, mut masked_until) = (0, 0);
    while at < text.len() {
        let start = run_end(text, at, |byte| !is_in_token(byte));
        at = run_end(text, start, is_in_token);
        let word = &text[start..at];
        if word.len() >= 20 && is_token(word) {
            found.push(start..at);
        }
        if start < masked_until || !text[at..].starts_with(' ') {
            continue;
        }
        let next = || at + 1..run_end(text, at + 1, |byte| is_in_token(byte) || byte == b'=');
        let value = if word.eq_ignore_ascii_case("bearer") {
            Some(next()).filter(|span| span.len() >= 6 && !is_prose(&text[span.clone()]))
        } else if word == "Basic" {
            Some(next()).filter(|span| is_login(&text[span.clone()]))
        } else if precedes_a_credential(word) && !text[at..].starts_with(" -") {
            let span = value_at(text, at + 1, false);
            Some(span).filter(|span| Hint::Credential.covers(&text[span.clone()]))
        } else {
            None
        };
        masked_until = value.as_ref().map_or(masked_until, |span| span.end);
        found.extend(value);
    }
}

fn precedes_a_credential(word: &str) -> bool {
    matches!(word, "requirepass" | "masterauth")
        || (word.starts_with("--") && Hint::of(word) >= Hint::Credential)
}

fn is_token(word: &str) -> bool {
    let is_whole = |prefix: &str| prefix != "eyJ" || word.matches('.').count() >= 2;
    TOKEN_PREFIXES.iter().any(|prefix| word.starts_with(prefix) && is_whole(prefix))
}

/// As in `Bearer authentication failed`.
fn is_prose(text: &str) -> bool {
    let text = text.trim_end_matches('.');
    is_word(text)
        || ["authentication", "authorization"].contains(&text)
        || text.ends_with('=') && text.len() < 12
}

fn is_login(encoded: &str) -> bool {
    let decoded = STANDARD_NO_PAD.decode(encoded.trim_end_matches('=')).unwrap_or_default();
    str::from_utf8(&decoded).is_ok_and(|login| login.contains(':'))
}

/// `password=VALUE`, `"token": "VALUE"` and the like, and `name: PASSWORD` with its `value: VALUE`.
fn assignments(text: &str, found: &mut Vec<Span>) {
    let (mut at, mut named) = (0, Hint::None);
    while let Some(sign) = text[at..].bytes().position(|byte| byte == b':' || byte == b'=').map(|it| at + it)
    {
        let quoted_name = text[at..sign].trim_end_matches(' ');
        let unquoted = quoted_name.trim_end_matches(['"', '\'']);
        let before = unquoted.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || "_-./".contains(c));
        let (name, name_start) = (&unquoted[before.len()..], at + before.len());
        at = sign + 1;
        let start = run_end(text, at, |byte| byte == b' ' || byte == b'\t');
        let hint = match name {
            "value" => std::mem::replace(&mut named, Hint::None),
            "name" => {
                let start = run_end(text, start, |byte| byte == b'"' || byte == b'\'');
                named = Hint::of(
                    &text[start..run_end(text, start, |it| is_base64(it) && it != b'=' || it == b'.')],
                );
                continue;
            }
            _ => Hint::of(name),
        };
        let is_colon = text.as_bytes()[sign] == b':';
        let is_quoted = text[start..].starts_with(['"', '\'']);
        // `arn:aws:secretsmanager:…:secret:name`, `token-service:8080` and `registry/secret:v1` assign nothing.
        let is_glued = is_colon && start == at && !is_quoted && unquoted.len() == quoted_name.len();
        if hint == Hint::None || (is_glued && hint != Hint::Password) {
            continue;
        }
        let lead = text[..name_start].trim_end_matches([' ', '\t', '-', '"', '\'']);
        let opens_line = lead.is_empty() || lead.ends_with('\n');
        let is_whole_line = opens_line && start > at && unquoted.len() == quoted_name.len();
        let span = match text[start..].bytes().next() {
            // What stands below or within such a name has names of its own.
            _ if hint == Hint::Mention => {
                let start = start + usize::from(is_quoted);
                start..run_end(text, start, is_base64)
            }
            Some(b'|' | b'>') if is_whole_line => indented_below(text, name_start),
            Some(b'{' | b'[') if is_colon => continue,
            _ => value_at(text, start, is_whole_line),
        };
        let value = &text[span.clone()];
        // `failed to fetch token: unexpected status`
        let is_sentence = is_colon && !opens_line && !is_quoted && !is_glued && !looks_chosen(value);
        if hint.covers(value) && !is_sentence {
            at = span.end;
            found.push(span);
        } else if !value.contains([':', '=']) || value.len() > 1000 {
            at = span.end;
        }
    }
}

/// Whether it is more than a word, an abbreviation or a number, with the signs that follow one in a sentence.
fn looks_chosen(value: &str) -> bool {
    let value = value.trim_end_matches([':', '.', '!']);
    let is_abbreviation = value.len() <= 6 && value.bytes().all(|byte| byte.is_ascii_uppercase());
    let is_plain = value.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'\'');
    looks_random(value) || !(is_word(value) || is_abbreviation || (is_plain && value.len() < 16))
}

/// The value that begins there, without its quotes.
fn value_at(text: &str, start: usize, is_whole_line: bool) -> Span {
    match text[start..].bytes().next() {
        Some(quote @ (b'"' | b'\'')) => start + 1..closing_quote(text, start + 1, quote),
        _ if is_whole_line => trimmed(text, start..line_end(text, start)),
        _ => {
            let end = run_end(text, start, |byte| !byte.is_ascii_whitespace() && !b"&;\"'\\".contains(&byte));
            let value = &text[start..end];
            let is_variable = value.starts_with("$(") || value.starts_with("${");
            start..if is_variable { end } else { start + value.trim_end_matches([',', ')', ']', '}']).len() }
        }
    }
}

/// Or the end of the text.
fn closing_quote(text: &str, start: usize, quote: u8) -> usize {
    let mut is_escaped = false;
    let closes = |byte: u8| {
        let was_escaped = is_escaped;
        is_escaped = byte == b'\\' && !was_escaped;
        byte == quote && !was_escaped
    };
    text[start..].bytes().position(closes).map_or(text.len(), |length| start + length)
}

/// The lines of YAML that belong to the key which begins at `key`.
fn indented_below(text: &str, key: usize) -> Span {
    let depth = key - text[..key].rfind('\n').map_or(0, |at| at + 1);
    let start = (line_end(text, key) + 1).min(text.len());
    let is_inside = |line: &&str| line.trim().is_empty() || line.len() - line.trim_start().len() > depth;
    let length: usize = text[start..].split_inclusive('\n').take_while(is_inside).map(str::len).sum();
    trimmed(text, start..start + length)
}

/// The `data` and `stringData` of a Secret that the text quotes: in JSON, in YAML, or as Go prints it.
fn quoted_secrets(text: &str, found: &mut Vec<Span>) {
    if !text.contains("ata") {
        return;
    }
    let is_secret = ["kind: Secret", "kind:Secret", r#""kind":"Secret""#, r#""kind": "Secret""#, "Secret{"]
        .iter()
        .any(|mark| {
            text.match_indices(mark).any(|(at, _)| !text[at + mark.len()..].starts_with(char::is_uppercase))
        });
    let mut at = 0;
    while let Some(end) = text[at..].find("ata").map(|it| at + it + "ata".len()) {
        let key = text[at..end].trim_end_matches(|c: char| c.is_ascii_alphabetic()).len() + at;
        let holds_values = match &text[key..end] {
            "stringData" | "StringData" => true,
            "data" | "Data" => is_secret,
            _ => false,
        };
        at = end;
        let Some(rest) = text[end..].trim_start_matches('"').strip_prefix(':').filter(|_| holds_values)
        else {
            continue;
        };
        let start = text.len() - rest.trim_start_matches(' ').len();
        let span = match text[start..].bytes().next() {
            Some(b'{') => start + 1..closing_brace(text, start),
            Some(b'\n' | b'\r') => indented_below(text, key),
            // Go quotes nothing, so nothing tells where the values end.
            _ if text[start..].starts_with("map[") => start..line_end(text, start),
            _ => continue,
        };
        at = span.end;
        found.push(span);
    }
}

fn closing_brace(text: &str, mut at: usize) -> usize {
    while let Some(next) = text[at..].find(['"', '}']).map(|it| at + it) {
        if text[next..].starts_with('}') {
            return next;
        }
        at = (closing_quote(text, next + 1, b'"') + 1).min(text.len());
    }
    text.len()
}
