//! Kubernetes' small languages: selectors, names, resourceVersion order, field sets and list keys.
//!
//! **Internal to `kube-informer`.** Any release may change this API.
//!
//! Everything here is a pure function of text or JSON, and knows no Kubernetes type. So the informer, the embedded
//! server and the command all read a selector in the same way.

pub mod field_set;
pub mod list_key;
pub mod name;
pub mod resource_version;
mod selector;

pub use selector::{FieldSelector, FieldTerm, LabelSelector, ParseError};
