//! Kubernetes' small languages: selectors, names, quantities, resourceVersion order, field sets, list keys and patches.
//!
//! **Internal to `kube-informer`.** Any release may change this API.
//!
//! Everything here is a pure function of text or JSON, and depends on no Kubernetes crate. So the informer, the
//! embedded server and the command all read a selector in the same way.

pub mod apply;
pub mod field_set;
pub mod list_key;
pub mod name;
mod quantity;
pub mod resource_version;
mod selector;
mod shape;
pub mod strategic;

pub use quantity::Quantity;
pub use selector::{FieldSelector, FieldTerm, LabelSelector, ParseError, ShardRange};
pub use shape::{Mismatch, Shape};
