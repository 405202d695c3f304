//! What a list gathers for each of its objects, in chunks of a bounded size.
//!
//! One `Vec` would be moved whole when it grows, in a step as long as the list, and could only be freed whole.

/// Large enough that an allocator takes a chunk from the system and gives it back, and leaves no hole among the objects.
const CHUNK: usize = if cfg!(test) { 3 } else { 16 * 1024 };

/// No chunk is empty.
pub(super) struct ChunkedVec<T>(Vec<Vec<T>>);

impl<T> Default for ChunkedVec<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> ChunkedVec<T> {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn push(&mut self, item: T) {
        match self.0.last_mut() {
            Some(top) if top.len() < CHUNK => top.push(item),
            top => {
                let mut chunk = Vec::with_capacity(top.map_or(1, |_| CHUNK));
                chunk.push(item);
                self.0.push(chunk);
            }
        }
    }

    pub(super) fn pop(&mut self) -> Option<T> {
        let item = self.0.last_mut()?.pop();
        self.0.pop_if(|top| top.is_empty());
        item
    }

    /// Oldest first.
    pub(super) fn into_chunks(self) -> impl Iterator<Item = Vec<T>> {
        self.0.into_iter()
    }
}

impl<T> Extend<T> for ChunkedVec<T> {
    fn extend<I: IntoIterator<Item = T>>(&mut self, items: I) {
        items.into_iter().for_each(|item| self.push(item));
    }
}

#[test]
fn it_keeps_the_order_and_no_layer_outgrows_its_bound() {
    let mut chunked = ChunkedVec::default();
    chunked.extend(0..8);
    assert_eq!([chunked.pop(), chunked.pop(), chunked.pop()], [Some(7), Some(6), Some(5)]);
    chunked.extend([8, 9]);
    assert_eq!(Vec::from_iter(chunked.into_chunks()), [vec![0, 1, 2], vec![3, 4, 8], vec![9]]);

    let mut chunked = ChunkedVec::default();
    chunked.push(1);
    assert_eq!((chunked.pop(), chunked.is_empty(), chunked.pop()), (Some(1), true, None));
}
