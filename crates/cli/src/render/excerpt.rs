//! The parts of two long texts in which they differ.

use std::ops::Range;

use crate::timeline::pairing::edits;

/// In characters: a value in a brief line, and what it keeps before a difference.
const BRIEF: [usize; 2] = [60, 15];
/// The words and signs around a change.
const CONTEXT: usize = 10;
const MOST_PLACES: usize = 5;
/// In characters, of one side of one place.
const LONGEST_PLACE: usize = 240;

/// Part of a text, with dots where some is left out.
fn cut(text: &[char], range: Range<usize>) -> String {
    let (start, end) = (range.start.min(text.len()), range.end.min(text.len()));
    let dots = |is_cut: bool| if is_cut { "..." } else { "" };
    format!("{}{}{}", dots(start > 0), String::from_iter(&text[start..end]), dots(end < text.len()))
}

/// At most `length` characters.
pub(super) fn start(text: &str, length: usize) -> String {
    match text.char_indices().nth(length) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

pub(super) fn at_first_difference(old: &str, new: &str) -> [String; 2] {
    let ([length, lead], sides) = (BRIEF, [old, new].map(|text| text.chars().collect::<Vec<char>>()));
    let common = sides[0].iter().zip(&sides[1]).take_while(|(one, other)| one == other).count();
    let is_whole = sides.iter().all(|side| side.len() <= length);
    let start = if is_whole || common + lead <= length { 0 } else { common - lead };
    sides.map(|side| cut(&side, start..start + length))
}

/// The old and the new text of the first few places, and the number of all.
pub(super) fn places(old: &str, new: &str) -> (Vec<[String; 2]>, usize) {
    let sides = [old, new].map(words);
    let groups = similar::group_diff_ops(edits(&sides[0], &sides[1]), CONTEXT);
    let place = |group: &Vec<similar::DiffOp>| {
        let (first, last) = group.first().zip(group.last())?;
        let ranges =
            [first.old_range().start..last.old_range().end, first.new_range().start..last.new_range().end];
        let texts =
            [0, 1].map(|side| sides[side][ranges[side].clone()].concat().chars().collect::<Vec<char>>());
        let common = texts[0].iter().zip(&texts[1]).take_while(|(one, other)| one == other).count();
        let start = common.saturating_sub(LONGEST_PLACE / 3);
        Some([0, 1].map(|side| {
            let text = cut(&texts[side], start..start + LONGEST_PLACE);
            let before = if ranges[side].start > 0 && start == 0 { "..." } else { "" };
            let after =
                if ranges[side].end < sides[side].len() && !text.ends_with("...") { "..." } else { "" };
            format!("{before}{text}{after}")
        }))
    };
    (groups.iter().take(MOST_PLACES).filter_map(place).collect(), groups.len())
}

/// Each run of letters and digits, with the one sign after it.
fn words(text: &str) -> Vec<&str> {
    text.split_inclusive(|c: char| !c.is_alphanumeric()).collect()
}

#[test]
fn a_difference_is_shown_wherever_it_is() {
    let long = |word: &str| format!("{}{word} {}", "same ".repeat(500), "é".repeat(5000));
    let [old, new] = at_first_difference(&long("one"), &long("two"));
    assert!(old.contains("one") && new.contains("two") && old.chars().count() == 66, "{old}");
    assert_eq!(at_first_difference("nginx:1", "nginx:2"), ["nginx:1", "nginx:2"]);
    let (shown, count) = places(&format!("a {}", long("one")), &format!("b {}", long("two")));
    assert!(count == 2 && shown[0][1].starts_with("b same") && shown[1][0].contains("one"), "{shown:?}");
    assert!(shown.iter().flatten().all(|side| side.chars().count() <= LONGEST_PLACE + 6));
}
