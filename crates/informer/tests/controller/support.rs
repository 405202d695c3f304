//! A server with short ways to write to it, and a journal of reconciles.

use std::sync::Arc;
use std::time::Duration;

use futures::Stream;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret};
use k8s_openapi::api::rbac::v1::{Role, RoleBinding};
use kube::api::{Patch, PatchParams};
use kube::{Api, Resource, ResourceExt};
use kube_informer::{Action, Cluster, Context, Controller, Informer, Key};
use kube_informer_testkit::{Request, Server};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};

pub(crate) use crate::common::{free_address, soon, until};

/// Long enough for a wrong reconcile to show, where only its absence can be checked.
pub(crate) const A_WHILE: Duration = Duration::from_millis(500);

pub(crate) fn object<K: DeserializeOwned>(metadata: Value) -> K {
    serde_json::from_value(json!({ "metadata": metadata })).unwrap()
}

/// The uid is made up, so the child lives only in [`World::without_collector`].
pub(crate) fn owner(api_version: &str, kind: &str, name: &str) -> Value {
    json!([{ "apiVersion": api_version, "kind": kind, "name": name, "uid": format!("uid-of-{name}") }])
}

/// ConfigMaps are the primaries and Secrets their children, both in the namespace `default`.
pub(crate) struct World {
    pub(crate) server: Server,
    pub(crate) cluster: Cluster,
    pub(crate) maps: Api<ConfigMap>,
    pub(crate) secrets: Api<Secret>,
}

impl World {
    pub(crate) async fn new() -> Self {
        Self::on(Server::embedded().await.unwrap())
    }

    pub(crate) async fn without_collector() -> Self {
        Self::on(Server::builder().real(false).garbage_collection(false).start().await.unwrap())
    }

    pub(crate) async fn real() -> Self {
        Self::on(Server::real().await.unwrap())
    }

    pub(crate) async fn real_without_collector() -> Self {
        Self::on(Server::builder().real(true).garbage_collection(false).start().await.unwrap())
    }

    fn on(server: Server) -> Self {
        let cluster = Cluster::from_config(server.config()).unwrap();
        let (maps, secrets) =
            (Api::default_namespaced(cluster.client()), Api::default_namespaced(cluster.client()));
        Self { server, cluster, maps, secrets }
    }

    pub(crate) fn informers(&self) -> (Informer<ConfigMap>, Informer<Secret>) {
        informers(&self.cluster)
    }

    /// The requests for one resource that the embedded server has had.
    pub(crate) fn requests_for(&self, resource: &str) -> Vec<Request> {
        let mut requests = self.server.requests().unwrap();
        requests.retain(|request| request.resource() == Some(resource));
        requests
    }

    /// An informer whose watch runs on a runtime of its own.
    pub(crate) fn elsewhere<K>(&self) -> (Informer<K>, Runtime)
    where
        K: Resource<DynamicType = ()> + DeserializeOwned + Send + Sync + 'static,
    {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let _entered = runtime.enter();
        (Cluster::from_config(self.server.config()).unwrap().informer().start(), runtime)
    }

    pub(crate) async fn namespace(&self, name: &str) {
        let namespace: Namespace = object(json!({ "name": name }));
        Api::all(self.server.client()).create(&Default::default(), &namespace).await.unwrap();
    }

    /// `key` is a name in `default`, or `namespace/name`. `value` is the label `v`.
    pub(crate) async fn create(&self, key: &str, value: &str) -> ConfigMap {
        let (namespace, name) = key.split_once('/').unwrap_or(("default", key));
        let map = object(json!({ "name": name, "labels": { "v": value } }));
        Api::namespaced(self.cluster.client(), namespace).create(&Default::default(), &map).await.unwrap()
    }

    pub(crate) async fn set(&self, name: &str, value: &str) -> ConfigMap {
        patch(&self.maps, name, json!({ "labels": { "v": value } })).await
    }

