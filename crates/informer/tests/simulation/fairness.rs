//! Promise 11, never a hog: between two objects that one task handles, a bystander gets to run.
//!
//! The first object wakes the bystander. The runtime is fair, so it runs before that task is polled again.

use std::cell::RefCell;
use std::future::poll_fn;
use std::task::{Poll, Waker};

use futures::FutureExt;
use tokio::task::{Id, coop};

use crate::objects::Object;
use crate::world::Shared;

#[derive(Default)]
struct TimeSlice {
    bystander: Option<Waker>,
    /// The task that handled an object last since the bystander ran, and that object.
    last: Option<(Id, Object)>,
    /// Two objects that were handled in one time slice.
    hogged: Option<[Object; 2]>,
    exempt: bool,
}

thread_local! {
    static TIME_SLICE: RefCell<TimeSlice> = RefCell::default();
}

/// The library has called a decoder, a filter or a mapper.
pub(crate) fn handle(object: &Object) {
    let Some(task) = tokio::task::try_id() else { return };
    TIME_SLICE.with_borrow_mut(|slice| {
        if slice.exempt {
            return;
        }
        // The old and the new state under one name are one change.
        if let Some((before, other)) = slice.last.replace((task, *object))
            && before == task
            && other.name != object.name
        {
            slice.hogged = Some([other, *object]);
        }
        slice.bystander.take().into_iter().for_each(Waker::wake);
    });
}

/// For the user's own reads of a packed store, which decode as much as the user asks for.
pub(crate) fn exempt<T>(read: impl FnOnce() -> T) -> T {
    TIME_SLICE.with_borrow_mut(|slice| slice.exempt = true);
    let result = read();
    TIME_SLICE.with_borrow_mut(|slice| slice.exempt = false);
    result
}

/// Makes the calling task yield at its next chance. On a paused clock, that is what it means to be slow.
pub(crate) fn use_up_budget() {
    (0..128).map_while(|_| coop::consume_budget().now_or_never()).for_each(drop);
}

pub(crate) fn bystander(world: Shared) -> impl Future<Output = ()> {
    TIME_SLICE.take();
    poll_fn(move |context| {
        let slice = TIME_SLICE
            .replace(TimeSlice { bystander: Some(context.waker().clone()), ..TimeSlice::default() });
        if let Some([first, second]) = slice.hogged {
            world
                .lock()
                .fail(format!("promise 11: a task handled {first:?} and {second:?} in one time slice"));
        }
        Poll::Pending
    })
}
