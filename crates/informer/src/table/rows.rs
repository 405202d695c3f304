//! A small number for each entry of a part, so that facts about it can be found without a hash lookup.

use std::sync::Arc;

/// An entry's number, from its add until its delete.
#[derive(Clone, Copy)]
pub(crate) struct Row(u32);

/// A set of rows, at a bit each.
#[derive(Clone, Default)]
pub(crate) struct RowSet {
    words: Vec<u64>,
    /// No word before this one has a free row.
    first_gap: usize,
}

impl RowSet {
    pub(crate) fn contains(&self, Row(row): Row) -> bool {
        self.words.get(row as usize / 64).is_some_and(|word| word >> (row % 64) & 1 == 1)
    }

    pub(crate) fn insert(&mut self, Row(row): Row) {
        let word = row as usize / 64;
        if self.words.len() <= word {
            self.words.resize(word + 1, 0);
        }
        self.words[word] |= 1 << (row % 64);
    }

    /// Adds the lowest row that is free, which keeps columns dense.
    pub(crate) fn take_free(&mut self) -> Row {
        self.first_gap += self.words[self.first_gap..].iter().take_while(|word| **word == u64::MAX).count();
        let bit = self.words.get(self.first_gap).map_or(0, |word| word.trailing_ones());
        let row = Row(u32::try_from(self.first_gap * 64).expect("fewer than 2^32 objects") + bit);
        self.insert(row);
        row
    }

    pub(crate) fn remove(&mut self, Row(row): Row) {
        self.words[row as usize / 64] &= !(1 << (row % 64));
        self.first_gap = self.first_gap.min(row as usize / 64);
    }
}

const PAGE: usize = 128;
type Page<T> = [Option<T>; PAGE];

/// A value for some of the rows. A clone shares the pages that neither side changes, and an empty page is freed.
#[derive(Clone)]
pub(crate) struct Column<T>(Arc<Vec<Option<Arc<Page<T>>>>>);

impl<T> Default for Column<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T: Clone> Column<T> {
    #[inline]
    pub(crate) fn get(&self, Row(row): Row) -> Option<&T> {
        self.0.get(row as usize / PAGE)?.as_ref()?[row as usize % PAGE].as_ref()
    }

    /// Gives what the row had.
    pub(crate) fn replace(&mut self, Row(row): Row, value: Option<T>) -> Option<T> {
        let (pages, number, clearing) = (Arc::make_mut(&mut self.0), row as usize / PAGE, value.is_none());
        if pages.len() <= number {
            pages.resize(number + 1, None);
        }
        let page = Arc::make_mut(pages[number].get_or_insert_with(|| Arc::new([const { None }; PAGE])));
        let old = std::mem::replace(&mut page[row as usize % PAGE], value);
        if clearing && page.iter().all(Option::is_none) {
            pages[number] = None;
        }
        old
    }
}

#[test]
fn rows_are_used_again_lowest_first_and_empty_pages_go() {
    let (mut rows, mut column) = (RowSet::default(), Column::default());
    let taken: Vec<Row> = (0..300).map(|_| rows.take_free()).collect();
    taken.iter().for_each(|row| assert_eq!(column.replace(*row, Some(row.0)), None));
    let before = column.clone();
    for row in &taken[70..] {
        rows.remove(*row);
        assert_eq!(column.replace(*row, None), Some(row.0));
    }
    assert_eq!((rows.take_free().0, rows.contains(taken[69]), rows.contains(taken[71])), (70, true, false));
    assert_eq!((column.0.iter().flatten().count(), before.get(taken[299])), (1, Some(&299)));
}
