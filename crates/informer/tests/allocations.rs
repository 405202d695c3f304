//! Reads that must not allocate. It is a program of its own, since it replaces the allocator.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use kube_informer::Indexer;

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

// SAFETY: it only counts, and leaves the work to the system's allocator.
#[expect(unsafe_code, reason = "an allocator cannot be written without it")]
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn a_get_allocates_nothing() {
    let store = Indexer::<u32>::new();
    store.insert("ns/b", 2);
    let before = ALLOCATIONS.get();
    let found = [store.get("ns/b"), store.get(("ns", "b")), store.get("ns/none")];
    assert_eq!(ALLOCATIONS.get(), before);
    assert_eq!(found, [Some(2.into()), Some(2.into()), None]);
    assert!(ALLOCATIONS.get() > before, "the allocator counts");
}
