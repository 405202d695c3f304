//! The order of resourceVersions.

use std::cmp::Ordering;

/// Kubernetes orders decimals of any length without leading zeros. Anything else is only equal or not.
pub fn compare(left: &str, right: &str) -> Option<Ordering> {
    let decimal =
        |text: &str| !text.is_empty() && !text.starts_with('0') && text.bytes().all(|b| b.is_ascii_digit());
    if left == right {
        Some(Ordering::Equal)
    } else {
        (decimal(left) && decimal(right)).then(|| (left.len(), left).cmp(&(right.len(), right)))
    }
}

/// Whether a state at `held` is known to include the write at `wanted`.
pub fn covers(held: &str, wanted: &str) -> bool {
    compare(held, wanted).is_some_and(Ordering::is_ge)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_order_as_numbers_of_any_length() {
        assert!(covers("10", "9") && covers("9", "9") && !covers("9", "10"));
        assert!(covers("340282366920938463463374607431768211457", "340282366920938463463374607431768211456"));
    }

    #[test]
    fn opaque_versions_are_only_equal_or_not() {
        assert!(covers("abc", "abc"));
        for (left, right) in [("b", "a"), ("010", "9"), ("5", ""), ("5", "-1")] {
            assert_eq!(compare(left, right), None);
        }
    }
}
