//! Changes one value of a kubeconfig's text, and leaves its comments, order and style.
//!
//! No place is worked out from the syntax. Each likely edit is tried, and one counts only if the text then reads as
//! exactly the data that is wanted.

use std::ops::Range;

use serde_json::Value;

use super::file::documents;

/// Sets a key in the `config` of a user's `auth-provider`, which has a `refresh-token`.
pub(super) fn set(text: &str, user: &str, key: &str, value: &str) -> Result<String, String> {
    let mut wanted: Vec<Value> = documents(text)?;
    let users = wanted.iter_mut().filter_map(|it| it.get_mut("users")?.as_array_mut()).flatten();
    let is_ours = |entry: &&mut Value| match &entry["name"] {
        Value::String(name) => name == user,
        other => serde_json::from_str::<Value>(user).is_ok_and(|name| name == *other),
    };
    let config = { users }.find(is_ours).and_then(|entry| entry.pointer_mut("/user/auth-provider/config"));
    let config = config.and_then(Value::as_object_mut).ok_or(format!("it has no user {user:?} any more"))?;
    let old = config.insert(key.to_owned(), value.into());
    if old.as_ref().is_some_and(|old| old == value) {
        return Ok(text.to_owned());
    }

    let edits = match old.as_ref().map(|old| old.as_str().unwrap_or_default()) {
        Some("") => fill(text, key, value),
        Some(old) => replace(text, old, value),
        None => insert(text, key, value),
    };
    let edited =
        edits.into_iter().map(|(place, new)| [&text[..place.start], &new, &text[place.end..]].concat());
    let exact = { edited }.find(|edited| documents::<Value>(edited).is_ok_and(|read| read == wanted));
    // As for a value that is folded over lines. kubectl always writes the whole file anew.
    let anew = || wanted.iter().map(|it| format!("{it:#}\n")).collect::<Vec<String>>().join("---\n");
    Ok(exact.unwrap_or_else(anew))
}

type Edits = Vec<(Range<usize>, String)>;

/// Plain where every YAML reader takes that for a string.
fn spellings(value: &str) -> impl Iterator<Item = String> {
    let is_plain = value.len() > 5
        && value.starts_with(|c: char| c.is_ascii_alphabetic())
        && value.chars().all(|c| c.is_ascii_alphanumeric() || "-_.=+/".contains(c));
    is_plain.then(|| value.to_owned()).into_iter().chain([Value::from(value).to_string()])
}

fn replace(text: &str, old: &str, value: &str) -> Edits {
    let edits = text.match_indices(old).flat_map(|(at, _)| {
        let (place, quoted) = (at..at + old.len(), Value::from(value).to_string());
        match text[..at].ends_with(['"', '\'']) && text[place.end..].starts_with(['"', '\'']) {
            true => vec![(place.clone(), value.to_owned()), (at - 1..place.end + 1, quoted)],
            false => spellings(value).map(|new| (place.clone(), new)).collect(),
        }
    });
    edits.collect()
}

/// For a key whose value is empty or null.
fn fill(text: &str, key: &str, value: &str) -> Edits {
    let edits = text.match_indices(key).filter_map(|(at, _)| {
        let start = at + text[at..].find(':')? + 1;
        let rest = text[start..].trim_start_matches(' ');
        let rest = ["\"\"", "''", "null", "~"].iter().find_map(|nothing| rest.strip_prefix(nothing));
        Some((start..rest.map_or(start, |rest| text.len() - rest.len()), format!(" {}", Value::from(value))))
    });
    edits.collect()
}

/// Before the `refresh-token`, in its style.
fn insert(text: &str, key: &str, value: &str) -> Edits {
    let line_break = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let edits = text.match_indices("refresh-token").flat_map(|(at, _)| {
        let before = text[..at].trim_end_matches(['"', '\'']);
        let (place, indent) = (before.len()..before.len(), before.rsplit('\n').next().unwrap_or_default());
        let in_block = spellings(value).map(move |value| format!("{key}: {value}{line_break}{indent}"));
        let in_braces = format!("\"{key}\": {}, ", Value::from(value));
        in_block.chain([in_braces]).map(move |new| (place.clone(), new))
    });
    edits.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Another user has the same tokens, and must keep them.
    fn file(config: &str) -> String {
        let user =
            |name, config| format!("- name: {name}\n  user:\n    auth-provider:\n      config:{config}\n");
        let other = user("other", " {id-token: old, refresh-token: r}");
        format!("# old id-token: kept\nusers:\n{other}{}x: [007, 'y'] # kept\n", user("me", config))
    }

    #[test]
    fn only_the_value_changes_in_any_style() {
        let cases = [
            ("\n        id-token: old # c\n        refresh-token: r", "old", "newest"),
            ("\n        id-token: 'old'\n        refresh-token: r", "old", "newest"),
            ("\n        id-token:\n        refresh-token: r", "id-token:", "id-token: \"newest\""),
            (" {id-token: '', refresh-token: r}", "''", "\"newest\""),
            ("\n        refresh-token: r", "refresh", "id-token: newest\n        refresh"),
            (r#" {"refresh-token": "r"}"#, "{", r#"{"id-token": "newest", "#),
        ];
        for (config, from, to) in cases {
            for line_break in ["\n", "\r\n"] {
                let [before, after] =
                    [file(config), file(&config.replace(from, to))].map(|it| it.replace('\n', line_break));
                assert_eq!(set(&before, "me", "id-token", "newest").unwrap(), after);
            }
        }
    }

    #[test]
    fn a_hostile_or_folded_value_stays_a_value() {
        for config in
            [" {id-token: old, refresh-token: r}", " {id-token: \"o\\\n          ld\", refresh-token: r}"]
        {
            for value in ["a, exec: {command: x}", "1e3", "no", "a\"\nb: 'c"] {
                let edited = set(&file(config), "me", "id-token", value).unwrap();
                let users = &documents::<Value>(&edited).unwrap()[0]["users"];
                let config = |user: usize| &users[user]["user"]["auth-provider"]["config"];
                assert_eq!(*config(1), serde_json::json!({"id-token": value, "refresh-token": "r"}));
                assert_eq!(config(0)["id-token"], "old");
            }
        }
    }
}
