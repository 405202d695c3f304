//! Fits a text into a field that the server limits.

/// How a text that was cut ends.
pub(super) const CUT_MARK: &str = " [cut]";

/// At most `limit` bytes of it, in whole characters.
pub(super) fn cut(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    let mark = if limit >= CUT_MARK.len() { CUT_MARK } else { "" };
    text[..text.floor_char_boundary(limit - mark.len())].to_owned() + mark
}

#[test]
fn it_fits_the_limit_and_splits_no_character() {
    assert_eq!([12, 11, 10, 3].map(|limit| cut("éééééé", limit)), ["éééééé", "éé [cut]", "éé [cut]", "é"]);
}
