//! Stand-ins for what a server makes up anew in each run: uids, generated names and times.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

use super::api::title;
use crate::json::meta;

const UID: &[u8] = b"xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx";
const TIME: &[u8] = b"0000-00-00T00:00:00";
/// What a server adds to a `generateName`, which it first cuts to `LONGEST_STEM`.
const SUFFIX: &str = "*****";
const LONGEST_STEM: usize = 58;
/// A name may hold this much of a uid, or more.
const SHORTEST_PART: usize = 5;

#[derive(Default)]
pub(super) struct Aliases {
    /// The title of each object that was made in this run, and whether it still exists.
    uids: HashMap<String, (String, bool)>,
    /// The longest first, since one may be the stem of another.
    generated: BTreeSet<(Reverse<usize>, String)>,
}

impl Aliases {
    pub(super) fn made(&mut self, kind: &str, object: &Value) {
        let (name, stem) = (meta(object, "name"), meta(object, "generateName"));
        let stem = stem.get(..LONGEST_STEM).unwrap_or(stem);
        if !stem.is_empty() && name.strip_prefix(stem).is_some_and(|rest| rest.len() == SUFFIX.len()) {
            self.generated.insert((Reverse(name.len()), name.to_owned()));
        }
        // The name may be made from another's uid. Whether that one still exists is no part of this one's title.
        let title = self.apply(&title(kind, meta(object, "namespace"), name)).replace("a deleted ", "");
        self.uids.insert(meta(object, "uid").to_owned(), (title, true));
    }

    pub(super) fn deleted(&mut self, object: &Value) {
        if let Some((_, exists)) = self.uids.get_mut(meta(object, "uid")) {
            *exists = false;
        }
    }

    pub(super) fn apply(&self, text: &str) -> String {
        let text = without_times(text);
        let (mut plain, mut rest) = (String::new(), &*text);
        while let Some(start) = find(UID, rest) {
            plain += &rest[..start];
            plain += &self.uids.get(&rest[start..][..UID.len()]).map_or("<uid>".to_owned(), stand_in);
            rest = &rest[start + UID.len()..];
        }
        plain += rest;
        plain = self.without_parts_of_uids(plain);
        for (_, name) in &self.generated {
            if plain.contains(name) {
                plain = plain.replace(name, &format!("{}{SUFFIX}", &name[..name.len() - SUFFIX.len()]));
            }
        }
        plain
    }

    /// A word of hexadecimal digits with which a uid begins or ends.
    fn without_parts_of_uids(&self, mut text: String) -> String {
        let is_hexadecimal =
            |word: &&str| word.len() >= SHORTEST_PART && word.bytes().all(|byte| byte.is_ascii_hexdigit());
        let mut parts = Vec::new();
        for word in text.split(|c: char| !c.is_ascii_alphanumeric()).filter(is_hexadecimal) {
            let has_it = |uid: &str| uid.ends_with(word) || uid.replace('-', "").starts_with(word);
            parts.extend(
                self.uids
                    .iter()
                    .find(|(uid, _)| has_it(uid))
                    .map(|(_, object)| (word.to_owned(), stand_in(object))),
            );
        }
        for (part, stand_in) in parts {
            text = text.replace(&part, &stand_in);
        }
        text
    }
}

fn stand_in((title, exists): &(String, bool)) -> String {
    format!("<uid of {}{title}>", if *exists { "" } else { "a deleted " })
}

/// In a shape, `x` is a hexadecimal digit, `0` a decimal one, and `T` may also be a space.
fn find(shape: &[u8], text: &str) -> Option<usize> {
    let fits = |(byte, shape): (&u8, &u8)| match shape {
        b'x' => byte.is_ascii_hexdigit(),
        b'0' => byte.is_ascii_digit(),
        b'T' => matches!(byte, b'T' | b' '),
        _ => byte == shape,
    };
    text.as_bytes().windows(shape.len()).position(|window| window.iter().zip(shape).all(fits))
}

fn without_times(mut text: &str) -> String {
    let mut plain = String::new();
    while let Some(start) = find(TIME, text) {
        plain.extend([&text[..start], "<time>"]);
        text = &text[start + TIME.len()..];
        if let Some(fraction) = text.strip_prefix('.') {
            text = fraction.trim_start_matches(|c: char| c.is_ascii_digit());
        }
        text = text.strip_prefix('Z').unwrap_or(text);
    }
    plain + text
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_the_server_made_up_is_replaced_wherever_it_stands() {
        let uids = [1, 2, 3].map(|n| format!("0000000{n}-aaaa-4bbb-8ccc-ddddddddddd{n}"));
        let object = |name, stem, uid| json!({"metadata": {"name": name, "generateName": stem, "uid": uid}});
        let (parent, child) =
            (object("web-abcde", "web-", &uids[0]), object("web-abcde-fghij", "web-abcde-", &uids[1]));
        let mut aliases = Aliases::default();
        aliases.made("Job", &parent);
        aliases.made("Pod", &child);
        aliases.made("Pod", &object("given", "web-", &String::new()));
        aliases.deleted(&parent);

        assert_eq!(aliases.apply("é web-abcde-fghij, given"), "é web-*****-*****, given");
        assert_eq!(
            aliases.apply(&uids.join("é")),
            "<uid of a deleted Job web-*****>é<uid of Pod web-*****-*****>é<uid>"
        );
        assert_eq!(aliases.apply("data-00000002, 00000004"), "data-<uid of Pod web-*****-*****>, 00000004");
        assert_eq!(aliases.apply("2026-01-02T03:04:05.678Z"), "<time>");
        assert_eq!(
            aliases.apply("é 2026-01-02T03:04:05Z, 2026-01-02 03:04:05.6 UTC"),
            "é <time>, <time> UTC"
        );
        assert_eq!(aliases.apply("2026-01-02"), "2026-01-02");
    }
}
