//! The paths that `--focus` and `--ignore` take.

use std::str::FromStr;

/// A path such as `spec.containers[web].image`. `*` is any field or item, and a list's step may be left out.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct FieldPath(pub(crate) Vec<String>);

impl FromStr for FieldPath {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "expected a path such as spec.containers[*].image or metadata.labels[a.io/b]";
        let mut chars = text.strip_prefix('.').unwrap_or(text).chars();
        let (mut steps, mut step, mut closed) = (Vec::new(), String::new(), false);
        while let Some(c) = chars.next() {
            match c {
                '\\' => step.push(chars.next().ok_or(EXPECTED)?),
                '.' if step.is_empty() && !closed => return Err(EXPECTED),
                '.' => steps.extend((!step.is_empty()).then(|| std::mem::take(&mut step))),
                '[' => {
                    steps.extend((!step.is_empty()).then(|| std::mem::take(&mut step)));
                    let (inside, rest) = chars.as_str().split_once(']').ok_or(EXPECTED)?;
                    steps.push(if inside.is_empty() { "*" } else { inside.trim_matches(['"', '\'']) }.into());
                    chars = rest.chars();
                }
                // None of these is in a field's name, and a path that matches nothing would hide everything.
                ']' | ',' | '{' | '}' | ' ' => return Err(EXPECTED),
                c => step.push(c),
            }
            closed = c == '[';
        }
        match (step.is_empty(), closed) {
            (true, false) => return Err(EXPECTED),
            (true, true) => {}
            (false, _) => steps.push(step),
        }
        Ok(Self(steps))
    }
}

/// The path of a map's field, in a spelling that parses.
pub(crate) fn field_below(path: &str, name: &str) -> String {
    let dot = if path.is_empty() { "" } else { "." };
    let is_plain = |c: char| c.is_alphanumeric() || "-_/:$".contains(c);
    match name {
        _ if !name.is_empty() && name.chars().all(is_plain) => format!("{path}{dot}{name}"),
        _ if !name.contains([']', '"', '\'']) => format!("{path}[{name}]"),
        _ => format!(
            "{path}{dot}{}",
            name.chars().map(|c| if is_plain(c) { c.into() } else { format!("\\{c}") }).collect::<String>()
        ),
    }
}

/// The path of a list's item, by its name if it has one.
pub(crate) fn item_below(path: &str, position: usize, name: &str) -> String {
    if name.is_empty() || name.contains(']') {
        format!("{path}[{position}]")
    } else {
        format!("{path}[{name}]")
    }
}

impl std::fmt::Display for FieldPath {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0.iter().fold(String::new(), |path, step| field_below(&path, step)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_with_dots_can_be_written_in_each_usual_way() {
        for text in [r"metadata.labels.a\.io/b", ".metadata.labels[a.io/b]", "metadata['labels'][\"a.io/b\"]"]
        {
            assert_eq!(text.parse::<FieldPath>().unwrap().0, ["metadata", "labels", "a.io/b"]);
        }
        for name in ["a", "a.io/b", "a b", "a]\"b"] {
            assert_eq!(field_below("data", name).parse::<FieldPath>().unwrap().0, ["data", name]);
        }
        for text in ["", "a..b", "a.", "a[b", "a,b", "{.a}"] {
            assert!(text.parse::<FieldPath>().is_err(), "{text}");
        }
    }
}
