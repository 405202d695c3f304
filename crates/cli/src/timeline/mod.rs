//! What changed, in what order and by whom. `render` shows it.

pub(crate) mod managers;
pub(crate) mod mask;
pub(crate) mod object;
pub(crate) mod pop;
pub(crate) mod record;
