//! What the name of a field, a variable or a flag says about its value, and what a value looks like.
//!
//! Kubernetes is full of fields such as `secretName` and `existingSecret` that only refer to a credential. So the
//! end of a name counts most, and the vaguer a name is, the more its value must look like a credential.

/// From the least sure to the surest.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(super) enum Hint {
    None,
    /// `API_KEY_STRIPE`, `checksum/secrets`: a credential or a digest of one, if the value is long and random.
    Mention,
    /// `secret`, `secretKey`: a credential, unless the value can be the name of one.
    Vague,
    /// `token`, `AWS_SECRET_ACCESS_KEY`.
    Credential,
    /// A credential that a person may have chosen, so even a number can be one.
    Password,
}

const PASSWORDS: [&str; 4] = ["password", "passwd", "passphrase", "requirepass"];
const CREDENTIALS: [&str; 13] = [
    "token",
    "apikey",
    "accesskey",
    "accountkey",
    "appkey",
    "authkey",
    "licensekey",
    "masterkey",
    "clientkeydata",
    "secretkeybase",
    "apisecret",
    "appsecret",
    "clientsecret",
];
const VAGUE: [&str; 8] = [
    "secret",
    "secretkey",
    "privatekey",
    "encryptionkey",
    "signingkey",
    "credential",
    "credentials",
    "passwords",
];
const MENTIONS: [&str; 7] = ["passw", "secret", "token", "credential", "key", "auth", "salt"];
/// The last words of names that refer to a credential, or describe it.
const REFERENCES: [&str; 11] =
    ["name", "names", "ref", "id", "uid", "arn", "file", "path", "dir", "version", "fingerprint"];
/// The last words of those keys of a Secret which say where to connect and as whom, and prove nothing.
const SETTINGS: [&str; 48] = [
    "account",
    "addr",
    "address",
    "brokers",
    "bucket",
    "cluster",
    "database",
    "db",
    "dbname",
    "dir",
    "domain",
    "driver",
    "email",
    "endpoint",
    "engine",
    "env",
    "environment",
    "host",
    "hostname",
    "hosts",
    "id",
    "issuer",
    "level",
    "locale",
    "login",
    "mode",
    "name",
    "namespace",
    "port",
    "project",
    "protocol",
    "provider",
    "queue",
    "region",
    "role",
    "schema",
    "server",
    "servers",
    "service",
    "sslmode",
    "timezone",
    "topic",
    "type",
    "tz",
    "uri",
    "url",
    "user",
    "username",
];
/// Values that say how a thing is set up, whatever their name is.
const SWITCHES: [&str; 14] = [
    "true", "false", "yes", "no", "on", "off", "null", "nil", "none", "enabled", "disabled", "required",
    "optional", "default",
];
const COMMON_WORDS: [&str; 6] =
    ["development", "localhost", "postgres", "postgresql", "production", "standard"];
/// Longer letters alone are a passphrase.
const LONGEST_WORD: usize = 12;
/// Of a longer name, only this much of its end is read.
const LONGEST_NAME: usize = 96;

/// Its letters, in lower case.
fn squeezed<'a>(name: &str, buffer: &'a mut [u8; LONGEST_NAME]) -> &'a str {
    let end = &name.as_bytes()[name.len().saturating_sub(LONGEST_NAME)..];
    let letters = end.iter().filter(|byte| byte.is_ascii_alphabetic());
    let mut length = 0;
    for letter in letters {
        buffer[length] = letter.to_ascii_lowercase();
        length += 1;
    }
    str::from_utf8(&buffer[..length]).unwrap_or_default()
}

/// `pass` of `DB_PASS`, `db.pass` and `dbPass`, but not of `bypass`.
fn last_word(name: &str) -> &str {
    let name = name.trim_end_matches(|c: char| !c.is_ascii_alphabetic());
    let letters = &name[name.trim_end_matches(|c: char| c.is_ascii_alphabetic()).len()..];
    let hump = letters
        .as_bytes()
        .windows(2)
        .rposition(|it| it[0].is_ascii_lowercase() && it[1].is_ascii_uppercase());
    &letters[hump.map_or(0, |at| at + 1)..]
}

fn is_among(word: &str, words: &[&str]) -> bool {
    words.iter().any(|it| it.eq_ignore_ascii_case(word))
}