    pub(crate) async fn delete(&self, name: &str) {
        self.maps.delete(name, &Default::default()).await.unwrap();
    }

    /// Creates or changes a Secret. `value` is the label `v`.
    pub(crate) async fn secret(&self, name: &str, value: &str) -> Secret {
        let secret = json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": name, "labels": { "v": value } } });
        self.secrets.patch(name, &PatchParams::apply("test"), &Patch::Apply(secret)).await.unwrap()
    }

    /// On a real server, a user who may list and watch ConfigMaps in `default`, and has these rules besides.
    pub(crate) async fn user_with(&self, mut rules: Vec<Value>) -> Cluster {
        rules.push(json!({ "apiGroups": [""], "resources": ["configmaps"], "verbs": ["list", "watch"] }));
        let role: Role =
            serde_json::from_value(json!({ "metadata": { "name": "r" }, "rules": rules })).unwrap();
        let binding: RoleBinding = serde_json::from_value(json!({
            "metadata": { "name": "r" },
            "roleRef": { "apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "r" },
            "subjects": [{ "kind": "User", "name": "nobody" }],
        }))
        .unwrap();
        Api::default_namespaced(self.server.client()).create(&Default::default(), &role).await.unwrap();
        Api::default_namespaced(self.server.client()).create(&Default::default(), &binding).await.unwrap();
        let mut config = self.server.config();
        config.auth_info = self.server.nobody().unwrap();
        let cluster = Cluster::from_config(config).unwrap();
        let maps = Api::<ConfigMap>::default_namespaced(cluster.client());
        until(async || maps.list(&Default::default()).await.is_ok()).await;
        cluster
    }

    /// The Lease named `lock`.
    pub(crate) async fn lease(&self) -> Option<LeaseSpec> {
        Api::<Lease>::default_namespaced(self.server.client()).get_opt("lock").await.unwrap()?.spec
    }

    pub(crate) async fn lease_is_held(&self) -> bool {
        self.lease().await.and_then(|lease| lease.holder_identity).is_some_and(|holder| !holder.is_empty())
    }

    pub(crate) async fn child(&self, name: &str, owners: Value) -> Secret {
        let secret = object(json!({ "name": name, "ownerReferences": owners }));
        self.secrets.create(&Default::default(), &secret).await.unwrap()
    }
}

pub(crate) fn informers(cluster: &Cluster) -> (Informer<ConfigMap>, Informer<Secret>) {
    (cluster.informer().namespace("default").start(), cluster.informer().namespace("default").start())
}

/// A function that wakes a key, and the stream to give to `Controller::triggers`.
pub(crate) fn triggers() -> (impl Fn(&str), impl Stream<Item = String> + Send) {
    let (send, mut keys) = tokio::sync::mpsc::unbounded_channel();
    let wake = move |key: &str| send.send(key.to_owned()).unwrap();
    (wake, futures::stream::poll_fn(move |context| keys.poll_recv(context)))
}

pub(crate) async fn patch<K>(api: &Api<K>, name: &str, metadata: Value) -> K
where
    K: Clone + DeserializeOwned + std::fmt::Debug,
{
    api.patch(name, &Default::default(), &Patch::Merge(json!({ "metadata": metadata }))).await.unwrap()
}

/// A process that is killed when this is dropped.
pub(crate) struct Process(pub(crate) std::process::Child);

impl Drop for Process {
    fn drop(&mut self) {
        drop((self.0.kill(), self.0.wait()));
    }
}

/// The code and the text of one of a manager's pages. The code is 0 if nothing listens.
pub(crate) async fn page(address: &str, path: &str) -> (u16, String) {
    let client = Cluster::from_config(kube::Config::new(format!("http://{address}").parse().unwrap()))
        .unwrap()
        .client();
    let request = http::Request::get(path).body(kube::client::Body::empty()).unwrap();
    let Ok(response) = client.send(request).await else { return (0, String::new()) };
    let code = response.status().as_u16();
    (code, String::from_utf8(response.into_body().collect_bytes().await.unwrap().to_vec()).unwrap())
}

pub(crate) fn value(object: &impl Resource) -> String {
    object.labels().get("v").cloned().unwrap_or_default()
}

#[derive(Clone, Default)]
pub(crate) struct Journal(Arc<Mutex<Vec<String>>>);

impl Journal {
    /// Runs a controller that notes each reconcile as `name=value` or `name gone`, in the queue's order.
    pub(crate) fn of<K: Resource + Send + Sync + 'static>(controller: Controller<K>) -> Self {
        let journal = Self::default();
        let notes = journal.clone();
        tokio::spawn(controller.workers(1).run(async move |key, ctx| {
            let name = key.as_str().trim_start_matches("default/");
            notes.note(
                ctx.object().map_or(format!("{name} gone"), |object| format!("{name}={}", value(&*object))),
            );
            Ok(Action::done())
        }));
        journal
    }

