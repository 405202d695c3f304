//! What a list gathers for each of its objects, in layers of a bounded size.
//!
//! One `Vec` would be moved whole when it grows, in a turn as long as the list, and could only be freed whole.

/// Large enough that an allocator takes a layer from the system and gives it back, and leaves no hole among the objects.
const LAYER: usize = if cfg!(test) { 3 } else { 16 * 1024 };

/// No layer is empty.
pub(super) struct Pile<T>(Vec<Vec<T>>);

impl<T> Default for Pile<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Pile<T> {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn push(&mut self, item: T) {
        match self.0.last_mut() {
            Some(top) if top.len() < LAYER => top.push(item),
            top => {
                let mut layer = Vec::with_capacity(top.map_or(1, |_| LAYER));
                layer.push(item);
                self.0.push(layer);
            }
        }
    }

    pub(super) fn pop(&mut self) -> Option<T> {
        let item = self.0.last_mut()?.pop();
        self.0.pop_if(|top| top.is_empty());
        item
    }

    /// Oldest first.
    pub(super) fn into_layers(self) -> impl Iterator<Item = Vec<T>> {
        self.0.into_iter()
    }
}

impl<T> Extend<T> for Pile<T> {
    fn extend<I: IntoIterator<Item = T>>(&mut self, items: I) {
        items.into_iter().for_each(|item| self.push(item));
    }
}

#[test]
fn it_keeps_the_order_and_no_layer_outgrows_its_bound() {
    let mut pile = Pile::default();
    pile.extend(0..8);
    assert_eq!([pile.pop(), pile.pop(), pile.pop()], [Some(7), Some(6), Some(5)]);
    pile.extend([8, 9]);
    assert_eq!(Vec::from_iter(pile.into_layers()), [vec![0, 1, 2], vec![3, 4, 8], vec![9]]);

    let mut pile = Pile::default();
    pile.push(1);
    assert_eq!((pile.pop(), pile.is_empty(), pile.pop()), (Some(1), true, None));
}
