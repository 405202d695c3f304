//! One test for each recovery rule.
