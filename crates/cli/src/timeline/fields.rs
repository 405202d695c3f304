//! The fields in which two versions of an object differ.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use kube_informer_model::Shape;
use kube_informer_model::field_set::Owners;
use serde_json::{Map, Value};

use super::blame::{self, Entries, Evidence, Span};
use super::pairing::{Pair, pair};
use super::shown::{Cursor, DEEPEST, ShownFields};
use crate::field_path::{field_below, item_below};

type Context = Arc<[(String, Value)]>;

#[derive(Debug)]
pub(crate) struct FieldChange {
    pub(crate) path: String,
    pub(crate) old: Option<Value>,
    pub(crate) new: Option<Value>,
    /// It is a list, of which the order has changed.
    pub(crate) is_reordered: bool,
    pub(crate) by: Vec<String>,
    /// If it lies in a list's item that has no key, that item's unchanged fields.
    pub(crate) context: Option<Context>,
    /// Not noise, and not left out by `--focus` or `--ignore`. Otherwise it has no values.
    pub(crate) is_shown: bool,
}

/// A map goes by its fields and a list by its items. An item that comes or goes is one change, as is a plain list.
pub(super) fn changes(
    old: &Value,
    new: &Value,
    span: Span,
    shape: &Shape,
    shown: &ShownFields,
) -> Vec<FieldChange> {
    let entries = [old, new].map(Entries::of);
    let mut walk =
        Walk { span, has_old_entries: !entries[0].is_empty(), changes: Vec::new(), evidence: Vec::new() };
    let (owners, cursor) = (entries.each_ref().map(|it| Some(&it.owners)), Some(shown.root()));
    walk.compare(
        Some(old),
        Some(new),
        Place { path: String::new(), depth: 0, cursor, shape, owners, whole: None, context: None },
    );
    let writers = blame::writers(&entries[0], &entries[1], span, &walk.evidence);
    walk.changes.into_iter().zip(writers).map(|(change, by)| FieldChange { by, ..change }).collect()
}

struct Walk<'a> {
    span: Span,
    has_old_entries: bool,
    changes: Vec<FieldChange>,
    evidence: Vec<Evidence<'a>>,
}

struct Place<'a> {
    path: String,
    depth: usize,
    /// `None` where nothing is shown.
    cursor: Option<Cursor<'a>>,
    shape: &'a Shape,
    /// In the old version and in the new.
    owners: [Option<&'a Owners>; 2],
    /// The owners of the value above it that can only be owned as a whole.
    whole: Option<&'a [usize]>,
    context: Option<Context>,
}

impl<'a> Place<'a> {
    fn field(&self, name: &str) -> Self {
        Self {
            path: field_below(&self.path, name),
            depth: self.depth + 1,
            cursor: self.cursor.as_ref().and_then(|cursor| cursor.field(name)),
            shape: shape_under(self.shape, name, self.depth),
            owners: self.owners.map(|owners| owners?.field(name)),
            whole: self.whole,
            context: self.context.clone(),
        }
    }

    fn item(&self, pair: &Pair<'_>) -> Self {
        let cursor = self.cursor.as_ref().and_then(|cursor| cursor.item(pair.position(), &pair.name));
        let context = cursor.as_ref().map(|at| pair.context(at, self.depth + 1)).filter(|it| !it.is_empty());
        Self {
            path: item_below(&self.path, pair.position(), &pair.name),
            depth: self.depth + 1,
            cursor,
            context: context.map(Context::from).or_else(|| self.context.clone()),
            shape: self.shape.item(),
            owners: [(self.owners[0], pair.old), (self.owners[1], pair.new)]
                .map(|(owners, item)| owners?.item(item?.0)),
            whole: self.whole,
        }
    }
}

/// Every kind has the same metadata, also one that we do not know.
pub(crate) fn shape_under<'a>(shape: &'a Shape, name: &str, depth: usize) -> &'a Shape {
    if depth == 0 && name == "metadata" { Shape::metadata() } else { shape.under(name) }
}

