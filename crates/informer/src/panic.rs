//! Keeps a panic in a user's function to the one object that caused it.

use std::panic::{AssertUnwindSafe, catch_unwind};

/// Runs `work`, and gives its panic's message as an error.
pub fn catch_panic<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(work)).map_err(panic_message)
}

pub(crate) fn panic_message(payload: Box<dyn std::any::Any + Send>) -> String {
    match payload.downcast::<String>() {
        Ok(message) => *message,
        Err(payload) => payload.downcast_ref::<&str>().unwrap_or(&"no message").to_string(),
    }
}
