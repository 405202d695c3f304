//! Reads many objects in the order that costs least.
//!
//! A packed object is written against a sibling. If that one is at hand from the last read, it unpacks in a third of the time.

use std::sync::Arc;

use super::{Body, Purpose};
use crate::key::Key;

pub(crate) fn sort_by_siblings<K>(bodies: &mut [(&Key, &Body<K>)]) {
    bodies.sort_by_cached_key(|(_, body)| body.family());
}

/// Their last good objects: first those that are decoded already, and then the others, sibling after sibling.
#[inline]
pub(crate) fn scan<'a, K: 'a>(
    bodies: impl IntoIterator<Item = (&'a Key, &'a Body<K>)>,
    purpose: Purpose,
) -> impl Iterator<Item = Arc<K>> {
    let (mut bodies, mut packed, mut is_sorted) = (bodies.into_iter().fuse(), Vec::new(), false);
    std::iter::from_fn(move || {
        for (key, body) in &mut bodies {
            match body.decoded() {
                Some(object) => return Some(object),
                None => packed.push((key, body)),
            }
        }
        if !std::mem::replace(&mut is_sorted, true) {
            sort_by_siblings(&mut packed);
        }
        std::iter::from_fn(|| packed.pop()).find_map(|(key, body)| body.object_for(key, purpose))
    })
}