impl Hint {
    pub(super) fn of(name: &str) -> Self {
        let mut buffer = [0; LONGEST_NAME];
        let letters = squeezed(name, &mut buffer);
        // Most names end here.
        let mentions =
            |it: &[u8]| matches!(it, b"pas" | b"pwd" | b"sec" | b"tok" | b"cre" | b"key" | b"aut" | b"sal");
        if !letters.as_bytes().windows(3).any(mentions) {
            return Self::None;
        }
        let (word, ends) =
            (last_word(name), |endings: &[&str]| endings.iter().any(|it| letters.ends_with(it)));
        let is_variable = !name.bytes().any(|byte| byte.is_ascii_lowercase());
        if ends(&PASSWORDS) || (is_among(word, &["pass", "pwd"]) && name != "PWD") {
            Self::Password
        } else if ends(&CREDENTIALS) || (ends(&VAGUE) && is_variable) {
            Self::Credential
        } else if ends(&VAGUE) || is_among(word, &["auth"]) {
            Self::Vague
        } else if is_among(word, &REFERENCES) || letters.contains("public") {
            Self::None
        } else if MENTIONS.iter().any(|it| letters.contains(it)) {
            Self::Mention
        } else {
            Self::None
        }
    }

    /// Whether a value under such a name is a credential.
    pub(super) fn covers(self, value: &str) -> bool {
        let value = value.trim();
        match self {
            Self::None => false,
            _ if value.is_empty() || is_among(value, &SWITCHES) || is_placeholder(value) => false,
            Self::Mention => value.len() >= 16 && value.bytes().all(is_base64) && looks_random(value),
            Self::Vague => !can_be_a_name(value),
            Self::Credential | Self::Password => true,
        }
    }
}

/// Whether this entry of a Secret is a setting such as `username: postgres`, which other objects repeat by right.
pub(super) fn is_setting(key: &str, value: &str) -> bool {
    let is_named_so = is_among(last_word(key), &SETTINGS) && !key.to_ascii_lowercase().contains("secret");
    Hint::of(key) < Hint::Vague
        && (is_among(value, &COMMON_WORDS) || (is_named_so && random_parts(value).next().is_none()))
        || is_among(value, &SWITCHES)
}

/// `$(PASSWORD)`, `${PASSWORD}`, `$1`, the start of `$(cat FILE)`, `{{ .password }}`, `<set to the key …>` or the path of a file.
fn is_placeholder(value: &str) -> bool {
    let is_between = |open: &str, close: &str| value.starts_with(open) && value.ends_with(close);
    let is_variable =
        |name: &str| name.len() > 2 && name.bytes().all(|it| it.is_ascii_uppercase() || it == b'_');
    [("$(", ")"), ("${", "}"), ("{{", "}}"), ("<", ">")].iter().any(|(open, close)| is_between(open, close))
        || value.strip_prefix('$').is_some_and(is_variable)
        || matches!(value.as_bytes(), [b'$', b'1'..=b'9'])
        || value.strip_prefix("$(").is_some_and(is_word)
        || (value.starts_with('/') && value[1..].contains('/') && can_be_a_name(value))
}

pub(super) fn can_be_a_name(value: &str) -> bool {
    value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./:, ".contains(&byte))
        && !looks_random(value)
}

pub(super) fn is_base64(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/' | b'=' | b'-' | b'_')
}

/// A short word or number, which other text has by chance.
pub(super) fn is_word(text: &str) -> bool {
    let is_lower = |part: &[u8]| part.iter().all(u8::is_ascii_lowercase);
    match text.as_bytes() {
        [first, rest @ ..] if first.is_ascii_alphabetic() => rest.len() < LONGEST_WORD && is_lower(rest),
        bytes => bytes.len() < 8 && bytes.iter().all(u8::is_ascii_digit),
    }
}

/// Whether some run of letters and digits changes between digits, capitals and small letters as no word does.
pub(super) fn looks_random(text: &str) -> bool {
    text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|run| run.len() >= 6).any(|run| {
        let pairs = || run.as_bytes().windows(2);
        let digits = pairs().filter(|it| it[0].is_ascii_digit() != it[1].is_ascii_digit()).count();
        let humps = pairs().filter(|it| it[0].is_ascii_lowercase() && it[1].is_ascii_uppercase()).count();
        digits >= 3 || (run.len() >= 12 && (digits + humps) * 5 >= run.len()) || run.len() >= 32
    })
}

/// The long random runs of a text, such as the key in a webhook's URL.
pub(super) fn random_parts(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split_whitespace().filter(|word| !word.contains("@sha256:"));
    let runs = words.flat_map(|word| word.split(|c: char| !c.is_ascii_alphanumeric()));
    runs.filter(|run| run.len() >= 16 && looks_random(run))
}
