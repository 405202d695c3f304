//! How `kube-informer` and `kubectl deltas` reach an API server. It is no public interface.
//!
//! [`Settings`] come from a kubeconfig or from the program. A [`Connection`] sends requests under them, and renews
//! its credentials as they expire or are refused. kube-informer's `reference::connecting` has the rules.

mod authorization;
mod cleartext;
mod client;
mod connection;
mod credentials;
mod error;
mod kubeconfig;
mod program;
mod proxy;
mod redirect;
mod renewal;
mod route;
mod session;
mod settings;
mod text;
mod trace;
mod transport;
mod url;
mod warning;

pub use client::retry_after;
pub use connection::Connection;
pub use credentials::finish_saving;
pub use error::{Error, ErrorSource, Kind, causes};
pub use kubeconfig::Flags;
pub use renewal::Loader;
pub use settings::Settings;
pub use text::{describe, describe_causes, line, sources_up_to, without_plugin_output};
#[cfg(feature = "rustls-tls")]
pub use transport::crypto_provider;
pub use transport::{Body, Pinged};
