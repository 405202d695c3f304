//! The objects that tell the API server of the webhooks. They come from the same list as the routes, so the two agree.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::core::ApiResource;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};

use super::admission::{Admission, Purpose};
use super::{Webhooks, conversion, invalid};
use crate::error::Error;

/// Where the API server reaches the webhooks, and why it trusts them. See [`Webhooks::manifests`].
#[derive(Clone, Debug)]
pub struct WebhookEndpoint(Place);

#[derive(Clone, Debug)]
enum Place {
    Service { namespace: String, name: String },
    Url { url: String, authority: Vec<u8> },
}

impl WebhookEndpoint {
    /// Port 443 of this Service. cert-manager fills in the authority, from its Certificate with the same name.
    pub fn service(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self(Place::Service { namespace: namespace.into(), name: name.into() })
    }

    /// A URL such as `https://127.0.0.1:9443`, with the PEM of the authority that has signed its certificate.
    pub fn url(url: impl Into<String>, authority: impl Into<Vec<u8>>) -> Self {
        Self(Place::Url { url: url.into(), authority: authority.into() })
    }

    fn check(&self) -> Result<(), String> {
        let Place::Url { url, authority } = &self.0 else { return Ok(()) };
        let is_usable = |uri: http::Uri| uri.scheme_str() == Some("https") && uri.query().is_none();
        if !url.parse().is_ok_and(is_usable) {
            return Err(format!("{url:?} is not an https URL without a query"));
        }
        if CertificateDer::from_pem_slice(authority).is_err() {
            return Err("the authority holds no PEM certificate".to_owned());
        }
        if String::from_utf8_lossy(authority).contains("PRIVATE KEY") {
            return Err("the authority holds a private key, which the manifests would publish".to_owned());
        }
        Ok(())
    }

    fn client_config(&self, path: &str) -> Value {
        match &self.0 {
            Place::Service { namespace, name } => {
                json!({ "service": { "namespace": namespace, "name": name, "path": path } })
            }
            Place::Url { url, authority } => {
                json!({ "url": format!("{}{path}", url.trim_end_matches('/')), "caBundle": STANDARD.encode(authority) })
            }
        }
    }

    fn annotate(&self, object: &mut Value) {
        if let Place::Service { namespace, name } = &self.0 {
            object["metadata"]["annotations"]["cert-manager.io/inject-ca-from"] =
                json!(format!("{namespace}/{name}"));
        }
    }
}

impl Webhooks {
    /// A `List` for `kubectl apply`: the `crds`, with a conversion webhook in those that have one, and the mutating and
    /// the validating configuration, which both get this `name`. `{:#}` prints it.
    ///
    /// The configurations have `failurePolicy: Fail` and cover all namespaces. Behind a Service, a webhook for a built-in kind
    /// leaves out the operator's own namespace, or its own Pods and its certificate could not be made while it is down. They
    /// are plain JSON, so edit them to add selectors.
    ///
    /// # Errors
    /// When the functions conflict, two versions of a converted CRD have none between them, or the URL or its
    /// authority is unusable.
    pub fn manifests(
        &self,
        name: &str,
        endpoint: &WebhookEndpoint,
        crds: impl IntoIterator<Item = CustomResourceDefinition>,
    ) -> Result<Value, Error> {
        self.check()?;
        endpoint.check().map_err(invalid)?;
        let mut items: Vec<Value> =
            crds.into_iter().map(|crd| self.with_conversion(&crd, endpoint)).collect::<Result<_, _>>()?;
        for (kind, mutates) in
            [("MutatingWebhookConfiguration", true), ("ValidatingWebhookConfiguration", false)]
        {
            let of_this_kind = self.admissions.iter().filter(|it| (it.purpose == Purpose::Mutate) == mutates);
            let webhooks: Vec<Value> = of_this_kind.map(|it| webhook(it, endpoint)).collect();
            if !webhooks.is_empty() {
                let mut configuration = json!({
                    "apiVersion": "admissionregistration.k8s.io/v1",
                    "kind": kind,
                    "metadata": { "name": name },
                    "webhooks": webhooks,
                });
                endpoint.annotate(&mut configuration);
                items.push(configuration);
            }
        }
        Ok(json!({ "apiVersion": "v1", "kind": "List", "items": items }))
    }

    fn with_conversion(
        &self,
        crd: &CustomResourceDefinition,
        endpoint: &WebhookEndpoint,
    ) -> Result<Value, Error> {
        let (group, kind, mut printed) = (&crd.spec.group, &crd.spec.names.kind, json!(crd));
        let Some(known) = self.conversions.iter().find(|it| it.from.group == *group && it.from.kind == *kind)
        else {
            return Ok(printed);
        };
        // Each function has a way back, so versions that reach this one reach each other.
        let to = &known.from.api_version;
        for version in crd.spec.versions.iter().filter(|it| it.served || it.storage) {
            let from = format!("{group}/{}", version.name);
            if conversion::chain(&self.conversions, kind, &from, to).is_none() {
                return Err(invalid(format!("no function converts {kind} from {from} to {to}")));
            }
        }
        let client_config = endpoint.client_config(conversion::PATH);
        printed["spec"]["conversion"] = json!({
            "strategy": "Webhook",
            "webhook": { "conversionReviewVersions": ["v1"], "clientConfig": client_config },
        });
        endpoint.annotate(&mut printed);
        Ok(printed)
    }
}

fn webhook(admission: &Admission, endpoint: &WebhookEndpoint) -> Value {
    let ApiResource { group, version, plural, .. } = &admission.resource;
    let operations = match admission.purpose {
        Purpose::Validate | Purpose::Mutate => json!(["CREATE", "UPDATE"]),
        Purpose::ValidateDelete => json!(["DELETE"]),
    };
    let mut webhook = json!({
        "name": format!("{}.{version}.{plural}.{group}", admission.purpose.word()).trim_end_matches('.'),
        "clientConfig": endpoint.client_config(&admission.path()),
        "rules": [{ "apiGroups": [group], "apiVersions": [version], "resources": [plural], "operations": operations }],
        // A request in another version is converted, and so cannot go around the webhook.
        "matchPolicy": "Equivalent",
        "failurePolicy": "Fail",
        "sideEffects": "NoneOnDryRun",
        "admissionReviewVersions": ["v1"],
    });
    // The operator cannot start without its Pods, its certificate's Secret and more, which it would have to admit itself.
    let is_built_in = !group.contains('.') || group.ends_with(".k8s.io");
    if let (Place::Service { namespace, .. }, true) = (&endpoint.0, is_built_in) {
        let others =
            json!({ "key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": [namespace] });
        webhook["namespaceSelector"] = json!({ "matchExpressions": [others] });
    }
    webhook
}
