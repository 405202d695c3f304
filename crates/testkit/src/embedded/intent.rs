//! Where, how and by whom an object is written.

use super::{
    failure::{Failure, Outcome},
    resource::Resource,
};
use crate::{Request, Verb};

const MAX_MANAGER: usize = 128;

#[derive(Clone, Copy)]
pub(super) struct Write<'a> {
    pub(super) resource: &'a Resource,
    /// Empty for a cluster-scoped resource.
    pub(super) namespace: &'a str,
    /// Empty for the object itself.
    pub(super) subresource: &'a str,
    /// The field manager. Empty if the client gave no name.
    pub(super) manager: &'a str,
    pub(super) dry_run: bool,
    /// A field that the schema does not know is an error, where it would else be dropped.
    pub(super) strict: bool,
    /// The object's `managedFields` already shows this write.
    pub(super) recorded: bool,
    /// It is an event even if it changes nothing.
    pub(super) never_idle: bool,
}

impl<'a> Write<'a> {
    /// One of the server's own.
    pub(super) fn plain(resource: &'a Resource, namespace: &'a str) -> Self {
        let manager = "kube-apiserver";
        Self {
            resource,
            namespace,
            subresource: "",
            manager,
            dry_run: false,
            strict: false,
            recorded: false,
            never_idle: false,
        }
    }

    pub(super) fn of(request: &'a Request, resource: &'a Resource) -> Outcome<Self> {
        let named =
            request.option("fieldManager").filter(|_| !matches!(request.verb, Verb::Get | Verb::Delete));
        if named.is_some_and(|name| name.len() > MAX_MANAGER || name.contains(char::is_control)) {
            let why = format!("must be at most {MAX_MANAGER} bytes of printable characters");
            return Err(Failure::invalid("Options", "", "fieldManager", why));
        }
        let program =
            request.header("user-agent").and_then(|agent| agent.split('/').next()).unwrap_or_default();
        let subresource = request.target.as_ref().and_then(|target| target.subresource.as_deref());
        Ok(Self {
            subresource: subresource.unwrap_or_default(),
            manager: named.unwrap_or(program.get(..MAX_MANAGER).unwrap_or(program)),
            dry_run: request.option("dryRun").is_some(),
            strict: request.option("fieldValidation") == Some("Strict"),
            ..Self::plain(resource, request.namespace().unwrap_or_default())
        })
    }

    pub(super) fn is_to_status(&self) -> bool {
        self.subresource == "status"
    }

    /// The fields that this write cannot change, and so cannot come to own.
    pub(super) fn ignored(&self) -> &'static [&'static [&'static str]] {
        match self.resource.id.as_str() {
            _ if !self.resource.has_status => &[],
            _ if !self.is_to_status() => &[&["status"]],
            "deployments.apps" => &[&["spec"], &["metadata", "labels"]],
            "pods" => &[&["spec"], &["metadata", "ownerReferences"]],
            "volumeattachments.storage.k8s.io"
            | "flowschemas.flowcontrol.apiserver.k8s.io"
            | "prioritylevelconfigurations.flowcontrol.apiserver.k8s.io"
            | "validatingadmissionpolicies.admissionregistration.k8s.io"
            | "apiservices.apiregistration.k8s.io"
            | super::resource::CRDS => &[&["spec"], &["metadata"]],
            _ => &[&["spec"]],
        }
    }
}
