//! The informer crate.