/// The fields of a side, unless it is something else. One that is absent has none, if the other has some.
fn as_maps<'v>(
    old: Option<&'v Value>,
    new: Option<&'v Value>,
) -> Option<[Option<&'v Map<String, Value>>; 2]> {
    let [old, new] = [old, new].map(|side| side.map(Value::as_object));
    let has_fields = [old, new].iter().flatten().flatten().any(|map| !map.is_empty());
    (has_fields && old != Some(None) && new != Some(None)).then(|| [old.flatten(), new.flatten()])
}

impl<'a> Walk<'a> {
    fn compare(&mut self, old: Option<&'a Value>, new: Option<&'a Value>, mut at: Place<'a>) {
        if old == new || (at.cursor.is_none() && at.path == "metadata.managedFields") {
            return;
        }
        at.whole = at.whole.or_else(|| self.owners_of_whole(new?, &at));
        let (is_whole, first) = (at.whole.is_some(), self.evidence.len());
        // A focus may lie further down.
        let must_descend = at.cursor.as_ref().is_some_and(|cursor| !cursor.in_focus());
        let is_whole_item = at.path.ends_with(']') && (old.is_none() || new.is_none());
        let lists =
            [old, new].map(|side| side.map_or(Some(&[][..]), |value| value.as_array().map(Vec::as_slice)));
        match (as_maps(old, new), lists) {
            _ if at.depth > DEEPEST => self.add(old, new, false, at),
            (Some(maps), _) if must_descend || !is_whole_item => {
                let names: BTreeSet<&String> = maps.into_iter().flatten().flat_map(Map::keys).collect();
                for name in names {
                    let [old, new] = maps.map(|map| map?.get(name));
                    if old != new {
                        self.compare(old, new, at.field(name));
                    }
                }
            }
            (_, [Some(before), Some(after)])
                if must_descend || before.iter().chain(after).any(Value::is_object) =>
            {
                let pairing = pair(before, after, at.shape);
                for pair in &pairing.pairs {
                    let [old, new] = [pair.old, pair.new].map(|side| side.map(|(_, item)| item));
                    if old != new {
                        self.compare(old, new, at.item(pair));
                    }
                }
                if pairing.is_reordered {
                    self.add(old, new, true, at);
                }
            }
            _ => self.add(old, new, false, at),
        }
        // The owner of the whole has made one of these changes, and others may have made the rest.
        if is_whole && self.span == Span::Gap && self.evidence.len() > first + 1 {
            self.evidence[first..].iter_mut().for_each(|evidence| evidence.owners.clear());
        }
    }

    /// An empty set on a map can also mean that only its presence is owned.
    fn owners_of_whole(&self, new: &Value, at: &Place<'a>) -> Option<&'a [usize]> {
        let is_whole = match at.shape.is_known() {
            true => at.shape.is_atomic(),
            false => new.is_array() || (new.is_object() && self.has_old_entries),
        };
        let has_parts = at.owners.iter().flatten().any(|owners| owners.is_granular());
        at.owners[1].map(Owners::here).filter(|here| is_whole && !has_parts && !here.is_empty())
    }

    fn add(&mut self, old: Option<&Value>, new: Option<&Value>, is_reordered: bool, at: Place<'a>) {
        let mut evidence = Evidence::default();
        match (at.whole, old, new) {
            (Some(owners), ..) => evidence.owners.push(owners),
            (None, Some(Value::Array(old)), Some(Value::Array(new))) if !is_reordered => {
                evidence.removed_from = owners_of_others(old, new, at.owners[0]);
                if self.span != Span::Gap || evidence.removed_from.is_none() {
                    evidence.owners = owners_of_others(new, old, at.owners[1]).unwrap_or_default();
                }
            }
            (None, _, Some(_)) if !is_reordered => {
                at.owners[1].iter().for_each(|it| it.collect(&mut evidence.owners))
            }
            // Nobody owns an order.
            (None, _, Some(_)) => evidence.removed_from = Some(Vec::new()),
            (None, _, None) => {
                let former = evidence.removed_from.insert(Vec::new());
                at.owners[0].iter().for_each(|owners| owners.collect(former));
            }
        }
        let cursor = at.cursor.as_ref().filter(|it| it.in_focus());
        let [old, new] = [old, new].map(|side| Some(cursor?.pruned(side?, at.depth)));
        let is_shown = cursor.is_some() && old != new;
        let Place { path, context, .. } = at;
        self.changes.push(FieldChange { path, old, new, is_reordered, by: Vec::new(), context, is_shown });
        self.evidence.push(evidence);
    }
}

/// The owners of the items that `other` lacks, or `None` if it has them all.
fn owners_of_others<'a>(
    list: &[Value],
    other: &[Value],
    owners: Option<&'a Owners>,
) -> Option<Vec<&'a [usize]>> {
    let (other, mut groups): (HashSet<&Value>, _) = (other.iter().collect(), None);
    for position in (0..list.len()).filter(|at| !other.contains(&list[*at])) {
        let groups = groups.get_or_insert_with(Vec::new);
        owners.and_then(|owners| owners.item(position)).iter().for_each(|item| item.collect(groups));
    }
    groups
}

