//! Each way of connecting, tried by kubectl, by the command, and by a program that is built outside the workspace.

mod certificates;
mod credentials;
mod extensions;
mod gateways;
mod kubeconfigs;
mod oidc;
mod policy;
mod proxies;
mod quirks;
mod stage;
