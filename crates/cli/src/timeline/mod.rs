//! What changed, in what order and by whom. `render` shows it.
//!
//! A `Pop` has whole objects. A `ChangeFilter` makes `Step`s of it, each with the fields that changed and their writers.

mod blame;
pub(crate) mod echo;
pub(crate) mod event;
pub(crate) mod family;
pub(crate) mod fields;
pub(crate) mod fights;
pub(crate) mod loops;
pub(crate) mod mask;
pub(crate) mod object;
pub(crate) mod pairing;
pub(crate) mod pop;
pub(crate) mod record;
pub(crate) mod shown;
pub(crate) mod step;
pub(crate) mod symptoms;