    /// Runs a controller that notes each reconcile as `name: ` and what `read` gives, or its error. That is a success.
    pub(crate) fn of_reads<R>(
        controller: Controller<ConfigMap>,
        read: impl FnOnce(Arc<ConfigMap>, Context<ConfigMap>) -> R + Clone + Send + 'static,
    ) -> Self
    where
        R: Future<Output = Result<String, kube_informer::Error>> + Send,
    {
        let journal = Self::default();
        tokio::spawn(controller.run_with(
            (journal.clone(), read),
            async |map: Arc<ConfigMap>, ctx, (notes, read)| {
                let name = map.name_any();
                notes.note(format!(
                    "{name}: {}",
                    read(map, ctx).await.unwrap_or_else(|error| format!("{:?}", error.kind()))
                ));
                Ok::<_, String>(Action::done())
            },
        ));
        journal
    }

    /// Takes all entries, once each of these has come and a while has passed. There may be no others, but repeats.
    pub(crate) async fn expect_only(&self, expected: &[&str]) {
        until(async || expected.iter().all(|entry| self.0.lock().iter().any(|it| it == entry))).await;
        tokio::time::sleep(A_WHILE).await;
        let entries = std::mem::take(&mut *self.0.lock());
        assert!(entries.iter().all(|entry| expected.contains(&&**entry)), "{entries:?}");
    }

    pub(crate) fn count(&self, entry: &str) -> usize {
        self.0.lock().iter().filter(|it| *it == entry).count()
    }

    pub(crate) fn note(&self, entry: impl Into<String>) {
        self.0.lock().push(entry.into());
    }

    /// Notes the entry when the result is dropped, as it is when a reconcile is cancelled.
    pub(crate) fn note_on_drop(&self, entry: &'static str) -> impl Send + use<> {
        struct Guard(Journal, &'static str);
        impl Drop for Guard {
            fn drop(&mut self) {
                self.0.note(self.1);
            }
        }
        Guard(self.clone(), entry)
    }

    /// Exactly these entries come next.
    pub(crate) async fn expect(&self, expected: &[&str]) {
        until(async || self.0.lock().len() >= expected.len()).await;
        assert_eq!(self.0.lock().drain(..expected.len()).collect::<Vec<String>>(), expected);
    }

    /// Takes the entries up to this one.
    pub(crate) async fn up_to(&self, last: &str) -> Vec<String> {
        let position = || self.0.lock().iter().position(|entry| entry == last);
        until(async || position().is_some()).await;
        let end = position().unwrap();
        self.0.lock().drain(..=end).collect()
    }

    pub(crate) async fn expect_silence(&self) {
        tokio::time::sleep(A_WHILE).await;
        assert_eq!(*self.0.lock(), [""; 0]);
    }
}

/// A reconcile function with nothing to do.
pub(crate) async fn nothing<K>(_: Key, _: Context<K>, (): ()) -> kube::Result<Action> {
    Ok(Action::done())
}