/// `old`, with only the changes at these paths made.
pub(super) fn blend(old: &Value, new: &Value, shape: &Shape, paths: &[&str]) -> Value {
    let paths: BTreeSet<&str> = paths.iter().copied().collect();
    blend_at(Some(old), Some(new), shape, ("", 0), &paths).unwrap_or_default()
}

fn blend_at(
    old: Option<&Value>,
    new: Option<&Value>,
    shape: &Shape,
    (path, depth): (&str, usize),
    paths: &BTreeSet<&str>,
) -> Option<Value> {
    let has_below = |opening: char| {
        let start = format!("{path}{opening}");
        paths.range(&*start..).next().is_some_and(|next| next.starts_with(&start))
    };
    let is_reached = depth == 0 || has_below('.') || has_below('[');
    if !is_reached || old == new {
        return if paths.contains(path) { new } else { old }.cloned();
    }
    if let Some(maps) = as_maps(old, new) {
        let names: BTreeSet<&String> = maps.into_iter().flatten().flat_map(Map::keys).collect();
        let field = |name: &String| {
            let ([old, new], below) = (maps.map(|map| map?.get(name)), field_below(path, name));
            Some((
                name.clone(),
                blend_at(old, new, shape_under(shape, name, depth), (&below, depth + 1), paths)?,
            ))
        };
        let fields: Map<String, Value> = names.into_iter().filter_map(field).collect();
        return (new.is_some() || !fields.is_empty()).then_some(Value::Object(fields));
    }
    let [before, after] =
        [old, new].map(|side| side.and_then(Value::as_array).map_or(&[][..], Vec::as_slice));
    // Each with its place. The old order stands, unless the new one is among the changes.
    let mut items: Vec<(usize, Option<Value>)> = before.iter().cloned().map(Some).enumerate().collect();
    for pair in pair(before, after, shape).pairs {
        let [was, is] = [pair.old, pair.new].map(|side| side.map(|(_, item)| item));
        let below = item_below(path, pair.position(), &pair.name);
        let mut item = blend_at(was, is, shape.item(), (&below, depth + 1), paths);
        if let (Some(Value::Object(fields)), Some(key), Some(whole)) = (&mut item, pair.key, is.or(was)) {
            fields.entry(key).or_insert_with(|| whole[key].clone());
        }
        match pair.old {
            Some((from, _)) => {
                items[from] = (if paths.contains(path) { pair.position() } else { from }, item)
            }
            None => items.push((pair.position(), item)),
        }
    }
    // An added item goes before the old one that had its place.
    items.reverse();
    items.sort_by_key(|(place, _)| *place);
    let items: Vec<Value> = items.into_iter().filter_map(|(_, item)| item).collect();
    (new.is_some() || !items.is_empty()).then_some(Value::Array(items))
}
