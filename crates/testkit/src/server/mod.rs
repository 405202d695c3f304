mod builder;

use std::fmt;
use std::path::Path;
use std::time::Duration;

pub use builder::Builder;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, PostParams};
use kube::config::AuthInfo;
use kube::{Api, Client};
use serde::Serialize;
use tempfile::TempDir;

use crate::embedded::{Embedded, Store};
use crate::endpoint::Endpoint;
use crate::error::Result;
use crate::options::Options;
use crate::real::{ControlPlane, START_TIMEOUT};
use crate::{Error, Fault, Proxy, Relay, Request};

/// An API server on loopback, for one test: embedded in this process, or a real etcd and kube-apiserver.
///
/// Dropping it stops the server, kills its processes and removes its files, except a
/// [`data_dir`](Builder::data_dir). A method that only one kind of server has says so, and gives
/// [`Error::Unsupported`] on the other.
pub struct Server {
    endpoint: Endpoint,
    backend: Backend,
}

enum Backend {
    Embedded(Embedded),
    Real(Box<ControlPlane>),
}

/// A server's storage at one moment. See [`Server::backup`]. Dropping it frees the copy.
pub struct Backup(Saved);

enum Saved {
    Embedded(Store),
    Real(TempDir),
}

impl Server {
    /// Starts the embedded server, or a real control plane if the environment has `KUBE_TESTKIT=real`.
    pub async fn start() -> Result<Self> {
        Self::builder().start().await
    }

    /// Starts the embedded server, whatever the environment says.
    pub async fn embedded() -> Result<Self> {
        Self::builder().real(false).start().await
    }

    /// Starts a real etcd and kube-apiserver. [`Builder::real`] says where they are looked for.
    pub async fn real() -> Result<Self> {
        Self::builder().real(true).start().await
    }

    /// A server with options.
    pub fn builder() -> Builder {
        Builder::default()
    }

    async fn embed(options: &Options) -> Result<Self> {
        let embedded = Embedded::start(options)?;
        Ok(Self {
            endpoint: Endpoint::new(embedded.port(), embedded.credentials.clone()).await?,
            backend: Backend::Embedded(embedded),
        })
    }

    async fn launch(options: &Options) -> Result<Self> {
        let plane = ControlPlane::start(options).await?;
        Ok(Self { endpoint: plane.endpoint().await?, backend: Backend::Real(Box::new(plane)) })
    }

    /// Whether this is a real control plane.
    pub fn is_real(&self) -> bool {
        matches!(self.backend, Backend::Real(_))
    }

    /// A new client with every right, whose default namespace is `default`. Panics outside a tokio runtime.
    pub fn client(&self) -> Client {
        self.endpoint.client()
    }

    /// The configuration behind [`client`](Self::client).
    pub fn config(&self) -> kube::Config {
        self.endpoint.config.clone()
    }

    /// A kubeconfig file, removed with the server. Its context is `admin`; a real server's also has `nobody`.
    pub fn kubeconfig(&self) -> &Path {
        self.endpoint.kubeconfig()
    }

    /// The server's address, such as `http://127.0.0.1:40123`.
    pub fn url(&self) -> &str {
        &self.endpoint.url
    }

    /// Credentials of the user `nobody`, who has no rights until RBAC grants some, for a config's `auth_info`.
    /// Real only; on the embedded server, inject a 403.
    pub fn nobody(&self) -> Result<AuthInfo> {
        let token =
            self.endpoint.credentials.as_ref().and_then(|it| it.nobody_token.clone()).ok_or_else(|| {
                Error::Unsupported(
                    "the embedded server has no users; inject Fault::status(403) instead".into(),
                )
            })?;
        Ok(AuthInfo { token: Some(token.into()), ..AuthInfo::default() })
    }

    /// A new proxy in front of this server. Each one fails on its own.
    pub async fn proxy(&self) -> Result<Proxy> {
        Proxy::start(&self.endpoint).await
    }

