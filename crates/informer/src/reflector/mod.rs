//! List, then watch. Both wirings run this, and differ only in their [`Sink`].

mod api_reader;
mod backoff;
mod by_name;
mod collection;
mod cut;
mod driver;
mod engine;
mod error;
mod machine;
mod metrics;
mod paging;
mod reader;
mod recheck;
mod report;
mod request;
mod response;
mod seen;
#[cfg(test)]
mod simulation;
mod sink;
mod streaming;
mod throttle;

pub(crate) use api_reader::{Answer, ApiReader};
pub(crate) use by_name::get_by_name;
pub(crate) use collection::{Collection, escape_name};
pub(crate) use driver::{Controls, Watch};
pub(crate) use reader::{ReadError, Reader, Transform, set_aside};
pub(crate) use sink::{NeedsJson, Sink, is_bare};
pub(crate) use throttle::Throttle;

pub(crate) use self::metrics::metric_labels;
