//! Where the masks of an object stand, in a way that two of its versions agree on.
//!
//! A path joins the keys with dots, and names a list's item by its `name`, as in `spec.env[TOKEN].value`. An item
//! without a name adds nothing, so a new one does not move the others. The second mask under one path is `PATH#2`.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::{MASK, names::looks_random};
use crate::timeline::shown::DEEPEST;

/// Of the lines in which two texts differ, only so many are tried against each other.
const MOST_TEMPLATES: usize = 100;

/// Gives each value that is no map or list to `visit`, with its path, always in the same order.
pub(super) fn leaves(object: &mut Value, visit: &mut dyn FnMut(&str, &mut Value)) {
    leaves_below(object, &mut String::new(), 0, visit);
}

fn leaves_below(value: &mut Value, path: &mut String, depth: usize, visit: &mut dyn FnMut(&str, &mut Value)) {
    let (length, goes_on) = (path.len(), depth < DEEPEST);
    match value {
        _ if path == "metadata.managedFields" => {}
        Value::Object(fields) => {
            for (name, field) in fields {
                path.extend([if depth == 0 { "" } else { "." }, name].into_iter().filter(|_| goes_on));
                leaves_below(field, path, depth + 1, visit);
                path.truncate(length);
            }
        }
        Value::Array(items) => {
            for item in items {
                path.extend(
                    item["name"].as_str().filter(|_| goes_on).into_iter().flat_map(|it| ["[", it, "]"]),
                );
                leaves_below(item, path, depth + 1, visit);
                path.truncate(length);
            }
        }
        leaf => visit(path, leaf),
    }
}

/// The place of the mask with this position under a path.
pub(super) fn place(path: &str, position: usize) -> String {
    if position == 0 { path.to_owned() } else { format!("{path}#{}", position + 1) }
}

/// By path, the texts that have a mask.
pub(super) fn masked_texts(object: &mut Value) -> HashMap<String, Vec<String>> {
    let mut texts = HashMap::<String, Vec<String>>::new();
    leaves(object, &mut |path, leaf| {
        if let Some(text) = leaf.as_str().filter(|text| text.contains(MASK)) {
            texts.entry(path.to_owned()).or_default().push(text.to_owned());
        }
    });
    texts
}

/// What each mask of `masked` stands for, if the rest of it is as in `plain`.
pub(super) fn behind_masks<'a>(masked: &str, plain: &'a str) -> Option<Vec<&'a str>> {
    let (first, masked) = masked.split_once(MASK)?;
    let (between, last) =
        masked.rsplit_once(MASK).map_or((None, masked), |(between, last)| (Some(between), last));
    let (mut rest, mut hidden) = (plain.strip_prefix(first)?.strip_suffix(last)?, Vec::new());
    for piece in between.into_iter().flat_map(|it| it.split(MASK)) {
        let (value, after) = rest.split_once(piece)?;
        hidden.push(value);
        rest = after;
    }
    hidden.push(rest);
    Some(hidden)
}

/// The lines of `text` that `model`, another version of it, has only with masks. Each comes with that line.
fn lines_masked_in<'a>(model: &'a str, text: &'a str) -> Vec<(&'a str, &'a str)> {
    let [of_model, of_text] = [model, text].map(|it| it.lines().collect::<HashSet<&str>>());
    let is_template = |line: &&str| line.contains(MASK) && !of_text.contains(line);
    let templates: Vec<(usize, &str)> =
        model.lines().enumerate().filter(|(_, line)| is_template(line)).take(MOST_TEMPLATES).collect();
    let lengths = [model, text].map(|it| it.lines().count());
    let template_for = |(number, line): (usize, &'a str)| {
        // A mask that is alone on its line fits any, so it counts only for one that can have taken its place.
        let is_in_place = |at: usize| at == number || lengths[0] - at == lengths[1] - number || model == MASK;
        let fits = |(at, template): &&(usize, &str)| {
            (template.trim() != MASK || is_in_place(*at) || looks_random(line))
                && behind_masks(template, line).is_some()
        };
        templates.iter().find(fits).map(|(_, template)| (line, *template))
    };
    let is_open = |(_, line): &(usize, &str)| !of_model.contains(line) && !line.trim().is_empty();
    text.lines().enumerate().filter(is_open).filter_map(template_for).collect()
}

/// Gives the text with the lines that `replacement` knows replaced.
fn replace_lines<'a>(text: &'a str, replacement: impl Fn(&'a str) -> Option<&'a str>) -> String {
    let replace = |whole: &'a str| {
        let line = whole.lines().next().unwrap_or_default();
        [replacement(line).unwrap_or(line), &whole[line.len()..]]
    };
    text.split_inclusive('\n').flat_map(replace).collect()
}

/// Masks in `object` what `model`, another version of it, has masked in the same place. Gives what that was.
pub(super) fn mask_like(model: &mut Value, object: &mut Value) -> Vec<String> {
    let mut hidden: Vec<String> = Vec::new();
    let models = masked_texts(model);
    let mut unchanged = HashSet::<(String, String)>::new();
    leaves(model, &mut |path, leaf| {
        if let Some(text) = leaf.as_str().filter(|_| models.contains_key(path)) {
            unchanged.insert((path.to_owned(), text.to_owned()));
        }
    });
    let mut counts = HashMap::<String, usize>::new();
    let mut own = masked_texts(object);
    leaves(object, &mut |path, leaf| {
        let (Some(models), Value::String(text)) = (models.get(path), leaf) else { return };
        if unchanged.contains(&(path.to_owned(), text.clone())) {
            return;
        }
        let count = counts.entry(path.to_owned()).or_default();
        let own = own.entry(path.to_owned()).or_default();
        *count += 1;
        if *count > MOST_TEMPLATES {
            return;
        }
        let open = models.iter().take(MOST_TEMPLATES).filter(|model| !own.contains(model));
        let Some(lines) = open.map(|model| lines_masked_in(model, text)).find(|it| !it.is_empty()) else {
            return;
        };
        hidden.extend(
            lines.iter().filter_map(|(line, with)| behind_masks(with, line)).flatten().map(str::to_owned),
        );
        let lines: HashMap<&str, &str> = lines.into_iter().collect();
        *text = replace_lines(text, |line| lines.get(line).copied());
        own.push(text.clone());
    });
    hidden
}

/// What the masked keys of `model` stand for, judging by the keys that only `object` has.
pub(super) fn behind_keys(model: &Value, object: &Value) -> Vec<String> {
    let (Some(models), Some(fields)) = (model.as_object(), object.as_object()) else {
        let items = model.as_array().into_iter().flatten().zip(object.as_array().into_iter().flatten());
        return items.flat_map(|(model, item)| behind_keys(model, item)).collect();
    };
    let templates = Vec::from_iter(models.keys().filter(|key| key.contains(MASK)).take(MOST_TEMPLATES));
    let behind = |(key, value): (&String, &Value)| match models.get(key) {
        Some(model) => behind_keys(model, value),
        None => {
            templates.iter().filter_map(|it| behind_masks(it, key)).flatten().map(str::to_owned).collect()
        }
    };
    fields.iter().filter(|(key, _)| *key != "managedFields").flat_map(behind).collect()
}