    /// A new relay in front of this server, with faults and a request log of its own.
    pub async fn relay(&self) -> Result<Relay> {
        Relay::start(self.config()).await
    }

    /// Creates a CustomResourceDefinition and waits until its resource is served.
    pub async fn install_crd(&self, crd: &CustomResourceDefinition) -> Result<()> {
        self.serve_crd(crd).await?;
        match &self.backend {
            Backend::Embedded(_) => Ok(()),
            // kube-controller-manager would take up to 30 s to notice the type.
            Backend::Real(plane) => plane.restart_controllers().await,
        }
    }

    async fn serve_crd(&self, crd: &CustomResourceDefinition) -> Result<()> {
        let client = self.client();
        Api::all(client.clone()).create(&PostParams::default(), crd).await?;
        let Some(version) = crd.spec.versions.iter().find(|version| version.served) else { return Ok(()) };
        let kind = GroupVersionKind::gvk(&crd.spec.group, &version.name, &crd.spec.names.kind);
        let resource = ApiResource::from_gvk_with_plural(&kind, &crd.spec.names.plural);
        let objects = Api::<DynamicObject>::all_with(client.clone(), &resource);
        let deadline = tokio::time::Instant::now() + START_TIMEOUT;
        loop {
            let discovered = client.list_api_group_resources(&resource.api_version).await;
            let listed = objects.list_metadata(&ListParams::default()).await;
            match listed.and(discovered) {
                Ok(list) if list.resources.iter().any(|found| found.name == resource.plural) => return Ok(()),
                Err(kube::Error::Api(status)) if !status.is_not_found() => {
                    return Err(kube::Error::Api(status).into());
                }
                _ if tokio::time::Instant::now() > deadline => {
                    return Err(Error::Launch(format!(
                        "the server never began to serve {}",
                        resource.plural
                    )));
                }
                _ => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    }

    /// Kills the API server and keeps its storage: connections break, and new ones are refused until
    /// [`restart`](Self::restart).
    pub async fn stop(&self) -> Result<()> {
        match &self.backend {
            Backend::Embedded(embedded) => embedded.stop().await,
            Backend::Real(plane) => plane.stop().await,
        }
    }

    /// Kills the API server if it runs, starts it on the same port, and waits until it answers.
    ///
    /// History starts anew: a watch can resume only if nothing, of any type, was written since its resourceVersion.
    pub async fn restart(&self) -> Result<()> {
        match &self.backend {
            Backend::Embedded(embedded) => embedded.restart(None).await,
            Backend::Real(plane) => plane.restart().await,
        }
    }

    /// Switches [`server_side_sharding`](Builder::server_side_sharding), as an upgrade or its undoing does. Open watches
    /// end, and a real server is restarted.
    pub async fn set_server_side_sharding(&self, honour: bool) -> Result<()> {
        match &self.backend {
            Backend::Embedded(embedded) => embedded.set_sharding(honour),
            Backend::Real(plane) => plane.set_sharding(honour).await?,
        }
        Ok(())
    }

    /// Freezes the API server until [`thaw`](Self::thaw), as SIGSTOP does: connections stay open and silent.
    pub fn freeze(&self) -> Result<()> {
        self.set_frozen(true)
    }

    /// Lets a frozen server go on.
    pub fn thaw(&self) -> Result<()> {
        self.set_frozen(false)
    }

    fn set_frozen(&self, frozen: bool) -> Result<()> {
        match &self.backend {
            Backend::Embedded(embedded) => embedded.set_frozen(frozen),
            Backend::Real(plane) => plane.set_frozen(frozen)?,
        }
        Ok(())
    }

    /// Forgets history: a watch or a continue token from before the latest write now gets 410.
    ///
    /// A real server would go on answering from its watch cache, so it is also restarted, unless it was started with
    /// the flag `--watch-cache=false`.
    pub async fn compact(&self) -> Result<()> {
        match &self.backend {
            Backend::Embedded(embedded) => embedded.compact(),
            Backend::Real(plane) => plane.compact().await?,
        }
        Ok(())
    }

    /// Copies the storage, for [`restore`](Self::restore).
    pub async fn backup(&self) -> Result<Backup> {
        Ok(Backup(match &self.backend {
            Backend::Embedded(embedded) => Saved::Embedded(embedded.backup()),
            Backend::Real(plane) => Saved::Real(plane.backup().await?),
        }))
    }

    /// Restarts the server on a backup of its storage. resourceVersions go back, and will be used again.
    pub async fn restore(&self, backup: &Backup) -> Result<()> {
        match (&self.backend, &backup.0) {
            (Backend::Embedded(embedded), Saved::Embedded(store)) => {
                embedded.restart(Some(store.clone())).await
            }
            (Backend::Real(plane), Saved::Real(folder)) => plane.restore(folder.path()).await,
            _ => Err(Error::Invalid("an embedded and a real server cannot use each other's backups".into())),
        }
    }

    /// Adds a fault for new requests. Of several that match a request, the oldest acts. Embedded only;
    /// a [`relay`](Self::relay) takes the same faults in front of either server.
    pub fn inject(&self, fault: Fault) -> Result<()> {
        self.only_embedded("inject")?.inject(fault)
    }

    /// Removes every injected fault, and lets stalled requests go on.
    pub fn clear_faults(&self) {
        if let Backend::Embedded(embedded) = &self.backend {
            embedded.clear_faults();
        }
    }

    /// Ends every open watch cleanly, as its timeout would, so that its client asks again. Embedded only.
    pub fn close_watches(&self) -> Result<()> {
        self.only_embedded("close_watches").map(Embedded::close_watches)
    }

    /// How many watches are open. Embedded only.
    pub fn open_watches(&self) -> Result<usize> {
        self.only_embedded("open_watches").map(Embedded::open_watches)
    }

    /// The latest 10,000 requests, oldest first, across restarts. Embedded only.
    pub fn requests(&self) -> Result<Vec<Request>> {
        self.only_embedded("requests").map(Embedded::requests)
    }

    /// Serves a resource that has no CustomResourceDefinition, with no schema and with a status subresource.
    /// One that is already served stays as it is. Embedded only.
    pub fn define(&self, resource: &ApiResource, namespaced: bool) -> Result<()> {
        self.only_embedded("define").map(|embedded| embedded.define(resource, namespaced))
    }

    /// Stores an object exactly as given (uid, timestamps, status, managedFields), under a new resourceVersion.
    ///
    /// Nothing is validated. Another uid under the same name is a delete and then an add. A missing namespace is
    /// created, and an unknown kind is [defined](Self::define) with a guessed plural. The object is no garbage for
    /// lack of its owner, nor when its owner is [unloaded](Self::unload). Embedded only.
    pub fn load(&self, object: &impl Serialize) -> Result<()> {
        self.only_embedded("load")?.load(to_value(object)?)
    }

    /// Deletes the object with this one's kind, namespace and name, if there is one, finalizers or not.
    /// Watches get `object` as its last state. Embedded only.
    pub fn unload(&self, object: &impl Serialize) -> Result<()> {
        self.only_embedded("unload")?.unload(to_value(object)?)
    }

    fn only_embedded(&self, method: &str) -> Result<&Embedded> {
        match &self.backend {
            Backend::Embedded(embedded) => Ok(embedded),
            Backend::Real(_) => Err(Error::Unsupported(format!(
                "Server::{method} needs the embedded server, and this one is real"
            ))),
        }
    }
}

fn to_value(object: &impl Serialize) -> Result<serde_json::Value> {
    serde_json::to_value(object).map_err(|cause| Error::Invalid(format!("the object is not JSON: {cause}")))
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server")
            .field("url", &self.url())
            .field("real", &self.is_real())
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for Backup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Backup").finish_non_exhaustive()
    }
}
